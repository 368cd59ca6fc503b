"""What the store keeps of threads, their history and their costs, and how it fails.

A thread's turns, items and context share one sequence of numbers, so its history up to any turn
is everything below one number. Writing a change twice is harmless.
"""

from decimal import Decimal
from typing import Any, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from turngate.protocol.costs import CostStatus, UnsettledReason
from turngate.protocol.errors import INTERNAL_ERROR, RpcError
from turngate.protocol.threads import GitInfo, HistoryMode, Metadata, ReadState
from turngate.protocol.turns import EndReason, TokenCounts, TokenUsage, TurnError, TurnStatus

END = 1 << 62
"""A number above every sequence number."""
LARGEST_BODY = 72 << 20
"""A larger body is never loaded whole. Only a store from an earlier release has any."""
SPAWNED = "subAgentThreadSpawn"
"""The `source` of a sub-agent's thread, as a list's `sourceKinds` names it."""


class Spawn(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A sub-agent's place in its tree, and the call of its parent's that made it."""

    thread_id: str
    parent_id: str
    root_id: str
    depth: int
    """How far it is below the root, whose own children have 1."""
    turn_id: str
    call_id: str
    role: str
    nickname: str


class ThreadRecord(msgspec.Struct, kw_only=True):
    """All that is stored of a thread apart from its history: what a list shows, and settings."""

    id: str
    created_ms: int
    updated_ms: int
    recency_ms: int
    cwd: str
    model: str
    provider: str
    effort: str | None
    source: str
    thread_source: str | None = None
    originator: str | None = None
    history_mode: HistoryMode = "paginated"
    forked_from_id: str | None = None
    name: str | None = None
    preview: str = ""
    listed: bool = False
    """Whether lists show it: from its first turn or name on, as clients open many empty ones."""
    archived: bool = False
    reverts: int = 0
    git_info: GitInfo | None = None
    read_state: ReadState = msgspec.field(default_factory=lambda: ReadState("0"))
    usage: TokenUsage = TokenUsage()
    settings: bytes
    metadata: Metadata = {}
    """A host's own labels, which never change. They have a table of their own."""
    owner: str | None = None
    """The name of the user whose it is, which never changes. None: it is the admins'."""
    spawn: Spawn | None = None
    """Where it comes from, if it is a sub-agent. This and the next are read from `spawns`."""
    children: int = 0
    """How many sub-agents it has ever spawned."""

    @property
    def root_id(self) -> str:
        """The id of the thread at the top of its tree, which is its own unless it was spawned."""
        return self.spawn.root_id if self.spawn else self.id


class Field(msgspec.Struct):
    """A new value for one field of the thread's record."""

    name: str
    value: Any


class TurnRecord(msgspec.Struct, gc=False):
    """A turn's outcome and times. Its items and context follow it in the sequence."""

    seq: int
    id: str
    status: TurnStatus
    started_ms: int
    completed_ms: int | None = None
    error: TurnError | None = None
    end_reason: EndReason | None = None
    """Why it was interrupted. The store keeps it in the column of `error`."""


class ItemRecord(msgspec.Struct, gc=False):
    """One item of the history that clients see. It is open until `completed_ms` is set."""

    seq: int
    id: str
    turn_id: str
    kind: str
    started_ms: int
    completed_ms: int | None
    body: bytes
    """The item as it goes on the wire."""


class ContextRecord(msgspec.Struct, gc=False):
    """One step of the history that the model sees."""

    seq: int
    body: bytes | None
    """One entry of the model's history. None: the history starts afresh from here."""


class Erase(msgspec.Struct):
    """A change that removes all records from `seq` up to, but without, `end`."""

    seq: int
    end: int


class Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Dollars for a million tokens. Cache reads and writes cost like input unless they are set."""

    input: Decimal
    output: Decimal
    cached_input: Decimal | None = None
    cache_write: Decimal | None = None
    web_search: Decimal = Decimal(10)
    """Dollars for a thousand searches. The default is what OpenAI and Anthropic both charge."""

    def __post_init__(self) -> None:
        if not all(each is None or is_amount(each) for each in msgspec.structs.astuple(self)):
            raise ValueError("a price is a number of dollars, 0 or more")


class RequestRecord(msgspec.Struct, gc=False):
    """One model request in the ledger. It holds no text of the thread."""

    turn_ms: int
    turn_id: str
    number: int
    thread_id: str
    at_ms: int
    provider: str
    vendor_url: str | None
    """The address by which to look up a list price. None if no list can apply."""
    model: str
    service_tier: str | None
    used: TokenCounts | None
    price: Price | None
    """The price that was configured at the time."""
    cut: bool = False
    """Whether it was stopped before the provider could tell its usage."""
    listed_usd: str | None = None
    """What the provider said it cost, or else the list price once that has been worked out."""
    searches: int = 0
    """The web searches that the provider bills. The ledger keeps them in the column of `used`."""


class Settlement(msgspec.Struct, kw_only=True):
    """An ended turn whose price a backend is to tell."""

    turn_id: str
    thread_id: str
    backend: str
    account: str
    responses: int
    interrupted: bool
    model: str
    originator: str | None
    source: str
    ended_ms: int
    due_ms: int
    attempts: int = 0
    status: CostStatus = "pending"
    reason: UnsettledReason | None = None
    usd: str | None = None


class ThreadOwner(msgspec.Struct, frozen=True):
    """Whose a thread is. It is a record of the ledger, so it outlives the thread."""

    thread_id: str
    owner: str


class Charge(msgspec.Struct, frozen=True):
    """What one run of a turn has cost its user so far in a month. A later sum replaces it."""

    owner: str
    month: str
    id: str
    turn_id: str
    nano_usd: int


class AuditEntry(msgspec.Struct, frozen=True):
    """One thing that a user or their agent did. A later one of its id gives its outcome."""

    id: str
    at_us: int
    actor: str | None
    action: str
    thread_id: str | None
    outcome: str
    detail: bytes


HistoryRecord = TurnRecord | ItemRecord | ContextRecord
R = TypeVar("R", bound=HistoryRecord)
LedgerRecord = RequestRecord | Settlement | Spawn | ThreadOwner | Charge | AuditEntry


class ThreadQuery(msgspec.Struct, kw_only=True):
    """Which threads to list, and in what order. An empty list does not filter, except in `ids`."""

    order: Literal["created_ms", "updated_ms", "recency_ms"]
    descending: bool
    start: tuple[int, str] | None
    """The sort value and id to start at, inclusive."""
    limit: int
    archived: bool
    text: str
    cwds: list[str]
    providers: list[str]
    sources: list[str]
    originators: list[str]
    ids: list[str] | None
    excluded_ids: list[str]
    metadata: Metadata = {}
    parent_id: str | None = None
    ancestor_id: str | None = None
    owner: str | None = None
    with_unowned: bool = False
    """Whether the threads that no user owns are listed beside those of `owner`."""


class SeqRange(msgspec.Struct):
    """Sequence numbers from `low` to `high`, both included, read from one end."""

    low: int = 0
    high: int = END
    descending: bool = False
    limit: int = END


class StoreError(RpcError):
    """The store could not do what was asked. The message has the cause, and no secret."""

    def __init__(self, problem: object) -> None:
        super().__init__(f"the thread store failed: {problem}", "storeFailed", INTERNAL_ERROR)


def is_amount(usd: Decimal) -> bool:
    return usd.is_finite() and 0 <= usd < 10**9


def already_claimed(thread_id: str) -> RpcError:
    return RpcError(f"thread {thread_id} already has an active writer", "threadHasWriter")


def lease_lost(thread_id: str) -> StoreError:
    return StoreError(f"this node has lost its lease on thread {thread_id}; try again shortly")


def abandoned(record: R, reason: EndReason = "crash") -> R:
    """A record as it reads once its writer is gone. An open one is closed as it stands."""
    if isinstance(record, TurnRecord) and record.status == "inProgress":
        return replace(record, status="interrupted", end_reason=reason)
    if isinstance(record, ItemRecord) and record.completed_ms is None:
        body = msgspec.json.decode(record.body)
        if body.get("status") == "inProgress":
            body["status"] = "failed"
        return replace(record, completed_ms=record.started_ms, body=msgspec.json.encode(body))
    return record


def forked(record: R) -> R:
    """A record as a fork has it."""
    return abandoned(record, "forked")
