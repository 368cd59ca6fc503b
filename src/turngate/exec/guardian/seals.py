"""Notices that a running command could write a path that was read-only when it started.

The kernel lifts a mount whose path is removed or replaced from outside, as by an editor's save or
by `git clean`. The sandbox's first process has no right to mount it again, so it ends the command.
"""

import os
import select
import time

from .starter import attempt

_CHECK_SECONDS = 1
"""A path that is only renamed takes its mount along, which the table of mounts does not signal."""
_NOTICE = (
    b"\n[sandbox] The command was ended, because %s must stay read-only and was replaced or"
    b" removed from outside. It can be started again.\n"
)


class Seals:
    """The read-only paths in one sandbox's writable folders."""

    def __init__(self, paths: list[bytes], output: int) -> None:
        """The current folder must be this process's in /proc. The notice goes to `output`."""
        self._paths = paths
        self._table = os.open("mountinfo", os.O_RDONLY)
        self._output = os.dup(output)
        self._due = time.monotonic() + _CHECK_SECONDS
        self.broken: bytes | None = None

    def wait(self, descriptors: list[int]) -> list[int]:
        """Wait for any of these to be readable, and give those, or none once a seal is broken."""
        while not self.broken:
            left = max(0, self._due - time.monotonic()) if self._paths else None
            readable, _, changed = select.select(descriptors, [], [self._table], left)
            if changed or time.monotonic() >= self._due:
                self._due = time.monotonic() + _CHECK_SECONDS
                self.broken = next((path for path in self._paths if not _is_read_only(path)), None)
            if readable and not self.broken:
                return readable
        return []

    def explain(self) -> None:
        """Say why the command was ended, if it was for a seal. It must be gone by now."""
        if self.broken:
            os.set_blocking(self._output, False)  # nobody may be reading
            attempt(os.write, self._output, _NOTICE % self.broken)


def _is_read_only(path: bytes) -> bool:
    try:
        return bool(os.statvfs(path).f_flag & os.ST_RDONLY)
    except OSError:
        return False
