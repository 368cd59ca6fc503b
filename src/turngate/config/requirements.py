"""An administrator's `requirements.toml`. What we cannot enforce stops all work."""

from typing import Any, Literal

import msgspec

from turngate.config.document import TomlDocument
from turngate.config.layer import Layer, convert
from turngate.config.mcp import McpEndpoint
from turngate.config.mcp_allowlist import AllowedMcpServer
from turngate.config.tables import replaced, without_nulls
from turngate.config.web_search import SearchMode
from turngate.protocol.config import ConfigRequirements, SystemSource
from turngate.protocol.errors import RpcError
from turngate.protocol.policy import ApprovalPolicy, Reviewer, SandboxMode
from turngate.protocol.wire import Json, NonEmptyPath

Confinement = SandboxMode | Literal["external-sandbox"]
PROFILES: dict[str, SandboxMode] = {
    ":read-only": "read-only",
    ":workspace": "workspace-write",
    ":danger-full-access": "danger-full-access",
}
"""The built-in permission profiles, strictest first."""
SANDBOX_MODES = tuple(PROFILES.values())

_ABOUT_WHAT_WE_LACK = {
    *("allow_appshots", "allow_browser_and_computer_use", "apps"),
    *("allow_remote_control", "browser_use", "computer_use", "in_app_browser", "feedback"),
    *("windows", "check_for_update_on_startup", "log_dir"),
}
_ABOUT_AUTO_REVIEW = {"guardian_policy_config", "guardian_extra_policy"}
_OLD_NAMES = {"feature_requirements": "features"}
_PINNED = (
    "allow_login_shell",
    "cli_auth_credentials_store",
    "features",
    "model_provider",
    "model_providers",
)


