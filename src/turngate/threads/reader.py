"""Reads a thread's history, whole or by the page. A page costs the same at any length.

A cursor names the sequence number to start at. It expires when the thread is reverted.
"""

import asyncio
import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager

from msgspec import Raw
from msgspec.structs import replace

from turngate.protocol.encoding import encode
from turngate.protocol.errors import RpcError, invalid_cursor, invalid_params
from turngate.protocol.listing import ItemAnchor, ItemEntry, ItemsListParams, ItemsPage
from turngate.protocol.threads import Direction, TurnsPage
from turngate.protocol.turns import EndReason, ItemsView, TurnView
from turngate.runtime.fairness import let_others_reply
from turngate.store import agendas
from turngate.store.agendas import Goal
from turngate.store.bodies import Bodies, BodySize, batches
from turngate.store.records import (
    Erase,
    ItemRecord,
    R,
    SeqRange,
    ThreadRecord,
    TurnRecord,
    abandoned,
)
from turngate.store.store import Store
from turngate.threads.fitting import MOST_ITEMS, fitted, newest_that_fit, read_items
from turngate.threads.thread import Thread
from turngate.threads.views import turn_view

RoomForReply = Callable[[int], AbstractAsyncContextManager[None]]
"""Waits until the server has room for a reply of so many bytes."""

DEFAULT_PAGE = 25
LARGEST_PAGE = 1000
_MOST_TURNS = 10_000
_LEAST_AROUND_BYTES = 4096
_CATCH_UP_SECONDS = 1


def page_size(limit: int | None) -> int:
    return DEFAULT_PAGE if limit is None else min(max(limit, 1), LARGEST_PAGE)


def end_cursor(thread: Thread) -> str | None:
    """The cursor at the thread's present end, for paging backwards through turns or items."""
    return _cursor(thread.record, thread.log.last_seq) if thread.log.last_seq else None


def seq_of(cursor: str | None) -> int:
    """The sequence number in what `end_cursor` gave."""
    return int(cursor.partition(".")[2]) if cursor else 0


def _cursor(record: ThreadRecord, seq: int) -> str:
    return f"{record.reverts}.{seq}"


