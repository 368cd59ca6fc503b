"""A file lock for each thread that this server writes. The OS frees them if the server dies."""

import contextlib
import fcntl
import os
from pathlib import Path


class Locks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._held

    def take(self, name: str, *, wait: bool = False) -> bool:
        while name not in self._held:
            descriptor = os.open(self._folder / name, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                # Its last holder may have removed the file between our open and our lock.
                if os.fstat(descriptor).st_nlink:
                    self._held[name] = descriptor
            except BlockingIOError:
                return False
            finally:
                if name not in self._held:
                    os.close(descriptor)
        return True

    def release(self, name: str) -> None:
        if (descriptor := self._held.pop(name, None)) is not None:
            with contextlib.suppress(OSError):
                os.unlink(self._folder / name)
            os.close(descriptor)

    def release_all(self) -> None:
        for name in list(self._held):
            self.release(name)
