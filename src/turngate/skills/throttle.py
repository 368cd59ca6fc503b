"""Merges changed paths into batches: the first goes out at once, the rest an interval apart."""

import asyncio
from collections.abc import Callable, Iterable


class Throttle:
    """Collects changed paths, and delivers at most one batch in each interval."""

    def __init__(self, seconds: float, deliver: Callable[[set[str]], None]) -> None:
        self._seconds = seconds
        self._deliver = deliver
        self.waiting: set[str] = set()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, paths: Iterable[str]) -> None:
        self.waiting.update(paths)
        if not self._timer:
            self._open_window()

    def close(self) -> None:
        """Hand over the last batch."""
        if self._timer:
            self._timer.cancel()
        self._flush()

    def _open_window(self) -> None:
        self._timer = None
        if self.waiting:
            self._timer = asyncio.get_running_loop().call_later(self._seconds, self._open_window)
            self._flush()

    def _flush(self) -> None:
        batch = self.waiting
        self.waiting = set()
        if batch:
            self._deliver(batch)
