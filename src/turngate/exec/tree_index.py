"""Keeps track of what needs protecting anywhere below a folder, such as nested repositories."""

import functools
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from turngate.exec.disk import FolderEntries, Stamp, list_folder, stamp
from turngate.exec.key_files import may_be_key
from turngate.exec.stores import is_login_file

PROTECTED_NAMES = (".git", ".codex", ".agents")
RECHECKED_FOLDERS = 1000
MAX_FOLDERS = 200_000
DOWNLOADED = frozenset(["node_modules", "site-packages"])
_BARE_REPOSITORY = frozenset(["HEAD", "objects", "refs"])

Sift = Callable[[str, FolderEntries], tuple[list[str], list[str]]]
"""Given a folder and its entries: the paths to report, and the names of the folders to enter."""


class Reach(NamedTuple):
    """How many folders an index enters in all and in one folder, and what one look may cost."""

    folders: int
    subfolders: int
    rechecked: int
    seconds: float = math.inf


class TreeIndex:
    """The paths that a function picks from the folders below one root, nearest first.

    The first look walks the tree. To keep commands quick, each later look checks only the
    `rechecked` folders nearest to the root and as many of the others, which take turns.
    """

    def __init__(self, root: str, sift: Sift, reach: Reach) -> None:
        self._root = root
        self._sift = sift
        self._reach = reach
        self._stamps: dict[str, Stamp | None] = {}
        self._nearest: list[str] = []
        self._others: deque[str] = deque()
        self._left: deque[str] = deque()
        """What the last look had no time for."""
        self._found: dict[str, list[str]] = {}
        self._lock = threading.Lock()

    def look(self) -> list[str]:
        """The paths that were found. It blocks."""
        with self._lock:
            deadline = time.monotonic() + self._reach.seconds
            turns = min(len(self._others), self._reach.rechecked)
            known = [*self._nearest, *(self._others.popleft() for _ in range(turns))]
            self._nearest = []
            pending = deque([*known, *self._left] or [self._root])
            self._stamps.setdefault(self._root, None)
            # What appears once the index is full is still entered, within a second such bound.
            most = self._reach.folders * (2 if known and not self._left else 1)
            while pending and time.monotonic() < deadline:
                pending += self._check(pending.popleft(), most)
            self._left = pending
            return [path for paths in self._found.values() for path in paths]

    def _check(self, folder: str, most: int) -> list[str]:
        """Bring one folder up to date, and return those of its subfolders that are new."""
        now = stamp(folder)
        if now is None:
            del self._stamps[folder]
            self._found.pop(folder, None)
            return []
        has_room = len(self._nearest) < self._reach.rechecked
        (self._nearest if has_room else self._others).append(folder)
        if now == self._stamps[folder]:
            return []
        self._stamps[folder] = now
        prefix = folder.rstrip("/")
        found, names = self._sift(prefix, list_folder(folder))
        self._found.pop(folder, None)
        if found:
            self._found[folder] = found
        inner = (f"{prefix}/{name}" for name in names[: self._reach.subfolders])
        new = [
            path
            for path in inner
            if path not in self._stamps and path not in ("/dev", "/proc", "/sys")
        ]
        new = new[: max(most - len(self._stamps), 0)]
        self._stamps |= dict.fromkeys(new)
        return new


@functools.lru_cache(128)
def project_index(root: str) -> TreeIndex:
    """The index of a project's protected names, bare repositories, settings and possible keys."""

    def sift(folder: str, entries: FolderEntries) -> tuple[list[str], list[str]]:
        names = entries.names
        found = [f"{folder}/{name}" for name in PROTECTED_NAMES if name in names]
        # What was downloaded holds no login of the user's, and a mount would keep it from removal.
        if DOWNLOADED.isdisjoint(folder.removeprefix(root).split("/")):
            files = [*entries.files, *entries.links]
            found += [f"{folder}/{name}" for name in files if is_login_file(name)]
            paths = (f"{folder}/{name}" for name in entries.files if name not in PROTECTED_NAMES)
            found += [path for path in paths if may_be_key(path, root)]
        if _BARE_REPOSITORY.issubset(names) and folder != root:
            found.append(folder)
        return found, [name for name in entries.folders if name != ".git"]

    return TreeIndex(root, sift, Reach(MAX_FOLDERS, MAX_FOLDERS, RECHECKED_FOLDERS))
