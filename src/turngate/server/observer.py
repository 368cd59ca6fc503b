"""A host's function that sees the events of all threads. No turn ever waits for it."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import msgspec

from turngate import events
from turngate.protocol.deltas import Deltas
from turngate.protocol.open_request import OpenRequest
from turngate.runtime import Supervisor
from turngate.runtime.workers import is_own_cancellation

log = logging.getLogger(__name__)
EventKind = type[events.Event] | str
"""A class of `turngate.events`, or a method's name on the wire."""


class Observer:
    """Gives one function the events that it asked for, one at a time and in order."""

    def __init__(
        self,
        handler: Callable[[Any], Awaitable[object]],
        kinds: Iterable[EventKind],
        *,
        tasks: Supervisor,
        backlog_bytes: int,
    ) -> None:
        self.name = f"observer {getattr(handler, 'func', handler).__name__}"  # also of a partial
        self._handler = handler
        self._methods = {method for kind in kinds for method in _methods_of(kind)}
        self._tasks = tasks
        self._room = backlog_bytes
        self._frames: deque[bytes] = deque()
        self._dropped = 0
        self._task: asyncio.Task[None] | None = None

    def deliver(self, method: str, frame: bytes) -> None:
        if self._methods and method not in self._methods:
            return
        if len(frame) <= self._room:
            self._room -= len(frame)
            self._frames.append(frame)
        else:
            if not self._dropped:
                log.error("%s is too far behind, and misses events", self.name)
            self._dropped += 1
        self._wake()

    def deliver_deltas(self, deltas: Deltas) -> None:
        for frame in deltas.frames:
            self.deliver(deltas.stream.method, frame)

    def ask(self, request: OpenRequest) -> None:
        self.deliver(msgspec.json.decode(request.frame)["method"], request.frame)

    async def close(self, seconds: float) -> None:
        """Give the function this long for the last events of a shutdown."""
        self._wake()
        if task := self._task:
            await asyncio.wait([task], timeout=seconds)
            task.cancel()
        self._dropped += len(self._frames)
        self._frames.clear()
        self._report_dropped()

    def _wake(self) -> None:
        if self._frames and (not self._task or self._task.done()):
            self._task = self._tasks.spawn(self.name, self._drain())

    async def _drain(self) -> None:
        while self._frames:
            frame = self._frames.popleft()
            self._room += len(frame)
            message = msgspec.json.decode(frame)
            try:
                await self._handler(events.typed(message))
            except (Exception, asyncio.CancelledError) as error:
                if is_own_cancellation(error):
                    raise
                log.exception("%s failed on %s", self.name, message["method"])
            await asyncio.sleep(0)  # a function that never waits must not hold the loop
        self._report_dropped()

    def _report_dropped(self) -> None:
        if self._dropped:
            log.warning("%s has missed %d events", self.name, self._dropped)
            self._dropped = 0


def _methods_of(kind: EventKind) -> list[str]:
    if kind is events.Asked:
        return list(events.REQUESTS)
    known = events.NOTIFICATIONS | events.REQUESTS
    found = [name for name in known if kind in (name, events.NOTIFICATIONS.get(name))]
    if not found:
        raise ValueError(f"{kind!r} is no event; see turngate.events. Requests come as Asked")
    return found
