"""Copies a thread's history for a fork, inside the database.

The newest records go first, since only they can change while the source's turn runs. Where a write
holds up all others, each transaction copies one batch. Until the last, the fork has no record and
its history counts as discarded, so whatever a crash leaves of it is erased.
"""

from typing import NamedTuple

from turngate.store import rows
from turngate.store.bodies import newest_batch
from turngate.store.records import LARGEST_BODY, SeqRange, StoreError, ThreadRecord
from turngate.store.sql import Sql


class ForkProgress(NamedTuple):
    """How far a fork has come after one transaction."""

    is_done: bool
    seq: int
    """The fork's highest sequence number once it is done, and until then the next to copy."""


async def advance(db: Sql, *, fork: ThreadRecord, source: ThreadRecord, high: int) -> ForkProgress:
    """Copies the source's records from `high` downwards, and stores the fork after the oldest."""
    await db.claim(fork.id)
    high = min(high, await rows.last_seq(db, source.id))
    while high >= 0:
        span = await newest_batch(db, source.id, high)
        await _copy(db, span, source=source.id, fork=fork.id)
        high = span.low - 1
        if db.has_one_writer:
            break
    # After the copy, since a fork does not claim its source and another server may change it.
    unchanged = "SELECT 1 FROM threads WHERE id = ?1 AND reverts = ?2"
    if not await db.fetch(unchanged, source.id, source.reverts):
        raise StoreError(f"thread {source.id} was deleted or reverted while it was being forked")
    if high >= 0:
        await db.discard_history(fork.id)
        return ForkProgress(is_done=False, seq=high)
    if db.has_one_writer:
        await db.fetch("DELETE FROM deletions WHERE thread_id = ?1", fork.id)
    await rows.apply(db, fork.id, [fork])
    await rows.close_abandoned(db, fork.id, "forked")
    return ForkProgress(is_done=True, seq=await rows.last_seq(db, fork.id))


async def _copy(db: Sql, span: SeqRange, *, source: str, fork: str) -> None:
    within = "WHERE thread_id = ?1 AND seq BETWEEN ?2 AND ?3"
    for kind, table in rows.TABLES.items():
        sql = (
            f"INSERT INTO {table} (thread_id, {', '.join(rows.COLUMNS[kind])})"
            f" SELECT ?4, {rows.bounded_columns(kind)} FROM {table} {within}"
        )
        await db.fetch(sql, source, span.low, span.high, fork)
    for table in ("items", "context"):
        too_large = f"SELECT seq FROM {table} {within} AND length(body) > {LARGEST_BODY}"
        for (seq,) in await db.fetch(too_large, source, span.low, span.high):
            await db.copy_body(table, seq, source=source, target=fork)
