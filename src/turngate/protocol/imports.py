"""Wire types for importing from another agent."""

from typing import Literal

from msgspec import field

from turngate.protocol.wire import Json, Notification, PageSize, Params, Wire

ItemType = Literal[
    "CONFIG",
    "SKILLS",
    "AGENTS_MD",
    "PLUGINS",
    "MCP_SERVER_CONFIG",
    "SUBAGENTS",
    "HOOKS",
    "COMMANDS",
    "SESSIONS",
    "MEMORY",
]
"""The kinds of things that can be imported, in the order of the results."""
LEFT_OUT = "left_out"
"""The stage of what was passed over on purpose, or could not be read."""


class Named(Wire):
    name: str


class MarketPlugins(Wire):
    marketplace_name: str
    plugin_names: list[str]


class ImportableSession(Wire):
    path: str
    cwd: str
    title: str | None = None


class Details(Wire):
    skills: list[Named] = field(default_factory=list)
    plugins: list[MarketPlugins] = field(default_factory=list)
    mcp_servers: list[Named] = field(default_factory=list)
    subagents: list[Named] = field(default_factory=list)
    hooks: list[Named] = field(default_factory=list)
    commands: list[Named] = field(default_factory=list)
    sessions: list[ImportableSession] = field(default_factory=list)
    memory: list[str] = field(default_factory=list)


class MigrationItem(Wire):
    item_type: ItemType
    description: str
    cwd: str | None = None
    """The project's folder, or null or empty for the user's home."""
    details: Details | None = None


class DetectParams(Params):
    include_home: bool = False
    cwds: list[str] | None = None
    max_session_age_days: PageSize | None = None
    max_sessions: PageSize | None = None
    migration_source: str | None = None


class DetectResult(Wire):
    items: list[MigrationItem]
    connectors: list[Json] = field(default_factory=list)


class ImportParams(Params):
    migration_items: list[MigrationItem]
    migration_source: str | None = None
    provider_id: str | None = None
    source: str | None = None


class ImportResult(Wire):
    import_id: str


class Success(Wire):
    item_type: ItemType
    cwd: str | None = None
    source: str | None = None
    target: str | None = None
    title: str | None = None
    left_out: list[str] = field(default_factory=list)
    """The parts that did not come along, each with its reason. Codex has no such field."""


class Failure(Wire):
    item_type: ItemType
    failure_stage: str
    message: str
    cwd: str | None = None
    source: str | None = None
    error_type: str | None = None
    sub_error_type: str | None = None


class TypeResult(Wire):
    item_type: ItemType
    successes: list[Success]
    failures: list[Failure]


class ImportProgress(Notification):
    method = "externalAgentConfig/import/progress"
    import_id: str
    item_type_results: list[TypeResult]


class ImportCompleted(ImportProgress):
    method = "externalAgentConfig/import/completed"


class History(Wire):
    import_id: str
    provider_id: str | None
    completed_at_ms: int
    successes: list[Success]
    failures: list[Failure]


class HistoriesResult(Wire):
    data: list[History]
    connectors: list[Json] = field(default_factory=list)


class RecordHistoryParams(Params):
    provider_id: str
    item_type_results: list[TypeResult]
