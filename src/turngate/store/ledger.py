"""What turns have used and cost. Records come in with a thread's changes, in the same commit.

A settlement leaves `pending` once and for good, however many servers work on it.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple

from turngate.protocol.costs import CostStatus, UnsettledReason
from turngate.protocol.turns import TokenCounts
from turngate.store.records import (
    END,
    AuditEntry,
    Charge,
    LedgerRecord,
    Price,
    RequestRecord,
    Settlement,
    Spawn,
    ThreadOwner,
)
from turngate.store.spawns import descendants_of
from turngate.store.sql import Database, Row, Sql, Values, insert

NANO = 10**9
_TABLES = {
    RequestRecord: "requests",
    Settlement: "settlements",
    Spawn: "spawns",
    ThreadOwner: "thread_owners",
    Charge: "charges",
    AuditEntry: "audit",
}
UPDATES = {
    "charges": "(owner, month, id) DO UPDATE SET nano_usd = excluded.nano_usd",
    "audit": "(id) DO UPDATE SET outcome = excluded.outcome, thread_id = excluded.thread_id",
}
"""How a record replaces an earlier one with its key, in the tables where it does."""
_NAME_CHARS = 80
_USED = RequestRecord.__struct_fields__.index("used")
_PRICE = RequestRecord.__struct_fields__.index("price")
_decode_used = msgspec.json.Decoder(TokenCounts | None).decode
_decode_price = msgspec.json.Decoder(Price | None).decode


class _Searches(msgspec.Struct):
    """What the column `used` holds beside the token counts."""

    searches: int = 0


_decode_searches = msgspec.json.Decoder(_Searches | None).decode


class Selection(NamedTuple):
    """A choice of turns. They started from `since_ms` up to, but without, `until_ms`."""

    thread_id: str | None = None
    """Unless one turn is chosen, the sub-agents below this thread count too."""
    turn_id: str | None = None
    since_ms: int = 0
    until_ms: int = END
    made_since_ms: int = 0
    """Of those turns' requests, only the ones that were made from this time on."""
    owner: str | None = None


class LedgerLine(NamedTuple):
    """One model request, with what is known of its turn's bill and its thread."""

    request: RequestRecord
    status: CostStatus
    """The status of its whole turn. The next two fields are the turn's too."""
    reason: UnsettledReason | None = None
    settled_usd: str | None = None
    thread_name: str | None = None
    parent_id: str | None = None
    owner: str | None = None


def insertion(record: LedgerRecord) -> tuple[str, Row]:
    """The statement and the row that add a record. A repeat does not undo later changes."""
    table = _TABLES[type(record)]
    values = list(astuple(record))
    if isinstance(record, RequestRecord):
        used = msgspec.to_builtins(record.used)
        if (searches := values.pop()) and used:
            used["searches"] = searches
        values[_USED] = msgspec.json.encode(used)
        values[_PRICE] = msgspec.json.encode(record.price)
    return insert(table, len(values), UPDATES.get(table)), values


