"""Which time of each of a host's schedules was the last that a server took on."""

from datetime import datetime

from turngate.store.sql import Database, Sql, insert

_ENTER = insert("schedules", 2)
_TAKE = "UPDATE schedules SET taken_ms = ?2 WHERE name = ?1 AND taken_ms < ?2 RETURNING 1"


async def take(database: Database, name: str, due: datetime, *, since: datetime) -> bool:
    """Whether this server is the first to ask for a time. A new schedule has none up to `since`."""

    async def job(db: Sql) -> bool:
        await db.fetch(_ENTER, name, round(since.timestamp() * 1000))
        return bool(await db.fetch(_TAKE, name, round(due.timestamp() * 1000)))

    return await database.write(job)
