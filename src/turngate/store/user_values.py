"""One user's named values, each encrypted under a key that is not in the store."""

import time
from collections.abc import Sequence

from turngate.protocol.errors import RpcError
from turngate.store.sql import Database, Row, Sql, upsert

MAX_VALUES = 500
_GET = (
    "SELECT key_id, value FROM user_values WHERE owner = ?1 AND name = ?2"
    " AND (expires_seconds IS NULL OR expires_seconds > ?3)"
)
_DELETE = "DELETE FROM user_values WHERE owner = ?1 AND (name = ?2 OR expires_seconds <= ?3)"
_PUT = upsert("user_values", "owner, name", ["key_id", "value", "expires_seconds"])


async def forget_all(db: Sql, owner: str) -> None:
    await db.fetch("DELETE FROM user_values WHERE owner = ?1", owner)


async def sealed_rows(db: Sql, owner: str) -> Sequence[Row]:
    return await db.fetch("SELECT * FROM user_values WHERE owner = ?1", owner)


async def put_sealed_rows(db: Sql, rows: Sequence[Row]) -> None:
    """Takes over rows from another store of this home."""
    if rows and db.keys:
        await db.keys.for_sealing()  # which shares the home's key with other nodes
    await db.run(_PUT, rows)


class StoredValues:
    """The `UserValues` of one user. Every call asks the store, so all nodes agree."""

    def __init__(self, database: Database, owner: str) -> None:
        self._database = database
        self._owner = owner

    async def get(self, name: str) -> str | None:
        return await self._database.read(lambda db: self._get(db, name))

    async def put(self, name: str, value: str | None) -> None:
        await self._database.write(lambda db: self._put(db, name, value, seconds=None))

    async def replace(
        self, name: str, expected: str | None, value: str | None, *, seconds: int | None = None
    ) -> bool:
        async def job(db: Sql) -> bool:
            if await self._get(db, name) != expected:
                return False
            await self._put(db, name, value, seconds=seconds)
            return True

        return await self._database.write(job)

    async def _get(self, db: Sql, name: str) -> str | None:
        found = await db.fetch(_GET, self._owner, name, int(time.time()))
        if not found:
            return None
        key_id, value = found[0]
        if key_id is None:
            return str(value)
        key = await db.keys.find(key_id) if db.keys else None
        if (clear := key.decrypt(value.encode()) if key else None) is None:
            raise RpcError(
                f"the key to your stored {name.partition('/')[0]} is missing. An admin must copy"
                f" turngate/keys/{key_id} into this server's home from the home that stored it,"
                f" or run `turngate user reset {self._owner}` if it is lost",
                "configSealed",
            )
        return clear.decode()

    async def _put(self, db: Sql, name: str, value: str | None, *, seconds: int | None) -> None:
        now = int(time.time())
        await db.fetch(_DELETE, self._owner, name, now)
        if value is None:
            return
        sql = "SELECT count(*) FROM user_values WHERE owner = ?1"
        if "/" in name and (await db.fetch(sql, self._owner))[0][0] >= MAX_VALUES:
            raise RpcError(f"a user can store {MAX_VALUES} logins and settings", "tooManyValues")
        key = await db.keys.for_sealing() if db.keys else None
        stored = key.encrypt(value.encode()).decode() if key else value
        expires = None if seconds is None else now + seconds
        await db.fetch(_PUT, self._owner, name, key.id if key else None, stored, expires)
