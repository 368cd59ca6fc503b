"""The locks and placeholders that a keeper holds for its command."""

import errno
import fcntl
import os
import stat
import time

from .starter import attempt, open_resolved


def is_in_place(path: bytes, held: int) -> bool:
    """Whether a path still names the file that was opened by it."""
    try:
        return os.path.samestat(os.fstat(held), os.lstat(path))
    except OSError:
        return False


def hold_lock(path: bytes, text: bytes) -> None:
    """Share the lock on a file until this keeper has done, and write any text to it."""
    while True:
        held = os.open(path, os.O_CREAT | (os.O_RDWR if text else os.O_RDONLY), 0o600)
        fcntl.flock(held, fcntl.LOCK_SH)
        if os.fstat(held).st_nlink:  # or another server has taken it for a dead command's note
            break
        os.close(held)
    if text:  # a full disk must not keep a command from freeing it
        attempt(os.write, held, text)


def remove_if_empty(path: bytes) -> None:
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):
        attempt(os.rmdir, path)
    elif stat.S_ISREG(status.st_mode) and not status.st_size:
        attempt(os.unlink, path)


def hold_placeholder(path: bytes, is_file: bool) -> int:
    """Make or share an empty folder or file to mount over. The sticky bit marks it as ours."""
    os.close(open_resolved(os.path.dirname(path)))
    for _ in range(200):
        if is_file:
            attempt(os.mknod, path, stat.S_IFREG | stat.S_ISVTX | 0o644)
        else:
            attempt(os.mkdir, path, stat.S_ISVTX | 0o775)
        try:
            held = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError):
            continue
        # Its last user may be removing it right now.
        locked = attempt(fcntl.flock, held, fcntl.LOCK_SH | fcntl.LOCK_NB)
        if locked and os.fstat(held).st_nlink and os.path.lexists(path):
            return held
        os.close(held)
        time.sleep(0.005)
    raise OSError(errno.ESTALE, "its folder is gone")


def drop_placeholder(path: bytes, held: int) -> None:
    """Let go of a placeholder. Its last user removes it, which lifts its mount everywhere."""
    fcntl.flock(held, fcntl.LOCK_UN)
    if attempt(fcntl.flock, held, fcntl.LOCK_EX | fcntl.LOCK_NB):
        status = os.fstat(held)
        if status.st_nlink and status.st_mode & stat.S_ISVTX:
            attempt(remove_if_empty, path)
    os.close(held)
