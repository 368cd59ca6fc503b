"""Reading by resolved path. No symlink is followed, so one swapped in later leads nowhere."""

import os
import stat
from pathlib import Path
from typing import NamedTuple

from turngate.text import encodable
from turngate.tools.patch.parse import PatchError

MAX_FILE_BYTES = 8 << 20
# O_PATH, where there is one, also passes through folders that may not be listed.
FOLDER_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


class FileState(NamedTuple):
    data: bytes
    """A file's content, or where a symlink points."""
    mode: int | None = None
    """As in `stat`. None for a new file, which the umask decides."""

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode or 0)


class Edit(NamedTuple):
    """None stands for no file."""

    before: FileState | None
    after: FileState | None


def open_folder(path: Path) -> int:
    folder = os.open("/", FOLDER_FLAGS)
    for name in path.parts[1:]:
        parent = folder
        try:
            folder = os.open(name, FOLDER_FLAGS, dir_fd=parent)
        finally:
            os.close(parent)
    return folder


def read_entry(folder: int, path: Path) -> FileState | None:
    try:
        status = os.lstat(path.name, dir_fd=folder)
    except FileNotFoundError:
        return None
    if stat.S_ISLNK(status.st_mode):
        return FileState(os.fsencode(os.readlink(path.name, dir_fd=folder)), status.st_mode)
    _check(status, path)  # before the open, which a device may act on
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(path.name, "rb", opener=lambda name, _: os.open(name, flags, dir_fd=folder)) as file:
        _check(status := os.fstat(file.fileno()), path)
        return FileState(file.read(status.st_size + 1), status.st_mode)


def _check(status: os.stat_result, path: Path) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise PatchError(f"{encodable(path)} is not a regular file. Use a command for it.")
    if status.st_size > MAX_FILE_BYTES:
        raise PatchError(
            f"{encodable(path)} is over {MAX_FILE_BYTES >> 20} MiB. Use a command for it."
        )
