"""One bound on what waits for all clients together."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Sequence

from turngate.limits import MIB
from turngate.protocol.errors import overloaded

SHARED_FRAME_BYTES = 16 << 10
"""A frame of this size counts once, however many clients it waits for."""
STALLED_SECONDS = 1
"""A client that has taken nothing for this long is not reading."""
_PATIENCE_SECONDS = 30
_LOOK_AGAIN_SECONDS = 0.02

Drop = Callable[[], None]


class Backlogs:
    """Counts the bytes in all outboxes, and past its limit drops whoever has read least lately."""

    def __init__(self, limit: int) -> None:
        self.total = 0
        self._limit = limit
        self._holders: dict[int, int] = {}
        """How often each shared frame waits, by its `id`."""
        self._behind: dict[Drop, float] = {}
        """When each client that is behind last took something, the earliest first."""
        self._large_reply = asyncio.Lock()

    def hold(self, frame: bytes) -> None:
        holders = self._holders.get(id(frame), 0)
        self._holders[id(frame)] = holders + 1
        if not holders:
            self.total += len(frame)

    def release(self, frames: Sequence[bytes]) -> None:
        for frame in frames:
            if holders := self._holders.pop(id(frame)) - 1:
                self._holders[id(frame)] = holders
            else:
                self.total -= len(frame)

    def fell_behind(self, drop: Drop) -> None:
        """Note a client that can take no more for now, by the function that drops it."""
        self._behind.setdefault(drop, time.monotonic())

    def caught_up(self, drop: Drop) -> None:
        self._behind.pop(drop, None)

    def enforce(self) -> None:
        while self.total > self._limit and self._behind:
            self._drop_first()

    @contextlib.asynccontextmanager
    async def room_for(self, size: int) -> AsyncIterator[None]:
        """Make a reply of about this size, and send it before the next wait after the block.

        Large ones are made one at a time, each once it fits without costing a reader its place.
        """
        if size <= MIB:
            yield
            return
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await stack.enter_async_context(self._large_reply)
                    await self._shrink_to(max(0, self._limit * 3 // 4 - size))
            except TimeoutError:
                raise overloaded("totalBacklogBytes") from None
            yield

    async def _shrink_to(self, size: int) -> None:
        while self.total > size:
            now = time.monotonic()
            if now - next(iter(self._behind.values()), now) > STALLED_SECONDS:
                self._drop_first()
            else:
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    def _drop_first(self) -> None:
        drop = next(iter(self._behind))
        del self._behind[drop]
        drop()
