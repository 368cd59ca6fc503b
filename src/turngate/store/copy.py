"""Copies a SQLite store to PostgreSQL. A second run brings over only what has changed since."""

import hashlib
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Literal

import msgspec

from turngate.protocol.errors import RpcError
from turngate.store import agendas, ledger, rows, user_values, users
from turngate.store.agendas import AgendaChange
from turngate.store.bodies import newest_batch
from turngate.store.imports import PUT_SESSION
from turngate.store.records import END, Erase, ThreadRecord
from turngate.store.rollouts import Rollouts
from turngate.store.sql import Row, Sql, insert, marks, upsert
from turngate.store.store import Store

Outcome = Literal["copied", "unchanged"]
_PAGE = 1000
_LEDGER_KEYS = {
    "requests": "turn_ms, turn_id, number",
    "settlements": "turn_id",
    "spawns": "thread_id",
    "import_parts": "number, id",
    "imports": "id",
    "thread_owners": "thread_id",
    "charges": "owner, month, id",
    "audit": "id",
}
_ENDINGS = ledger.UPDATES | {
    "settlements": """(turn_id) DO UPDATE SET (status, reason, usd, attempts)
        = (excluded.status, excluded.reason, excluded.usd, excluded.attempts)
        WHERE settlements.status != 'settled' AND excluded.status = 'settled'
            OR settlements.status = 'pending' AND excluded.status = 'unsettled'""",
    "imports": """(id) DO UPDATE SET (saved_ms, finished, history)
        = (excluded.saved_ms, excluded.finished, excluded.history)
        WHERE imports.finished < excluded.finished""",
}
"""How a second run updates the records that were still open at the first."""
_NOTE = upsert("copies", "thread_id", ["state"])
_SESSIONS = "SELECT * FROM imported_sessions WHERE thread_id = ?1"


async def copy_thread(source: Store, target: Store, thread_id: str) -> Outcome:
    """Copies a thread whole or not at all. One that was changed in the target is left alone."""
    rollout = await Rollouts(source.database).get(thread_id)
    if rollout and not rollout.copied_stamp:
        problem = f"thread {thread_id} has its history in {rollout.path}, which cannot be read"
        raise RpcError(problem, "rolloutUnreadable")
    claimed = await source.claim(thread_id)
    if claimed is None:
        return "unchanged"
    try:
        return await _copy_claimed(source, target, record=claimed[0], last_seq=claimed[1])
    finally:
        await source.release(thread_id)


async def _copy_claimed(
    source: Store, target: Store, *, record: ThreadRecord, last_seq: int
) -> Outcome:
    thread_id = record.id
    sql = "SELECT state FROM copies WHERE thread_id = ?1"
    copied = await target.database.value(sql, thread_id)
    agenda = await source.database.read(lambda db: agendas.whole(db, thread_id))
    state = _state(record, last_seq, agenda)
    if copied == state:
        return "unchanged"
    sessions = await source.database.fetch(_SESSIONS, thread_id)

    async def job(db: Sql) -> Outcome:  # on PostgreSQL, so it may wait for the source
        await db.claim(thread_id)
        there = await rows.thread(db, thread_id)
        its_agenda = await agendas.whole(db, thread_id)
        if copied != (there and _state(there, await rows.last_seq(db, thread_id), its_agenda)):
            problem = "has changed in both stores, and the target's version is kept"
            raise RpcError(f"thread {thread_id} {problem}", "threadDiverged")
        await agendas.forget_thread(db, thread_id)
        await rows.apply(db, thread_id, [Erase(0, END), record, *agenda])
        high = last_seq
        while high >= 0:
            span = await source.database.read(partial(newest_batch, thread_id=thread_id, high=high))
            await rows.apply(db, thread_id, await source.history(thread_id, span))
            high = span.low - 1
        await db.run(PUT_SESSION, sessions)
        await db.fetch(_NOTE, thread_id, state)
        return "copied"

    try:
        return await target.database.write(job, thread_id, claims=True)
    finally:
        await target.release(thread_id)


async def copy_users(source: Store, target: Store) -> None:
    """Copies the users whom the target lacks, with their values, and the removal of others."""
    records = await source.database.read(lambda db: users.changed_since(db, 0))

    async def job(db: Sql) -> None:  # on PostgreSQL, so it may wait for the source
        for record in records:
            name = record.principal.name
            there = await users.get(db, name)
            if not there or record.removed > there.removed:
                await users.put(db, record)
            if not there:
                values = await source.database.read(partial(user_values.sealed_rows, owner=name))
                await user_values.put_sealed_rows(db, values)

    await target.database.write(job)


async def copy_ledgers(source: Store, target: Store) -> AsyncIterator[int]:
    """Copies costs, the audit trail and the history of imports. Yields the size of each page."""
    for table, key in _LEDGER_KEYS.items():
        after: Row = ()
        while page := await _copy_page(source, target, table=table, after=after):
            after = page[-1][: key.count(",") + 1]
            yield len(page)


async def _copy_page(source: Store, target: Store, *, table: str, after: Row) -> Sequence[Row]:
    key = _LEDGER_KEYS[table]
    rest = f"({key}) > ({marks(len(after))})" if after else "true"
    select = f"SELECT * FROM {table} WHERE {rest} ORDER BY {key} LIMIT {_PAGE}"
    page = await source.database.fetch(select, *after)
    if page:
        sql = insert(table, len(page[0]), _ENDINGS.get(table))
        await target.database.write(lambda db: db.run(sql, page))
    return page


def _state(record: ThreadRecord, last_seq: int, agenda: Sequence[AgendaChange]) -> str:
    return hashlib.sha256(
        msgspec.json.encode([rows.columns_of(record), last_seq, *agenda])
    ).hexdigest()
