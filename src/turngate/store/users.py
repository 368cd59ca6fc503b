"""The users of a team's server, and whose each thread is."""

from decimal import Decimal
from typing import NamedTuple

from turngate.principal import Principal
from turngate.store.sql import Database, Row, Sql, upsert

_PUT = upsert("users", "name", ["admin", "budget_usd", "token_sha256", "removed", "revision"])


class UserRecord(NamedTuple):
    """What the store knows of a user. One whom a host or a signed token names has no token."""

    principal: Principal
    token_sha256: str | None = None
    removed: bool = False
    revision: int = 0


def is_on_record(user: Principal, record: UserRecord) -> bool:
    known = record.principal
    return (user.admin, _budget(user)) == (known.admin, _budget(known))


async def get(db: Sql, name: str) -> UserRecord | None:
    found = await db.fetch("SELECT * FROM users WHERE name = ?1", name)
    return _record(found[0]) if found else None


async def changed_since(db: Sql, revision: int) -> list[UserRecord]:
    sql = "SELECT * FROM users WHERE revision > ?1 ORDER BY revision"
    return list(map(_record, await db.fetch(sql, revision)))


async def put(db: Sql, record: UserRecord) -> None:
    """Needs a write that runs alone, so that revisions are committed in their order."""
    ((latest,),) = await db.fetch("SELECT coalesce(max(revision), 0) FROM users")
    user = record.principal
    terms = int(user.admin), _budget(user), record.token_sha256, int(record.removed)
    await db.fetch(_PUT, user.name, *terms, latest + 1)


async def owner_of(database: Database, thread_id: str) -> str | None:
    sql = "SELECT owner FROM thread_owners WHERE thread_id = ?1"
    owner: str | None = await database.value(sql, thread_id)
    return owner


def _budget(user: Principal) -> str | None:
    return None if user.budget_usd is None else str(user.budget_usd)


def _record(row: Row) -> UserRecord:
    name, admin, budget, token_sha256, removed, revision = row
    principal = Principal(name, bool(admin), None if budget is None else Decimal(budget))
    return UserRecord(principal, token_sha256, bool(removed), revision)
