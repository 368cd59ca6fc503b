"""The two shapes of background worker. Neither ever runs its work twice at once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

from turngate.runtime.supervisor import Supervisor

log = logging.getLogger(__name__)


def is_own_cancellation(error: BaseException) -> bool:
    """Whether this task is being cancelled, and has not only awaited something that was."""
    task = asyncio.current_task()
    return not isinstance(error, Exception) and bool(task and task.cancelling())


class WorkResult(NamedTuple):
    """How a worker's run has ended. Work that returns anything else has gone well."""

    state: Literal["ok", "off", "failed"]
    detail: str


class Periodic:
    """A worker that works, then sleeps. It never catches up, and a failure does not end it."""

    def __init__(
        self,
        name: str,
        work: Callable[[], Awaitable[object]],
        seconds: float | Callable[[], float],
        owner: Supervisor,
        first_delay: float = 0,
    ) -> None:
        self.name = name
        self.last_result: WorkResult | None = None
        """What the work last returned, or how it failed."""
        self.failure: type[BaseException] | None = None
        """The class of the last run's error. Unlike its text, that holds no secret."""
        self.next_run: float | None = None
        """When it works next, on the loop's clock. None while it works."""
        self._work = work
        self._seconds = seconds
        self._woken = asyncio.Event()
        self.task = owner.spawn(name, self._run(first_delay))
        owner.workers.append(self)
        self.task.add_done_callback(lambda _: owner.workers.remove(self))

    def wake(self) -> None:
        """Work now, or right after the work in progress."""
        self._woken.set()

    async def _run(self, delay: float) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self.next_run = loop.time() + delay
            timer = loop.call_later(delay, self.wake)
            try:
                await self._woken.wait()
            finally:
                timer.cancel()
            self._woken.clear()
            self.next_run = None
            try:
                result = await self._work()
                if not isinstance(result, WorkResult):
                    result = WorkResult("ok", str(result or "ok"))
                self.last_result = result
                self.failure = None
            except (Exception, asyncio.CancelledError) as error:
                if is_own_cancellation(error):
                    raise
                self.last_result = WorkResult("failed", str(error))
                self.failure = type(error)
                log.warning("%s failed: %s", self.name, error)
            delay = self._seconds() if callable(self._seconds) else self._seconds


class Refresher:
    """A worker that refreshes when it is marked dirty. Many marks cause one refresh."""

    def __init__(
        self, name: str, refresh: Callable[[], Awaitable[object]], owner: Supervisor
    ) -> None:
        self.name = name
        self.dirty = False
        self.closed = False
        self.failure: type[BaseException] | None = None
        self.version = 0
        """How many refreshes have succeeded."""
        self._refresh = refresh
        self._owner = owner
        self._lock = asyncio.Lock()
        self._prewarmer: asyncio.Task[None] | None = None
        self._woken = False

    @property
    def refreshing(self) -> bool:
        """Whether a refresh is running now."""
        return self._lock.locked()

    def invalidate(self) -> None:
        """Mark dirty, and leave the refresh to the next `ensure`."""
        self.dirty = True

    def mark(self) -> None:
        """Mark dirty and refresh in the background. Marks that come together coalesce."""
        self.dirty = True
        self._woken = True
        if not self.closed and (self._prewarmer is None or self._prewarmer.done()):
            self._prewarmer = self._owner.spawn(self.name, self._prewarm())

    async def ensure(self) -> None:
        """Wait out a refresh in progress, and refresh for as long as the mark is set."""
        async with self._lock:
            while self.dirty and not self.closed:
                self.dirty = False
                try:
                    await self._refresh()
                except BaseException as error:
                    self.dirty = True
                    self.failure = type(error)
                    raise
                self.failure = None
                self.version += 1

    def stop(self) -> None:
        """Let no further refresh start."""
        self.closed = True

    async def close(self) -> None:
        """Stop, cancel the background refresh, and wait for any other."""
        self.stop()
        if self._prewarmer:
            self._prewarmer.cancel()
            await asyncio.wait([self._prewarmer])
        await self.ensure()

    async def _prewarm(self) -> None:
        while self._woken:  # after a failure, only a new mark is a reason to try again
            self._woken = False
            try:
                await self.ensure()
            except Exception as error:
                log.warning("%s failed: %s", self.name, error)
