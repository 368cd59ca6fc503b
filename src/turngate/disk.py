"""Replacing a file, locking one and telling its age. All of it blocks."""

import contextlib
import errno
import fcntl
import io
import os
import shutil
import stat
import struct
import time
from collections.abc import Iterator
from typing import BinaryIO

from turngate.libc import AT_FDCWD, c_function

FilePath = str | os.PathLike[str]
_POLL_SECONDS = 0.002
_KEPT_ATTRIBUTES = ("user.", "system.posix_acl_access")
_STATX_BTIME = 0x800


def replace_file(path: FilePath, content: bytes, mode: int) -> None:
    """Writes a file whole or not at all, in place of any file or link of that name."""
    with replacing(path, io.BytesIO(content), mode):
        pass


@contextlib.contextmanager
def replacing(
    path: FilePath, content: BinaryIO, mode: int | None = None, *, sync: bool = True
) -> Iterator[os.stat_result]:
    """Writes a draft beside the file, and renames it into place if the block ends well.

    The file keeps what `copy_access` can copy, and its mode unless one is given. The block gets
    the draft's status. Without `sync`, a power cut can still lose the content.
    """
    folder = os.path.dirname(path)
    draft = os.path.join(folder, f".turngate-{os.urandom(6).hex()}")
    old = os.stat(path) if os.path.exists(path) else None
    if old and mode is None:
        mode = stat.S_IMODE(old.st_mode)
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(draft, flags, 0o666 if mode is None else 0o600), "wb") as file:
            shutil.copyfileobj(content, file)
            file.flush()
            if old:
                copy_access(path, file.fileno())
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            if sync or old:  # some file systems report a full disk no sooner
                os.fsync(file.fileno())
            status = os.fstat(file.fileno())
        yield status
        os.replace(draft, path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.filename in (None, draft):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    if sync:
        sync_folder(folder)


def copy_access(source: FilePath | int, draft: int) -> None:
    """Gives a draft a file's owner, group, access list and user attributes, as far as allowed."""
    status = os.stat(source)
    for owner in (-1, status.st_uid):  # any member may keep a group; only root an owner
        with contextlib.suppress(OSError):
            os.fchown(draft, owner, status.st_gid)
    with contextlib.suppress(OSError):
        for name in os.listxattr(source):
            if name.startswith(_KEPT_ATTRIBUTES):
                os.setxattr(draft, name, os.getxattr(source, name))


def sync_folder(path: FilePath, dir_fd: int | None = None) -> None:
    """Makes a folder's renames survive a power cut, where the folder and its file system allow."""
    try:
        folder = os.open(path, os.O_RDONLY, dir_fd=dir_fd)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL):
            raise


@contextlib.contextmanager
def locked(
    path: FilePath, flags: int = os.O_RDWR | os.O_CREAT, *, seconds: float, shared: bool = False
) -> Iterator[int]:
    """Opens a file or a folder and locks it until the block or the process ends.

    Raises `TimeoutError` if another holder keeps it for `seconds`. A holder may remove the file.
    """
    deadline = time.monotonic() + seconds
    while True:
        descriptor = os.open(path, flags, 0o600)
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                raise TimeoutError(errno.EBUSY, f"another program has locked {path}") from None
            time.sleep(_POLL_SECONDS)
        else:
            # Its last holder may have removed the file between our open and our lock.
            if os.fstat(descriptor).st_nlink:
                yield descriptor
                return
        finally:
            os.close(descriptor)


def birth_time(path: str) -> float:
    """When a file or folder was made, which `os.stat` does not tell. 0 if that is not known."""
    import ctypes

    status = bytearray(256)  # a `struct statx`
    if statx := c_function("statx"):
        pointer = ctypes.byref(ctypes.c_char.from_buffer(status))
        statx(AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, pointer)
    known, seconds, nanoseconds = struct.unpack_from("=I76xqI", status)
    return float(seconds + nanoseconds / 1e9) if known & _STATX_BTIME else 0
