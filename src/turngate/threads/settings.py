"""The settings that a thread keeps, as they are stored and as clients see them."""

from typing import Any

import msgspec

from turngate.config.requirements import PROFILES
from turngate.config.resolved import Config
from turngate.protocol import settings as wire
from turngate.protocol.permissions import NamedProfile, PathRule
from turngate.protocol.policy import ApprovalPolicy, Reviewer, SandboxPolicy
from turngate.protocol.wire import Json


class Worktree(msgspec.Struct, frozen=True):
    """A sub-agent's own copy of a repository."""

    folder: str
    source: str
    """The top of the parent's checkout."""


class Origin(msgspec.Struct, frozen=True):
    """The workspace that a worktree was copied from. What is hidden there stays hidden."""

    cwd: str
    roots: tuple[str, ...]
    denials: tuple[PathRule, ...]


class Settings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A thread's folder, model, policies and instructions. They are stored with the thread."""

    cwd: str
    model: str
    model_provider: str
    approval_policy: ApprovalPolicy
    approvals_reviewer: Reviewer
    sandbox_policy: SandboxPolicy
    permissions: str | None = None
    profile: NamedProfile | None = None
    """What `profile_name` came to when it was last read."""
    denials_from: str | None = None
    """The named profile that a plain policy has replaced. Its denials still hold."""
    runtime_workspace_roots: list[str] | None = None
    has_workspace: bool = True
    """False when the client chose no environment: no tool may touch this machine."""
    only_reads: bool = False
    """Whether no turn may change anything. A sub-agent has it from its role or its parent."""
    worktree: Worktree | None = None
    origin: Origin | None = None
    """Every thread in a worktree has it, also one that only shares another's."""
    effort: str | None = None
    summary: str | None = None
    service_tier: str | None = None
    mode: wire.Mode = "default"
    mode_instructions: str | None = None
    base_instructions: str | None = None
    developer_instructions: str | None = None
    dynamic_tools: list[wire.ClientTool] = msgspec.field(default_factory=list)
    host_tools: list[str] | None = None
    """Which of an embedding program's tools it has. None: those that are on by default."""
    disabled_plugin_ids: list[str] = msgspec.field(default_factory=list)
    config: Json = msgspec.field(default_factory=dict)
    """Dotted keys that override the configuration files for this thread."""
    cache_key: str | None = None
    """For a fork, the id of the first thread in its line, whose cached requests it extends."""

    @property
    def workspace_roots(self) -> list[str]:
        """The folders that make up the workspace: `cwd`, unless the client named others."""
        return [self.cwd] if self.runtime_workspace_roots is None else self.runtime_workspace_roots

    @property
    def profile_name(self) -> str | None:
        """The named profile whose rules hold, if any. A built-in one has none."""
        return None if self.permissions in PROFILES else self.permissions or self.denials_from

    @property
    def bounds(self) -> tuple[object, ...]:
        """All that decides what a turn may touch, and who is asked first."""
        place = self.cwd, self.workspace_roots, self.has_workspace, self.mode, self.only_reads
        sandbox = self.sandbox_policy, self.profile, self.origin
        return *place, *sandbox, self.approval_policy, self.approvals_reviewer

    def check_against(self, config: Config) -> None:
        """Raise `RpcError` if the configuration or the requirements rule out these settings."""
        named = self.permissions if self.profile else None
        config.checks.check_turn(
            self.approval_policy,
            self.approvals_reviewer,
            self.sandbox_policy,
            named,
            has_domains=bool(self.profile and self.profile.has_domains),
        )
        config.checks.check_tier(self.service_tier)

    def columns(self) -> dict[str, Any]:
        """The fields of the thread's record that store these settings."""
        listed = {"cwd": self.cwd, "model": self.model, "provider": self.model_provider}
        return {**listed, "effort": self.effort, "settings": msgspec.json.encode(self)}

    def on_wire(self) -> wire.ThreadSettings:
        """The settings as `thread/settings/updated` gives them to clients."""
        mode_settings = wire.ModeSettings(self.model, self.effort, self.mode_instructions)
        active = None
        if self.permissions:
            extends = self.profile.extends if self.profile else None
            active = wire.ActivePermissionProfile(self.permissions, extends)
        return wire.ThreadSettings(
            self.cwd,
            self.model,
            self.model_provider,
            approval_policy=self.approval_policy,
            approvals_reviewer=self.approvals_reviewer,
            sandbox_policy=self.sandbox_policy,
            active_permission_profile=active,
            collaboration_mode=wire.CollaborationMode(self.mode, mode_settings),
            effort=self.effort,
            summary=self.summary,
            service_tier=self.service_tier,
            disabled_plugin_ids=self.disabled_plugin_ids,
        )


decode_settings = msgspec.json.Decoder(Settings).decode
