"""Connections to PostgreSQL. Whatever goes wrong with one comes out as a `StoreError`.

asyncpg's own pool starts tasks that nobody owns, and cannot be cut off and used again.
"""

import asyncio
import contextlib
import functools
import re
import ssl
from collections.abc import AsyncIterator

import asyncpg

from turngate.protocol.errors import RpcError
from turngate.store.connect import STATEMENT_SECONDS, connect
from turngate.store.keys import KeyFolder
from turngate.store.records import StoreError
from turngate.store.sealing import seal_stored
from turngate.store.shared_keys import NodeKeys, SharedKeys
from turngate.store.sql import migrations
from turngate.store.url import DatabaseUrl

CONNECTIONS = 8
MAINTENANCE_SECONDS = 3600
ALONE = "SELECT pg_advisory_xact_lock(8391739299383768165)"
"""Transactions that start with this run one at a time, across all nodes."""
_LAST_FORMAT_IN_CLEAR = 5
_FAILURES = asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError
_TYPES = {"INTEGER": "BIGINT", "BLOB": "BYTEA", "TEXT": 'TEXT COLLATE "C"'}
_SQLITE_WORDS = re.compile(r"\b(INTEGER|BLOB|TEXT|STRICT(, WITHOUT ROWID)?)\b")


class DatabasePool:
    """A node's connections, made as they are needed. The first one migrates the tables."""

    def __init__(self, url: DatabaseUrl, node_id: str, keys: KeyFolder) -> None:
        self.url = url
        self._node_id = node_id
        self._keys = NodeKeys(keys)
        self._places = asyncio.Semaphore(CONNECTIONS)
        self._idle: list[asyncpg.Connection] = []
        self._busy: set[asyncpg.Connection] = set()
        self._migrated = False

    @contextlib.asynccontextmanager
    async def connection(self, *, urgent: bool = False) -> AsyncIterator[asyncpg.Connection]:
        """Lends a connection for the block. An urgent one does not wait for a place."""
        try:
            with contextlib.ExitStack() as stack:
                if not urgent:
                    async with asyncio.timeout(STATEMENT_SECONDS):
                        await self._places.acquire()
                    stack.callback(self._places.release)
                self._idle = [each for each in self._idle if not each.is_closed()]
                connection = self._idle.pop() if self._idle else await self._connect()
                self._busy.add(connection)
                stack.callback(self._put_back, connection)
                try:
                    yield connection
                except BaseException as error:
                    if not isinstance(error, RpcError):
                        connection.terminate()
                    raise
        except _FAILURES as error:
            raise StoreError(self.explained(error)) from None

    def keys(self, connection: asyncpg.Connection) -> SharedKeys:
        return SharedKeys(self._keys, connection)

    def explained(self, error: Exception) -> str:
        problem = str(error).partition("\n")[0] or "no answer in time"
        if isinstance(error, ssl.SSLCertVerificationError):
            problem += "; name its authority's certificate in sslrootcert, and use the host in it"
        return f"{problem} (in {self.url.shown})"

    def cut_off(self) -> None:
        """Fail all that is under way. Later work gets new connections."""
        for connection in (*self._idle, *self._busy):
            connection.terminate()

    def _put_back(self, connection: asyncpg.Connection) -> None:
        self._busy.remove(connection)
        if connection.is_closed() or connection.is_in_transaction():
            connection.terminate()
        else:
            self._idle.append(connection)

    async def _connect(self) -> asyncpg.Connection:
        connection = await connect(self.url, f"turngate {self._node_id}")
        try:
            await connection.set_type_codec(
                "text", schema="pg_catalog", encoder=escape, decoder=unescape
            )
            if not self._migrated:
                await _migrate(connection, self.keys(connection))
                self._migrated = True
        except BaseException:
            connection.terminate()
            raise
        return connection


@functools.lru_cache(maxsize=256)
def translated(sql: str) -> str:
    """A query that was written for both databases, as PostgreSQL takes it."""
    return re.sub(r" INDEXED BY \w+", "", sql).replace("?", "$").replace(" AS BLOB", " AS BYTEA")


def escape(text: str) -> str:
    """Text in a form without NUL, which PostgreSQL cannot hold. It sorts as the text does."""
    return text.replace("\1", "\1\3").replace("\0", "\1\2")


def unescape(text: str) -> str:
    return text.replace("\1\2", "\0").replace("\1\3", "\1")


async def _migrate(connection: asyncpg.Connection, keys: SharedKeys) -> None:
    """Brings the tables to the current format, by all steps or none. One node does it for all."""
    encoding = connection.get_settings().server_encoding
    if encoding != "UTF8":
        raise StoreError(f"its encoding is {encoding}; create the database with ENCODING 'UTF8'")
    sealed = 0
    async with connection.transaction():
        await connection.execute(f"{ALONE}; CREATE TABLE IF NOT EXISTS formats (version INT)")
        version = await connection.fetchval("SELECT coalesce(max(version), 0) FROM formats")
        for number, step in await asyncio.to_thread(migrations, version, "postgres"):
            await connection.execute(_SQLITE_WORDS.sub(lambda it: _TYPES.get(it[0], ""), step))
            await connection.execute("INSERT INTO formats VALUES ($1)", number)
        await keys.share_again()
        if version <= _LAST_FORMAT_IN_CLEAR:
            sealed = await seal_stored(
                lambda sql, *values: connection.fetch(translated(sql), *values), keys
            )
    if sealed:  # the old rows are still in the table's file, and samples of them in its statistics
        await connection.execute("VACUUM (FULL, ANALYZE) threads", timeout=MAINTENANCE_SECONDS)
