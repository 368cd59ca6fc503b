"""Bounds how many sub-agents of one tree work at once. The others wait, in order of arrival."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable


class PlaceClaim:
    """One turn's claim on its tree's places.

    It holds none while it waits for its own sub-agents, which could otherwise never start.
    """

    def __init__(self, places: asyncio.Semaphore, is_running: Callable[[], bool]) -> None:
        self.has_begun = False
        """Whether the turn has ever had a place."""
        self._places = places
        self._is_running = is_running
        self._taking = asyncio.Lock()
        self._is_held = False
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
            if self._needs_one():
                await self._places.acquire()
                if self._needs_one():
                    self._is_held = True
                else:  # another wait has begun meanwhile, or the turn has ended
                    self._places.release()

    def _needs_one(self) -> bool:
        return self._is_running() and not (self._is_held or self._waits)

    def _give_up(self) -> None:
        if self._is_held:
            self._is_held = False
            self._places.release()
