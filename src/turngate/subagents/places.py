"""Bounds how many sub-agents work at once. The others wait, in order of arrival."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence


class PlaceClaim:
    """One turn's claim on a place of each kind: its tree's, and then its user's if it has one.

    It holds none while it waits for its own sub-agents, which could otherwise never start.
    """

    def __init__(self, places: Sequence[asyncio.Semaphore], is_running: Callable[[], bool]) -> None:
        self.has_begun = False
        """Whether the turn has ever had a place."""
        self._places = places
        self._is_running = is_running
        self._taking = asyncio.Lock()
        self._held: contextlib.ExitStack | None = None
        self._waits = 0

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Wait for a place, and keep it for the block."""
        try:
            await self._take()
            self.has_begun = True
            yield
        finally:
            self._give_up()

    @contextlib.asynccontextmanager
    async def lent(self) -> AsyncIterator[None]:
        """Give the place up for a block. Of blocks that overlap, the last takes one again."""
        self._waits += 1
        self._give_up()
        try:
            yield
        finally:
            self._waits -= 1
            await self._take()

    async def _take(self) -> None:
        async with self._taking:
            if not self._needs_one():
                return
            with contextlib.ExitStack() as taken:
                for places in self._places:
                    await places.acquire()
                    taken.callback(places.release)
                if self._needs_one():  # unless another wait has begun, or the turn has ended
                    self._held = taken.pop_all()

    def _needs_one(self) -> bool:
        return self._is_running() and not (self._held or self._waits)

    def _give_up(self) -> None:
        if self._held:
            self._held.close()
            self._held = None
