"""Finds what needs protecting anywhere below a workspace's root, such as nested repositories."""

import contextlib
import os
import threading
from collections import deque

from turngate.exec.dependencies import MANIFESTS
from turngate.exec.disk import FolderEntries, Stamp, list_folder, stamp
from turngate.exec.stores import is_login_file

PROTECTED_NAMES = (".git", ".codex", ".agents")
RECHECKED_FOLDERS = 1000
MAX_FOLDERS = 200_000
_DOWNLOADED = frozenset(["node_modules", "site-packages"])
_MOST_LEADS = 200
_BARE_REPOSITORY = frozenset(["HEAD", "objects", "refs"])


class TreeIndex:
    """The protected names, bare repositories and tools' settings files below one root.

    The first look walks the whole tree. To keep commands quick, each later look checks only the
    `RECHECKED_FOLDERS` nearest to the root and as many of the others, which take turns.
    """

    def __init__(self, root: str) -> None:
        self._root = root
        self._stamps: dict[str, Stamp | None] = {}
        self._nearest: list[str] = []
        self._others: deque[str] = deque()
        self._found: dict[str, list[str]] = {}
        self._leads: dict[str, list[str]] = {}
        self._lock = threading.Lock()

    def leads(self) -> list[str]:
        """The manifests, environments and outward links that the looks so far have found."""
        with self._lock:
            return [path for paths in self._leads.values() for path in paths][:_MOST_LEADS]

    def look(self) -> list[str]:
        """The paths that were found. It blocks."""
        with self._lock:
            turns = min(len(self._others), RECHECKED_FOLDERS)
            known = [*self._nearest, *(self._others.popleft() for _ in range(turns))]
            self._nearest = []
            pending = deque(known or [self._root])
            self._stamps.setdefault(self._root, None)
            while pending:
                pending += self._check(pending.popleft())
            return [path for paths in self._found.values() for path in paths]

    def _check(self, folder: str) -> list[str]:
        """Bring one folder up to date, and return those of its subfolders that are new."""
        now = stamp(folder)
        if now is None:
            del self._stamps[folder]
            self._found.pop(folder, None)
            self._leads.pop(folder, None)
            return []
        has_room = len(self._nearest) < RECHECKED_FOLDERS
        (self._nearest if has_room else self._others).append(folder)
        if now == self._stamps[folder]:
            return []
        self._stamps[folder] = now
        entries = list_folder(folder)
        names = entries.names
        prefix = folder.rstrip("/")
        found = [f"{prefix}/{name}" for name in PROTECTED_NAMES if name in names]
        leads = self._outward_links(prefix, entries)
        # What was downloaded holds no login of the user's, and a mount would keep it from removal.
        if _DOWNLOADED.isdisjoint(folder.removeprefix(self._root).split("/")):
            files = [*entries.files, *entries.links]
            found += [f"{prefix}/{name}" for name in files if is_login_file(name)]
            leads += [f"{prefix}/{name}" for name in (MANIFESTS | {"pyvenv.cfg"}) & {*files}]
        self._leads.pop(folder, None)
        if leads:
            self._leads[folder] = leads
        if _BARE_REPOSITORY.issubset(names) and folder != self._root:
            found.append(folder)
        self._found.pop(folder, None)
        if found:
            self._found[folder] = found
        inner = (f"{prefix}/{name}" for name in entries.folders if name != ".git")
        new = [
            path
            for path in inner
            if path not in self._stamps and path not in ("/dev", "/proc", "/sys")
        ]
        new = new[: max(MAX_FOLDERS - len(self._stamps), 0)]
        self._stamps |= dict.fromkeys(new)
        return new

    def _outward_links(self, folder: str, entries: FolderEntries) -> list[str]:
        found = []
        for link in (f"{folder}/{name}" for name in entries.links):
            with contextlib.suppress(OSError):  # it has just been removed
                target = os.path.normpath(os.path.join(folder, os.readlink(link)))
                if not target.startswith(f"{self._root}/"):
                    found.append(link)
        return found
