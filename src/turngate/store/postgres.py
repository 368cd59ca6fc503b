"""PostgreSQL: each job is a transaction, and a thread's writes are fenced by its lease."""

import asyncio
import contextlib
import weakref
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import asyncpg

from turngate.protocol.errors import RpcError
from turngate.runtime import Refresher, Supervisor
from turngate.store import rows as thread_rows
from turngate.store.keys import KeyFolder
from turngate.store.node import Node
from turngate.store.pool import ALONE, MAINTENANCE_SECONDS, escape, translated
from turngate.store.records import END, Erase, StoreError, lease_lost
from turngate.store.sql import Database, Job, Row
from turngate.store.url import DatabaseUrl

T = TypeVar("T")
_ROWS_A_TRIP = 128
_CLOSE_SECONDS = 2
_VACUUM = "VACUUM (SKIP_LOCKED) items, context, turns, threads, agendas, queue"
# A plan that is made for an average thread reads the whole of a long one to give one page of it.
_BEGIN_READ = """
    BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;
    SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL enable_bitmapscan = off"""


class _Sql:
    """What a job gets on PostgreSQL: one connection, inside the job's transaction."""

    has_one_writer = False

    def __init__(self, connection: asyncpg.Connection, node: Node) -> None:
        self._connection = connection
        self._node = node
        self.keys = node.pool.keys(connection)

    async def fetch(self, sql: str, *values: object) -> Sequence[Row]:
        return list(map(tuple, await self._connection.fetch(translated(sql), *values)))

    async def fetch_up_to(self, max_bytes: int, sql: str, *values: object) -> Sequence[Row]:
        found: list[Row] = []
        async for row in self._connection.cursor(translated(sql), *values, prefetch=_ROWS_A_TRIP):
            found.append(tuple(row))
            max_bytes -= len(row[-1])
            if max_bytes < 0:
                break
        return found

    async def run(self, sql: str, rows: Sequence[Row]) -> None:
        await self._connection.executemany(translated(sql), rows)

    async def read_body(self, table: str, thread_id: str, seq: int, part: slice) -> bytes | None:
        sql = f"SELECT substr(body, ?3, ?4) FROM {table} WHERE thread_id = ?1 AND seq = ?2"
        found = await self.fetch(sql, thread_id, seq, part.start + 1, part.stop - part.start)
        return found[0][0] if found else None

    async def copy_body(self, table: str, seq: int, *, source: str, target: str) -> None:
        body = f"SELECT body FROM {table} WHERE thread_id = ?1 AND seq = ?3"
        sql = f"UPDATE {table} SET body = ({body}) WHERE thread_id = ?2 AND seq = ?3"
        await self.fetch(sql, source, target, seq)

    def check_room(self, size: int) -> None:
        """PostgreSQL does not tell its free space, and a copy that fails is rolled back whole."""

    def among(self, members: Sequence[str], bind: Callable[[object], str]) -> str:
        return f"= ANY({bind(list(map(escape, members)))})"  # an array bypasses the codec

    async def claim(self, name: str) -> None:
        await self._node.take(self._connection, name)

    async def is_claimed(self, name: str) -> bool:
        return bool(await self.fetch("SELECT 1 FROM owners WHERE name = ?1", name))

    async def discard_history(self, thread_id: str) -> None:
        """Erases it at once, since that holds up no other thread's writes here."""
        await thread_rows.apply(self, thread_id, [Erase(0, END)])


class Postgres(Database):
    """A store that many nodes share. Nothing can be claimed before `node.join`."""

    def __init__(
        self,
        url: DatabaseUrl,
        tasks: Supervisor,
        lease_seconds: float,
        *,
        keys: KeyFolder,
        on_lost: Callable[[str], None],
    ) -> None:
        self.node = Node(url, tasks.child("node"), lease_seconds, keys=keys, on_lost=on_lost)
        self._pool = self.node.pool
        self._jobs = tasks.child("jobs")
        self._lanes = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self._vacuum = Refresher("free the space of erased text", self._free, tasks.child("vacuum"))
        self._closing = False

    async def read(self, job: Job[T]) -> T:
        async def work() -> T:
            async with self._pool.connection() as connection:
                await connection.execute(_BEGIN_READ)
                result = await job(_Sql(connection, self.node))
                await connection.execute("COMMIT")
                return result

        return await self._to_its_end(work, asyncio.Lock())

    async def write(self, job: Job[T], name: str = "", *, claims: bool = False) -> T:
        epoch = None  # as of now: a write that waits must not ride on a later claim
        if name and not claims:
            epoch = self.node.held.get(name)
            if not epoch:
                raise lease_lost(name)
        lane = self._lanes.setdefault(name, asyncio.Lock())
        return await self._to_its_end(lambda: self._write(job, name, epoch), lane)

    async def release(self, name: str) -> None:
        lane = self._lanes.setdefault(name, asyncio.Lock())
        await self._to_its_end(lambda: self.node.release(name), lane)

    async def reclaim(self) -> None:
        """Starts a vacuum. Autovacuum would wait until a fifth of a table's rows were dead."""
        self._vacuum.mark()

    async def is_usable(self) -> bool:
        return self.node.is_in_touch

    async def close(self) -> None:
        self._closing = True
        try:
            await self._vacuum.close()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await self._jobs.join(_CLOSE_SECONDS / 2)
                    await self.node.leave()
        finally:
            self._pool.cut_off()
            await self._jobs.stop()

    async def _free(self) -> None:
        async with self._pool.connection() as connection:
            await connection.execute(_VACUUM, timeout=MAINTENANCE_SECONDS)

    async def _write(self, job: Job[T], name: str, epoch: int | None) -> T:
        async with self._pool.connection() as connection:
            await connection.execute("BEGIN" if name else f"BEGIN; {ALONE}")
            try:
                if epoch:
                    await self.node.fence(connection, name, epoch)
                result = await job(_Sql(connection, self.node))
            except RpcError:
                await connection.execute("ROLLBACK")
                raise
            try:
                await connection.execute("COMMIT")
            except Exception as error:
                # Memory may now differ from the database, so the thread must be read anew.
                self.node.forfeit(name, epoch)
                connection.terminate()
                doubt = "the change may have been saved, so look before you repeat it"
                raise StoreError(f"{self._pool.explained(error)}; {doubt}") from None
            return result

    async def _to_its_end(self, work: Callable[[], Awaitable[T]], lane: asyncio.Lock) -> T:
        """Runs work in a task of its own, as a cancelled caller would leave a commit in doubt."""

        async def run() -> tuple[T] | Exception:
            try:
                async with lane:
                    return (await work(),)
            except Exception as error:
                return error

        if self._closing:
            raise StoreError("it is closed")
        outcome = await asyncio.shield(self._jobs.spawn("database job", run()))
        if isinstance(outcome, Exception):
            raise outcome
        return outcome[0]
