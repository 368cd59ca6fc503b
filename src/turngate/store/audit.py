"""Reads and prunes the audit trail. Its entries are written as the ledger's records are."""

from turngate.store.records import AuditEntry
from turngate.store.sql import Database, Values

_BATCH = 1000
_PRUNE = f"""
    DELETE FROM audit WHERE id IN (SELECT id FROM audit WHERE at_us < ?1 LIMIT {_BATCH})
    RETURNING id"""


async def prune(database: Database, before_us: int) -> None:
    """Delete the older entries, in writes that are too short to hold up a turn."""
    deleted = _BATCH
    while deleted == _BATCH:
        deleted = len(await database.execute(_PRUNE, before_us))


async def entries(
    database: Database,
    *,
    actor: str | None,
    thread_id: str | None,
    before: tuple[int, str] | None,
    limit: int,
) -> list[AuditEntry]:
    """The newest entries before a time and an id."""
    values = Values()
    wanted = {"actor": actor, "thread_id": thread_id}
    terms = [f"{name} = {values.bind(it)}" for name, it in wanted.items() if it is not None]
    if before:
        terms.append(f"(at_us, id) < ({', '.join(map(values.bind, before))})")
    sql = (
        f"SELECT * FROM audit WHERE {' AND '.join(terms) or 'true'}"
        f" ORDER BY at_us DESC, id DESC LIMIT {values.bind(limit)}"
    )
    return [AuditEntry(*row) for row in await database.fetch(sql, *values)]
