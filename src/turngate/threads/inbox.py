"""Input that is on disk and acknowledged, but that the turn has not taken up yet."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from turngate.protocol.errors import overloaded
from turngate.protocol.wire import now_ms
from turngate.store.records import Change, Erase
from turngate.threads.input import Input
from turngate.threads.open_item import OpenItem, item_record
from turngate.threads.thread import Thread

MAX_WAITING = 256


class _Waiting(NamedTuple):
    input: Input
    place: Erase


class Inbox:
    def __init__(self, thread: Thread, turn_id: str) -> None:
        self._thread, self._turn_id = thread, turn_id
        self._waiting: list[_Waiting] = []
        self._saving = asyncio.Lock()
        self._cut: asyncio.Timeout | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def item_seqs(self) -> set[int]:
        """Stored items that no client has been told of."""
        return {waiting.place.seq for waiting in self._waiting}

    async def put(self, given: Input, *changes: Change, **fields: Any) -> None:
        """Commit the input together with these changes. Only then can the turn take it."""
        if len(self._waiting) >= MAX_WAITING:
            raise overloaded("steeredInput")
        log, now = self._thread.log, now_ms()
        item = item_record(log.next_seq(), self._turn_id, given.item, now, now)
        records = self._thread.context_records(given.entries)
        waiting = _Waiting(given, Erase(item.seq, log.last_seq + 1))
        async with self._saving:
            await self._thread.commit(*changes, item, *records, **fields)
            self._waiting.append(waiting)

    async def has_input(self) -> bool:
        """Once any that is being saved has been."""
        async with self._saving:
            return bool(self._waiting)

    def take(self) -> list[Input]:
        """Show the waiting input and add it to the history, behind all that has happened since."""
        thread, taken, self._waiting = self._thread, self._waiting, []
        for given, place in taken:
            thread.log.append(place)
            OpenItem(thread, self._turn_id, given.item, thread.log.next_seq()).complete()
            thread.remember(*given.entries)
        return [waiting.input for waiting in taken]

    def wake(self) -> None:
        if self._waiting and self._cut and not self._cut.expired():
            self._cut.reschedule(0)

    @contextlib.asynccontextmanager
    async def until_steered(self) -> AsyncIterator[None]:
        """Leave the block, quietly and at once, when new input arrives."""
        cut = asyncio.timeout(None)
        try:
            async with cut:
                self._cut = cut
                self.wake()
                yield
        except TimeoutError:
            if not cut.expired():
                raise
        finally:
            self._cut = None
