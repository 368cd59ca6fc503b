"""Quick looks at the disk, for what is worked out before each command. All of it blocks.

Paths are strings here, since `pathlib` would take longer than the system calls. A layout is kept
while its looks hold (see looks.py), so it asks here rather than `os.path`.
"""

import contextlib
import errno
import fnmatch
import functools
import os
import stat
import time
from collections.abc import Callable, Container, Iterator
from typing import BinaryIO, NamedTuple, TypeVar, TypeVarTuple

from turngate.exec.looks import look
from turngate.filesystem import path_of

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
Stamp = tuple[int, ...]

MAX_SETTINGS_BYTES = 256 << 10
_CLOCK_TICK_NS = 20_000_000
_MOST_LINKS = 40


class FolderEntries(NamedTuple):
    """The names in a folder, by kind. `files` has all that is neither a folder nor a link."""

    folders: list[str]
    files: list[str]
    links: list[str]

    @property
    def names(self) -> list[str]:
        return [*self.folders, *self.files, *self.links]


_realpath: Callable[[str], str] = look(os.path.realpath)
abspath: Callable[[str], str] = look(os.path.abspath)
access: Callable[[str, int], bool] = look(os.access)


@look
def identity(path: str) -> tuple[int, ...] | None:
    """The mode, inode and device of what a path leads to, if anything."""
    try:
        return os.stat(path)[:3]
    except (OSError, ValueError):
        return None


@look
def entry(path: str) -> tuple[int, str]:
    """The mode of a name itself, or 0 if there is none, and its target if it is a link."""
    try:
        mode = os.lstat(path).st_mode
        return mode, os.readlink(path) if stat.S_ISLNK(mode) else ""
    except (OSError, ValueError):
        return 0, ""


def mode_of(path: str) -> int:
    """The mode of what a path leads to, or 0 if there is nothing."""
    mode, target = entry(path)
    return (identity(path) or (0,))[0] if target else mode


def exists(path: str) -> bool:
    return bool(mode_of(path))


def lexists(path: str) -> bool:
    return bool(entry(path)[0])


def isdir(path: str) -> bool:
    return stat.S_ISDIR(mode_of(path))


def isfile(path: str) -> bool:
    return stat.S_ISREG(mode_of(path))


def islink(path: str) -> bool:
    return bool(entry(path)[1])


def realpath(path: str) -> str:
    """A path with its links resolved. Most have none, which other looks have shown already."""
    is_plain = path.startswith("/") and "//" not in path and os.path.normpath(path) == path
    return path if is_plain and not any(map(islink, lineage(path))) else _realpath(path)


@look
def stamp(path: str) -> Stamp | None:
    """A value that differs after any change to the file or folder. None if there is none.

    It names the device, since each of a team's users has a /tmp with the same paths and inodes.
    """
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    # What changed within this tick of the clock can change again and keep its time.
    now = time.time_ns()
    unsettled = now if abs(now - status.st_ctime_ns) < _CLOCK_TICK_NS else 0
    return status.st_ino, status.st_ctime_ns, status.st_size, status.st_dev, unsettled


