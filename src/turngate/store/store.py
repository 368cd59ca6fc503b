"""Threads in a database. Anyone may read one; only the server that has claimed it writes."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from turngate.protocol.errors import RpcError
from turngate.store import agendas, checkpoints, forks, imports, metadata, rows
from turngate.store.bodies import Bodies
from turngate.store.records import (
    END,
    ContextRecord,
    Erase,
    HistoryRecord,
    ItemRecord,
    SeqRange,
    ThreadQuery,
    ThreadRecord,
    TurnRecord,
)
from turngate.store.rows import Change
from turngate.store.spawns import Spawns
from turngate.store.sql import PAUSE_SECONDS, Database, Job, Sql

T = TypeVar("T")


class Store:
    """Reads and writes threads and their history, the same way on either database."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.spawns = Spawns(database)

    async def close(self) -> None:
        await self.database.close()

    async def create(self, record: ThreadRecord, history: Sequence[HistoryRecord] = ()) -> None:
        """Store a new thread, claimed by this server."""

        async def job(db: Sql) -> None:
            await db.claim(record.id)
            await rows.apply(db, record.id, [record, *history])

        await self._claiming(record.id, job)

    async def fork(self, record: ThreadRecord, source: ThreadRecord, high: int) -> int:
        """Store a new thread, claimed by this server, with another's history up to `high`.

        What is open in that history is closed in the copy. Gives its highest sequence number.
        """
        source = replace(source)  # a revert changes a loaded thread's record in place
        size = await Bodies(self.database, source.id).total_size(SeqRange(0, high))

        async def check_room(db: Sql) -> None:
            db.check_room(size)

        await self.database.read(check_room)
        try:
            while True:
                job = partial(forks.advance, fork=record, source=source, high=high)
                is_done, high = await self._claiming(record.id, job)
                if is_done:
                    return high
                await asyncio.sleep(PAUSE_SECONDS)
        except RpcError:
            await self.database.reclaim()
            raise

    async def claim(self, thread_id: str) -> tuple[ThreadRecord, int] | None:
        """Become a thread's only writer. Gives its record and its highest sequence number.

        What its last writer left open is closed, unless that is a turn with a checkpoint.
        """

        async def job(db: Sql) -> tuple[ThreadRecord, int] | None:
            if not await db.fetch("SELECT 1 FROM threads WHERE id = ?1", thread_id):
                return None
            await db.claim(thread_id)  # before the record is read: its last writer may be at it
            if not await checkpoints.has_open_turn(db, thread_id):
                await rows.close_abandoned(db, thread_id, "crash")
            record = await rows.thread(db, thread_id)
            return (record, await rows.last_seq(db, thread_id)) if record else None

        claimed = await self._claiming(thread_id, job)
        if claimed is None:
            await self.release(thread_id)
        return claimed

    async def last_seq(self, thread_id: str) -> int:
        return await self.database.read(lambda db: rows.last_seq(db, thread_id))

    async def release(self, thread_id: str) -> None:
        await self.database.release(thread_id)

    async def write(self, thread_id: str, changes: Sequence[Change]) -> None:
        """Saves all changes or none, on disk when it returns. Ledger records need no thread."""
        await self.database.write(lambda db: rows.apply(db, thread_id, changes), thread_id)
        if any(type(change) is Erase and change.end == END for change in changes):  # a revert
            await self.database.reclaim()

    async def delete(self, thread_id: str) -> None:
        """Removes and releases a thread, then erases its text from the disk. Its cost is kept."""

        async def job(db: Sql) -> None:
            await db.fetch("DELETE FROM threads WHERE id = ?1", thread_id)
            await db.discard_history(thread_id)
            await metadata.forget(db, thread_id)
            await agendas.forget_thread(db, thread_id)
            await checkpoints.forget(db, thread_id)
            await imports.forget_thread(db, thread_id)
            await db.fetch("UPDATE rollouts SET name = NULL WHERE thread_id = ?1", thread_id)

        await self.database.write(job, thread_id)
        await self.release(thread_id)
        await self.database.reclaim()

    async def thread(self, thread_id: str) -> ThreadRecord | None:
        return await self.database.read(lambda db: rows.thread(db, thread_id))

    async def unclaimed(self, thread_ids: list[str]) -> list[str]:
        """Those of the threads that no server writes. What is open in them was cut off."""

        async def job(db: Sql) -> list[str]:
            return [each for each in thread_ids if not await db.is_claimed(each)]

        return await self.database.read(job)

    async def threads(self, query: ThreadQuery) -> list[ThreadRecord]:
        return await self.database.read(lambda db: rows.threads(db, query))

    async def thread_ids(self) -> list[str]:
        return await self.database.column("SELECT id FROM threads ORDER BY id")

    async def turns(self, thread_id: str, span: SeqRange) -> list[TurnRecord]:
        return await self.database.read(lambda db: rows.turns(db, thread_id, span))

    async def latest_turn_id(self, thread_id: str) -> str | None:
        turns = await self.turns(thread_id, SeqRange(descending=True, limit=1))
        return turns[0].id if turns else None

    async def turn_range(self, thread_id: str, turn_id: str) -> SeqRange | None:
        """The sequence numbers of a turn and of all that is in it."""
        found = await self.database.fetch(_TURN_SPAN, thread_id, turn_id, END)
        return SeqRange(low=found[0][0], high=found[0][1]) if found else None

    async def item_seq(self, thread_id: str, span: SeqRange, item_id: str) -> int | None:
        seq: int | None = await self.database.value(
            _ITEM_SEQ, thread_id, span.low, span.high, item_id
        )
        return seq

    async def items(self, thread_id: str, span: SeqRange, max_bytes: int) -> list[ItemRecord]:
        """The items of a span, up to and including the one that passes `max_bytes`."""
        return await self.database.read(
            lambda db: rows.items(db, thread_id, span, max_bytes=max_bytes)
        )

    async def history(self, thread_id: str, span: SeqRange) -> list[HistoryRecord]:
        async def job(db: Sql) -> list[HistoryRecord]:
            return [
                *await rows.turns(db, thread_id, span),
                *await rows.whole(db, kind=ItemRecord, thread_id=thread_id, span=span),
                *await rows.whole(db, kind=ContextRecord, thread_id=thread_id, span=span),
            ]

        return await self.database.read(job)

    async def _claiming(self, thread_id: str, job: Job[T]) -> T:
        try:
            return await self.database.write(job, thread_id, claims=True)
        except Exception:
            await self.release(thread_id)
            raise


_ITEM_SEQ = "SELECT min(seq) FROM items WHERE thread_id = ?1 AND seq BETWEEN ?2 AND ?3 AND id = ?4"
_TURN_SPAN = """
    SELECT seq, coalesce((SELECT min(seq) - 1 FROM turns WHERE thread_id = ?1 AND seq > t.seq), ?3)
    FROM turns AS t INDEXED BY turns_by_id WHERE thread_id = ?1 AND id = ?2"""
