"""Finds the credentials in the home's ordinary folders, which commands may read. It blocks."""

import functools
import os
import stat
from collections import defaultdict

from turngate.exec.disk import FolderEntries, lineage
from turngate.exec.hidden.key_files import may_be_key
from turngate.exec.hidden.stores import APP_DATA, is_login_file
from turngate.exec.looks import look
from turngate.exec.tree_index import DOWNLOADED, Sifted, TreeIndex
from turngate.regex import lazy_regex

MOST_MOUNTS = 100
MOST_FOLDERS = 10_000
SKIPPED = DOWNLOADED | {".venv", ".tox", "__pycache__"}
_GIT_SETTINGS = lazy_regex(r"\.git/(?:modules/.+/)?[^/]*config[^/]*$|/\.codex/config\.toml$")


class HomeFiles:
    """Tells the credentials below one home by their names, and keeps an index of the nearest."""

    def __init__(self, home: str, skipped: frozenset[str]) -> None:
        self.home = home
        self._skipped = {path for path in skipped if path.startswith(f"{home}/")}
        self._skipped.update(f"{home}/{name}" for name in APP_DATA)
        self.index = TreeIndex(home, self._sift, MOST_FOLDERS)

    def holds(self, path: str) -> bool:
        """Whether a path is among the ordinary files, and not in a toolchain or a download."""
        if not path.startswith(f"{self.home}/") or path.startswith(f"{self.home}/."):
            return False
        names = path.removeprefix(self.home).split("/")
        return SKIPPED.isdisjoint(names) and self._skipped.isdisjoint(lineage(path))

    def _sift(self, folder: str, entries: FolderEntries) -> Sifted:
        paths = [f"{folder}/{name}" for name in (*entries.files, *entries.links)]
        found = [path for path in paths if is_settings(path) or may_be_key(path)]
        if ".git" in entries.folders and folder != self.home:
            found.append(f"{folder}/.git/config")
        inner = [] if "conda-meta" in entries.folders else entries.folders
        inner = [name for name in inner if name != ".git" and self.holds(f"{folder}/{name}")]
        return Sifted(found, inner, paths)


home_files = functools.lru_cache(8)(HomeFiles)


def is_settings(path: str) -> bool:
    """Whether a file of this name mixes a project's settings with the user's logins."""
    name = path.rpartition("/")[2]
    return is_login_file(name) or ("config" in name and bool(_GIT_SETTINGS.search(path)))


@look
def is_in_reach(path: str) -> bool:
    """Whether a command could get to a file. In a sandbox, root enters no other user's folder."""
    try:
        groups = {os.getegid(), *os.getgroups()}
        folders = map(os.stat, lineage(os.path.dirname(path))) if os.geteuid() == 0 else ()
        return all(
            each.st_uid == 0
            or each.st_mode & (stat.S_IXGRP if each.st_gid in groups else stat.S_IXOTH)
            for each in folders
        )
    except OSError:  # it has just been removed
        return False


@functools.lru_cache(16)
def covers_for(paths: frozenset[str], top: str) -> frozenset[str]:
    """These paths, with the deepest and fullest of their folders in place of too many."""
    covers = set(paths)
    depth = max((path.count("/") for path in covers), default=0)
    while len(covers) > MOST_MOUNTS and depth > top.count("/") + 1:
        groups = defaultdict(set)
        for path in sorted(covers):
            groups["/".join(path.split("/")[:depth])].add(path)
        for folder, inside in sorted(groups.items(), key=lambda group: -len(group[1])):
            if len(covers) > MOST_MOUNTS and len(inside) > 1:
                covers -= inside
                covers.add(folder)
        depth -= 1
    return frozenset(covers)
