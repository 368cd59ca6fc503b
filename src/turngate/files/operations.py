"""Blocking file work. Only regular files are opened: a pipe or a device could hang a worker."""

import errno
import os
import shutil
import stat
from pathlib import Path
from typing import BinaryIO

from turngate.disk import birth_time, replacing
from turngate.protocol.fs import FsGetMetadataResponse, FsReadDirectoryEntry
from turngate.text import encodable

MAX_DIRECTORY_ENTRIES = 100_000


class RefusedError(OSError):
    """A file request that is itself at fault, not the disk. Clients may rely on `reason`."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


def read_file(path: str, limit: int) -> bytes:
    with _open_regular(path, "rb") as file:
        # The length is checked as well, since a file can grow, and those in /proc claim no size.
        if os.fstat(file.fileno()).st_size > limit or len(data := file.read(limit + 1)) > limit:
            raise RefusedError(f"{path} is larger than {limit} bytes", "fileTooLarge")
    return data


def write_file(path: str, content: BinaryIO, mode: int | None = None, *, sync: bool = True) -> None:
    """Writes a file, through any symlink. If the disk fills up, the old content stays."""
    path = os.path.realpath(path)
    try:
        existing = _open_regular(path, "r+b")  # which also proves the right to write
    except FileNotFoundError:
        with replacing(path, content, mode, sync=sync):
            return
    with existing:
        old = os.fstat(existing.fileno())
        if old.st_nlink == 1 and os.access(os.path.dirname(path), os.W_OK):
            try:
                with replacing(path, content, mode, sync=sync) as new:
                    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
                        raise OSError(errno.EPERM, "the file would change hands")
                return
            except OSError as error:
                # A file that is a mount point, or is not ours, has to stay in place.
                if error.errno not in (errno.EBUSY, errno.EPERM):
                    raise
        _overwrite(existing, content, old.st_size)


def _overwrite(file: BinaryIO, content: BinaryIO, old_size: int) -> None:
    """Writes a file in place. What lies past the old end goes first, as only that needs space."""

    def write_from(offset: int) -> int:
        content.seek(offset)
        while block := content.read(1 << 20):
            offset += os.pwrite(file.fileno(), block, offset)
            content.seek(offset)  # a write can be short
        return offset

    try:
        write_from(old_size)
    except OSError:
        file.truncate(old_size)
        raise
    file.truncate(write_from(0))
    os.fsync(file.fileno())


def _open_regular(path: str, mode: str) -> BinaryIO:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise RefusedError(f"{path} is not a regular file", "notARegularFile")
    # Without O_NONBLOCK, a pipe that took the file's place just now would never open.
    file: BinaryIO = open(  # type: ignore[assignment]  # noqa: SIM115
        path, mode, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)
    )
    return file


def create_directory(path: str, recursive: bool) -> None:
    Path(path).mkdir(parents=recursive, exist_ok=recursive)


def metadata(path: str) -> FsGetMetadataResponse:
    status = os.stat(path)
    is_file = stat.S_ISREG(status.st_mode)
    return FsGetMetadataResponse(
        is_directory=stat.S_ISDIR(status.st_mode),
        is_file=is_file,
        is_symlink=os.path.islink(path),
        created_at_ms=int(birth_time(path) * 1000),
        modified_at_ms=status.st_mtime_ns // 1_000_000,
        size_bytes=status.st_size if is_file else None,
    )


def list_directory(path: str) -> list[os.DirEntry[str]]:
    found: list[os.DirEntry[str]] = []
    with os.scandir(path) as entries:
        for entry in entries:
            if len(found) == MAX_DIRECTORY_ENTRIES:
                message = f"{path} has more than {MAX_DIRECTORY_ENTRIES} entries"
                raise RefusedError(message, "directoryTooLarge")
            found.append(entry)
    return found


def read_directory(path: str) -> list[FsReadDirectoryEntry]:
    # Not the entry's own methods: they raise on a symlink that loops.
    return [
        FsReadDirectoryEntry(encodable(entry.name), os.path.isdir(entry), os.path.isfile(entry))
        for entry in sorted(list_directory(path), key=lambda entry: entry.name)
    ]


def remove(path: str, recursive: bool, force: bool) -> None:
    try:
        is_directory = stat.S_ISDIR(os.lstat(path).st_mode)
    except FileNotFoundError:
        if force:
            return
        raise
    if not is_directory:
        os.unlink(path)
    elif recursive:
        shutil.rmtree(path)
    else:
        os.rmdir(path)


def copy(source: str, destination: str, recursive: bool) -> None:
    """Copies a file or a tree. A symlink stays a link, and a directory merges into another."""
    if stat.S_ISDIR(os.lstat(source).st_mode):
        if not recursive:
            message = "fs/copy requires recursive: true when sourcePath is a directory"
            raise RefusedError(message, "recursiveRequired")
        if Path(os.path.realpath(destination)).is_relative_to(os.path.realpath(source)):
            raise RefusedError(f"cannot copy {source} into itself", "copyIntoItself")
    _copy_entry(source, destination)


def _copy_entry(source: str, destination: str) -> None:
    mode = os.lstat(source).st_mode
    if stat.S_ISLNK(mode):
        target = os.readlink(source)
        if not os.path.islink(destination) or os.readlink(destination) != target:
            os.symlink(target, destination)
    elif stat.S_ISDIR(mode):
        os.makedirs(destination, stat.S_IMODE(mode) | stat.S_IRWXU, exist_ok=True)
        for entry in os.listdir(source):
            inner = os.path.join(source, entry)
            # Sockets and pipes hold no content, and a tree in use often has some.
            if stat.S_IFMT(os.lstat(inner).st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                _copy_entry(inner, os.path.join(destination, entry))
    else:
        with _open_regular(source, "rb") as content:
            # A sync for each file would make a tree take minutes, and the source still has it all.
            write_file(destination, content, mode & 0o777, sync=False)
