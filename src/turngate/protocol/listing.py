"""Wire types for reading threads and their history, a page at a time."""

from typing import Annotated, Literal

import msgspec
from msgspec import Raw

from turngate.protocol.settings import ThreadParams
from turngate.protocol.threads import Direction, Metadata, ReadState, ThreadResult, ThreadView
from turngate.protocol.turns import ItemsView
from turngate.protocol.wire import PageParams, PageSize, Wire

ThreadIds = Annotated[list[str], msgspec.Meta(max_length=100)]


class ThreadReadParams(ThreadParams):
    include_turns: bool | None = None


class ThreadReadResult(ThreadResult):
    read_state: ReadState


class ThreadListParams(PageParams, kw_only=True):
    experimental_fields = (
        "ancestor_thread_id",
        "attached_to_thread_id",
        "parent_thread_id",
        "project_id",
    )
    sort_key: Literal["created_at", "updated_at", "recency_at", "section_position"] | None = None
    sort_direction: Direction | None = None
    archived: bool | None = None
    search_term: str | None = None
    cwd: str | list[str] | None = None
    model_providers: list[str] | None = None
    source_kinds: list[str] | None = None
    originators: list[str] | None = None
    included_thread_ids: ThreadIds | None = None
    excluded_thread_ids: ThreadIds | None = None
    ancestor_thread_id: str | None = None
    attached_to_thread_id: str | None = None
    parent_thread_id: str | None = None
    project_id: str | None = None
    section_id: str | None = None
    metadata: Metadata | None = msgspec.field(default=None, name="turngateMetadata")
    user: str | None = msgspec.field(default=None, name="turngateUser")
    """Whose threads an admin lists, in place of their own."""


class ThreadListResult(Wire):
    data: list[ThreadView]
    read_states: dict[str, ReadState]
    next_cursor: str | None = None
    backwards_cursor: str | None = None


class LoadedListResult(Wire):
    data: list[str]
    next_cursor: str | None


class ThreadPageParams(PageParams, kw_only=True):
    thread_id: str


class TurnsListParams(ThreadPageParams, kw_only=True):
    sort_direction: Direction | None = None
    items_view: ItemsView | None = None


class ItemAnchor(Wire, tag="item"):
    item_id: str


class ItemsListParams(ThreadParams):
    cursor: str | ItemAnchor | None = None
    limit: PageSize | None = None
    sort_direction: Direction | None = None
    turn_id: str | None = None


class ItemEntry(Wire):
    turn_id: str
    item: Raw
    started_at_ms: int
    completed_at_ms: int | None


class ItemsPage(Wire):
    data: list[ItemEntry]
    next_cursor: str | None
    backwards_cursor: str | None


class BackgroundTerminal(Wire):
    process_id: str
    item_id: str
    command: str
    cwd: str
    os_pid: int


class TerminalsPage(Wire):
    data: list[BackgroundTerminal]
    next_cursor: str | None


class TerminateParams(ThreadParams):
    process_id: str


class TerminateResult(Wire):
    terminated: bool
