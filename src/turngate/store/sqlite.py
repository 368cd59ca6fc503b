"""SQLite: one connection on a thread of its own. Waiting writes share a commit.

While another process holds the write lock, the writes wait in order and reads go on.
"""

import asyncio
import contextlib
import math
import queue
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import apsw

from turngate.store.cleanup import Cleanup
from turngate.store.keys import KeyFolder
from turngate.store.locks import Locks
from turngate.store.records import StoreError
from turngate.store.sql import Database, Job
from turngate.store.sqlite_file import (
    BUSY_STEP_MS,
    DAMAGE,
    FILE_NAME,
    SqliteConnection,
    damaged,
    opening,
)

T = TypeVar("T")
BUSY_SECONDS = 30


class _Job(NamedTuple):
    """A job on its way to the store's thread, and the future for its result."""

    work: Job[Any]
    writes: bool
    name: str
    """The claim that it writes under or releases, if any."""
    outcome: asyncio.Future[Any]
    deadline: float


class Sqlite(Database):
    """A store in a folder, opened by the first job. With no folder, it lives in memory."""

    def __init__(self, folder: Path | None, keys: KeyFolder | None = None) -> None:
        self._folder = folder
        self._keys = keys
        self._cleanup = Cleanup()
        self._locks = Locks(folder and folder / "locks")
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._connection: SqliteConnection | None = None
        self._closing = False
        self._closed = asyncio.Event()
        threading.Thread(target=self._serve, name="turngate-store", daemon=True).start()

    def read(self, job: Job[T]) -> asyncio.Future[T]:
        return self._submit(job, writes=False)

    def write(self, job: Job[T], name: str = "", *, claims: bool = False) -> asyncio.Future[T]:
        return self._submit(job, writes=True, name=name)

    async def release(self, name: str) -> None:
        async def job(_: object) -> None:
            self._locks.release(name)

        await self._submit(job, writes=False, name=name)

    async def reclaim(self) -> None:
        ended = asyncio.Event()

        async def job(_: object) -> None:
            self._cleanup.request(lambda: self._tell_loop(ended.set))

        with contextlib.suppress(StoreError):  # it is closing, and the next start cleans up
            await self.read(job)
            await ended.wait()

    async def is_usable(self) -> bool:
        try:
            await self.fetch("SELECT 1 FROM threads LIMIT 1")
        except StoreError:
            return False
        return True

    async def close(self) -> None:
        self._closing = True
        self._jobs.put(None)
        await self._closed.wait()

    def _submit(self, work: Job[T], *, writes: bool, name: str = "") -> asyncio.Future[T]:
        if self._closing:
            raise StoreError("it is closed")
        outcome = self._loop.create_future()
        deadline = time.monotonic() + BUSY_SECONDS
        self._jobs.put(_Job(work, writes=writes, name=name, outcome=outcome, deadline=deadline))
        return outcome

    def _serve(self) -> None:
        held_up: list[_Job] = []
        closing = False
        while not closing:
            arrived = self._arrivals(wait=not held_up)
            closing = None in arrived
            held_up = self._run_round([*held_up, *filter(None, arrived)], closing)
            del arrived  # or the wait for more would hold their rows and results
            if self._connection and not closing:
                self._cleanup.step_if_due(self._connection)
        if self._connection:
            self._cleanup.finish(self._connection)
            self._connection.close()
        self._locks.release_all()
        self._tell_loop(self._closed.set)

    def _arrivals(self, *, wait: bool) -> list[_Job | None]:
        """The jobs that have come in. A wait for the first ends when the cleanup is due."""
        count = self._jobs.qsize()
        if count or not wait:
            return [self._jobs.get() for _ in range(count)]
        seconds = self._cleanup.seconds_to_next_step if self._connection else math.inf
        try:
            return [self._jobs.get(timeout=None if seconds == math.inf else seconds)]
        except queue.Empty:
            return []

    def _run_round(self, jobs: list[_Job], last_try: bool) -> list[_Job]:
        """Runs the writes together and then the other jobs, and gives those that are held up."""
        held_up = self._run([job for job in jobs if job.writes], last_try)
        unwritten = {job.name for job in held_up if job.name}
        for job in jobs:
            if job.writes:
                continue
            # A release waits for its writes, which must not land after another server's claim.
            if job.name in unwritten or self._run([job], last_try):
                held_up.append(job)
        return held_up

    def _run(self, jobs: list[_Job], last_try: bool) -> list[_Job]:
        """Runs jobs together, and gives those to try again because the database is locked."""
        if not jobs:
            return []
        results: list[Any]
        try:
            self._connection = self._connection or self._open()
            db = self._connection
            with db.transaction() if jobs[0].writes else contextlib.nullcontext():
                results = [db.perform(job.work) for job in jobs]
        except apsw.BusyError as error:
            time.sleep(BUSY_STEP_MS / 1000)
            late = [job for job in jobs if last_try or time.monotonic() > job.deadline]
            self._tell_loop(_deliver, late, [self._explained(error)] * len(late))
            return jobs[len(late) :]
        except Exception as error:
            if len(jobs) > 1:
                return self._run_apart(jobs, last_try)
            is_ours = isinstance(error, (apsw.Error, OSError, *DAMAGE))
            results = [self._explained(error) if is_ours else error]
        self._tell_loop(_deliver, jobs, results)
        return []

    def _run_apart(self, jobs: list[_Job], last_try: bool) -> list[_Job]:
        """Runs writes one by one. Those behind one that is held up wait, to keep their order."""
        for done, job in enumerate(jobs):
            if self._run([job], last_try):
                return jobs[done:]
        return []

    def _explained(self, error: Exception) -> StoreError:
        if isinstance(error, DAMAGE):
            return damaged(self._folder, error)
        with contextlib.suppress(OSError):  # SQLite often calls a full disk an I/O error
            if self._folder and shutil.disk_usage(self._folder).free < 1 << 20:
                return StoreError(f"the disk is full; make room for {self._folder}")
        return StoreError(f"{error} (in {self._folder or 'memory'})")

    def _tell_loop(self, callback: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(RuntimeError):  # a shutdown that ran out of time closed the loop
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _open(self) -> SqliteConnection:
        if not self._folder:
            return SqliteConnection(None, self._locks, None)
        try:
            with opening(self._folder):
                return SqliteConnection(self._folder / FILE_NAME, self._locks, self._keys)
        except apsw.SQLError as error:  # its header does not agree with its tables
            raise damaged(self._folder, error) from None


def _deliver(jobs: list[_Job], results: list[Any]) -> None:
    for job, result in zip(jobs, results, strict=True):
        outcome = job.outcome
        if outcome.cancelled():
            continue
        if isinstance(result, Exception):
            outcome.set_exception(result)
        else:
            outcome.set_result(result)
