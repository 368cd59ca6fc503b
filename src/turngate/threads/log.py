"""The writing end of one claimed thread. A change that could not be saved is kept and retried."""

import contextlib
from collections.abc import Iterator

from turngate.store.agendas import AgendaRecord
from turngate.store.checkpoints import CheckpointChange, Closure
from turngate.store.records import Erase, Field, HistoryRecord, LedgerRecord, StoreError, lease_lost
from turngate.store.rows import Change
from turngate.store.store import Store

Pending = Field | HistoryRecord | Erase | LedgerRecord | AgendaRecord | CheckpointChange


class ThreadLog:
    """Numbers a thread's records, and collects its changes until a commit saves them."""

    def __init__(self, store: Store, thread_id: str, last_seq: int) -> None:
        self.store = store
        self.last_seq = last_seq
        self.saved_seq = last_seq
        """The last sequence number as of the last commit."""
        self.lost = False
        """Whether the lease is lost. Another node may have the thread, so nothing more is saved."""
        self.is_sealed = False
        """Whether its turn is suspended. What happens from then on leaves no trace."""
        self.thread_id = thread_id
        self._unsaved: dict[tuple[type, int | str], Pending] = {}
        self._taps: dict[int, list[Pending]] = {}

    @property
    def has_unsaved_costs(self) -> bool:
        return any(isinstance(change, LedgerRecord) for change in self._unsaved.values())

    def seal(self) -> None:
        """Take no more changes. Those that it has can still be flushed."""
        self.is_sealed = True

    def next_seq(self) -> int:
        self.last_seq += 1
        return self.last_seq

    def append(self, change: Pending) -> None:
        """Note what has happened. The next commit saves it."""
        if self.is_sealed:
            return
        if isinstance(change, Closure):
            self._drop_progress(change.turn_id)
        self._unsaved[type(change), _identity(change)] = change
        for tap in self._taps.values():
            tap.append(change)

    async def commit(self, *proposed: Change) -> None:
        """Save all that was appended, and the `proposed` changes, which a failure discards."""
        if self.is_sealed:  # its caller may be about to act on what it takes to be saved
            raise StoreError(f"thread {self.thread_id} is leaving this server; try again shortly")
        await self.flush(*proposed)

    async def flush(self, *proposed: Change) -> None:
        """Commit, even if the log is sealed."""
        if self.lost:
            raise lease_lost(self.thread_id)
        saving = dict(self._unsaved)
        last_seq = self.last_seq
        if saving or proposed:
            await self.store.write(self.thread_id, [*saving.values(), *proposed])
        self.saved_seq = max(self.saved_seq, last_seq)
        for key, change in saving.items():
            if self._unsaved.get(key) is change:
                del self._unsaved[key]

    @contextlib.contextmanager
    def tap(self) -> Iterator[list[Pending]]:
        """Collect all that a read of the store may miss if it starts now."""
        changes = list(self._unsaved.values())
        self._taps[id(changes)] = changes
        try:
            yield changes
        finally:
            del self._taps[id(changes)]

    def _drop_progress(self, turn_id: str) -> None:
        """Spare the store what the same commit would delete again."""
        for key, change in list(self._unsaved.items()):
            if isinstance(change, CheckpointChange) and change.turn_id == turn_id:
                del self._unsaved[key]


def _identity(change: Pending) -> int | str:
    """The key under which a later change replaces an earlier one. Ledger records never do."""
    if isinstance(change, LedgerRecord):
        return id(change)
    if isinstance(change, AgendaRecord):
        return 0
    if isinstance(change, CheckpointChange):
        return change.key
    return change.name if isinstance(change, Field) else change.seq
