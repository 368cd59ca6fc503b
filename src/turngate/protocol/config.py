"""Wire types for reading and writing the configuration."""

from typing import Any, Literal

from turngate.protocol.policy import ApprovalPolicy, Reviewer, SandboxMode
from turngate.protocol.wire import Json, Notification, PageParams, Params, Wire

MergeStrategy = Literal["replace", "upsert"]


class SystemSource(Wire, tag="system"):
    file: str


class UserSource(Wire, tag="user"):
    file: str
    profile: str | None = None


class ProjectSource(Wire, tag="project"):
    dot_codex_folder: str


class FlagsSource(Wire, tag="sessionFlags"):
    pass


class ManagedSource(Wire, tag="legacyManagedConfigTomlFromFile"):
    file: str


LayerSource = SystemSource | UserSource | ProjectSource | FlagsSource | ManagedSource


class LayerMetadata(Wire):
    name: LayerSource
    version: str


class ConfigLayer(LayerMetadata, omit_defaults=True):
    config: Json
    disabled_reason: str | None = None


class TextPosition(Wire):
    line: int
    column: int


class TextRange(Wire):
    start: TextPosition
    end: TextPosition


class ConfigWarning(Notification):
    method = "configWarning"
    summary: str
    details: str | None = None
    path: str | None = None
    range: TextRange | None = None


class ConfigReadParams(Params):
    cwd: str | None = None
    include_layers: bool = False


class ConfigReadResult(Wire, omit_defaults=True):
    config: Json
    origins: dict[str, LayerMetadata]
    layers: list[ConfigLayer] | None = None


class ConfigEdit(Wire):
    key_path: str
    value: Any
    merge_strategy: MergeStrategy


class ConfigValueWriteParams(Params):
    key_path: str
    value: Any
    merge_strategy: MergeStrategy
    file_path: str | None = None
    expected_version: str | None = None


class ConfigBatchWriteParams(Params):
    edits: list[ConfigEdit]
    reload_user_config: bool | None = None
    file_path: str | None = None
    expected_version: str | None = None


class Overridden(Wire):
    message: str
    overriding_layer: LayerMetadata
    effective_value: Any


class ConfigWriteResult(Wire):
    status: Literal["ok", "okOverridden"]
    version: str
    file_path: str
    overridden_metadata: Overridden | None


class ConfigRequirements(Wire):
    allowed_approval_policies: list[ApprovalPolicy] | None
    allowed_approvals_reviewers: list[Reviewer] | None
    allowed_sandbox_modes: list[SandboxMode] | None
    allowed_permission_profiles: dict[str, bool] | None
    allowed_web_search_modes: list[str] | None
    default_permissions: str | None
    allow_login_shell: bool | None
    model_provider: str | None
    additional_developer_instructions: str | None
    feature_requirements: dict[str, bool] | None
    allow_managed_hooks_only: bool | None


class ConfigRequirementsResult(Wire):
    requirements: ConfigRequirements | None


class PermissionProfileListParams(PageParams, kw_only=True):
    cwd: str | None = None


class PermissionProfile(Wire):
    id: str
    description: str | None
    allowed: bool


class PermissionProfileListResult(Wire):
    data: list[PermissionProfile]
    next_cursor: str | None


class Feature(Wire):
    name: str
    description: str
    enabled: bool
    default_enabled: bool = False
    stage: str = "stable"


class FeatureListResult(Wire):
    data: list[Feature]
    next_cursor: str | None
