"""The history of imports, and the ledger that says how far each chat history has been read."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple, get_args

import msgspec

from turngate.protocol.imports import History, ItemType
from turngate.store import rows
from turngate.store.records import ThreadRecord
from turngate.store.rows import Change
from turngate.store.sql import Database, Row, Sql, upsert

LISTED_HISTORIES = 200

# A session whose thread was deleted counts as never imported.
_LEDGER = "FROM imported_sessions JOIN threads ON threads.id = thread_id"
_LATEST = (
    "FROM imports WHERE substr(id, 1, length(?2)) = ?2 AND saved_ms >= ?3"
    " ORDER BY saved_ms DESC, number DESC LIMIT ?1"
)
_PARTS = "SELECT history FROM import_parts WHERE id = ?1 ORDER BY number"
_PUT_PART = upsert("import_parts", "number, id", ["history"])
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


class HistoryPart(NamedTuple):
    """The results that an import has added since its last save."""

    number: int
    """How many came before them. A part that is saved again replaces itself."""
    history: History


class Imports:
    """The queries on what has been imported. A team's user has a history and a ledger apart."""

    def __init__(self, database: Database, owner: str | None = None) -> None:
        self._database = database
        self._prefix = f"{hashlib.sha256(owner.encode()).hexdigest()[:32]}-" if owner else ""
        """What the keys of the owner's rows start with. The same path is another file for each."""

    async def save_history(
        self, history: History, *, finished: bool, part: HistoryPart | None = None
    ) -> None:
        """Saves what an import did. An unfinished one is listed only once its server is gone.

        `history` replaces the last one, and `part` is added to those before it.
        """
        body = msgspec.json.encode(history)
        key = self._prefix + history.import_id
        parts = [(part.number, key, msgspec.json.encode(part.history))] if part else []

        async def job(db: Sql) -> None:
            if not finished:
                await db.claim(key)
            ((last,),) = await db.fetch("SELECT max(number) FROM imports")
            row = key, history.completed_at_ms, finished, body, (last or 0) + 1
            await db.run(_PUT_HISTORY, [row])
            if parts:
                await db.run(_PUT_PART, parts)

        try:
            await self._database.write(job)
        finally:
            if finished:
                await self._database.release(key)

    async def running(self) -> list[str]:
        """The ids of the imports that some server is working on."""
        claims = await self._database.read(self._claims)
        return sorted(key.removeprefix(_prefix_of(key)) for key in claims if claims[key])

    async def histories(self, since_ms: int = 0) -> list[History]:
        """The latest imports that have ended or were cut off, the newest first."""
        # The rows are read last, so that an import that ends meanwhile does not look cut off.
        claims = await self._database.read(self._claims)

        async def job(db: Sql) -> list[tuple[bytes, Sequence[Row]]]:
            sql = f"SELECT id, finished, history {_LATEST}"
            found = await db.fetch(sql, LISTED_HISTORIES, self._prefix, since_ms)
            return [
                (body, await db.fetch(_PARTS, key))
                for key, finished, body in found
                if finished or claims.get(key) is False
            ]

        return [_joined(body, parts) for body, parts in await self._database.read(job)]

    async def _claims(self, db: Sql) -> dict[str, bool]:
        """For each of the latest imports that is unfinished, whether a server has claimed it."""
        found = await db.fetch(f"SELECT id, finished {_LATEST}", LISTED_HISTORIES, self._prefix, 0)
        return {key: await db.is_claimed(key) for key, finished in found if not finished}

    async def stamps(self) -> dict[str, str | None]:
        """The stamp of each session in the ledger, by its path."""
        found = await self._database.fetch(f"SELECT path, stamp {_LEDGER}")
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


def _joined(body: bytes, parts: Sequence[Row]) -> History:
    """A history with the results of its parts in front, in the order of their types."""
    history = _decode_history(body)
    decoded = [_decode_history(part) for (part,) in parts]
    successes = [each for part in decoded for each in part.successes]
    failures = [each for part in decoded for each in part.failures]
    rank = get_args(ItemType).index
    history.successes[:0] = sorted(successes, key=lambda each: rank(each.item_type))
    history.failures[:0] = sorted(failures, key=lambda each: rank(each.item_type))
    return history


def _prefix_of(key: str) -> str:
    found = re.match("[0-9a-f]{32}-", key)
    return found[0] if found else ""


async def forget_thread(db: Sql, thread_id: str) -> None:
    """Removes what imports have kept of a deleted thread's text: its bookmark and its title."""
    sql = "DELETE FROM imported_sessions WHERE thread_id = ?1 RETURNING path"
    if not await db.fetch(sql, thread_id):
        return
    for table in ("imports", "import_parts"):
        sql = f"SELECT id, number, history FROM {table} WHERE instr(history, ?1) > 0"
        for key, number, body in await db.fetch(sql, thread_id.encode()):
            history = _decode_history(body)
            for success in history.successes:
                if success.target == thread_id:
                    success.title = None
            sql = f"UPDATE {table} SET history = ?1 WHERE id = ?2 AND number = ?3"
            await db.fetch(sql, msgspec.json.encode(history), key, number)
