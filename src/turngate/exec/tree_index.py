"""Keeps track of what needs protecting anywhere below a folder, such as nested repositories."""

import functools
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from turngate.exec import looks
from turngate.exec.disk import FolderEntries, Stamp, is_unchanged, is_unlistable, list_folder, stamp
from turngate.exec.hidden.key_files import is_unnamed_key, may_be_key, may_become_key
from turngate.exec.hidden.local_settings import holds_login, may_be_settings
from turngate.exec.hidden.stores import is_login_file
from turngate.exec.repositories.git_settings import is_git_folder
from turngate.exec.watched_files import WatchedFiles
from turngate.filesystem import Filesystem, here

PROTECTED_NAMES = (".git", ".codex", ".agents")
RECHECKED_FOLDERS = 500
MAX_FOLDERS = 200_000
_MOST_NAMED = 20
_MOST_SOUGHT_NAMES = 256
DOWNLOADED = frozenset(["node_modules", "site-packages"])


class Sifted(NamedTuple):
    """What matters in one folder."""

    found: list[str]
    """The paths to report."""
    inner: list[str]
    """The names of the folders to enter."""
    watched: Sequence[str] = ()
    """The files to report for as long as they hold a login or a key."""


Sift = Callable[[str, FolderEntries], Sifted]


