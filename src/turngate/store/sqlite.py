"""SQLite: one connection on a thread of its own. Waiting writes share a commit.

While another process holds the write lock, the writes wait in order and reads go on.
"""

import asyncio
import contextlib
import queue
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import apsw
import msgspec

from turngate.store.locks import Locks
from turngate.store.records import StoreError, already_claimed
from turngate.store.sql import Job, Row, migrations

T = TypeVar("T")
BUSY_SECONDS = 30
_BUSY_STEP_MS = 5


class _Job(NamedTuple):
    work: Job[Any]
    writes: bool
    outcome: asyncio.Future[Any]
    deadline: float


class _Sql:
    """Nothing here ever suspends, so a job runs to its end in one step."""

    def __init__(self, connection: apsw.Connection, locks: Locks) -> None:
        self._connection, self._locks = connection, locks

    def perform(self, job: Job[Any]) -> Any:
        try:
            job(self).send(None)
        except StopIteration as end:
            return end.value
        raise RuntimeError("a job of the store may await only its connection")

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        return self._connection.execute(sql, values).fetchall()

    async def fetch_up_to(self, max_bytes: int, sql: str, *values: Any) -> Sequence[Row]:
        found: list[Row] = []
        # An unfinished query would hold on to an old snapshot.
        with contextlib.closing(self._connection.execute(sql, values)) as cursor:
            for row in cursor:
                found.append(row)
                if (max_bytes := max_bytes - len(row[-1])) < 0:
                    break
        return found

    async def run(self, sql: str, rows: Sequence[Row]) -> None:
        self._connection.executemany(sql, rows).fetchall()

    def among(self, members: Sequence[str], bind: Callable[[object], str]) -> str:
        return f"IN (SELECT value FROM json_each({bind(msgspec.json.encode(members).decode())}))"

    async def claim(self, name: str) -> None:
        if not self._locks.take(name):
            raise already_claimed(name)

    async def is_claimed(self, name: str) -> bool:
        return self._locks.is_taken(name)


class Sqlite:
    def __init__(self, folder: Path | None) -> None:
        """With no folder, the data lives in memory."""
        self._folder = folder
        self._locks = Locks(folder and folder / "locks")
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._connection: apsw.Connection | None = None
        self._closing = False
        self._closed = asyncio.Event()
        threading.Thread(target=self._serve, name="turngate-store", daemon=True).start()

    def read(self, job: Job[T]) -> asyncio.Future[T]:
        return self._submit(job, writes=False)

    def write(self, job: Job[T], name: str = "", *, claims: bool = False) -> asyncio.Future[T]:
        """All writes run in order, and a file lock cannot be lost, so the name plays no part."""
        return self._submit(job, writes=True)

    async def release(self, name: str) -> None:
        async def job(_: object) -> None:
            self._locks.release(name)

        await self.read(job)

    async def close(self) -> None:
        self._closing = True
        self._jobs.put(None)
        await self._closed.wait()

    def _submit(self, work: Job[T], writes: bool) -> asyncio.Future[T]:
        if self._closing:
            raise StoreError("it is closed")
        outcome = self._loop.create_future()
        self._jobs.put(_Job(work, writes, outcome, time.monotonic() + BUSY_SECONDS))
        return outcome

    def _serve(self) -> None:
        held_up: list[_Job] = []
        closing = False
        while not closing:
            count = self._jobs.qsize() or (0 if held_up else 1)
            arrived = [self._jobs.get() for _ in range(count)]
            closing, jobs = None in arrived, [*held_up, *filter(None, arrived)]
            held_up = self._run([job for job in jobs if job.writes], closing)
            for job in jobs:
                if not job.writes:
                    held_up += self._run([job], closing)
        self._locks.release_all()
        if self._connection:
            self._connection.close(force=True)
        self._tell_loop(self._closed.set)

    def _run(self, jobs: list[_Job], last_try: bool) -> list[_Job]:
        """Returns the jobs that are to be tried again, because the database is locked."""
        if not jobs:
            return []
        results: list[Any]
        try:
            connection = self._connection = self._connection or self._open()
            db = _Sql(connection, self._locks)
            with _transaction(connection) if jobs[0].writes else contextlib.nullcontext():
                results = [db.perform(job.work) for job in jobs]
        except apsw.BusyError as error:
            time.sleep(_BUSY_STEP_MS / 1000)
            late = [job for job in jobs if last_try or time.monotonic() > job.deadline]
            self._tell_loop(_deliver, late, [self._explained(error)] * len(late))
            return jobs[len(late) :]
        except Exception as error:
            if len(jobs) > 1:
                return [left for job in jobs for left in self._run([job], last_try)]
            results = [self._explained(error) if isinstance(error, apsw.Error | OSError) else error]
        self._tell_loop(_deliver, jobs, results)
        return []

    def _explained(self, error: Exception) -> StoreError:
        """SQLite often calls a full disk an I/O error."""
        with contextlib.suppress(OSError):
            if self._folder and shutil.disk_usage(self._folder).free < 1 << 20:
                return StoreError(f"the disk is full; make room for {self._folder}")
        return StoreError(f"{error} (in {self._folder or 'memory'})")

    def _tell_loop(self, callback: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(RuntimeError):  # a shutdown that ran out of time closed the loop
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _open(self) -> apsw.Connection:
        if not self._folder:
            return self._prepare(apsw.Connection(":memory:"))
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self._folder / "locks").mkdir(exist_ok=True)
        # Two servers that switch a new file to WAL at once fail without calling the busy handler.
        self._locks.take("opening", wait=True)
        try:
            return self._prepare(apsw.Connection(str(self._folder / "store.sqlite")))
        finally:
            self._locks.release("opening")

    def _prepare(self, connection: apsw.Connection) -> apsw.Connection:
        try:
            connection.set_busy_timeout(_BUSY_STEP_MS)
            connection.pragma("journal_mode", "wal")
            connection.pragma("synchronous", "full")
            connection.pragma("journal_size_limit", 16 << 20)
            _migrate(connection)
        except BaseException:
            connection.close(force=True)
            raise
        return connection


@contextlib.contextmanager
def _transaction(connection: apsw.Connection) -> Iterator[None]:
    """Not apsw's own: on a full disk SQLite has rolled back already, and apsw reports only that."""
    connection.execute("BEGIN IMMEDIATE")
    try:
        yield
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")


def _migrate(connection: apsw.Connection) -> None:
    for number, step in migrations(connection.pragma("user_version"), postgres=False):
        with _transaction(connection):
            connection.execute(step)
            connection.pragma("user_version", number)


def _deliver(jobs: list[_Job], results: list[Any]) -> None:
    for (_, _, outcome, _), result in zip(jobs, results, strict=True):
        if outcome.cancelled():
            continue
        if isinstance(result, Exception):
            outcome.set_exception(result)
        else:
            outcome.set_result(result)