class HistoryReader:
    """Reads one thread for one request, into replies of `max_bytes` at most."""

    def __init__(
        self,
        record: ThreadRecord,
        store: Store,
        *,
        loaded: Thread | None,
        max_bytes: int,
        room_for: RoomForReply,
        fate: EndReason | None = None,
    ) -> None:
        """With a `fate`, what is open in the thread reads as ended, for that reason."""
        self.record = record
        self.store = store
        self.loaded = loaded
        self.lacks_oldest = False
        """Whether the oldest items or turns did not fit in what it has read."""
        self._id = record.id
        self._bodies = Bodies(store.database, record.id)
        around = max(max_bytes // 16, _LEAST_AROUND_BYTES) + len(record.settings)
        self._room = max(max_bytes - around, max_bytes // 4)
        """The bytes that the history may take. The rest is for the thread's other fields."""
        self._room_for = room_for
        self._fate = fate

    def split_room(self) -> None:
        """Make each later result half as large at most, for a reply that is to hold two."""
        self._room //= 2

    async def snapshot(self, since: int = 0, view: ItemsView = "full") -> list[TurnView]:
        """The turns from a sequence number on, with open items as they stand when this returns."""
        thread = self.loaded
        with contextlib.ExitStack() as stack:
            missed = stack.enter_context(thread.log.tap()) if thread else []
            span = SeqRange(since, descending=True, limit=_MOST_TURNS + 1)
            found = await self._turns(span)
            newest, room = self._turns_that_fit(found[:_MOST_TURNS])
            if len(newest) < len(found):
                self.lacks_oldest = True
                since = newest[-1].seq
            sizes = await self._item_sizes(SeqRange(since), view)
            stored, cut = await self._items_that_fit(sizes, room, view)
            turns = {turn.seq: turn for turn in newest}
            items = {item.seq: item for item in stored}
            await let_others_reply()  # from here to the reply is one step
        news: dict[int, ItemRecord] = {}
        for change in missed:
            if isinstance(change, TurnRecord):
                turns[change.seq] = change
            elif isinstance(change, ItemRecord):
                news[change.seq] = change
            elif isinstance(change, Erase):
                items.pop(change.seq, None)
                news.pop(change.seq, None)
        if thread:
            for seq in self._unannounced():
                items.pop(seq, None)
                news.pop(seq, None)
            news |= {seq: item.snapshot() for seq, item in thread.open_items.items()}
        room -= sum(len(item.body) + 1 for seq, item in items.items() if seq not in news)
        # Half of what is kept free around the history may go to these.
        items |= {item.seq: item for item in fitted([*news.values()], room + self._room // 30)}
        wanted = (turns[seq] for seq in sorted(turns) if seq >= since)
        return _assemble(wanted, map(items.__getitem__, sorted(items)), view=view, cut=cut)

    async def turns(
        self, cursor: str | None, limit: int | None, order: Direction | None, view: ItemsView | None
    ) -> TurnsPage:
        """A page of whole turns. Only a turn that is too large alone is shortened."""
        await self._catch_up()
        size = page_size(limit)
        view = view or "summary"
        span = SeqRange(descending=order != "asc", limit=size + 1)
        if cursor is not None:
            _start_at(span, self._position(cursor))
        found = await self._turns(span)
        page, room = self._turns_that_fit(found[:size])
        sizes = await self._sizes_in(page, view)
        while len(page) > 1 and (len(sizes) == MOST_ITEMS or _total(sizes) > room):
            page = page[: len(page) // 2]
            sizes = await self._sizes_in(page, view)
        items, cut = await self._items_that_fit(sizes, room, view)
        data = _assemble(page, self._settled(items[::-1]), view=view, cut=cut)
        return TurnsPage(data, self._first(found[len(page) :]), self._first(found))

    async def items(self, params: ItemsListParams) -> ItemsPage:
        """A page of whole items. Only an item that is too large alone is shortened."""
        await self._catch_up()
        span = await self.turn_range(params.turn_id) if params.turn_id else SeqRange()
        size = page_size(params.limit)
        span.descending = params.sort_direction == "desc"
        span.limit = size + 1
        if isinstance(cursor := params.cursor, ItemAnchor):
            if not params.turn_id:
                raise invalid_params("an item as `cursor` needs a `turnId`")
            if (seq := await self.store.item_seq(self._id, span, cursor.item_id)) is None:
                raise invalid_cursor(cursor.item_id)
            _start_at(span, seq - 1 if span.descending else seq + 1)
        elif cursor is not None:
            _start_at(span, self._position(cursor))
        sizes = await self._bodies.item_sizes(span)
        totals = itertools.accumulate(each.size for each in sizes[:size])
        page = sizes[: max(1, sum(total <= self._room // 4 for total in totals))]
        found: list[ItemRecord] = []
        async with self._room_for_items(page):
            for batch in batches(page):
                found += await read_items(self._bodies, batch, self._room)
        entries = [
            ItemEntry(
                item.turn_id,
                item=Raw(item.body),
                started_at_ms=item.started_ms,
                completed_at_ms=item.completed_ms,
            )
            for item in self._settled(self._as_they_stand(found))
        ]
        return ItemsPage(entries, self._first(sizes[len(page) :]), self._first(sizes))

    async def turn(self, turn_id: str) -> TurnRecord:
        """One turn, which is in progress until its end has been announced."""
        if self.loaded and (active := self.loaded.turn) and active.id == turn_id:
            return replace(active.record, status="inProgress")
        await self._catch_up()
        return (await self._turns(await self.turn_range(turn_id)))[0]

    async def goal(self) -> Goal | None:
        if self.loaded:
            return self.loaded.agenda.goal
        return (await self.store.database.read(lambda db: agendas.agenda(db, self._id))).goal

    async def turn_range(self, turn_id: str) -> SeqRange:
        if (span := await self.store.turn_range(self._id, turn_id)) is None:
            raise RpcError(f"turn not found: {turn_id}", "turnNotFound")
        return span

    async def _catch_up(self) -> None:
        """Save what a running turn has done, but let no full or locked store stop the read."""
        if self.loaded:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CATCH_UP_SECONDS):
                    await self.loaded.save_if_possible()

    def _first(self, rows: Sequence[TurnRecord | BodySize]) -> str | None:
        return _cursor(self.record, rows[0].seq) if rows else None

    def _position(self, cursor: str) -> int:
        if (parsed := re.fullmatch(r"([0-9]{1,18})\.([0-9]{1,18})", cursor)) is None:
            raise invalid_cursor(cursor)
        if int(parsed[1]) != self.record.reverts:
            raise RpcError(f"invalid cursor: {cursor} is from before a revert", "cursorExpired")
        return int(parsed[2])

    async def _turns(self, span: SeqRange) -> list[TurnRecord]:
        return self._as_they_stand(await self.store.turns(self._id, span))

    def _turns_that_fit(self, turns: list[TurnRecord]) -> tuple[list[TurnRecord], int]:
        """The first turns, in half of the room at most, and the room that is left for items."""
        room = self._room
        for count, turn in enumerate(turns):
            size = len(encode(turn_view(turn))) + 1
            if count and room - size < self._room // 2:
                return turns[:count], room
            room -= size
        return turns, room

    async def _sizes_in(self, turns: list[TurnRecord], view: ItemsView) -> list[BodySize]:
        if not turns or view == "notLoaded":
            return []
        first, last = sorted((turns[0], turns[-1]), key=lambda turn: turn.seq)
        span = SeqRange(first.seq, (await self.turn_range(last.id)).high)
        return await self._item_sizes(span, view)

    async def _item_sizes(self, span: SeqRange, view: ItemsView) -> list[BodySize]:
        newest = replace(span, descending=True, limit=MOST_ITEMS)
        return await self._bodies.item_sizes(newest, summary=view != "full")

    async def _items_that_fit(
        self, sizes: list[BodySize], room: int, view: ItemsView
    ) -> tuple[list[ItemRecord], int]:
        async with self._room_for_items(sizes):
            items, cut = await newest_that_fit(self._bodies, sizes, room, summary=view != "full")
        self.lacks_oldest |= bool(cut)
        return self._as_they_stand(items), cut

    def _room_for_items(self, sizes: list[BodySize]) -> AbstractAsyncContextManager[None]:
        return self._room_for(min(_total(sizes), self._room))

    def _as_they_stand(self, records: list[R]) -> list[R]:
        return [abandoned(each, self._fate) for each in records] if self._fate else records

    def _unannounced(self) -> set[int]:
        return self.loaded.turn.inbox.item_seqs if self.loaded and self.loaded.turn else set()

    def _settled(self, items: list[ItemRecord]) -> list[ItemRecord]:
        """The items that belong on a page: not those that subscribers still get as events."""
        waiting = self._unannounced()
        return [item for item in items if item.completed_ms and item.seq not in waiting]


def _start_at(span: SeqRange, seq: int) -> None:
    if span.descending:
        span.high = min(span.high, seq)
    else:
        span.low = max(span.low, seq)


def _total(sizes: list[BodySize]) -> int:
    return sum(each.size + 1 for each in sizes)


def _assemble(
    turns: Iterable[TurnRecord], items: Iterable[ItemRecord], *, view: ItemsView, cut: int
) -> list[TurnView]:
    """Put items into their turns. A turn that has lost those up to `cut` says so in its view."""
    by_turn: dict[str, list[ItemRecord]] = defaultdict(list)
    for item in items:
        by_turn[item.turn_id].append(item)
    if view == "notLoaded":
        by_turn.clear()
    elif view == "summary":
        for held in by_turn.values():
            said = [item for item in held if item.kind == "userMessage"]
            held[:] = said[:1] + [item for item in held if item.kind == "agentMessage"][-1:]
    views = []
    for turn in turns:
        held = by_turn[turn.id]
        lacking: ItemsView = "summary" if held else "notLoaded"
        views.append(turn_view(turn, held, view if turn.seq >= cut else lacking))
    return views
