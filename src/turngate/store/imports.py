"""The history of imports, and the ledger that says how far each chat history has been read."""

import hashlib
import re
from collections.abc import Sequence

import msgspec

from turngate.protocol.imports import History
from turngate.store import rows
from turngate.store.records import Change, ThreadRecord
from turngate.store.sql import Database, Sql, upsert

LISTED_HISTORIES = 200

# A session whose thread was deleted counts as never imported.
_LEDGER = "FROM imported_sessions JOIN threads ON threads.id = thread_id"
_LATEST = (
    "FROM imports WHERE substr(id, 1, length(?2)) = ?2 ORDER BY saved_ms DESC, number DESC LIMIT ?1"
)
_PUT_HISTORY = upsert("imports", "id", ["saved_ms", "finished", "history", "number"])
PUT_SESSION = upsert("imported_sessions", "path", ["thread_id", "stamp", "bookmark"])
_decode_history = msgspec.json.Decoder(History).decode


class ImportedSession(msgspec.Struct):
    """Another agent's chat file, the thread that it became, and how far it has been read."""

    path: str
    thread_id: str
    stamp: str | None = None
    """The file's size and time when it was read to its end. None: it has not been."""
    bookmark: bytes = b"{}"
    """What the importer needs to go on from there."""


class Imports:
    """The queries on what has been imported. A team's user has a history and a ledger apart."""

    def __init__(self, database: Database, owner: str | None = None) -> None:
        self._database = database
        self._prefix = f"{hashlib.sha256(owner.encode()).hexdigest()[:32]}-" if owner else ""
        """What the keys of the owner's rows start with. The same path is another file for each."""

    async def save_history(self, history: History, *, finished: bool) -> None:
        """Saves what an import did. An unfinished one is listed only once its server is gone."""
        body = msgspec.json.encode(history)
        key = self._prefix + history.import_id

        async def job(db: Sql) -> None:
            if not finished:
                await db.claim(key)
            ((last,),) = await db.fetch("SELECT max(number) FROM imports")
            row = key, history.completed_at_ms, finished, body, (last or 0) + 1
            await db.run(_PUT_HISTORY, [row])

        try:
            await self._database.write(job)
        finally:
            if finished:
                await self._database.release(key)

    async def histories(self) -> list[History]:
        """The latest imports that have ended or were cut off, the newest first."""

        async def unclaimed(db: Sql) -> set[str]:
            found = await db.fetch(f"SELECT id, finished {_LATEST}", LISTED_HISTORIES, self._prefix)
            return {name for name, done in found if not (done or await db.is_claimed(name))}

        # The rows are read last, so that an import that ends meanwhile does not look cut off.
        cut_off = await self._database.read(unclaimed)
        sql = f"SELECT id, finished, history {_LATEST}"
        found = await self._database.read(lambda db: db.fetch(sql, LISTED_HISTORIES, self._prefix))
        return [_decode_history(body) for name, done, body in found if done or name in cut_off]

    async def stamps(self) -> dict[str, str | None]:
        """The stamp of each session in the ledger, by its path."""
        found = await self._database.read(lambda db: db.fetch(f"SELECT path, stamp {_LEDGER}"))
        own = (row for row in found if _prefix_of(row[0]) == self._prefix)
        return {key.removeprefix(self._prefix): stamp for key, stamp in own}

    async def session(self, path: str) -> ImportedSession | None:
        return await self._database.read(lambda db: self._session(db, path))

    async def begin_session(self, path: str, record: ThreadRecord) -> None:
        """Store the empty thread for a session, unless another server just has."""

        async def job(db: Sql) -> None:
            if not await self._session(db, path):
                await self._save(db, ImportedSession(path, record.id), [record])

        await self._database.write(job)

    async def extend_session(self, session: ImportedSession, changes: Sequence[Change]) -> None:
        """Change the claimed thread and the ledger at once, so no crash can set them apart."""
        await self._database.write(lambda db: self._save(db, session, changes), session.thread_id)

    async def _session(self, db: Sql, path: str) -> ImportedSession | None:
        sql = f"SELECT thread_id, stamp, bookmark {_LEDGER} WHERE path = ?1"
        found = await db.fetch(sql, self._prefix + path)
        return next((ImportedSession(path, *row) for row in found), None)

    async def _save(self, db: Sql, session: ImportedSession, changes: Sequence[Change]) -> None:
        await rows.apply(db, session.thread_id, changes)
        path, *rest = msgspec.structs.astuple(session)
        await db.run(PUT_SESSION, [(self._prefix + path, *rest)])


def _prefix_of(key: str) -> str:
    found = re.match("[0-9a-f]{32}-", key)
    return found[0] if found else ""


async def forget_thread(db: Sql, thread_id: str) -> None:
    """Removes what imports have kept of a deleted thread's text: its bookmark and its title."""
    sql = "DELETE FROM imported_sessions WHERE thread_id = ?1 RETURNING path"
    if not await db.fetch(sql, thread_id):
        return
    sql = "SELECT id, history FROM imports WHERE instr(history, ?1) > 0"
    for import_id, body in await db.fetch(sql, thread_id.encode()):
        history = _decode_history(body)
        for success in history.successes:
            if success.target == thread_id:
                success.title = None
        sql = "UPDATE imports SET history = ?1 WHERE id = ?2"
        await db.fetch(sql, msgspec.json.encode(history), import_id)
