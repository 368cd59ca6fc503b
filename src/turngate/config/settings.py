"""The keys that turngate acts on, named as in TOML. `unused.py` warns of the others."""

from typing import Annotated, Any, Literal, Self

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from turngate.config.environments import LOCAL, ContainerConfig
from turngate.config.mcp import McpServerConfig, Port
from turngate.config.providers import Count, ProviderConfig
from turngate.config.web_search import SearchMode
from turngate.protocol.policy import ApprovalPolicy, Reviewer, SandboxMode
from turngate.protocol.settings import ReasoningSummary
from turngate.protocol.wire import NonEmptyPath, PathText

Trust = Literal["trusted", "untrusted"]
PathOrVariable = Annotated[str, Meta(pattern=r"^(?:~?/[^\x00]*|\w+)$")]
MEMORY_IMPORT = "external_agent_memory_import"
"""The key of `[features]` that lets an import bring another agent's memory over."""


class WorkspaceWriteSettings(Struct, frozen=True):
    """The `[sandbox_workspace_write]` table: what that mode opens beside the workspace."""

    writable_roots: list[NonEmptyPath] = field(default_factory=list)
    network_access: bool = False
    exclude_tmpdir_env_var: bool = False
    exclude_slash_tmp: bool = False


class ShellEnvironmentPolicy(Struct, frozen=True):
    """The rules for which of the server's variables a command gets."""

    inherit: Literal["all", "core", "none"] = "all"
    ignore_default_excludes: bool = True
    exclude: list[str] = field(default_factory=list)
    set: dict[str, str] = field(default_factory=dict)
    include_only: list[str] = field(default_factory=list)
    filters: dict[str, Literal["include", "exclude"]] = field(default_factory=dict)
    """Another way to write the two lists. In loaded settings they hold these patterns too."""

    def completed(self, revealed: dict[str, str]) -> Self:
        """The policy with `filters` in its lists, and with the revealed variables of `.env` set."""
        excluded = [name for name, action in self.filters.items() if action == "exclude"]
        included = [name for name, action in self.filters.items() if action == "include"]
        return replace(
            self,
            exclude=self.exclude + excluded,
            include_only=self.include_only + included,
            set=revealed | self.set,
        )


class SkillSwitch(Struct, frozen=True):
    """A `[[skills.config]]` entry, which turns one skill on or off by its name or path."""

    name: str | None = None
    path: str | None = None
    enabled: bool = True


class SkillSettings(Struct, frozen=True):
    """The `[skills]` table, with the user's switches for single skills."""

    config: list[SkillSwitch] = field(default_factory=list)


class AgentSettings(Struct, frozen=True):
    """The `[agents]` table: how many sub-agents there may be, and their default model."""

    enabled: bool = True
    max_threads: Annotated[int, Meta(ge=1)] = 6
    max_concurrent_threads_per_session: Annotated[int, Meta(ge=1)] | None = None
    """Codex's newer name for `max_threads`."""
    max_depth: Annotated[int, Meta(ge=0, le=16)] = 1
    default_subagent_model: str = ""
    default_subagent_reasoning_effort: str = ""

    @property
    def places(self) -> int:
        """How many sub-agents of one tree may work at once."""
        return self.max_concurrent_threads_per_session or self.max_threads


class ProjectSettings(Struct, frozen=True):
    """A `[projects.PATH]` table, with the user's decision about that folder."""

    trust_level: Trust | None = None


class Discovery(Struct, frozen=True):
    """The keys that decide which further layers load."""

    profile: Annotated[str, Meta(pattern=r"^[^/\x00]+$")] | None = None
    projects: dict[str, ProjectSettings] = field(default_factory=dict)
    project_root_markers: list[str] = field(default_factory=lambda: [".git"])

    @property
    def trust_levels(self) -> dict[str, Trust]:
        """The decision for each folder in `projects` that has one, by its path as written."""
        return {
            path: project.trust_level
            for path, project in self.projects.items()
            if path.startswith("/") and "\0" not in path and project.trust_level
        }


class ConfigSettings(Discovery, frozen=True):
    """The top-level keys that turngate acts on, checked and with their defaults."""

    model: str | None = None
    model_provider: str | None = None
    model_providers: dict[str, ProviderConfig] = field(default_factory=dict)
    oss_provider: str = "ollama"
    """The provider that the flag `--oss` stands for."""
    openai_base_url: str | None = None
    model_reasoning_effort: Annotated[str, Meta(min_length=1)] | None = None
    model_reasoning_summary: ReasoningSummary | None = None
    model_verbosity: Literal["low", "medium", "high"] | None = None
    service_tier: str | None = None
    model_context_window: Count | None = None
    model_auto_compact_token_limit: Count | None = None
    max_turn_steps: Annotated[int, Meta(ge=1)] = 1000
    resume_turns: bool | None = None
    """None leaves it to the kind of server."""
    compact_prompt: str | None = None
    review_model: str | None = None
    developer_instructions: str | None = None
    model_instructions_file: PathText | None = None
    notify: list[str] = field(default_factory=list)
    quiet_keys: list[str] = field(default_factory=list)

    approval_policy: ApprovalPolicy | None = None
    approvals_reviewer: Reviewer | None = None
    sandbox_mode: SandboxMode | None = None
    default_permissions: str | None = None
    sandbox_workspace_write: WorkspaceWriteSettings = field(default_factory=WorkspaceWriteSettings)
    sandbox_reveal: list[PathOrVariable] = field(default_factory=list)
    shell_environment_policy: ShellEnvironmentPolicy = field(default_factory=ShellEnvironmentPolicy)
    environment: str = LOCAL
    environments: dict[str, ContainerConfig] = field(default_factory=dict)

    mcp_servers: dict[str, McpServerConfig] = field(default_factory=dict)
    mcp_optional_startup_grace_ms: Count = 1000
    mcp_oauth_callback_port: Port | None = None
    mcp_oauth_callback_url: str | None = None
    mcp_oauth_credentials_store: Literal["auto", "file", "keyring"] = "auto"

    project_doc_max_bytes: Count = 32_768
    project_doc_fallback_filenames: list[str] = field(default_factory=list)
    thread_unload_delay_secs: Annotated[float, Meta(ge=0)] = 60.0
    web_search: SearchMode | None = None
    """Turns read it in `SearchSettings`. It is checked here, as clients decode it strictly."""
    features: dict[str, Any] = field(default_factory=dict)
    skills: SkillSettings = field(default_factory=SkillSettings)
    agents: AgentSettings = field(default_factory=AgentSettings)
