"""Input that is on disk and acknowledged, but that the turn has not taken up yet.

Input is stored at the end of the log when it arrives. If the turn logs more before it takes the
input, the input moves to the new end. So the log keeps the order in which clients saw things.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Iterable

from turngate.limits import MIB
from turngate.protocol.errors import overloaded
from turngate.protocol.wire import now_ms
from turngate.store.records import ContextRecord, Erase, ItemRecord
from turngate.threads.history import ModelHistory
from turngate.threads.images import image_bytes
from turngate.threads.input import Input
from turngate.threads.log import ThreadLog
from turngate.threads.open_item import item_record, start_and_end
from turngate.threads.progress import Progress
from turngate.threads.subscriber import Hearer, send

MAX_WAITING = 256
_REMEMBERED_TEXTS = 10
_MAX_WAITING_BYTES = 64 * MIB


class _Placed:
    """One input with its records, which have adjacent sequence numbers."""

    def __init__(
        self, given: Input, item: ItemRecord, context: list[ContextRecord], owner: object
    ) -> None:
        self.input = given
        self.owner = owner
        """Who may withdraw it, if anybody."""
        self.item = item
        self.is_shown = False
        """Whether clients have had it from an earlier process."""
        self.records: list[ItemRecord | ContextRecord] = [item, *context]

    def erasure(self) -> Erase:
        return Erase(self.item.seq, self.item.seq + len(self.records))


class Inbox:
    """The input that waits for one turn."""

    def __init__(
        self,
        progress: Progress,
        *,
        log: ThreadLog,
        history: ModelHistory,
        audience: Iterable[Hearer],
    ) -> None:
        self.taken = 0
        """How many inputs the turn has taken."""
        self.latest_texts: deque[str] = deque(maxlen=_REMEMBERED_TEXTS)
        """The text of the last inputs that the turn took."""
        self._progress = progress
        self._log = log
        self._history = history
        self._audience = audience
        self._waiting: list[_Placed] = []
        self._arriving: _Placed | None = None
        """Input whose commit is under way. It is not acknowledged yet."""
        self._saving = asyncio.Lock()
        self._until_steered: asyncio.Timeout | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def item_seqs(self) -> set[int]:
        """The sequence numbers of stored items that no client has been told of."""
        return {each.item.seq for each in self._all() if not each.is_shown}

    @property
    def image_bytes(self) -> int:
        return image_bytes(entry for each in self._waiting for entry in each.input.entries)

    @contextlib.asynccontextmanager
    async def receiving(
        self, given: Input, owner: object = None
    ) -> AsyncIterator[list[ItemRecord | ContextRecord]]:
        """Yield the input's records. The block commits them, and then the turn can take it."""
        size = sum(len(record.body or b"") for each in self._waiting for record in each.records)
        if len(self._waiting) >= MAX_WAITING or size > _MAX_WAITING_BYTES:
            raise overloaded("steeredInput")
        async with self._saving:
            first_place = self._arriving = self._place(given, owner)
            self._note_places()
            try:
                yield first_place.records
                self._waiting.append(self._arriving)
            except BaseException:
                if self._arriving is not first_place:
                    self._log.append(self._arriving.erasure())
                raise
            finally:
                self._arriving = None
        self._wake()

    async def has_input(self) -> bool:
        """Whether input is waiting, after any save in progress has ended."""
        async with self._saving:
            return bool(self._waiting)

    def take(self) -> list[Input]:
        """Show the waiting input, and add it to the history."""
        if not self._waiting:
            return []
        if not self._ends_the_log():
            self._waiting = [self._move(each) for each in self._waiting]
            # This too, or a crash would find it ahead of input that came before it.
            self._arriving = self._arriving and self._move(self._arriving)
        taken = self._waiting
        self._waiting = []
        self.taken += len(taken)
        self.latest_texts += (each.input.text for each in taken)
        for each in taken:
            if not each.is_shown:
                for event in start_and_end(self._log.thread_id, each.item):
                    send(event, self._audience)
            self._history.add_stored(each.input.entries)
        self._progress.state.has_answer = False
        self._note_places()
        return [each.input for each in taken]

    def restore(
        self,
        stored: Iterable[tuple[Input, ItemRecord, list[ContextRecord]]],
        *,
        is_first_shown: bool,
    ) -> None:
        """Have the input wait again that an earlier process had not taken, as far as it saved."""
        self._waiting = [_Placed(*each, owner=None) for each in stored]
        if self._waiting:
            self._waiting[0].is_shown = is_first_shown
        self._note_places()

    def withdraw(self, owner: object) -> None:
        """Erase the waiting input that was received for this owner."""
        for each in list(self._waiting):
            if each.owner is owner:
                self._waiting.remove(each)
                self._log.append(each.erasure())
                self._note_places()

    @contextlib.asynccontextmanager
    async def until_steered(self) -> AsyncIterator[None]:
        """Leave the block, quietly and at once, when new input arrives."""
        block = asyncio.timeout(None)  # the one way to cancel a block, and not its whole task
        try:
            async with block:
                self._until_steered = block
                self._wake()
                yield
        except TimeoutError:
            if not block.expired():
                raise
        finally:
            self._until_steered = None

    def _wake(self) -> None:
        if self._waiting and self._until_steered and not self._until_steered.expired():
            self._until_steered.reschedule(0)

    def _all(self) -> list[_Placed]:
        return [*self._waiting, self._arriving] if self._arriving else self._waiting

    def _note_places(self) -> None:
        self._progress.update(inputs=[(each.item.seq, len(each.records)) for each in self._all()])

    def _place(self, given: Input, owner: object) -> _Placed:
        now = now_ms()
        item = item_record(
            self._log.next_seq(), self._progress.turn_id, given.item, started=now, ended=now
        )
        return _Placed(given, item, self._history.records(given.entries), owner)

    def _ends_the_log(self) -> bool:
        records = sum(len(each.records) for each in self._waiting)
        return self._waiting[0].item.seq + records > self._log.last_seq

    def _move(self, placed: _Placed) -> _Placed:
        self._log.append(placed.erasure())
        moved = self._place(placed.input, placed.owner)
        moved.is_shown = placed.is_shown
        for record in moved.records:
            self._log.append(record)
        return moved
