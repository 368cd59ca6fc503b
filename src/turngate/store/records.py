"""What the store keeps.

A thread's turns, items and context share one sequence of numbers, so its history up to any turn
is everything below one number. Writing a change twice is harmless.
"""

from typing import Any, Literal

import msgspec

from turngate.protocol.errors import INTERNAL_ERROR, RpcError
from turngate.protocol.threads import GitInfo, HistoryMode, ReadState
from turngate.protocol.turns import TokenUsage, TurnError, TurnStatus

END = 1 << 62
"""Above every sequence number."""


class ThreadRecord(msgspec.Struct, kw_only=True):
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
    """Set by the first turn or name. Clients open empty threads all the time."""
    archived: bool = False
    reverts: int = 0
    git_info: GitInfo | None = None
    read_state: ReadState = msgspec.field(default_factory=lambda: ReadState("0"))
    usage: TokenUsage = TokenUsage()
    settings: bytes


class Field(msgspec.Struct):
    """A new value for one field of the thread's record."""

    name: str
    value: Any


class TurnRecord(msgspec.Struct):
    seq: int
    id: str
    status: TurnStatus
    started_ms: int
    completed_ms: int | None = None
    error: TurnError | None = None


class ItemRecord(msgspec.Struct, gc=False):
    seq: int
    id: str
    turn_id: str
    kind: str
    started_ms: int
    completed_ms: int | None
    body: bytes
    """The item as it goes on the wire."""


class ContextRecord(msgspec.Struct, gc=False):
    seq: int
    body: bytes | None
    """One entry of the model's history. None: the history starts afresh from here."""


class Erase(msgspec.Struct):
    """Remove all records from `seq` up to, but without, `end`."""

    seq: int
    end: int


HistoryRecord = TurnRecord | ItemRecord | ContextRecord
Change = ThreadRecord | Field | HistoryRecord | Erase


class ThreadQuery(msgspec.Struct, kw_only=True):
    """An empty list does not filter, but for `ids`, where None does not."""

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


class Span(msgspec.Struct):
    """Sequence numbers from `low` to `high`, both included, read from one end."""

    low: int = 0
    high: int = END
    descending: bool = False
    limit: int = END


class StoreError(RpcError):
    def __init__(self, problem: object) -> None:
        super().__init__(f"the thread store failed: {problem}", "storeFailed", INTERNAL_ERROR)


def already_claimed(thread_id: str) -> RpcError:
    return RpcError(f"thread {thread_id} already has an active writer", "threadHasWriter")


def abandoned(item: ItemRecord) -> ItemRecord:
    """An item that a dead server left open, closed as it stands."""
    body = msgspec.json.decode(item.body)
    if body.get("status") == "inProgress":
        body["status"] = "failed"
    closed = msgspec.json.encode(body)
    return msgspec.structs.replace(item, completed_ms=item.started_ms, body=closed)
