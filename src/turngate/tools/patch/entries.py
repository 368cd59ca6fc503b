"""Files reached by resolved path. No symlink is followed, so one planted later leads nowhere."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from turngate.disk import copy_access, sync_folder
from turngate.text import encodable
from turngate.tools.patch.errors import PatchError

MAX_FILE_BYTES = 8 << 20
# O_PATH, where there is one, also passes through folders that may not be listed.
_FOLDER_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


class FileState(NamedTuple):
    """What a file or a symlink holds, and its mode."""

    data: bytes
    """A file's content, or where a symlink points."""
    mode: int | None = None
    """As in `stat`. None for a new file, which the umask decides."""

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode or 0)


class Edit(NamedTuple):
    """A path's state before and after a patch. None stands for no file."""

    before: FileState | None
    after: FileState | None


class Fingerprint(NamedTuple):
    """Tells a file that a patch wrote from one written by anyone else, even with the same text."""

    mode: int
    size: int
    modified_ns: int
    sha256: str


class Entries:
    """Reads and changes files through descriptors of their folders, which `close` releases."""

    def __init__(self) -> None:
        self._folders: dict[Path, int] = {}

    def close(self) -> None:
        while self._folders:
            os.close(self._folders.popitem()[1])

    def status(self, path: Path) -> os.stat_result | None:
        try:
            return os.lstat(path.name, dir_fd=self._folder(path))
        except FileNotFoundError:
            return None

    def read(self, path: Path) -> FileState | None:
        if (status := self.status(path)) is None:
            return None
        if stat.S_ISLNK(status.st_mode):
            target = os.readlink(path.name, dir_fd=self._folder(path))
            return FileState(os.fsencode(target), status.st_mode)
        check_editable(status.st_mode, status.st_size, path)  # a device may act on the open
        with self.open(path) as file:
            status = os.fstat(file.fileno())
            check_editable(status.st_mode, status.st_size, path)
            return FileState(file.read(status.st_size + 1), status.st_mode)

    def holds(self, path: Path, state: FileState | None) -> bool:
        try:
            return self.read(path) == state
        except (PatchError, PermissionError):
            return False

    def matches(self, path: Path, expected: Fingerprint | None) -> bool:
        status = self.status(path)
        if status is None or expected is None:
            return status is None and expected is None
        if _fingerprint(status, expected.sha256) != expected:
            return False
        if stat.S_ISLNK(status.st_mode):
            target = os.readlink(os.fsencode(path.name), dir_fd=self._folder(path))
            return hashlib.sha256(target).hexdigest() == expected.sha256
        with self.open(path) as file:
            return hashlib.sha256(file.read(expected.size + 1)).hexdigest() == expected.sha256

    def may_write(self, path: Path) -> bool:
        return os.access(path.name, os.W_OK, dir_fd=self._folder(path))

    def create(self, path: Path, state: FileState, like: Path | None) -> Fingerprint:
        """Writes and syncs a new file or link. A file gets the owner and attributes of `like`."""
        sha256 = hashlib.sha256(state.data).hexdigest()
        if state.is_link:
            os.symlink(state.data, path.name, dir_fd=self._folder(path))
            return _fingerprint(os.lstat(path.name, dir_fd=self._folder(path)), sha256)
        mode = 0o666 if state.mode is None else 0o600
        opener = partial(os.open, mode=mode, dir_fd=self._folder(path))
        with open(path.name, "xb", opener=opener) as file:
            file.write(state.data)
            file.flush()
            if like and (status := self.status(like)) and stat.S_ISREG(status.st_mode):
                with self.open(like) as source:
                    copy_access(source.fileno(), file.fileno())
            if state.mode not in (None, os.fstat(file.fileno()).st_mode):
                os.fchmod(file.fileno(), stat.S_IMODE(state.mode or 0))
            os.fsync(file.fileno())
            return _fingerprint(os.fstat(file.fileno()), sha256)

    def link(self, path: Path, second_name: str) -> None:
        folder = self._folder(path)
        os.link(path.name, second_name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)

    def replace(self, path: Path, neighbour: str) -> None:
        """Renames a neighbour of the path onto it."""
        folder = self._folder(path)
        os.rename(neighbour, path.name, src_dir_fd=folder, dst_dir_fd=folder)

    def remove(self, path: Path) -> None:
        if self.status(path):  # a read-only file system refuses even a name that is not there
            os.unlink(path.name, dir_fd=self._folder(path))

    def make_folder(self, path: Path) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(path.name, dir_fd=self._folder(path))

    def remove_folder(self, path: Path) -> None:
        os.rmdir(path.name, dir_fd=self._folder(path))

    def sync(self) -> None:
        """Syncs each folder that was used."""
        for folder in self._folders.values():
            if os.fstat(folder).st_nlink:
                sync_folder(os.curdir, folder)

    @contextlib.contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        folder = self._folder(path)
        with open(
            path.name, "rb", opener=lambda name, _: os.open(name, flags, dir_fd=folder)
        ) as file:
            yield file

    def _folder(self, path: Path) -> int:
        """A descriptor of the folder that holds the path."""
        if path.parent not in self._folders:
            self._folders[path.parent] = _open_folder(path.parent)
        return self._folders[path.parent]


def _open_folder(path: Path) -> int:
    folder = os.open("/", _FOLDER_FLAGS)
    for name in path.parts[1:]:
        parent = folder
        try:
            folder = os.open(name, _FOLDER_FLAGS, dir_fd=parent)
        finally:
            os.close(parent)
    return folder


def _fingerprint(status: os.stat_result, sha256: str) -> Fingerprint:
    return Fingerprint(
        mode=status.st_mode, size=status.st_size, modified_ns=status.st_mtime_ns, sha256=sha256
    )


def check_editable(mode: int, size: int, path: Path) -> None:
    if not stat.S_ISREG(mode):
        raise PatchError(f"{encodable(path)} is not a regular file. Use a command for it.")
    if size > MAX_FILE_BYTES:
        raise PatchError(
            f"{encodable(path)} is over {MAX_FILE_BYTES >> 20} MiB. Use a command for it."
        )
