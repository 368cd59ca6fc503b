"""Gets erased text out of a SQLite store and its log, and gives the space back.

It works in short steps with a pause after each, in which this server and others can write. What is
left to do is read from the store, so any server finishes what another began.
"""

import logging
import math
import time
from collections.abc import Callable

import apsw

from turngate.store.sql import PAUSE_SECONDS
from turngate.store.sqlite_file import SqliteConnection

log = logging.getLogger(__name__)
_SLICE_BYTES = 2 << 20
_SLICE_ROWS = 1000
_PATIENCE_SECONDS = 2
"""How long a request waits for a store that another program keeps busy, and a shutdown at all."""
_RETRY_SECONDS = 1
_FULL_DISK_SECONDS = 60
_SIZES = {"items": "length(body)", "context": "length(body)", "turns": "length(error)"}


class Cleanup:
    """Decides when the store's thread takes the next step. Only that thread may use it."""

    def __init__(self) -> None:
        self._due = 0.0  # a server may have died halfway
        self._patient_until = 0.0
        self._waiting: list[Callable[[], None]] = []

    @property
    def seconds_to_next_step(self) -> float:
        return max(self._due - time.monotonic(), 0)

    def request(self, on_end: Callable[[], None]) -> None:
        """Starts a cleanup. `on_end` is called when it is done, or cannot go on for now."""
        self._due = 0
        self._patient_until = time.monotonic() + _PATIENCE_SECONDS
        self._waiting.append(on_end)

    def step_if_due(self, db: SqliteConnection) -> None:
        started = time.monotonic()
        if started < self._due:
            return
        try:
            if _erase_slice(db):
                now = time.monotonic()
                self._due = now + max(now - started, PAUSE_SECONDS)
                self._patient_until = now + _PATIENCE_SECONDS
                return
            db.raw.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
            self._due = math.inf
        except apsw.BusyError:
            if started < self._patient_until:
                self._due = time.monotonic() + PAUSE_SECONDS
                return
            self._due = time.monotonic() + _RETRY_SECONDS
        except (apsw.Error, OSError, UnicodeError) as error:
            log.warning("erased text stays in the store for now; see `turngate doctor`: %s", error)
            may_pass = isinstance(error, (apsw.FullError, apsw.IOError))
            self._due = time.monotonic() + _FULL_DISK_SECONDS if may_pass else math.inf
        self._end_waits()

    def finish(self, db: SqliteConnection) -> None:
        """Takes the steps that fit into a shutdown, without waiting for a busy store."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        if self._due < math.inf:
            self._due = 0
            self._patient_until = 0
        while self.seconds_to_next_step < _RETRY_SECONDS / 2 and time.monotonic() < deadline:
            time.sleep(self.seconds_to_next_step)
            self.step_if_due(db)
        self._end_waits()

    def _end_waits(self) -> None:
        while self._waiting:
            self._waiting.pop()()


def _erase_slice(db: SqliteConnection) -> bool:
    """Erases some history of a deleted thread. False if none is left."""
    if db.next_discarded() is None:
        return False
    with db.transaction():
        thread_id = db.next_discarded()  # again, now that no other server can write
        for table, size in _SIZES.items():
            sql = f"SELECT seq, {size} FROM {table} WHERE thread_id = ? ORDER BY seq DESC LIMIT ?"
            room = _SLICE_BYTES
            lowest = None
            for seq, length in db.raw.execute(sql, (thread_id, _SLICE_ROWS)).fetchall():
                if room > 0:
                    lowest = seq
                    room -= int(length or 0)
            if lowest is not None:
                sql = f"DELETE FROM {table} WHERE thread_id = ? AND seq >= ?"
                db.raw.execute(sql, (thread_id, lowest))
                if room <= 0 or db.raw.changes() == _SLICE_ROWS:
                    return True
        db.raw.execute("DELETE FROM deletions WHERE thread_id = ?", (thread_id,))
    return True
