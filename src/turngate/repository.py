"""Finds the root of a project from the files alone, without running git. All of it blocks."""

import stat
from collections.abc import Sequence
from pathlib import Path


def find_root(folder: Path, markers: Sequence[str] = (".git",)) -> Path:
    """The nearest folder at or above `folder` that holds a marker, or else `folder` itself."""
    for each in (folder, *folder.parents):
        if any(_is_marker(each / name) for name in markers):
            return each
    return folder


def is_repository(root: Path) -> bool:
    return _is_marker(root / ".git")


def _is_marker(path: Path) -> bool:
    """Whether `path` exists, and is not the sticky placeholder that the sandbox mounts over."""
    try:
        return not path.lstat().st_mode & stat.S_ISVTX
    except OSError:
        return False
