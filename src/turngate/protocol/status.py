"""Wire types of `turngate/status`. docs/status.md describes each field."""

from typing import Literal

from turngate.protocol.wire import Wire

WorkState = Literal[
    "waiting", "running", "answered", "failed", "refused", "dropped", "unheard", "ended"
]
Level = Literal["stuck", "problem", "note"]


class Finding(Wire):
    level: Level
    field: str
    """The part of the status that it comes from."""
    text: str


class Work(Wire):
    """A request, or one of the server's own jobs."""

    id: str
    """The same in each status, from its wait to its end."""
    name: str
    origin: str
    queue: str | None
    shared: bool
    state: WorkState
    reason: str | None
    queued_at_ms: float
    waited_ms: float
    held_ms: float
    """How long it had its place in the queue, which a slow handler gives up early."""
    ran_ms: float


class Queue(Wire):
    name: str
    running_count: int
    waiting_count: int
    running: list[Work]
    waiting: list[Work]


class ConnectionState(Wire):
    name: str
    gate: Literal["open", "closed"]
    connected: bool
    running: int
    pending: int
    backlog_bytes: int


class TaskState(Wire):
    owner: str
    name: str
    awaits: str | None


class Worker(Wire):
    name: str
    state: Literal["sleeping", "working", "idle", "failed", "off"]
    detail: str | None = None
    """The worker's last result, or why it is off."""
    next_run_ms: float | None = None


class SkillRoot(Wire):
    path: str
    watched: bool
    skills: int
    errors: int


class Watching(Wire):
    paths: list[str]
    polling: bool
    skill_roots: list[SkillRoot]
    held_skill_changes: int


class McpServerState(Wire):
    name: str
    status: str
    reason: str | None


class McpState(Wire):
    dirty: bool
    refreshing: bool
    version: int
    failure: str | None
    servers: list[McpServerState]


class ThreadState(Wire):
    """A loaded thread. Its name is left out, since clients make names from the first prompt."""

    id: str
    state: Literal["idle", "running", "waiting", "failed"]
    folder: str
    """The last part of its working directory."""
    model: str
    created_ms: int
    turn_id: str | None
    turn_ms: float | None
    questions: int
    subscribers: int
    mcp: McpState | None
    parent_id: str | None = None
    agent: str | None = None
    """A sub-agent's nickname and role."""


class CostState(Wire):
    """What the last hour's model requests have cost."""

    known_usd: str
    """The sum of the costs that are known."""
    requests: int
    cut_requests: int
    prices_unreadable: bool
    """Whether the configuration failed to load, so that `[costs.prices]` could not be applied."""
    pending: int
    unsettled: dict[str, int]
    unpriced_requests: int
    awaited_requests: int
    """Those with no price of their own, whose turn the backend has yet to price."""
    unsaved: int
    dropped: int


class ImportFailure(Wire):
    item_type: str
    stage: str
    error_type: str | None


class ImportState(Wire):
    id: str
    running: bool
    successes: int | None
    failures: list[ImportFailure]


class ShutdownState(Wire):
    stage: int
    doing: str
    for_ms: float
    waits_for: list[str]


class NodeState(Wire):
    id: str
    address: str | None
    lease_ms: float
    """The time that its lease has left, by the database's clock."""
    leases: int


class Ownership(Wire):
    thread_id: str
    node: str
    epoch: int


class ClusterState(Wire):
    node: str
    """The id of the node that answers."""
    nodes: list[NodeState]
    owners: list[Ownership]


class TurnFailures(Wire):
    """The turns that have lately failed in one way, and the last of them."""

    kind: str
    count: int
    thread_id: str
    turn_id: str
    at_ms: int


class TurnCounts(Wire):
    """All turns, listed or not. Those that wait for an answer include those in the store."""

    running: int
    waiting: int


class Status(Wire):
    release: str
    pid: int
    started_ms: float
    now_ms: float
    findings: list[Finding]
    shutdown: ShutdownState | None
    connections: list[ConnectionState]
    queues: list[Queue]
    unqueued: list[Work]
    recent: list[Work]
    recent_since_ms: float
    """`recent` has all that ended from this time on, and only some of what ended before."""
    workers: list[Worker]
    watching: Watching
    threads: list[ThreadState]
    turns: TurnCounts
    failed_turns: list[TurnFailures]
    costs: CostState | None
    waiting_in_store: list[str]
    """The threads that are not loaded, and whose turn waits for an answer."""
    imports: list[ImportState]
    cluster: ClusterState | None
    tasks: list[TaskState]
    omitted: dict[str, int]
    """How many entries each list lacks."""
    unavailable: list[str]
    """The fields that are empty because the store did not answer."""