def is_unchanged(path: str, old: Stamp | None) -> bool:
    """Whether a path still has this stamp. It is quicker than taking a new one."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return False
    return (status.st_ino, status.st_ctime_ns, status.st_size, status.st_dev, 0) == old


def is_unlistable(folder: str) -> bool:
    """Whether a folder can be entered, but does not tell what it holds."""
    return not os.access(folder, os.R_OK) and os.access(folder, os.X_OK)


def keep_latest(most: int) -> Callable[[Callable[[*Arguments], T]], Callable[[*Arguments], T]]:
    """As `lru_cache`, for a function whose last argument has the stamps of what it reads.

    A result for new stamps takes the place of the one before, which nobody will ask for again.
    """

    def decorate(read: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
        @functools.lru_cache(most)
        def latest(*_all_but_the_stamps: object) -> list[tuple[object, T]]:
            return []

        def cached(*arguments: *Arguments) -> T:
            *subject, stamps = [*arguments]
            kept = latest(*subject)
            if kept and (last := kept[0])[0] == stamps:
                return last[1]
            result = read(*arguments)
            kept[:] = [(stamps, result)]
            return result

        return cached

    return decorate


def until_changed(read: Callable[[str], T]) -> Callable[[str], T]:
    """Decorate a function of one path, so that it runs again only when that path has changed."""
    cached = keep_latest(4096)(lambda path, _stamp: read(path))
    return look(lambda path: cached(path, stamp(path)))


@look
def list_folder(folder: str) -> FolderEntries:
    """What a folder holds, or nothing if it cannot be read."""
    found = FolderEntries([], [], [])
    try:
        with os.scandir(folder) as entries:
            for each in entries:
                if each.is_symlink():
                    found.links.append(each.name)
                else:
                    (found.folders if each.is_dir() else found.files).append(each.name)
    except (OSError, ValueError):
        pass
    return found


listing = until_changed(list_folder)


def matching(folder: str, pattern: str) -> list[str]:
    """The paths in a folder whose names fit a pattern."""
    return [f"{folder}/{name}" for name in fnmatch.filter(listing(folder).names, pattern)]


@until_changed
def outward_links(folder: str) -> dict[str, str]:
    """The links of a folder that lead neither within it nor into the system, and where to."""
    links = (f"{folder}/{name}" for name in listing(folder).links)
    real_folder = functools.cache(os.path.realpath)
    targets = {link: _end_of(link, real_folder) for link in links}
    inward = (f"{folder}/", "/usr/", "/etc/", "/nix/")
    return {link: target for link, target in targets.items() if not target.startswith(inward)}


def _end_of(link: str, real_folder: Callable[[str], str]) -> str:
    """As `os.path.realpath`, for many links that lead through few folders, as in /usr/bin."""
    path = link
    for _ in range(_MOST_LINKS):
        folder, _, name = path.rpartition("/")
        folder = real_folder(folder or "/")
        path = f"{folder.rstrip('/')}/{name}"
        try:
            target = os.readlink(path)
        except OSError:
            return os.path.normpath(path)
        path = target if target[0] == "/" else f"{folder}/{target}"
    return os.path.realpath(link)


@look
def read_settings(path: str) -> str:
    """The start of a regular file, one byte past the limit if it is larger. Else nothing."""
    if not os.path.isfile(path):
        return ""
    try:
        # It may have become a pipe since, which must not hang the thread.
        with open(path, "rb", opener=_open_at_once) as file:
            return os.fsdecode(file.read(MAX_SETTINGS_BYTES + 1) or b"")
    except OSError:
        return ""


def read_resolved(real_path: str, limit: int) -> bytes:
    """Up to `limit` bytes of a file, as `open_resolved` finds it."""
    with open_resolved(real_path) as file:
        return file.read(limit)


@contextlib.contextmanager
def open_resolved(real_path: str) -> Iterator[BinaryIO]:
    """Open a regular file whose path was resolved and checked a moment ago.

    A sandboxed command may have put a link in its place since, which raises OSError.
    """
    with open(real_path, "rb", opener=_open_at_once) as file:
        if path_of(file.fileno()) != real_path:
            raise OSError(errno.ESTALE, "it changed while it was read", real_path)
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError(errno.EINVAL, "it is not a regular file", real_path)
        yield file


def _open_at_once(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


def lineage(path: str) -> Iterator[str]:
    """An absolute path, then each folder above it."""
    while path != "/":
        yield path
        path = path.rpartition("/")[0] or "/"
    yield "/"


def is_within(path: str, folders: Container[str]) -> bool:
    """Whether an absolute path is one of these, or lies below one."""
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return bool(path) or "/" in folders


def resolve(path: str, folders: dict[str, str]) -> str:
    """Resolve a path like `os.path.realpath`, but quicker: `folders` caches the real folders."""
    folder, _, name = path.rpartition("/")
    if name in ("", ".", "..") or path[0] != "/" or islink(path):
        return realpath(path)
    if folder not in folders:
        folders[folder] = resolve(folder or "/", folders)
    return f"{folders[folder].rstrip('/')}/{name}"


def steps(path: str) -> Iterator[tuple[str, bool]]:
    """Each name that the kernel passes on the way to `path`, and whether it is a link.

    The way ends at the first name that is missing or no folder.
    """
    here = "/"
    ahead = path.split("/")
    links = 0
    while ahead and links < _MOST_LINKS:
        name = ahead.pop(0)
        if name in ("", "."):
            continue
        step = os.path.dirname(here) if name == ".." else f"{here.rstrip('/')}/{name}"
        mode, target = entry(step)
        yield step, bool(target)
        if target:
            here = "/" if target.startswith("/") else here
            ahead[:0] = target.split("/")
            links += 1
        elif stat.S_ISDIR(mode):
            here = step
        else:
            return