class _Denials(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `[permissions.filesystem]` table, whose paths no sandbox may show."""

    deny_read: list[NonEmptyPath] = []


class _RequiredPermissions(msgspec.Struct, frozen=True):
    """What `[permissions]` holds beside the administrator's profiles."""

    filesystem: _Denials = msgspec.field(default_factory=_Denials)


class RequirementsFile(msgspec.Struct, frozen=True):
    """The keys of `requirements.toml` that turngate enforces, named as in TOML."""

    allowed_approval_policies: list[ApprovalPolicy | Literal["on-failure"]] | None = None
    allowed_approvals_reviewers: list[Reviewer] | None = None
    allowed_sandbox_modes: list[Confinement] | None = None
    allowed_permission_profiles: dict[str, bool] | None = None
    allowed_web_search_modes: list[SearchMode] | None = None
    allowed_login_methods: list[str] | None = None
    allowed_chatgpt_workspaces: list[str] | None = None
    cli_auth_credentials_store: str | None = None
    additional_developer_instructions: str | None = None
    default_permissions: str | None = None
    permissions: _RequiredPermissions = msgspec.field(default_factory=_RequiredPermissions)
    allow_login_shell: bool | None = None
    model_provider: str | None = None
    model_providers: dict[str, Json] | None = None
    features: dict[str, bool] | None = None
    mcp_servers: dict[str, AllowedMcpServer] | None = None
    allow_managed_hooks_only: bool | None = None
    hooks: Json | None = None
    chatgpt_base_url: str | None = None


class Requirements:
    """What the administrator allows and pins.

    `managed` is the table of `managed_config.toml`, whose policies bind as requirements do.
    """

    def __init__(self, document: TomlDocument, managed: Json) -> None:
        self.path = document.path
        self.layer = Layer(SystemSource(str(self.path)), document.table, document)
        table = {_OLD_NAMES.get(key, key): value for key, value in document.table.items()}
        self.layer.table = _implied_by(managed) | table
        rules = convert([self.layer], RequirementsFile)
        self.rules = rules
        self.profiles = Layer(self.layer.source, document.table, document)
        """The layer that holds the administrator's own permission profiles."""
        self.profiles.table = replaced(table, ("permissions", "filesystem"), None)
        self.denied_paths = rules.permissions.filesystem.deny_read
        unknown = table.keys() - set(RequirementsFile.__struct_fields__)
        self._unenforceable = sorted(unknown - _ABOUT_WHAT_WE_LACK - _ABOUT_AUTO_REVIEW)
        self._unenforceable_in_review = sorted(unknown & _ABOUT_AUTO_REVIEW)
        if rules.allowed_login_methods is not None and "api" not in rules.allowed_login_methods:
            self._unenforceable.append("allowed_login_methods")
        self.approval_policies: list[ApprovalPolicy] | None = None
        if (policies := rules.allowed_approval_policies) is not None:
            self.approval_policies = ["on-request" if p == "on-failure" else p for p in policies]
        self.pinned: Json = without_nulls({key: getattr(rules, key) for key in _PINNED})
        """Settings that no layer can change."""

    def allows_sandbox(self, mode: Confinement, profile: str | None = None) -> bool:
        """Whether a plain mode is allowed, or a named profile that comes nearest to that mode."""
        modes = self.rules.allowed_sandbox_modes
        profiles = self.rules.allowed_permission_profiles
        names = [profile] if profile else [name for name in PROFILES if PROFILES[name] == mode]
        if self.denied_paths and mode not in ("read-only", "workspace-write"):
            return False
        return (modes is None or mode in modes) and (
            profiles is None or any(map(profiles.get, names))
        )

    def permitted_mode(self, mode: SandboxMode) -> SandboxMode:
        """The nearest mode that is allowed, but never a looser one."""
        no_looser = SANDBOX_MODES[SANDBOX_MODES.index(mode) :: -1]
        return next(filter(self.allows_sandbox, no_looser), mode)

    def permitted_approval_policy(
        self, written: ApprovalPolicy | None, unwritten: ApprovalPolicy
    ) -> ApprovalPolicy:
        """The policy that the user wrote or else the default, or an allowed one in its place."""
        policy = written or unwritten
        allowed = self.approval_policies
        if allowed is None or policy in allowed:
            return policy
        # A policy that the user wrote is refused later, rather than traded for one that asks less.
        stricter = (each for each in allowed if written in (None, "never") or each == "untrusted")
        return next(stricter, policy)

    def allows_mcp_server(self, name: str, server: McpEndpoint) -> bool:
        allowed = self.rules.mcp_servers
        return not self._unenforceable and (
            allowed is None or (name in allowed and allowed[name].matches(server))
        )

    def check_enforceable(self, auto_review: bool = False) -> None:
        """Refuse work that a requirement would restrict in a way that turngate cannot."""
        keys = self._unenforceable + (self._unenforceable_in_review if auto_review else [])
        if keys:
            raise RpcError(
                f"{self.path} sets {', '.join(keys)}, which turngate cannot enforce,"
                " so it runs nothing; ask your administrator",
                "requirementUnsupported",
            )

    def refusal(self, setting: str, value: Any) -> RpcError:
        return RpcError(
            f"{setting} {msgspec.json.encode(value).decode()} is not allowed by the requirements"
            f" in {self.path.parent}; configRequirements/read lists what is",
            "forbiddenByRequirements",
        )

    def describe(self) -> ConfigRequirements | None:
        """The requirements as `configRequirements/read` gives them, or None if there are none."""
        rules = self.rules
        modes = self.rules.allowed_sandbox_modes
        searches = rules.allowed_web_search_modes
        if not self.layer.table:
            return None
        return ConfigRequirements(
            allowed_approval_policies=self.approval_policies,
            allowed_approvals_reviewers=rules.allowed_approvals_reviewers,
            allowed_sandbox_modes=None
            if modes is None
            else [mode for mode in modes if mode != "external-sandbox"],
            allowed_permission_profiles=rules.allowed_permission_profiles,
            allowed_web_search_modes=None
            if searches is None
            else [*dict.fromkeys([*searches, "disabled"])],
            default_permissions=rules.default_permissions,
            allow_login_shell=rules.allow_login_shell,
            model_provider=rules.model_provider,
            additional_developer_instructions=rules.additional_developer_instructions,
            feature_requirements=rules.features,
            allow_managed_hooks_only=rules.allow_managed_hooks_only,
        )


def _implied_by(managed: Json) -> Json:
    """The requirements that follow from the policies in `managed_config.toml`."""
    implied: Json = {}
    if policy := managed.get("approval_policy"):
        implied["allowed_approval_policies"] = [policy]
    if managed.get("approvals_reviewer") == "user":
        implied["allowed_approvals_reviewers"] = ["user"]
    if mode := managed.get("sandbox_mode"):
        implied["allowed_sandbox_modes"] = ["read-only", mode]
    return implied
