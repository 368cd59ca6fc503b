"""The gate answers one question: may this connection still start work?"""

import asyncio
import contextlib
from collections.abc import Callable


class Gate:
    """Admits and counts jobs until it is closed. Closing leaves the running ones alone."""

    def __init__(self) -> None:
        self.closed = False
        self.running = 0
        self._drained = asyncio.Event()
        self._on_close: set[Callable[[], None]] = set()

    def admit(self) -> bool:
        """Count a job in, or return False if the gate is closed."""
        if self.closed:
            return False
        self.running += 1
        return True

    def leave(self) -> None:
        """Count an admitted job out."""
        self.running -= 1
        if self.closed and not self.running:
            self._drained.set()

    def when_closed(self, callback: Callable[[], None]) -> None:
        """Call back at the close, once, however often the same callback is given."""
        self._on_close.add(callback)

    def close(self) -> None:
        """Admit nothing more. What runs is left alone."""
        self.closed = True
        while self._on_close:
            self._on_close.pop()()
        if not self.running:
            self._drained.set()

    async def drain(self, timeout: float | None = None) -> None:
        """Close the gate and wait for the running jobs, until the timeout."""
        self.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._drained.wait()
