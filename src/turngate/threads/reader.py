"""Reads a thread's history, whole or by the page. A page costs the same at any length.

A cursor names the sequence number to start at. It expires when the thread is reverted.
"""

import asyncio
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Raw

from turngate.protocol.errors import RpcError, invalid_cursor, invalid_params, reply_too_large
from turngate.protocol.listing import ItemAnchor, ItemEntry, ItemsListParams, ItemsPage
from turngate.protocol.threads import Direction, TurnsPage
from turngate.protocol.turns import ItemsView, TurnView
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
from turngate.threads.thread import Thread
from turngate.threads.views import turn_view

DEFAULT_PAGE, LARGEST_PAGE = 25, 1000
_CATCH_UP_SECONDS = 1


def page_size(limit: int | None) -> int:
    return DEFAULT_PAGE if limit is None else min(max(limit, 1), LARGEST_PAGE)


def end_cursor(thread: Thread) -> str | None:
    """Where paging backwards starts, for turns and items alike, if it starts now."""
    return _cursor(thread.record, thread.log.last_seq) if thread.log.last_seq else None


def _cursor(record: ThreadRecord, seq: int) -> str:
    return f"{record.reverts}.{seq}"


class HistoryReader:
    def __init__(
        self,
        record: ThreadRecord,
        store: Store,
        loaded: Thread | None,
        max_bytes: int,
        orphaned: bool = False,
    ) -> None:
        """`orphaned`: no server writes the thread, so nothing in it is still going on."""
        self._orphaned = orphaned
        self.record, self.store, self.loaded = record, store, loaded
        self._id, self._max_bytes = record.id, max_bytes

    async def snapshot(self, since: int = 0, view: ItemsView = "full") -> list[TurnView]:
        """The turns from a sequence number on, with open items, as of the moment of return."""
        thread = self.loaded
        with contextlib.ExitStack() as stack:
            missed = stack.enter_context(thread.log.tap()) if thread else []
            turns = {turn.seq: turn for turn in await self._turns(SeqRange(since))}
            if (stored := await self._items_that_fit(SeqRange(since))) is None:
                raise reply_too_large(self._max_bytes)
        items = {item.seq: item for item in stored}
        for change in missed:
            if isinstance(change, TurnRecord):
                turns[change.seq] = change
            elif isinstance(change, ItemRecord):
                items[change.seq] = change
            elif isinstance(change, Erase):
                items.pop(change.seq, None)
        if thread:
            for seq in self._unannounced():
                items.pop(seq, None)
            items |= {seq: item.snapshot() for seq, item in thread.open_items.items()}
        wanted = (turns[seq] for seq in sorted(turns) if seq >= since)
        return _assemble(wanted, (items[seq] for seq in sorted(items)), view)

    async def turns(
        self, cursor: str | None, limit: int | None, order: Direction | None, view: ItemsView | None
    ) -> TurnsPage:
        await self._catch_up()
        size, view = page_size(limit), view or "summary"
        span = SeqRange(descending=order != "asc", limit=size + 1)
        if cursor is not None:
            _start_at(span, self._position(cursor))
        found = await self._turns(span)
        while (items := await self._items_of(found[:size], view)) is None:
            if not (size := min(size, len(found)) // 2):
                raise reply_too_large(self._max_bytes)
        data = _assemble(found[:size], items, view)
        return TurnsPage(data, self._first(found[size:]), self._first(found))

    async def items(self, params: ItemsListParams) -> ItemsPage:
        await self._catch_up()
        span = await self.turn_range(params.turn_id) if params.turn_id else SeqRange()
        size = page_size(params.limit)
        span.descending, span.limit = params.sort_direction == "desc", size + 1
        step = -1 if span.descending else 1
        if isinstance(cursor := params.cursor, ItemAnchor):
            if not params.turn_id:
                raise invalid_params("an item as `cursor` needs a `turnId`")
            if (seq := await self.store.item_seq(self._id, span, cursor.item_id)) is None:
                raise invalid_cursor(cursor.item_id)
            _start_at(span, seq + step)
        elif cursor is not None:
            _start_at(span, self._position(cursor))
        budget = self._max_bytes // 4
        found = self._as_they_stand(await self.store.items(self._id, span, budget))
        following = self._first(found[size:])
        if not following and sum(len(item.body) for item in found) > budget:
            following = _cursor(self.record, found[-1].seq + step)
        entries = [
            ItemEntry(item.turn_id, Raw(item.body), item.started_ms, item.completed_ms)
            for item in self._settled(found[:size])
        ]
        return ItemsPage(entries, following, self._first(found))

    async def turn_range(self, turn_id: str) -> SeqRange:
        if (span := await self.store.turn_range(self._id, turn_id)) is None:
            raise RpcError(f"turn not found: {turn_id}", "turnNotFound")
        return span

    async def _catch_up(self) -> None:
        """Let the store see what a running turn has done. A full or locked store stops no read."""
        if self.loaded:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CATCH_UP_SECONDS):
                    await self.loaded.save_if_possible()

    def _first(self, rows: Sequence[TurnRecord | ItemRecord]) -> str | None:
        return _cursor(self.record, rows[0].seq) if rows else None

    def _position(self, cursor: str) -> int:
        if (parsed := re.fullmatch(r"([0-9]{1,18})\.([0-9]{1,18})", cursor)) is None:
            raise invalid_cursor(cursor)
        if int(parsed[1]) != self.record.reverts:
            raise RpcError(f"invalid cursor: {cursor} is from before a revert", "cursorExpired")
        return int(parsed[2])

    async def _turns(self, span: SeqRange) -> list[TurnRecord]:
        return self._as_they_stand(await self.store.turns(self._id, span))

    async def _items_of(self, turns: list[TurnRecord], view: ItemsView) -> list[ItemRecord] | None:
        if not turns or view == "notLoaded":
            return []
        first, last = sorted((turns[0], turns[-1]), key=lambda turn: turn.seq)
        within = SeqRange(first.seq, (await self.turn_range(last.id)).high)
        items = await self._items_that_fit(within, view == "summary")
        return items and self._settled(items)

    async def _items_that_fit(
        self, span: SeqRange, summary: bool = False
    ) -> list[ItemRecord] | None:
        room = self._max_bytes * 15 // 16  # the rest is for what stands around them
        found = await self.store.items(self._id, span, room, summary=summary)
        return self._as_they_stand(found) if sum(len(item.body) for item in found) <= room else None

    def _as_they_stand(self, records: list[R]) -> list[R]:
        return list(map(abandoned, records)) if self._orphaned else records

    def _unannounced(self) -> set[int]:
        return self.loaded.turn.inbox.item_seqs if self.loaded and self.loaded.turn else set()

    def _settled(self, items: list[ItemRecord]) -> list[ItemRecord]:
        """Pages leave out what subscribers are still to get as events."""
        waiting = self._unannounced()
        return [item for item in items if item.completed_ms and item.seq not in waiting]


def _start_at(span: SeqRange, seq: int) -> None:
    if span.descending:
        span.high = min(span.high, seq)
    else:
        span.low = max(span.low, seq)


def _assemble(
    turns: Iterable[TurnRecord], items: Iterable[ItemRecord], view: ItemsView
) -> list[TurnView]:
    by_turn: dict[str, list[ItemRecord]] = defaultdict(list)
    for item in items:
        by_turn[item.turn_id].append(item)
    if view == "notLoaded":
        by_turn.clear()
    elif view == "summary":
        for held in by_turn.values():
            said = [item for item in held if item.kind == "userMessage"]
            held[:] = said[:1] + [item for item in held if item.kind == "agentMessage"][-1:]
    return [turn_view(turn, by_turn[turn.id], view) for turn in turns]