def month_of(at_ms: int) -> str:
    return datetime.fromtimestamp(at_ms // 1000, UTC).strftime("%Y-%m")


class Ledger:
    """The queries on requests and settlements."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def lines(
        self, chosen: Selection, after: RequestRecord | None, limit: int
    ) -> list[LedgerLine]:
        """One page of the chosen turns' requests, in the order of the turns."""
        start = astuple(after)[:3] if after else (chosen.since_ms, "", 0)

        async def job(db: Sql) -> list[LedgerLine]:
            values = Values([*start, chosen.until_ms, limit, chosen.made_since_ms])
            only = await _conditions(db, chosen, values)
            if chosen.owner:
                only += f" AND o.owner = {values.bind(chosen.owner)}"
            sql = _LINES.format(only=only)
            return list(map(_line, await db.fetch(sql, *values)))

        return await self._database.read(job)

    async def charged(self, owner: str, month: str) -> Decimal:
        """The dollars that count against a user's budget."""
        sql = "SELECT coalesce(sum(nano_usd), 0) FROM charges WHERE owner = ?1 AND month = ?2"
        return Decimal(await self._database.value(sql, owner, month)) / NANO

    async def keep_listed(self, requests: Sequence[RequestRecord]) -> None:
        sql = "UPDATE requests SET listed_usd = ?1 WHERE (turn_ms, turn_id, number) = (?2, ?3, ?4)"
        rows = [(each.listed_usd, *astuple(each)[:3]) for each in requests]
        await self._database.write(lambda db: db.run(sql, rows))

    async def take_due(
        self, backend: str, account: str, due_ms: int, next_ms: int, limit: int
    ) -> list[Settlement]:
        """Takes the oldest settlements that are due. Nobody else gets them before `next_ms`."""
        rows = await self._database.execute(_TAKE_DUE, backend, account, due_ms, next_ms, limit)
        return sorted(map(_settlement, rows), key=lambda each: each.ended_ms)

    async def conclude(self, outcomes: Sequence[Settlement]) -> dict[str, str | None]:
        """Save what an attempt found. Gives the turns that were pending until now, and whose."""
        rows = [(each.status, each.reason, each.usd, each.turn_id) for each in outcomes]

        async def job(db: Sql) -> dict[str, str | None]:
            return {row[-1]: owner for row in rows for (owner,) in await db.fetch(_CONCLUDE, *row)}

        return await self._database.write(job)

    async def give_up(self, backend: str, account: str, reason: UnsettledReason) -> None:
        sql = f"{_GIVE_UP} AND account = ?3"
        await self._database.execute(sql, reason, backend, account)

    async def give_up_others(self, backend: str, account: str, due_ms: int) -> None:
        """Gives up the settlements of other accounts that have been due since `due_ms`."""
        sql = f"{_GIVE_UP} AND account != ?3 AND due_ms <= ?4"
        reason = "accountChanged"
        await self._database.execute(sql, reason, backend, account, due_ms)


async def _conditions(db: Sql, chosen: Selection, values: Values) -> str:
    if chosen.thread_id is not None and chosen.turn_id is None:
        below = await db.fetch(descendants_of("?1"), chosen.thread_id)
        if below:
            tree = [chosen.thread_id, *(thread_id for (thread_id,) in below)]
            return f"AND r.thread_id {db.among(tree, values.bind)}"
    wanted = {"thread_id": chosen.thread_id, "turn_id": chosen.turn_id}
    return " ".join(f"AND r.{k} = {values.bind(it)}" for k, it in wanted.items() if it is not None)


def _line(row: Row) -> LedgerLine:
    *values, status, reason, usd, name, preview, parent_id, owner = row
    values[_USED] = _decode_used(row[_USED])
    values[_PRICE] = _decode_price(row[_PRICE])
    if beside := _decode_searches(row[_USED]):
        values.append(beside.searches)
    if name is None and preview:
        name = preview[:_NAME_CHARS]
    return LedgerLine(
        RequestRecord(*values),
        status=status,
        reason=reason,
        settled_usd=usd,
        thread_name=name,
        parent_id=parent_id,
        owner=owner,
    )


def _settlement(row: Row) -> Settlement:
    return Settlement(**dict(zip(Settlement.__struct_fields__, row, strict=True)))


_LINES = """
    SELECT r.*, coalesce(s.status, 'estimated'), s.reason, s.usd,
        t.name, t.preview, p.parent_id, o.owner
    FROM requests AS r
    LEFT JOIN settlements AS s USING (turn_id) LEFT JOIN threads AS t ON t.id = r.thread_id
    LEFT JOIN spawns AS p ON p.thread_id = r.thread_id
    LEFT JOIN thread_owners AS o ON o.thread_id = r.thread_id
    WHERE (turn_ms, r.turn_id, number) > (?1, ?2, ?3) AND turn_ms < ?4 AND r.at_ms >= ?6 {only}
    ORDER BY turn_ms, r.turn_id, number LIMIT ?5"""
_TAKE_DUE = """
    UPDATE settlements SET due_ms = ?4 WHERE turn_id IN (
        SELECT turn_id FROM settlements
        WHERE status = 'pending' AND backend = ?1 AND account = ?2 AND due_ms <= ?3
        ORDER BY ended_ms LIMIT ?5
    ) RETURNING *"""
_CONCLUDE = """
    UPDATE settlements SET status = ?1, reason = ?2, usd = ?3, attempts = attempts + 1
    WHERE turn_id = ?4 AND status = 'pending'
    RETURNING (SELECT owner FROM thread_owners AS o WHERE o.thread_id = settlements.thread_id)"""
_GIVE_UP = """
    UPDATE settlements SET status = 'unsettled', reason = ?1
    WHERE status = 'pending' AND backend = ?2"""
