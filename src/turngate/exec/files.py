"""How the server looks at a workspace's files, wherever they are. All of it blocks.

Links are resolved here, so that each path is judged before it is read.
"""

import errno
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from turngate.exec.disk import read_resolved
from turngate.filesystem import path_of

FileKind = Literal["file", "folder", "link", "other"]

_MOST_LINKS = 40
_KINDS: dict[int, FileKind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


class FileStatus(NamedTuple):
    """What is at a path. A link is described itself, and not what it leads to."""

    mode: int
    """The kind and the permissions, as in `os.lstat`."""
    size: int = 0
    target: str = ""
    """Where a link points."""
    hard_links: int = 1

    @property
    def kind(self) -> FileKind:
        """The kind that `mode` names."""
        return _KINDS.get(stat.S_IFMT(self.mode), "other")


class Files(Protocol):
    """The reading half of an environment. Each path is absolute, with no link among its folders."""

    def stat(self, path: Path) -> FileStatus | None:
        """What is at a path, or None if nothing is."""

    def read(self, path: Path, limit: int) -> bytes:
        """The first `limit` bytes of a regular file. OSError if it is none, or may not be read."""

    def list_folder(self, path: Path) -> Mapping[str, FileKind]:
        """The names in a folder, each with its kind. OSError if it cannot be listed."""


class DiskFiles:
    """The server's own disk. A link that a command plants after a path was judged leads nowhere."""

    def stat(self, path: Path) -> FileStatus | None:
        try:
            status = os.lstat(path)
            target = _read_link(path) if stat.S_ISLNK(status.st_mode) else ""
        except FileNotFoundError:
            return None
        return FileStatus(status.st_mode, status.st_size, target, hard_links=status.st_nlink)

    def read(self, path: Path, limit: int) -> bytes:
        return read_resolved(str(path), limit) or b""

    def list_folder(self, path: Path) -> Mapping[str, FileKind]:
        with os.scandir(path) as entries:
            return {entry.name: _kind_of(entry) for entry in entries}


DISK = DiskFiles()


def real_path(files: Files, path: str | Path) -> Path:
    """An absolute path with its links resolved, as `os.path.realpath` would give it."""
    if isinstance(files, DiskFiles):
        return Path(os.path.realpath(path))
    here = Path("/")
    ahead = [*Path(path).parts[1:]]
    links = 0
    while ahead:
        name = ahead.pop(0)
        step = here.parent if name == ".." else here / name
        status = _status_or_none(files, step)
        if status and status.kind == "link" and links < _MOST_LINKS:
            links += 1
            ahead[:0] = Path(status.target).parts  # a leading `/` takes `here` back to the top
        else:
            here = step
    return here


def followed(files: Files, path: str | Path) -> FileStatus | None:
    """What a path leads to, or None if that is missing or out of reach."""
    return _status_or_none(files, real_path(files, path))


def is_folder(files: Files, path: str | Path) -> bool:
    status = followed(files, path)
    return bool(status and status.kind == "folder")


def _status_or_none(files: Files, path: Path) -> FileStatus | None:
    try:
        return files.stat(path)
    except (OSError, ValueError):
        return None


def _read_link(path: Path) -> str:
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        if path_of(descriptor) != str(path):
            raise OSError(errno.ESTALE, "it changed while it was read", str(path))
        return os.readlink("", dir_fd=descriptor)
    finally:
        os.close(descriptor)


def _kind_of(entry: os.DirEntry[str]) -> FileKind:
    if entry.is_symlink():
        return "link"
    return "folder" if entry.is_dir() else "file" if entry.is_file() else "other"
