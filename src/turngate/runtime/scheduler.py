"""Resource queues. They answer one question: is it this job's turn on its resource?

A key maps to a lane. Submitting, finishing and dropping all end in one synchronous step, which
starts the head of the lane while the lane is idle, or while head and runners are all shared.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from contextvars import ContextVar
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from turngate.runtime.gate import Gate
from turngate.runtime.journal import Journal, Outcome
from turngate.runtime.supervisor import Supervisor

T = TypeVar("T")
Key = tuple[Hashable, ...]


class Scope(NamedTuple):
    key: Key
    shared: bool
    per_connection: bool = False


def exclusive(*key: Hashable, per_connection: bool = False) -> Scope:
    """Run alone on this key, in order of arrival. Per connection, each has a key of its own."""
    return Scope(key, False, per_connection)


def shared(*key: Hashable) -> Scope:
    """Run beside other shared jobs on this key, but never ahead of a waiting exclusive one."""
    return Scope(key, True)


class DeadlockError(RuntimeError):
    """A job asked to wait for a key that it holds."""


class Job:
    """Work that waits for its turn. It is a callable, since a dropped coroutine would warn."""

    __slots__ = (
        *("gate", "holding", "name", "on_end", "owner", "scope", "task", "waiter", "work"),
        *("outcome", "origin", "queued_at", "reason", "released_at", "started_at"),
    )

    def __init__(
        self,
        name: str,
        scope: Scope | None,
        work: Callable[[], Awaitable[object]],
        owner: Supervisor,
        gate: Gate | None,
        on_end: Callable[[], object],
    ) -> None:
        self.name, self.scope, self.work, self.owner, self.gate = name, scope, work, owner, gate
        self.on_end = on_end
        """Called exactly once, whether the job was dropped, cancelled or ran to its end."""
        self.task: asyncio.Task[None] | None = None
        self.holding = False
        self.waiter = _running_job.get(None)
        self.origin = "server"
        self.outcome: Outcome = "ended"
        self.reason: str | None = None
        """Like the two above, it is for the journal, and the submitter's to set.

        A job with an empty `origin` stays out of the journal.
        """
        self.queued_at = self.started_at = monotonic()
        self.released_at = 0.0


_running_job: ContextVar[Job] = ContextVar("running_job")


class _Lane:
    __slots__ = ("running", "shared", "waiting")

    def __init__(self) -> None:
        self.waiting: deque[Job] = deque()
        self.running = 0
        self.shared = False


class Scheduler:
    def __init__(self) -> None:
        self._lanes: dict[Key, _Lane] = {}
        self.running: dict[asyncio.Task[Any], Job] = {}
        """Oldest first, with those that have no key or have released it."""
        self.journal = Journal()

    @property
    def queued(self) -> int:
        """Jobs that wait. Running ones do not count."""
        return sum(len(lane.waiting) for lane in self._lanes.values())

    @property
    def keys(self) -> list[Key]:
        return list(self._lanes)

    def waiting(self, key: Key) -> Sequence[Job]:
        return self._lanes[key].waiting

    def submit(self, job: Job) -> None:
        """Queue a job. If another job submits it, that one is taken to wait for it."""
        if job.scope is None or (job.gate and job.gate.closed):
            self._start(job)
            return
        if holder := _holder(key := job.scope.key, job.waiter):
            raise DeadlockError(f"{holder.name} holds {key} and cannot wait for {job.name}")
        if (lane := self._lanes.get(key)) is None:
            lane = self._lanes[key] = _Lane()
        lane.waiting.append(job)
        if job.gate:
            job.gate.when_closed(self._drop_closed)
        self._advance(key, lane)

    async def run(
        self, name: str, scope: Scope, work: Callable[[], Awaitable[T]], owner: Supervisor
    ) -> T:
        """Run one of the server's own jobs, which no gate can skip, and return its result."""
        return await self.queue(name, scope, work, owner, _running_job.get(None))

    def queue(
        self,
        name: str,
        scope: Scope,
        work: Callable[[], Awaitable[T]],
        owner: Supervisor,
        waiter: Job | None = None,
    ) -> asyncio.Future[T]:
        """Like `run`, but nobody need wait. A cancelled future skips a job that has not begun."""
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        async def report() -> None:
            if outcome.done():
                return
            try:
                result = await work()
            except Exception as error:
                if outcome.done():
                    raise
                outcome.set_exception(error)
            else:
                if not outcome.done():
                    outcome.set_result(result)

        job = Job(name, scope, report, owner, None, outcome.cancel)
        job.waiter = waiter
        self.submit(job)
        return outcome

    @contextlib.asynccontextmanager
    async def hold(self, name: str, scope: Scope, owner: Supervisor) -> AsyncIterator[None]:
        """Take a key for a block of the current task, unless that holds it already."""
        if _holder(scope.key, _running_job.get(None)):
            yield
            return
        granted, done = asyncio.Event(), asyncio.Event()

        async def keep() -> None:
            granted.set()
            await done.wait()

        self.submit(job := Job(name, scope, keep, owner, None, granted.set))
        token = _running_job.set(job)
        try:
            await granted.wait()
            yield
        finally:
            _running_job.reset(token)
            done.set()

    def release(self, job: Job) -> None:
        """Free a job's place in its queue and its gate. The job itself may run on."""
        if not job.holding:
            return
        job.holding, job.released_at = False, monotonic()
        if job.gate:
            job.gate.leave()
        if job.scope:
            lane = self._lanes[job.scope.key]
            lane.running -= 1
            self._advance(job.scope.key, lane)

    def _advance(self, key: Key, lane: _Lane) -> None:
        while lane.waiting:
            scope = lane.waiting[0].scope
            assert scope
            if lane.running and not (lane.shared and scope.shared):
                return
            (job := lane.waiting.popleft()).started_at = monotonic()
            if self._start(job):
                lane.running += 1
                lane.shared = scope.shared
        if not lane.running:
            del self._lanes[key]

    def _start(self, job: Job) -> bool:
        if job.gate and not job.gate.admit():
            self._drop(job)
            return False
        job.holding = True
        job.task = job.owner.spawn(job.name, _perform(job))
        self.running[job.task] = job
        # A callback, because a task cancelled before its first step never runs a `finally`.
        job.task.add_done_callback(self._finished)
        return True

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self.release(job := self.running.pop(task))
        job.on_end()
        self.journal.add(job)

    def _drop(self, job: Job) -> None:
        job.outcome, job.started_at = "dropped", 0.0
        job.on_end()
        self.journal.add(job)

    def _drop_closed(self) -> None:
        for key, lane in list(self._lanes.items()):
            jobs, lane.waiting = lane.waiting, deque()
            for job in jobs:
                if job.gate and job.gate.closed:
                    self._drop(job)
                else:
                    lane.waiting.append(job)
            self._advance(key, lane)


def _holder(key: Key, job: Job | None) -> Job | None:
    """The job that holds this key, among a job and those that wait for it."""
    while job and not (job.holding and job.scope and job.scope.key == key):
        job = job.waiter
    return job


async def _perform(job: Job) -> None:
    token = _running_job.set(job)
    try:
        await job.work()
    finally:
        _running_job.reset(token)
