"""A file lock for each thread that this server writes. The OS frees them if the server dies."""

import contextlib
import fcntl
import os
import time
from pathlib import Path

_TRIES = 5


class Locks:
    def __init__(self, folder: Path | None) -> None:
        """With no folder there is no other server, and a lock needs no file."""
        self._folder = folder
        self._held: dict[str, int | None] = {}

    def is_taken(self, name: str) -> bool:
        """By any server, this one included."""
        if not self._folder:
            return name in self._held
        try:
            with open(self._folder / name, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    def take(self, name: str, *, wait: bool = False) -> bool:
        if not self._folder:
            self._held[name] = None
            return True
        tries = _TRIES
        while name not in self._held:
            descriptor = os.open(self._folder / name, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                # Its last holder may have removed the file between our open and our lock.
                if os.fstat(descriptor).st_nlink:
                    self._held[name] = descriptor
            except BlockingIOError:
                if not (tries := tries - 1):
                    return False
                time.sleep(0.002)  # it may be only another server's `is_taken`
            finally:
                if name not in self._held:
                    os.close(descriptor)
        return True

    def release(self, name: str) -> None:
        if (descriptor := self._held.pop(name, None)) is not None and self._folder:
            with contextlib.suppress(OSError):
                os.unlink(self._folder / name)
            os.close(descriptor)

    def release_all(self) -> None:
        for name in list(self._held):
            self.release(name)
