"""Reads the bodies of items and context in batches, so that none fills the memory.

A thread can be larger than the memory, and so can one body that an earlier release has stored.
"""

import itertools
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Literal, NamedTuple

from turngate.limits import MIB
from turngate.store import rows
from turngate.store.records import (
    END,
    ContextRecord,
    ItemRecord,
    SeqRange,
    StoreError,
)
from turngate.store.sql import Database, Sql

Table = Literal["items", "context"]
_BATCH_BYTES = 8 * MIB
_BATCH_ROWS = 2000
_PIECE_BYTES = 32 * MIB  # large, since both databases pass over all that lies before a piece
_SUMMARY = """seq IN (
    SELECT CASE kind WHEN 'userMessage' THEN min(seq) ELSE max(seq) END FROM items
    WHERE thread_id = ?1 AND seq BETWEEN ?2 AND ?3 AND kind IN ('userMessage', 'agentMessage')
    GROUP BY turn_id, kind
)"""
"""Only each turn's first message from the user and its last from the agent."""
_LAST_RESTART = "SELECT max(seq) FROM context WHERE thread_id = ?1 AND seq <= ?2 AND body IS NULL"


class BodySize(NamedTuple):
    """How many bytes the body at one sequence number has."""

    seq: int
    size: int


class Bodies:
    """The bodies of one stored thread."""

    def __init__(self, database: Database, thread_id: str) -> None:
        self._database = database
        self._id = thread_id

    async def item_sizes(self, span: SeqRange, *, summary: bool = False) -> list[BodySize]:
        only = _SUMMARY if summary else "true"
        return await self._database.read(
            lambda db: _sizes(db, table="items", thread_id=self._id, span=span, only=only)
        )

    async def total_size(self, span: SeqRange) -> int:
        """How many bytes the items and the context in a span have."""
        found = await self._database.fetch(_TOTAL_SIZE, self._id, span.low, span.high)
        return sum(int(size or 0) for size in found[0])

    async def context_sizes(self, high: int = END) -> list[BodySize]:
        """The sizes of the model's history as it was at a sequence number, the newest first."""

        async def job(db: Sql) -> list[BodySize]:
            restart = (await db.fetch(_LAST_RESTART, self._id, high))[0][0] or 0
            span = SeqRange(restart + 1, high, descending=True)
            return await _sizes(db, table="context", thread_id=self._id, span=span)

        return await self._database.read(job)

    async def items(self, batch: SeqRange, *, summary: bool = False) -> list[ItemRecord]:
        """The items of a batch. A body past `LARGEST_BODY` is empty: read its `pieces`."""
        query = rows.within(
            ItemRecord, thread_id=self._id, span=batch, condition=_SUMMARY if summary else "true"
        )
        return [ItemRecord(*row) for row in await self._database.fetch(*query)]

    async def context(self, batch: SeqRange) -> list[ContextRecord]:
        """The entries of a batch. A body past `LARGEST_BODY` is empty, like an item's."""
        query = rows.within(ContextRecord, self._id, batch)
        return [ContextRecord(*row) for row in await self._database.fetch(*query)]

    async def pieces(self, table: Table, seq: int) -> AsyncIterator[bytes]:
        for start in itertools.count(0, _PIECE_BYTES):
            piece = await self._piece(table, seq, slice(start, start + _PIECE_BYTES))
            yield piece
            if len(piece) < _PIECE_BYTES:
                return

    async def _piece(self, table: Table, seq: int, part: slice) -> bytes:
        piece = await self._database.read(
            lambda db: db.read_body(table, thread_id=self._id, seq=seq, part=part)
        )
        if piece is None:
            raise StoreError("the thread was changed while it was read; try again")
        return piece


async def newest_batch(db: Sql, thread_id: str, high: int) -> SeqRange:
    """The span that ends at `high` and holds one batch of items and context.

    It starts at 0 if no body is older. Such spans leave no gaps, so they also cover the turns.
    """
    newest = SeqRange(0, high, descending=True, limit=_BATCH_ROWS + 1)
    sizes = [
        *await _sizes(db, "items", thread_id=thread_id, span=newest),
        *await _sizes(db, "context", thread_id=thread_id, span=newest),
    ]
    sizes.sort(reverse=True)
    spans = list(itertools.islice(batches(sizes), 2))
    return SeqRange(spans[0].low if len(spans) > 1 else 0, high)


async def _sizes(
    db: Sql, table: str, thread_id: str, span: SeqRange, *, only: str = "true"
) -> list[BodySize]:
    sql = f"SELECT seq, coalesce(length(body), 0) FROM {table} {rows.in_span(span, only)}"
    found = await db.fetch(sql, thread_id, span.low, span.high, span.limit)
    return list(map(BodySize._make, found))


def batches(sizes: Sequence[BodySize]) -> Iterator[SeqRange]:
    """Spans that cover these rows in their order. A body larger than a batch has its own."""
    start = 0
    while start < len(sizes):
        end = start + 1
        room = _BATCH_BYTES - sizes[start].size
        while end < min(len(sizes), start + _BATCH_ROWS) and sizes[end].size <= room:
            room -= sizes[end].size
            end += 1
        first = sizes[start].seq
        last = sizes[end - 1].seq
        yield SeqRange(min(first, last), max(first, last), descending=first > last)
        start = end


_TOTAL_SIZE = "SELECT " + ", ".join(
    f"(SELECT sum(length(body)) FROM {table} WHERE thread_id = ?1 AND seq BETWEEN ?2 AND ?3)"
    for table in ("items", "context")
)
