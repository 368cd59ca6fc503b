"""The history of imports, and the ledger that says how far each chat history has been read."""

from collections.abc import Sequence

import apsw
import msgspec

from turngate.protocol.imports import History
from turngate.store import rows
from turngate.store.database import Database
from turngate.store.records import Change, ThreadRecord

LISTED_HISTORIES = 200

# A session whose thread was deleted counts as never imported.
_LEDGER = "FROM imported_sessions JOIN threads ON threads.id = thread_id"
_decode_history = msgspec.json.Decoder(History).decode


class ImportedSession(msgspec.Struct):
    path: str
    thread_id: str
    stamp: str | None = None
    """The file's size and time when it was read to its end. None: it has not been."""
    bookmark: bytes = b"{}"
    """What the importer needs to go on from there."""


class Imports:
    def __init__(self, database: Database) -> None:
        self._database, self._locks = database, database.locks

    async def save_history(self, history: History, *, finished: bool) -> None:
        """An unfinished one is listed only if this server dies or closes before it finishes it."""
        row = history.import_id, history.completed_at_ms, finished, msgspec.json.encode(history)

        def work(db: apsw.Connection) -> None:
            if self._locks and finished:
                self._locks.release(history.import_id)
            elif self._locks:
                self._locks.take(history.import_id, wait=True)
            db.execute("REPLACE INTO imports VALUES (?, ?, ?, ?)", row)

        await self._database.write(work)

    async def histories(self) -> list[History]:
        """Newest first."""
        sql = "SELECT id, finished, history FROM imports ORDER BY saved_ms DESC, rowid DESC LIMIT ?"

        def work(db: apsw.Connection) -> list[History]:
            with db:  # so that no import ends between its row and the look at its lock
                found = db.execute(sql, (LISTED_HISTORIES,))
                ended = [body for name, done, body in found if done or not self._is_running(name)]
            return list(map(_decode_history, ended))

        return await self._database.read(work)

    async def stamps(self) -> dict[str, str | None]:
        """Of each session in the ledger, by its path."""
        sql = f"SELECT path, stamp {_LEDGER}"
        return await self._database.read(lambda db: dict(db.execute(sql)))

    async def session(self, path: str) -> ImportedSession | None:
        return await self._database.read(lambda db: _session(db, path))

    async def begin_session(self, path: str, record: ThreadRecord) -> None:
        """Store the empty thread for a session, unless another server just has."""

        def work(db: apsw.Connection) -> None:
            if not _session(db, path):
                _save(db, ImportedSession(path, record.id), [record])

        await self._database.write(work)

    async def extend_session(self, session: ImportedSession, changes: Sequence[Change]) -> None:
        """Change the claimed thread and the ledger at once, so no crash can set them apart."""
        await self._database.write(lambda db: _save(db, session, changes))

    def _is_running(self, import_id: str) -> bool:
        return not self._locks or self._locks.is_taken(import_id)


def _session(db: apsw.Connection, path: str) -> ImportedSession | None:
    sql = f"SELECT path, thread_id, stamp, bookmark {_LEDGER} WHERE path = ?"
    return next((ImportedSession(*row) for row in list(db.execute(sql, (path,)))), None)


def _save(db: apsw.Connection, session: ImportedSession, changes: Sequence[Change]) -> None:
    rows.apply(db, session.thread_id, changes)
    row = msgspec.structs.astuple(session)
    db.execute("REPLACE INTO imported_sessions VALUES (?, ?, ?, ?)", row)
