"""A thread's settings, as clients set them and read them back."""

from typing import Literal

import msgspec
from msgspec import UNSET, UnsetType

from turngate.protocol.policy import ApprovalPolicy, Reviewer, SandboxMode, SandboxPolicy
from turngate.protocol.wire import AbsolutePath, Json, Notification, Params, Wire

Mode = Literal["default", "plan"]
ReasoningSummary = Literal["auto", "concise", "detailed", "none"]


class ModeSettings(msgspec.Struct):
    model: str
    reasoning_effort: str | None = None
    developer_instructions: str | None = None


class CollaborationMode(Wire):
    mode: Mode
    settings: ModeSettings


class ModePreset(msgspec.Struct):
    name: str
    mode: Mode


class ModeListResult(Wire):
    data: list[ModePreset]


class Environment(Wire):
    environment_id: Literal["local"]
    cwd: AbsolutePath
    runtime_workspace_roots: list[AbsolutePath] | None = None


class ClientFunction(Wire, tag="function"):
    name: str
    description: str
    input_schema: Json


class ClientNamespace(Wire, tag="namespace"):
    name: str
    tools: list[ClientFunction]


ClientTool = ClientFunction | ClientNamespace


class ThreadParams(Params):
    thread_id: str


class Overrides(Params, kw_only=True):
    """What every request that sets up or changes a thread may carry. None leaves it as it is."""

    cwd: str | None = None
    model: str | None = None
    approval_policy: ApprovalPolicy | None = None
    approvals_reviewer: Reviewer | None = None
    permissions: str | None = None
    runtime_workspace_roots: list[AbsolutePath] | None = None
    environments: list[Environment] | None = None
    service_tier: str | UnsetType | None = UNSET


class ThreadSetup(Overrides, kw_only=True):
    """Overrides of a start, a resume or a fork."""

    model_provider: str | None = None
    sandbox: SandboxMode | None = None
    config: Json | None = None
    base_instructions: str | None = None
    developer_instructions: str | None = None
    dynamic_tools: list[ClientTool] | None = None


class SettingsChange(Overrides, kw_only=True):
    """Overrides for the next turns of a loaded thread."""

    thread_id: str
    sandbox_policy: SandboxPolicy | None = None
    effort: str | None = None
    summary: ReasoningSummary | None = None
    collaboration_mode: CollaborationMode | None = None
    disabled_plugin_ids: list[str] | None = None


class ActivePermissionProfile(Wire):
    id: str


class ThreadSettings(Wire):
    cwd: str
    model: str
    model_provider: str
    approval_policy: ApprovalPolicy
    approvals_reviewer: Reviewer
    sandbox_policy: SandboxPolicy
    active_permission_profile: ActivePermissionProfile | None
    collaboration_mode: CollaborationMode
    effort: str | None
    summary: str | None
    service_tier: str | None
    disabled_plugin_ids: list[str]


class SettingsUpdated(Notification):
    method = "thread/settings/updated"
    thread_id: str
    thread_settings: ThreadSettings
