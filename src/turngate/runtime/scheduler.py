"""Resource queues. They answer one question: is it this job's turn on its resource?

Each key has a lane. Submitting, finishing and dropping a job all end in the same synchronous step.
That step starts the lane's next job if nothing runs there, or if it and all that run are shared.
A job that never waits, and finds its lane empty, is run to its end as it is submitted.
"""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextvars import Context
from time import monotonic
from typing import Any, TypeVar

from turngate.runtime.job import Job, Key, Scope, running_job
from turngate.runtime.journal import Journal
from turngate.runtime.supervisor import Supervisor

T = TypeVar("T")
log = logging.getLogger(__name__)


class DeadlockError(RuntimeError):
    """A job asked to wait for a key that it holds."""


class _Lane:
    """The queue of one key."""

    __slots__ = ("running", "shared", "waiting")

    def __init__(self) -> None:
        self.waiting: deque[Job] = deque()
        self.running = 0
        self.shared = False


class Scheduler:
    """Runs jobs in order of arrival on each key, and side by side on different keys."""

    def __init__(self) -> None:
        self._lanes: dict[Key, _Lane] = {}
        self.running: dict[asyncio.Task[Any], Job] = {}
        """Every running job, oldest first. That includes those which hold no key."""
        self.journal = Journal()

    @property
    def queued(self) -> int:
        """How many jobs wait. Running ones do not count."""
        return sum(len(lane.waiting) for lane in self._lanes.values())

    @property
    def keys(self) -> list[Key]:
        """The keys on which a job runs or waits."""
        return list(self._lanes)

    def waiting(self, key: Key) -> Sequence[Job]:
        """The jobs that wait on one of `keys`, the next one first."""
        return self._lanes[key].waiting

    def submit(self, job: Job) -> None:
        """Queue a job. A job that submits another is taken to wait for it, to detect deadlocks."""
        # Only the first of a lane or of a chain, so that no step runs many, or one inside another.
        if not (job.waits or job.waiter or (job.scope and job.scope.key in self._lanes)):
            Context().run(self._run_at_once, job)
            return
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
        return await self.queue(name, scope, work, owner=owner, waiter=running_job.get(None))

    def queue(
        self,
        name: str,
        scope: Scope,
        work: Callable[[], Awaitable[T]],
        owner: Supervisor,
        waiter: Job | None = None,
    ) -> asyncio.Future[T]:
        """Queue a job like `run`, and give a future. Cancelling it skips a job not yet begun."""
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        async def report() -> None:
            if outcome.done():
                return
            try:
                result = await work()
            except Exception as error:
                failed = running_job.get()  # `job` would make a cycle, which holds on to `work`
                failed.outcome = "failed"
                failed.reason = type(error).__name__
                if outcome.done():
                    raise
                outcome.set_exception(error)
            else:
                if not outcome.done():
                    outcome.set_result(result)

        job = Job(name, scope, report, owner=owner, gate=None, on_end=outcome.cancel)
        job.waiter = waiter
        self.submit(job)
        return outcome

    def is_held(self, scope: Scope) -> bool:
        """Whether the current task holds this key, or works for a job that does."""
        return _holder(scope.key, running_job.get(None)) is not None

    @contextlib.asynccontextmanager
    async def hold(self, name: str, scope: Scope, owner: Supervisor) -> AsyncIterator[None]:
        """Take a key for a block of the current task, unless that holds it already."""
        if self.is_held(scope):
            yield
            return
        granted = asyncio.Event()
        done = asyncio.Event()

        async def keep() -> None:
            granted.set()
            await done.wait()

        job = Job(name, scope, keep, owner=owner, gate=None, on_end=granted.set)
        self.submit(job)
        token = running_job.set(job)
        try:
            await granted.wait()
            yield
        finally:
            running_job.reset(token)
            done.set()

    def release(self, job: Job) -> None:
        """Free a job's place in its queue and its gate. The job itself may run on."""
        if not job.holding:
            return
        job.holding = False
        job.released_at = monotonic()
        if job.gate:
            job.gate.leave()
        if job.scope and job.task:  # one that was run at once has no lane
            lane = self._lanes[job.scope.key]
            lane.running -= 1
            self._advance(job.scope.key, lane)

    def _advance(self, key: Key, lane: _Lane) -> None:
        while lane.waiting:
            scope = lane.waiting[0].scope
            assert scope
            if lane.running and not (lane.shared and scope.shared):
                return
            job = lane.waiting.popleft()
            job.started_at = monotonic()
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
        job.task = job.owner.spawn(job.name, _perform(job), self._finished)
        self.running[job.task] = job
        return True

    def _run_at_once(self, job: Job) -> None:
        """Run a plain job. It needs no lane, since nothing else can start before it ends."""
        if job.gate and not job.gate.admit():
            self._drop(job)
            return
        job.holding = True
        running_job.set(job)
        try:
            for _ in job.work().__await__():
                raise RuntimeError("a plain job must not wait")
        except Exception:
            log.exception("%s: %s failed", job.owner.name, job.name)
        finally:
            self._end(job)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._end(self.running.pop(task))

    def _end(self, job: Job) -> None:
        self.release(job)
        job.on_end()
        self.journal.add(job)

    def _drop(self, job: Job) -> None:
        job.outcome = "dropped"
        job.started_at = 0.0
        job.on_end()
        self.journal.add(job)

    def _drop_closed(self) -> None:
        for key, lane in list(self._lanes.items()):
            jobs = lane.waiting
            lane.waiting = deque()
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
    token = running_job.set(job)
    try:
        await job.work()
    finally:
        running_job.reset(token)
