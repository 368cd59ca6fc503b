"""Finds the other names that a file has in a project. It blocks."""

import contextlib
import functools
import os

from turngate.exec import disk
from turngate.exec.disk import Stamp, stamp
from turngate.exec.looks import look
from turngate.exec.tree_index import TreeIndex, project_index


def hard_links(path: str, tree: str) -> list[str]:
    """The other names that a file has in a project."""
    if not (disk.isfile(path) and _has_other_names(path) and (file := stamp(path))):
        return []
    names = (each for each in _with_inode(tree, file) if each != path)
    return [each for each in names if disk.identity(each) == disk.identity(path)]


@look
def _has_other_names(path: str) -> bool:
    try:
        return os.stat(path).st_nlink > 1
    except OSError:
        return False


@look
def _with_inode(tree: str, file: Stamp) -> list[str]:
    return _search(project_index(tree), file).names()


class _Search:
    """The search for one file. A new link changes its stamp, but moving its folder does not."""

    def __init__(self, index: TreeIndex, file: Stamp) -> None:
        self._index = index
        self._inode = file[0]
        self._so_far: tuple[int, list[str]] = 0, []
        """The number of the last folder that was searched, and what was found up to it."""

    def names(self) -> list[str]:
        last, found = self._so_far
        for folder, number in self._index.arrivals(after=last).items():
            last = max(last, number)
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                if new := [entry.path for entry in entries if entry.inode() == self._inode]:
                    found = sorted({*filter(os.path.lexists, found), *new})
        self._so_far = last, found
        return found


_search = functools.lru_cache(256)(_Search)
