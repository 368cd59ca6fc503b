"""Threads in SQLite. Anyone may read one; only the server that has claimed it writes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import apsw

from turngate.store import rows
from turngate.store.database import Database
from turngate.store.records import (
    END,
    Change,
    Erase,
    HistoryRecord,
    ItemRecord,
    Span,
    ThreadQuery,
    ThreadRecord,
    TurnRecord,
    abandoned,
    already_claimed,
)

T = TypeVar("T")


class Store:
    def __init__(self, folder: Path | None) -> None:
        """With no folder, the threads live in memory and nobody else can claim them."""
        self.database = Database(folder)
        self._locks = self.database.locks

    async def close(self) -> None:
        await self.database.close()

    async def create(self, record: ThreadRecord, history: Sequence[HistoryRecord] = ()) -> None:
        """Store a new thread, claimed by this server."""

        def work(db: apsw.Connection) -> None:
            self._lock(record.id)
            rows.apply(db, record.id, [record, *history])

        await self._claiming(record.id, work)

    async def claim(self, thread_id: str) -> tuple[ThreadRecord, int] | None:
        """Become a thread's only writer. Gives its record and its highest sequence number."""

        def work(db: apsw.Connection) -> tuple[ThreadRecord, int] | None:
            if (record := rows.thread(db, thread_id)) is None:
                return None
            self._lock(thread_id)
            _close_abandoned(db, thread_id)
            return record, db.execute(_LAST_SEQ, (thread_id,)).get

        return await self._claiming(thread_id, work)

    async def last_seq(self, thread_id: str) -> int:
        return int(await self.database.read(lambda db: db.execute(_LAST_SEQ, (thread_id,)).get))

    async def release(self, thread_id: str) -> None:
        if locks := self._locks:
            await self.database.read(lambda _: locks.release(thread_id))

    async def write(self, thread_id: str, changes: Sequence[Change]) -> None:
        """All or nothing, and on disk when it returns."""
        await self.database.write(lambda db: rows.apply(db, thread_id, changes))

    async def delete(self, thread_id: str) -> None:
        def work(db: apsw.Connection) -> None:
            rows.apply(db, thread_id, [Erase(0, END)])
            db.execute("DELETE FROM threads WHERE id = ?", (thread_id,))

        await self.database.write(work)

    async def thread(self, thread_id: str) -> ThreadRecord | None:
        return await self.database.read(lambda db: rows.thread(db, thread_id))

    async def is_claimed(self, thread_id: str) -> bool:
        """If not, whatever is open in it was cut off. The next claim records that."""
        locks = self._locks
        return await self.database.read(lambda _: bool(locks and locks.is_taken(thread_id)))

    async def threads(self, query: ThreadQuery) -> list[ThreadRecord]:
        return await self.database.read(lambda db: rows.threads(db, query))

    async def turns(self, thread_id: str, span: Span) -> list[TurnRecord]:
        return await self.database.read(lambda db: rows.turns(db, thread_id, span))

    async def turn_span(self, thread_id: str, turn_id: str) -> Span | None:
        """The sequence numbers of a turn and of all that is in it."""
        found = await self.database.read(
            lambda db: db.execute(_TURN_SPAN, (thread_id, turn_id, END)).fetchall()
        )
        return Span(*found[0]) if found else None  # type: ignore[arg-type]

    async def item_seq(self, thread_id: str, span: Span, item_id: str) -> int | None:
        sql = "SELECT min(seq) FROM items WHERE thread_id = ? AND seq BETWEEN ? AND ? AND id = ?"
        values = (thread_id, span.low, span.high, item_id)
        seq: int | None = await self.database.read(lambda db: db.execute(sql, values).get)
        return seq

    async def items(
        self, thread_id: str, span: Span, max_bytes: int, *, summary: bool = False
    ) -> list[ItemRecord]:
        """Items of a span, up to and including the one that passes `max_bytes`.

        A summary has only each turn's first message from the user and its last from the agent.
        """
        condition = _SUMMARY if summary else "true"

        def work(db: apsw.Connection) -> list[ItemRecord]:
            found, size = [], 0
            for item in rows.items(db, thread_id, span, condition):
                found.append(item)
                if (size := size + len(item.body)) > max_bytes:
                    break
            return found

        return await self.database.read(work)

    async def context(self, thread_id: str) -> list[bytes]:
        """The model's history since it last started afresh."""

        def work(db: apsw.Connection) -> list[bytes]:
            restart = db.execute(_LAST_RESTART, (thread_id,)).get or 0
            return [each.body for each in rows.context(db, thread_id, Span(restart)) if each.body]

        return await self.database.read(work)

    async def history(self, thread_id: str, span: Span) -> list[HistoryRecord]:
        return await self.database.read(
            lambda db: [
                *rows.turns(db, thread_id, span),
                *rows.items(db, thread_id, span),
                *rows.context(db, thread_id, span),
            ]
        )

    def _lock(self, thread_id: str) -> None:
        if self._locks and not self._locks.take(thread_id):
            raise already_claimed(thread_id)

    async def _claiming(self, thread_id: str, work: Callable[[apsw.Connection], T]) -> T:
        try:
            return await self.database.write(work)
        except Exception:
            await self.release(thread_id)
            raise


def _close_abandoned(db: apsw.Connection, thread_id: str) -> None:
    db.execute(
        "UPDATE turns INDEXED BY open_turns SET status = 'interrupted'"
        " WHERE thread_id = ? AND status = 'inProgress'",
        (thread_id,),
    )
    sql = "SELECT * FROM items INDEXED BY open_items WHERE thread_id = ? AND completed_ms IS NULL"
    closed = [abandoned(ItemRecord(*row[1:])) for row in db.execute(sql, (thread_id,))]
    rows.apply(db, thread_id, closed)


_SUMMARY = """seq IN (
    SELECT iif(kind = 'userMessage', min(seq), max(seq)) FROM items
    WHERE thread_id = ?1 AND seq BETWEEN ?2 AND ?3 AND kind IN ('userMessage', 'agentMessage')
    GROUP BY turn_id, kind
)"""
_LAST_SEQ = """
    SELECT max(
        coalesce((SELECT max(seq) FROM turns WHERE thread_id = ?1), 0),
        coalesce((SELECT max(seq) FROM items WHERE thread_id = ?1), 0),
        coalesce((SELECT max(seq) FROM context WHERE thread_id = ?1), 0)
    )"""
_LAST_RESTART = "SELECT max(seq) FROM context WHERE thread_id = ? AND body IS NULL"
_TURN_SPAN = """
    SELECT seq, coalesce((SELECT min(seq) - 1 FROM turns WHERE thread_id = ?1 AND seq > t.seq), ?3)
    FROM turns AS t INDEXED BY turns_by_id WHERE thread_id = ?1 AND id = ?2"""
