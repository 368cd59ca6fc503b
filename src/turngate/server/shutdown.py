"""The staged shutdown. Each stage has a budget, and one that runs out logs what remains."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from turngate.services import Services
from turngate.transports.listener import Listener

if TYPE_CHECKING:
    from turngate.server.leaving import LeavingThreads
    from turngate.threads.thread import Thread

log = logging.getLogger(__name__)

# The overall deadline always leaves this much to stages 4 and 5, and this much to stage 5.
_KEPT_FOR_RECORDING = 7
_KEPT_FOR_FLUSHING = 3
_GOODBYE_SECONDS = 0.25
_LAST_CALLS_SECONDS = 3
_STDIO_DRAIN_SECONDS = 1
"""Short, because a parent that closes its child's input expects the child to exit soon."""


class Shutdown:
    """Stops one server, in the five stages that docs/architecture.md lists."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._hub = services.hub
        self._phase = services.phase
        self._limits = services.limits
        self._deadline = math.inf
        self._hurried = False
        self._hands_over = True
        self._leaving: LeavingThreads | None = None
        self._wait: asyncio.Timeout | None = None

    def hurry(self) -> None:
        """Skip the waits of stages 1 to 3."""
        self._hurried = True
        if self._wait and not self._wait.expired():
            self._wait.reschedule(0)

    def stop_turns(self) -> None:
        """Have the running turns end with this server, even if it is killed before they have."""
        self._hands_over = False
        for thread in self._services.loaded_threads():
            thread.agenda.update(server=None)
            if thread.turn and thread.turn.goes_on:
                thread.turn.progress.doom("shutdown")
                thread.tasks.spawn("save the stop", thread.save_if_possible())

    async def run(
        self, listeners: Sequence[Listener], after_grace: Callable[[], Awaitable[None]]
    ) -> None:
        """Go through the stages, once. `after_grace` is the last chance to make calls."""
        if not self._phase.ready:
            return
        self._deadline = asyncio.get_running_loop().time() + self._limits.shutdown_seconds
        self._phase.enter(1)
        on_stdio = any(not listener.reconnects for listener in listeners)
        if not on_stdio:
            await self._let_turns_finish()
            await self._patiently(_LAST_CALLS_SECONDS, after_grace())
        await self._drain_connections(
            _STDIO_DRAIN_SECONDS if on_stdio else self._limits.drain_seconds
        )
        await self._stop_background_work()
        await self._close_threads()
        await self._flush(listeners)

    async def _let_turns_finish(self) -> None:
        if not (loaded := self._services.loaded_threads()):
            return
        from turngate.server.leaving import LeavingThreads  # not at start-up

        threads = self._services.threads
        router = self._services.router
        leaving = self._leaving = LeavingThreads(threads, router.handover if router else None)

        def some_are_leaving() -> bool:
            if not self._hands_over:
                self.stop_turns()  # one may have started meanwhile
            leaving.send_off()
            return bool(leaving.under_way)

        grace = self._limits.turn_grace_seconds
        await self._patiently(grace, threads.turns_finished(some_are_leaving))
        if grace:
            _report("turns did not finish", [thread.id for thread in loaded if thread.turn])

    async def _drain_connections(self, seconds: float) -> None:
        self._phase.enter(2)
        drains = self._hub.tasks.child("closing")
        for connection in self._hub.connections | self._hub.draining:
            connection.gate.close()
            drains.spawn(f"drain {connection.id}", connection.drain(seconds))
        await self._patiently(seconds, drains.join())
        await drains.stop()

    async def _stop_background_work(self) -> None:
        self._phase.enter(3)
        services = self._services
        services.workers.close()
        await self._patiently(self._limits.background_seconds, services.background.join())
        _report("background work did not finish", services.background.names())
        services.background.cancel()
        self._hub.tasks.cancel()

    async def _close_threads(self) -> None:
        self._phase.enter(4)
        closing = self._services.tasks.child("closing")
        refused = []

        async def close(thread: "Thread") -> None:
            if not await self._services.threads.wind_down(thread, "shutdown"):
                refused.append(thread.id)
            if not self._hands_over:  # its queue and its goal wait for a client
                thread.agenda.update(server=None)
            await thread.log.flush()

        for thread in self._services.loaded_threads():
            if self._hands_over and not thread.parent:
                from turngate.threads.suspension import suspend_tree  # not at start-up

                suspend_tree(thread)
            closing.spawn(thread.id, close(thread))
        if self._leaving and self._leaving.under_way:  # the grace may have ended too soon for them
            closing.spawn("suspensions", asyncio.wait(self._leaving.under_way))
        if not self._hands_over and (recovery := Services.recovery.if_made(self._services)):
            closing.spawn("turns that were not recovered", recovery.stop_the_rest())
        seconds = self._left(self._limits.thread_close_seconds, _KEPT_FOR_FLUSHING)
        _report("threads timed out", await closing.join(seconds))
        _report("threads refused to stop", refused)
        closing.cancel()

    async def _flush(self, listeners: Sequence[Listener]) -> None:
        self._phase.enter(5)
        services = self._services
        last_second = self._limits.flush_seconds
        closing = services.tasks.child("flushing")
        for name, close in list(services.closers.items()):
            closing.spawn(name, _close(close))
        _report("parts did not close", await closing.join(self._left(math.inf, 1 + last_second)))
        if telemetry := Services.telemetry.if_made(services):
            closing.spawn("exporters", telemetry.close(last_second))
        for listener in listeners:
            closing.spawn("clients", listener.close(last_second))
        await closing.join(last_second + _GOODBYE_SECONDS)
        _report("tasks did not stop", await services.tasks.stop(self._left(1, 0)))

    async def _patiently(self, seconds: float, waiting: Awaitable[object]) -> None:
        """Wait in one of stages 1 to 3, which `hurry` cuts short."""
        seconds = 0 if self._hurried else self._left(seconds, _KEPT_FOR_RECORDING)
        try:
            async with asyncio.timeout(seconds) as self._wait:
                await waiting
        except TimeoutError:
            pass
        finally:
            self._wait = None

    def _left(self, budget: float, kept: float) -> float:
        """As much of a budget as leaves `kept` seconds before the deadline."""
        return max(0, min(budget, self._deadline - kept - asyncio.get_running_loop().time()))


async def _close(close: Callable[[], Awaitable[None] | None]) -> None:
    if closing := close():
        await closing


def _report(problem: str, names: list[str]) -> None:
    if names:
        log.warning("shutdown: %s: %s", problem, ", ".join(names))
