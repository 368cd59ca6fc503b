"""What turns have used and cost. Records come in with a thread's changes, in the same commit.

A settlement leaves `pending` once and for good, however many servers work on it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import apsw
import msgspec
from msgspec.structs import astuple

from turngate.protocol.costs import CostStatus, UnsettledReason
from turngate.protocol.turns import TokenCounts
from turngate.store.database import Database
from turngate.store.records import END, LedgerRecord, Price, RequestRecord, Settlement

_USED, _PRICE = map(RequestRecord.__struct_fields__.index, ("used", "price"))
_decode_used = msgspec.json.Decoder(TokenCounts | None).decode
_decode_price = msgspec.json.Decoder(Price | None).decode


class Selection(NamedTuple):
    """Turns by when they started: from `since_ms` up to, but without, `until_ms`."""

    thread_id: str | None = None
    turn_id: str | None = None
    since_ms: int = 0
    until_ms: int = END


class Line(NamedTuple):
    request: RequestRecord
    status: CostStatus
    """Of its turn, like the next two."""
    reason: UnsettledReason | None = None
    settled_usd: str | None = None
    thread_name: str | None = None


def add(db: apsw.Connection, record: LedgerRecord) -> None:
    """A record that is written again must not undo what has become of it since."""
    table, values = "settlements", list(astuple(record))
    if isinstance(record, RequestRecord):
        table = "requests"
        values[_USED], values[_PRICE] = map(msgspec.json.encode, (record.used, record.price))
    db.execute(f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(values))})", values)


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def lines(self, chosen: Selection, after: RequestRecord | None, limit: int) -> list[Line]:
        """One page, in the order of the turns."""
        start = astuple(after)[:3] if after else (chosen.since_ms, "", 0)
        sql = _LINES.format(
            thread="AND r.thread_id = ?5" if chosen.thread_id is not None else "",
            turn="AND r.turn_id = ?6" if chosen.turn_id is not None else "",
        )
        values = (*start, chosen.until_ms, chosen.thread_id, chosen.turn_id, limit)
        return await self._database.read(lambda db: list(map(_line, db.execute(sql, values))))

    async def keep_listed(self, requests: Sequence[RequestRecord]) -> None:
        sql = "UPDATE requests SET listed_usd = ? WHERE (turn_ms, turn_id, number) = (?, ?, ?)"
        rows = [(each.listed_usd, *astuple(each)[:3]) for each in requests]
        await self._database.write(lambda db: db.executemany(sql, rows).fetchall())

    async def take_due(
        self, backend: str, account: str, due_ms: int, next_ms: int, limit: int
    ) -> list[Settlement]:
        """The oldest that are due. Nobody else gets them before `next_ms`."""
        values = (backend, account, due_ms, next_ms, limit)
        rows = await self._database.write(lambda db: db.execute(_TAKE_DUE, values).fetchall())
        return sorted(map(_settlement, rows), key=lambda each: each.ended_ms)

    async def conclude(self, outcomes: Sequence[Settlement]) -> set[str]:
        """Save what an attempt found. Gives the turns that were still pending until now."""
        rows = [(each.status, each.reason, each.usd, each.turn_id) for each in outcomes]
        found = await self._database.write(lambda db: db.executemany(_CONCLUDE, rows).fetchall())
        return {str(turn_id) for (turn_id,) in found}

    async def give_up(self, backend: str, account: str, reason: UnsettledReason) -> None:
        sql = f"{_GIVE_UP} AND account = ?"
        values = (reason, backend, account)
        await self._database.write(lambda db: db.execute(sql, values).fetchall())

    async def give_up_others(self, backend: str, account: str, due_ms: int) -> None:
        """Those of other accounts that have been due since `due_ms`."""
        sql = f"{_GIVE_UP} AND account != ? AND due_ms <= ?"
        values = ("accountChanged", backend, account, due_ms)
        await self._database.write(lambda db: db.execute(sql, values).fetchall())


def _line(row: tuple[Any, ...]) -> Line:
    values = list(row[:-4])
    values[_USED], values[_PRICE] = _decode_used(row[_USED]), _decode_price(row[_PRICE])
    return Line(RequestRecord(*values), *row[-4:])


def _settlement(row: tuple[Any, ...]) -> Settlement:
    return Settlement(**dict(zip(Settlement.__struct_fields__, row, strict=True)))


_LINES = """
    SELECT r.*, coalesce(s.status, 'estimated'), s.reason, s.usd,
        coalesce(t.name, nullif(substr(t.preview, 1, 80), ''))
    FROM requests AS r
    LEFT JOIN settlements AS s USING (turn_id) LEFT JOIN threads AS t ON t.id = r.thread_id
    WHERE (turn_ms, r.turn_id, number) > (?1, ?2, ?3) AND turn_ms < ?4 {thread} {turn}
    ORDER BY turn_ms, r.turn_id, number LIMIT ?7"""
_TAKE_DUE = """
    UPDATE settlements SET due_ms = ?4 WHERE turn_id IN (
        SELECT turn_id FROM settlements
        WHERE status = 'pending' AND backend = ?1 AND account = ?2 AND due_ms <= ?3
        ORDER BY ended_ms LIMIT ?5
    ) RETURNING *"""
_CONCLUDE = """
    UPDATE settlements SET status = ?, reason = ?, usd = ?, attempts = attempts + 1
    WHERE turn_id = ? AND status = 'pending' RETURNING turn_id"""
_GIVE_UP = """
    UPDATE settlements SET status = 'unsettled', reason = ?
    WHERE status = 'pending' AND backend = ?"""
