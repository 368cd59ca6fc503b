"""What a path looks like now, cheap to compare with what it looked like before."""

import contextlib
import os
import stat
from typing import NamedTuple

from turngate.files.operations import list_directory

Stamp = tuple[int, int, int, int]

CLOCK_TICK_SECONDS = 0.012
"""File times advance in steps of up to 10 ms. Two writes within one step can leave one stamp."""


class Snapshot(NamedTuple):
    """The state of a watched path at one moment, and where the OS would report a change."""

    stamps: dict[str, Stamp]
    """The stamps of the path itself and, for a directory, of its direct children."""
    anchors: frozenset[str]
    """The real directories in which the OS reports a change to these."""

    def differences(self, other: "Snapshot") -> list[str]:
        # A union of the keys is one long step, for which the loop would wait.
        changed = [path for path, stamp in self.stamps.items() if other.stamps.get(path) != stamp]
        added = [path for path in other.stamps if path not in self.stamps]
        return sorted(changed + added)


def take_snapshot(path: str) -> Snapshot:
    """Looks at a path now. Raises `OSError` for a directory that cannot be listed."""
    stamps: dict[str, Stamp] = {}
    anchors = {_nearest_directory(path)}
    if os.path.islink(path):
        anchors.add(_nearest_directory(os.path.dirname(path)))
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        status = os.stat(path)
        stamps[path] = _stamp(status)
        for entry in list_directory(path) if stat.S_ISDIR(status.st_mode) else ():
            with contextlib.suppress(FileNotFoundError):
                stamps[entry.path] = _stamp(entry.stat(follow_symlinks=False))
    return Snapshot(stamps, frozenset(anchors))


def _stamp(status: os.stat_result) -> Stamp:
    """What differs between two states of a file: its times, its size and its inode."""
    if stat.S_ISDIR(status.st_mode):  # its times only follow its children
        return 0, 0, 0, status.st_ino
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _nearest_directory(path: str) -> str:
    path = os.path.realpath(path)
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path
