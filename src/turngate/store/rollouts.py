"""Which of Codex's own threads are known here, and how far each has been copied."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import astuple

from turngate.store import rows
from turngate.store.records import END, Erase, Field, ThreadRecord
from turngate.store.sql import Database, Sql, upsert


class Rollout(msgspec.Struct):
    """A thread as Codex's files had it when we last looked."""

    thread_id: str
    path: str
    stamp: str
    name: str | None
    archived: bool
    copied_stamp: str | None = None
    copied_state: str | None = None
    """Our thread's state right after the copy. Once it differs, it has been continued here."""


class Rollouts:
    """The queries on the notes that the store keeps about Codex's files."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def all(self) -> dict[str, Rollout]:
        found = await self._database.fetch(_ALL)
        return {row[0]: Rollout(*row) for row in found}

    async def deleted(self) -> set[str]:
        """The threads that were deleted here. Only their ids and paths are kept."""
        sql = "SELECT thread_id FROM rollouts WHERE thread_id NOT IN (SELECT id FROM threads)"
        return set(await self._database.column(sql))

    async def get(self, thread_id: str) -> Rollout | None:
        return await self._database.read(lambda db: _get(db, thread_id))

    async def note(self, found: Sequence[tuple[Rollout, ThreadRecord]]) -> None:
        """List new threads. Of known ones, take over only what Codex has changed since."""

        async def job(db: Sql) -> None:
            for rollout, record in found:
                known = await _get(db, record.id)
                ours = await rows.thread(db, record.id)
                if known and ours:
                    news = _news(known, rollout, ours=ours, theirs=record)
                    await rows.apply(db, record.id, news)
                elif ours:
                    continue  # a file with the id of a thread of our own must not replace it
                elif known:
                    continue  # it was deleted here, and its name with it
                else:
                    await rows.apply(db, record.id, [record])
                await db.run(_NOTE, [astuple(rollout)[:5]])

        await self._database.write(job)

    async def forget(self, thread_ids: Sequence[str]) -> None:
        """Drops the threads whose files are gone, unless their history has been copied."""

        async def job(db: Sql) -> None:
            for thread_id in thread_ids:
                known = await _get(db, thread_id)
                if known and known.copied_stamp is None:
                    await rows.apply(db, thread_id, [Erase(0, END)])  # a copy that was cut short
                    await db.fetch("DELETE FROM threads WHERE id = ?1", thread_id)
                    await db.fetch("DELETE FROM rollouts WHERE thread_id = ?1", thread_id)

        await self._database.write(job)
        await self._database.reclaim()

    async def copied(self, thread_id: str, stamp: str | None, state: str | None) -> None:
        sql = "UPDATE rollouts SET copied_stamp = ?1, copied_state = ?2 WHERE thread_id = ?3"
        await self._database.execute(sql, stamp, state, thread_id)


async def _get(db: Sql, thread_id: str) -> Rollout | None:
    found = await db.fetch(f"{_ALL} WHERE thread_id = ?1", thread_id)
    return Rollout(*found[0]) if found else None


def _news(known: Rollout, now: Rollout, *, ours: ThreadRecord, theirs: ThreadRecord) -> list[Field]:
    fields = [Field(name, max(getattr(ours, name), theirs.updated_ms)) for name in _TIMES]
    for name in ("name", "archived"):
        if getattr(known, name) != getattr(now, name):
            fields.append(Field(name, getattr(now, name)))
    if theirs.listed and not ours.listed:
        fields += [Field("listed", True), Field("preview", theirs.preview)]
    return fields


_TIMES = ("updated_ms", "recency_ms")
_ALL = "SELECT * FROM rollouts"
_NOTE = upsert("rollouts", "thread_id", ["path", "stamp", "name", "archived"])
