"""Finds the other names that a file has in a project. It blocks."""

import contextlib
import functools
import os

from turngate.exec import disk
from turngate.exec.disk import Stamp, stamp
from turngate.exec.looks import look
from turngate.exec.tree_index import project_index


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
@functools.lru_cache(256)
def _with_inode(tree: str, file: Stamp) -> list[str]:
    found = []
    for folder in project_index(tree).folders():
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            found += [entry.path for entry in entries if entry.inode() == file[0]]
    return found
