"""The configuration in force in one folder. It is shared between callers, so never change it."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from msgspec.structs import replace

from turngate.config.checks import PolicyChecks
from turngate.config.env_file import EnvFile
from turngate.config.errors import ConfigError
from turngate.config.home import Home
from turngate.config.json_file import JsonFile
from turngate.config.keys import KeyPath
from turngate.config.layer import Layer, convert, merged_table, origin_of
from turngate.config.permissions import Profiles
from turngate.config.plugins import Plugin
from turngate.config.project import Project
from turngate.config.providers import ProviderConfig
from turngate.config.requirements import Requirements
from turngate.config.restrictions import Restrictions
from turngate.config.roles import BUILT_IN_ROLES
from turngate.config.sandbox_choice import SandboxChoice
from turngate.config.secret_variables import secret_variables_in
from turngate.config.settings import ConfigSettings
from turngate.config.tables import dotted_keys, leaves, replaced
from turngate.config.unused import unused_warnings
from turngate.config.vendors import VENDORS, complete_provider
from turngate.filesystem import WHOLE_MACHINE, Filesystem
from turngate.network.rules import NetworkRules
from turngate.principal import Principal
from turngate.protocol.config import ConfigWarning, LayerMetadata
from turngate.protocol.errors import RpcError
from turngate.protocol.policy import ApprovalPolicy, Reviewer
from turngate.protocol.wire import Json

if TYPE_CHECKING:
    from turngate.config.saved_rules import RuleKeeper

T = TypeVar("T")


class Config:
    """The merged layers, and what follows from them under the administrator's requirements."""

    def __init__(
        self,
        layers: list[Layer],
        requirements: Requirements,
        project: Project | None,
        *,
        real_cwd: Path | None,
        env_file: EnvFile,
        home: Home,
        user: Principal | None = None,
    ) -> None:
        self.user = user
        """Whose configuration it is, on a team's server."""
        self.rule_keeper: RuleKeeper | None = None
        """Where that user's answers are saved for good."""
        self.address_rules = NetworkRules()
        """The admin's rules for the addresses of that user's own providers and MCP servers."""
        self.layers = layers
        """The layers, weakest first."""
        self.requirements = requirements
        self._project = project
        self.real_cwd = real_cwd
        """The folder that it was loaded for, with its links resolved."""
        self.project_root = project.working_root if project else None
        self.in_repository = bool(project and project.is_repository)
        self.trust = project.trust if project else None
        self._home = home
        self.start_folder = home.start_folder
        self.profiles = Profiles(layers, requirements, home)
        own = [layer for layer in layers if layer.is_users or not user]
        self.warnings = [warning for layer in own for warning in layer.warnings]
        if not user:
            self.warnings += env_file.warnings
        self.file_variables = env_file.variables
        """What the home's `.env` sets. A command gets only those that `sandbox_reveal` names."""
        self.plugins: list[Plugin] = []
        """The plugins that are installed and on."""
        self.hook_files: list[JsonFile] = []
        """Each `hooks.json` in `folders`."""
        self.roles = BUILT_IN_ROLES
        """The roles of sub-agents, by name."""
        self._sections: dict[type, object] = {}
        self.restrictions = self.section(Restrictions)
        self.checks = PolicyChecks(requirements, self.restrictions, self._binding_layers)
        self.settings = self._settings()
        self.sandbox = SandboxChoice(
            layers,
            requirements,
            profiles=self.profiles,
            workspace_write=self.settings.sandbox_workspace_write,
            unchosen=":workspace" if self.trust else ":read-only",
            home=home,
        )
        self.approval_policy = self._approval_policy()
        self.reviewer = self._reviewer()
        if written := self.settings.sandbox_mode:
            self._warn_if_replaced("sandbox_mode", written, requirements.permitted_mode(written))
        if user:  # their unused keys were dropped with the closed ones
            files = (layer for layer in own if layer.closed_keys and not layer.is_clients)
            self.unused_warnings = [warning for layer in files for warning in layer.warnings]
        else:
            self.unused_warnings = unused_warnings(layers, self.table, self.settings.quiet_keys)
            self.warnings += self.unused_warnings

    def admits_link(self, path: Path, real_path: Path) -> bool:
        """Whether the server may follow `path` for the model. It blocks.

        No link leads out of a project that is not trusted.
        """
        root = self.project_root
        if not root or self.trust == "trusted" or real_path.is_relative_to(root):
            return True
        links = filter(os.path.islink, (path, *path.parents))
        return not any(Path(os.path.realpath(link.parent)).is_relative_to(root) for link in links)

    @cached_property
    def provider_ids(self) -> list[str]:
        """The built-in providers, and then those of the user's tables."""
        return list(VENDORS | self.settings.model_providers)

    def provider(
        self, provider_id: str, environ: Mapping[str, str] | None = None
    ) -> ProviderConfig:
        """A provider's settings with their defaults. Raises if it is unknown or forbidden.

        The variables in `environ` can move a built-in one.
        """
        if self.requirements.rules.model_provider not in (None, provider_id):
            raise self.requirements.refusal("model provider", provider_id)
        if provider_id not in self.provider_ids:
            raise RpcError(
                f"Model provider `{provider_id}` not found; choose from"
                f" {', '.join(self.provider_ids)}, or add [model_providers.{provider_id}]",
                "unknownProvider",
            )
        described = self.settings.model_providers.get(provider_id)
        return complete_provider(
            provider_id, described, environ or {}, openai_base_url=self.settings.openai_base_url
        )

    @property
    def allows_subagents(self) -> bool:
        return self.restrictions.features.multi_agent and self.settings.agents.enabled

    def may_allow(self, rules_file: Path, content: bytes) -> bool:
        """Whether the `allow` rules of a file in `folders` count. It blocks."""
        return not self._project or self._project.vouches_for(rules_file, content)

    def origin_of(self, *key: str) -> Layer | None:
        """The strongest layer that sets a key."""
        return origin_of(self.layers, key)

    def is_from_project(self, *key: str) -> bool:
        """Whether a project's `.codex` decides this key."""
        layer = self.origin_of(*key)
        return bool(layer and layer.is_projects)

    def is_from_user(self, *key: str) -> bool:
        """Whether a team's user decides this key, and not the admin."""
        layer = origin_of(self._binding_layers, key)
        return bool(layer and layer.is_users)

    def filesystem_for(self, key: str) -> Filesystem:
        """Where the file is that a key names. Only a project can name one of a team's user's."""
        return self._home.filesystem if self.is_from_project(key) else WHOLE_MACHINE

    def section(self, shape: type[T]) -> T:
        """The keys that a struct names, for a part that keeps its own. An error names the line."""
        if shape not in self._sections:
            self._sections[shape] = convert(self._binding_layers, shape)
        return cast(T, self._sections[shape])

    @cached_property
    def folders(self) -> list[Path]:
        """The folders whose settings are in force, weakest first. They hold rules and hooks too."""
        return _folders_of(
            each for each in self.layers if not (each.disabled_reason or each.is_inherited)
        )

    @property
    def rule_folders(self) -> tuple[list[Path], list[Path]]:
        """The folders of rules files: those that count in full, and those that allow nothing.

        The latter belong to the trusted projects around this one.
        """
        if self._home.ignores_rules:
            return [self._home.system / "rules"], []
        inherited = _folders_of(each for each in self.layers if each.is_inherited)
        return [each / "rules" for each in self.folders], [each / "rules" for each in inherited]

    def warnings_about(self, key: KeyPath) -> list[ConfigWarning]:
        """Those of `warnings` that say why this key has no effect."""
        found = (layer.key_warnings.get(key) for layer in self.layers)
        return [warning for warning in found if warning and warning in self.warnings]

    @cached_property
    def trust_warnings(self) -> list[str]:
        """A warning for each `.codex` that holds something and is not trusted."""
        ignored = (layer for layer in self.layers if layer.disabled_reason or layer.held_back)
        return [warning.summary for layer in ignored for warning in layer.warnings]

    @cached_property
    def trusted_projects(self) -> list[str]:
        """Every folder that the user trusts. No sandboxed command may change its settings."""
        return [path for path, level in self.settings.trust_levels.items() if level == "trusted"]

    @cached_property
    def secret_variables(self) -> frozenset[str]:
        """The variables that hold the keys of providers and MCP servers, less those revealed.

        Those that a stronger layer or an unused profile hides count too.
        """
        tables = [*(layer.table for layer in self.layers), self.requirements.pinned]
        tables += [{"mcp_servers": plugin.mcp_servers} for plugin in self.plugins]
        return secret_variables_in(tables).difference(self.settings.sandbox_reveal)

    def secret_values(self, environ: Mapping[str, str]) -> list[str]:
        """What `secret_variables` hold, which another variable may hold a copy of."""
        return [environ[name] for name in self.secret_variables if name in environ]

    @cached_property
    def table(self) -> Json:
        """Every key in force, the unknown ones included, as `config/read` gives it."""
        table = merged_table(self._binding_layers)
        settings = self.settings
        # Clients send these back as their choice, so they must be ones that are allowed.
        if settings.sandbox_mode:
            table["sandbox_mode"] = self.requirements.permitted_mode(settings.sandbox_mode)
        if settings.approval_policy and settings.approval_policy != self.approval_policy:
            table["approval_policy"] = self.approval_policy
        if settings.approvals_reviewer:
            table["approvals_reviewer"] = self.reviewer
        if not settings.service_tier:
            table.pop("service_tier", None)
        return table

    @property
    def has_origins(self) -> bool:
        """Whether `origins` has been worked out already."""
        return "origins" in vars(self)

    @cached_property
    def origins(self) -> dict[str, LayerMetadata]:
        """The layer that decides each dotted key, as `config/read` gives it."""
        return {
            key: layer.metadata
            for layer in self.layers
            for path, value in leaves(layer.table)
            if origin_of(self._binding_layers, path) is layer
            for key in dotted_keys(path, value)
        }

    @cached_property
    def _binding_layers(self) -> list[Layer]:
        """The layers with the pinned settings on top. No layer adds to a pinned provider."""
        required = self.requirements.layer
        pins = Layer(required.source, required.raw, required.document)
        pins.table = self.requirements.pinned
        for name in pins.table.get("model_providers", ()):
            for layer in self.layers:
                layer.table = replaced(layer.table, ("model_providers", name), None)
        return [*self.layers, pins]

    def _settings(self) -> ConfigSettings:
        settings = convert(self._binding_layers, ConfigSettings)
        reserved = "model_providers", "openai"
        if layer := origin_of(self._binding_layers, reserved):
            advice = "the id `openai` is reserved; rename the provider, or set openai_base_url"
            raise ConfigError(layer.place(reserved), advice)
        revealed = self.file_variables.keys() & settings.sandbox_reveal
        shell = settings.shell_environment_policy.completed(
            {name: self.file_variables[name] for name in revealed}
        )
        settings = replace(settings, shell_environment_policy=shell)
        if self.restrictions.switch_against_tier(settings.service_tier):
            settings = replace(settings, service_tier=None)
        if required := self.requirements.rules.additional_developer_instructions:
            both = filter(None, (settings.developer_instructions, required))
            settings = replace(settings, developer_instructions="\n\n".join(both))
        return settings

    def _approval_policy(self) -> ApprovalPolicy:
        written = self.settings.approval_policy
        unwritten: ApprovalPolicy = "untrusted" if self.trust == "untrusted" else "on-request"
        policy = self.requirements.permitted_approval_policy(written, unwritten)
        self._warn_if_replaced("approval_policy", written, policy)
        return policy

    def _reviewer(self) -> Reviewer:
        written = self.settings.approvals_reviewer
        reviewer = written if written and self.restrictions.features.guardian_approval else "user"
        allowed = self.requirements.rules.allowed_approvals_reviewers
        if allowed and reviewer not in allowed:
            reviewer = allowed[0]
            self._warn_if_replaced("approvals_reviewer", written, reviewer)
        return reviewer

    def _warn_if_replaced(self, key: str, written: object, used: object) -> None:
        if written and written != used:
            summary = f"the requirements do not allow this `{key}`, so `{used}` applies"
            self.warnings.append(ConfigWarning(summary, path=str(self.requirements.path)))


def _folders_of(layers: Iterable[Layer]) -> list[Path]:
    return list(dict.fromkeys(each.document.path.parent for each in layers if each.document))
