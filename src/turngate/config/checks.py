"""Refuses a turn or a command that the requirements or a safety switch rule out."""

from collections.abc import Sequence

from turngate.config.keys import split_key
from turngate.config.layer import Layer, origin_of
from turngate.config.requirements import Confinement, Requirements
from turngate.config.restrictions import Restrictions
from turngate.protocol.errors import RpcError
from turngate.protocol.policy import (
    ApprovalPolicy,
    DangerFullAccess,
    ExternalSandbox,
    ReadOnly,
    Reviewer,
    SandboxPolicy,
    WorkspaceWrite,
)

_CONFINEMENT: dict[type, Confinement] = {
    ReadOnly: "read-only",
    WorkspaceWrite: "workspace-write",
    DangerFullAccess: "danger-full-access",
    ExternalSandbox: "external-sandbox",
}


class PolicyChecks:
    """The checks of one configuration. Each raises an error that names the setting in the way."""

    def __init__(
        self, requirements: Requirements, restrictions: Restrictions, layers: Sequence[Layer]
    ) -> None:
        self._requirements = requirements
        self._restrictions = restrictions
        self._layers = layers

    def check_turn(
        self,
        approval_policy: ApprovalPolicy,
        reviewer: Reviewer,
        sandbox_policy: SandboxPolicy,
        profile: str | None = None,
        *,
        has_domains: bool = False,
    ) -> None:
        requirements = self._requirements
        policies = requirements.approval_policies
        reviewers = requirements.rules.allowed_approvals_reviewers
        if policies is not None and approval_policy not in policies:
            raise requirements.refusal("approval policy", approval_policy)
        if reviewers is not None and reviewer not in reviewers:
            raise requirements.refusal("approvals reviewer", reviewer)
        if reviewer != "user":
            self._check_auto_review()
        self.check_command(sandbox_policy, profile, has_domains=has_domains)
        self._refuse_unenforceable(self._restrictions.unenforceable_in_turns())

    def check_tier(self, service_tier: str | None) -> None:
        if switch := self._restrictions.switch_against_tier(service_tier):
            raise self._switched_off(switch, f"the service tier `{service_tier}`")

    def check_command(
        self, policy: SandboxPolicy, profile: str | None = None, *, has_domains: bool = False
    ) -> None:
        """Raise if a command may not run under this policy, which a named profile may stand for."""
        self._requirements.check_enforceable()
        mode = _CONFINEMENT[type(policy)]
        if not self._requirements.allows_sandbox(mode, profile):
            if profile:
                raise self._requirements.refusal("permission profile", profile)
            raise self._requirements.refusal("sandbox mode", mode)
        if isinstance(policy, ReadOnly | WorkspaceWrite):
            keys = self._restrictions.unenforceable_in_sandbox(policy.network_access, has_domains)
            self._refuse_unenforceable(keys)

    def _check_auto_review(self) -> None:
        if not self._restrictions.features.guardian_approval:
            raise self._switched_off("features.guardian_approval", "the automatic reviewer")
        self._requirements.check_enforceable(auto_review=True)
        self._refuse_unenforceable(self._restrictions.unenforceable_in_auto_review())

    def _refuse_unenforceable(self, keys: list[str]) -> None:
        if keys:
            raise RpcError(
                f"{self._place(keys[0])}: turngate cannot enforce `{keys[0]}`, so it runs nothing"
                " that the setting would restrict; turn it off in turngate.toml to go without it",
                "settingUnsupported",
            )

    def _switched_off(self, switch: str, what: str) -> RpcError:
        message = f"{self._place(switch)}: `{switch} = false` rules out {what}"
        return RpcError(message, "forbiddenBySettings")

    def _place(self, dotted_key: str) -> str:
        """The file and the line that set a key which is in force."""
        key = split_key(dotted_key)
        layer = origin_of(self._layers, key)
        assert layer
        return layer.place(key)
