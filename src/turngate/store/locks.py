"""A file lock for each thread that this server writes. The OS frees them if the server dies."""

import contextlib
import math
import os
from pathlib import Path

from turngate.disk import locked

_FLAGS = os.O_RDONLY | os.O_CREAT  # a umask may have left the file read-only
_PROBE_SECONDS = 0.01
"""Long enough to outlast another server's `is_taken`."""


class Locks:
    """The named locks that this server holds. With no folder, no other server can want them."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._held: dict[str, int | None] = {}
        """The descriptor that keeps each lock."""

    def is_taken(self, name: str) -> bool:
        """Whether any server holds the lock, this one included."""
        if not self._folder:
            return name in self._held
        try:
            with locked(self._folder / name, os.O_RDONLY, seconds=0, shared=True):
                return False
        except FileNotFoundError:
            return False
        except TimeoutError:
            return True

    def take(self, name: str, *, wait: bool = False) -> bool:
        if name in self._held:
            return True
        held = None
        if self._folder:
            seconds = math.inf if wait else _PROBE_SECONDS
            try:
                with locked(self._folder / name, _FLAGS, seconds=seconds) as descriptor:
                    held = os.dup(descriptor)  # a lock lasts until its last descriptor closes
            except TimeoutError:
                return False
        self._held[name] = held
        return True

    def release(self, name: str) -> None:
        held = self._held.pop(name, None)
        if held is not None and self._folder:
            with contextlib.suppress(OSError):
                os.unlink(self._folder / name)
            os.close(held)

    def release_all(self) -> None:
        for name in list(self._held):
            self.release(name)