class TreeIndex:
    """The paths that a function picks from the folders below one root.

    The first look walks the tree, nearest first, and each later one checks every folder for a
    change. Only downloaded folders, which are many and hold no secret, take turns. What a look
    passes over is left to `sweep`.
    """

    def __init__(self, root: str, sift: Sift, most_folders: int) -> None:
        self._root = root
        self._sift = sift
        self._most_folders = most_folders
        self._stamps: dict[str, Stamp | None] = {}
        self._downloaded: dict[str, Stamp | None] = {}
        """In the order of their turns."""
        self._found: dict[str, list[str]] = {}
        self._left_out: dict[str, list[str]] = {}
        self._not_entered: set[str] = set()
        """The folders with more subfolders than there is room for, or that cannot be listed."""
        self._watched = (
            WatchedFiles(may_be_settings, holds_login),
            WatchedFiles(may_become_key, is_unnamed_key),
        )
        self._arrivals: dict[str, int] = {}
        """Each folder that is not downloaded, with a number that grows as they appear."""
        self._numbers = itertools.count(1)
        self._holders: dict[str, set[str]] = {}
        """For each name that was sought, the folders that have it."""
        self._lock = threading.Lock()

    @looks.look
    def look(self) -> list[str]:
        """The paths that were found. It blocks."""
        with self._lock:
            self._refresh()
            with_secrets = (files.look() for files in self._watched)
            return [*itertools.chain(*self._found.values(), *with_secrets)]

    def look_at_folders(self) -> list[str]:
        """As `look`, but without the watched files."""
        with self._lock:
            self._refresh()
            return [*itertools.chain(*self._found.values())]

    @property
    def needs_sweep(self) -> bool:
        """Whether a look passes over any folder."""
        return len(self._downloaded) > RECHECKED_FOLDERS or bool(self._not_entered)

    def sweep(self) -> tuple[list[str], list[str]]:
        """Check all downloaded folders. Gives what they hold, and the folders never entered."""
        with self._lock:
            stamps = self._downloaded.copy()
        # Without the lock, for which a command would have to wait.
        changed = [path for path, old in stamps.items() if not is_unchanged(path, old)]
        with self._lock:
            self._check_all(changed)
            held = (paths for folder, paths in self._found.items() if folder in self._downloaded)
            return [*itertools.chain(*held)], [*self._not_entered]

    def arrivals(self, after: int) -> dict[str, int]:
        """The folders that have appeared after the one with this number, each with its number."""
        with self._lock:
            newest_first = reversed(self._arrivals.items())
            return dict(itertools.takewhile(lambda each: each[1] > after, newest_first))

    @looks.look
    def named(self, name: str) -> list[str]:
        """The paths with this last name, as of the last look."""
        with self._lock:
            if name not in self._holders:
                if len(self._holders) >= _MOST_SOUGHT_NAMES:
                    self._holders.clear()
                folders = (*self._stamps, *self._downloaded)
                self._holders[name] = {at for at in folders if os.path.lexists(f"{at}/{name}")}
            return sorted(os.path.join(folder, name) for folder in self._holders[name])

    @looks.look
    def unsearched(self) -> list[str]:
        """The folders that the last look had no room for."""
        with self._lock:
            return [path for paths in self._left_out.values() for path in paths]

    def _refresh(self) -> None:
        self._stamps.setdefault(self._root, None)
        changed = [path for path, old in self._stamps.items() if not is_unchanged(path, old)]
        self._check_all([*changed, *itertools.islice(self._downloaded, RECHECKED_FOLDERS)])

    def _check_all(self, folders: list[str]) -> None:
        pending = deque(folders)
        while pending:
            pending += self._check(pending.popleft())

    def _check(self, folder: str) -> list[str]:
        """Bring one folder up to date, and return those of its subfolders that are new."""
        stamps = self._stamps_of(folder)
        old = stamps.pop(folder, None)
        now = stamp(folder)
        if now:
            stamps[folder] = now
            if now == old:
                return []
        if not (now and old and now[0] == old[0]):  # it is new, gone, or another by that name
            self._arrivals.pop(folder, None)
            if now and stamps is self._stamps:
                self._arrivals[folder] = next(self._numbers)
        entries = list_folder(folder)
        for name, holders in self._holders.items():
            holders.discard(folder)
            if any(name in kind for kind in entries):
                holders.add(folder)
        self._found.pop(folder, None)
        self._left_out.pop(folder, None)
        self._not_entered.discard(folder)
        if not entries.names and is_unlistable(folder):
            self._not_entered.add(folder)
        prefix = folder.rstrip("/")
        found, names, watched = self._sift(prefix, entries)
        for files in self._watched:
            files.update(folder, watched)
        if found:
            self._found[folder] = found
        inner = {f"{prefix}/{name}" for name in names} - {"/dev", "/proc", "/sys"}
        new = sorted(path for path in inner if path not in self._stamps_of(path))
        # One folder must not take all the room, as a data set would.
        room = min(self._most_folders - len(stamps), self._most_folders // 5)
        if folder != self._root and new and len(new) > room:
            self._not_entered.add(folder)
            if stamps is self._stamps:
                self._left_out[folder] = new if len(new) < _MOST_NAMED else [folder]
            return []
        for path in new:
            self._stamps_of(path)[path] = None
        return new

    def _stamps_of(self, folder: str) -> dict[str, Stamp | None]:
        names = folder.removeprefix(self._root).split("/")
        return self._stamps if DOWNLOADED.isdisjoint(names) else self._downloaded


def project_index(root: str) -> TreeIndex:
    """The index of a project's protected names, bare repositories, settings and possible keys."""
    return _project_index(root, here.filesystem)


@functools.lru_cache(128)
def _project_index(root: str, _seen_in: Filesystem) -> TreeIndex:
    def sift(folder: str, entries: FolderEntries) -> Sifted:
        # Git finds a `.git` even in a folder that cannot be listed.
        names = entries.names or [".git"] * os.path.lexists(f"{folder}/.git")
        paths = []
        found = [f"{folder}/{name}" for name in PROTECTED_NAMES if name in names]
        # What was downloaded holds no login of the user's, and a mount would keep it from removal.
        if DOWNLOADED.isdisjoint(folder.removeprefix(root).split("/")):
            files = [*entries.files, *entries.links]
            found += [f"{folder}/{name}" for name in files if is_login_file(name)]
            paths = [f"{folder}/{name}" for name in entries.files if name not in PROTECTED_NAMES]
            found += [path for path in paths if may_be_key(path, root)]
        if ("HEAD" in names or not entries.names) and folder != root and is_git_folder(folder):
            found.append(folder)
        inner = [name for name in entries.folders if name != ".git"]
        return Sifted(found, inner, paths)

    return TreeIndex(root, sift, MAX_FOLDERS)
