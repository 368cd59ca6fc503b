"""Copies, compares and removes the files of a worktree. All of it blocks.

Commands may be at work in the parent's files and in the child's, so no link there is followed.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from turngate.config.worktrees import WorktreeFolder
from turngate.disk import sync_folder
from turngate.libc import c_function
from turngate.tools.patch import Entries, FileState
from turngate.turns.errors import ToolError

MOST_FILES = 200_000
MOST_BYTES = 2 << 30
_BLOCK_BYTES = 1 << 20
_CACHES = frozenset(["__pycache__", "node_modules"])
_CACHE_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg")


def copy_files(
    source: Path, names: Iterable[str], folder: WorktreeFolder, may_read: Callable[[Path], bool]
) -> None:
    """Fill a worktree and its base with those of these files that may be read."""
    found = {name: status for name in names if (status := _status(source / name))}
    if len(found) > MOST_FILES or sum(each.st_size for each in found.values()) > MOST_BYTES:
        raise ToolError(
            f"A worktree can hold {MOST_FILES} files and {MOST_BYTES >> 30} GiB, and the repository"
            " has more. Spawn without one."
        )
    folder.base.mkdir()
    for name, status in found.items():
        if may_read(source / name):
            for top in (folder.base, folder.tree):
                (top / name).parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError, PermissionError):
                _copy(source / name, status.st_mode, folder.base / name)
                shutil.copy(folder.base / name, folder.tree / name, follow_symlinks=False)
    _sync_disk(folder.path)  # or a power cut could leave empty files, which look like edits
    folder.source.symlink_to(source)
    sync_folder(folder.path)


def changed_names(folder: WorktreeFolder) -> tuple[list[str], list[str]]:
    """The files that were changed or deleted, and the new ones."""
    old = set(_walk(folder.base))
    changed = [name for name in old if not _is_same(folder.base / name, folder.tree / name)]
    return sorted(changed), sorted({*_walk(folder.tree)} - old - {".git"})


def in_no_cache(tree: Path, names: Iterable[str]) -> list[str]:
    """Those of these files that lie in no folder which a tool can make again."""
    paths = {name: Path(name).parents[:-1] for name in names}
    caches = {
        each
        for each in {above for parents in paths.values() for above in parents}
        if each.name in _CACHES or any(os.path.lexists(tree / each / mark) for mark in _CACHE_MARKS)
    }
    return [name for name, parents in paths.items() if caches.isdisjoint(parents)]


def read_state(path: Path) -> FileState | None:
    """The file or link at a path, if there is one. Raises `PatchError` if it is too large."""
    with contextlib.closing(Entries()) as entries:
        return entries.read(path) if _status(path) else None


def record_taken(folder: WorktreeFolder, states: dict[str, FileState | None]) -> None:
    """Move these files of the base on to what the parent now has of them."""
    draft = folder.path / "draft"
    for name in sorted(states, key=lambda each: bool(states[each])):
        path = folder.base / name
        if not (state := states[name]):
            path.unlink(missing_ok=True)
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        with contextlib.closing(Entries()) as entries:
            entries.create(draft, state, like=None)
        draft.replace(path)


def remove(folder: WorktreeFolder) -> None:
    """Remove a worktree. Its link goes first: half of one would look like deleted files."""
    if folder.source.is_symlink():
        folder.source.unlink()
        sync_folder(folder.path)
    shutil.rmtree(folder.path, ignore_errors=True)


def _status(path: Path) -> os.stat_result | None:
    """The status of a file or link that no link leads to. None for anything else."""
    try:
        with contextlib.closing(Entries()) as entries:
            status = entries.status(path)
    except NotADirectoryError:
        return None
    is_file = status and (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode))
    is_stand_in = status and status.st_mode & stat.S_ISVTX and not status.st_size  # a sandbox's
    return status if is_file and not is_stand_in else None


def _copy(path: Path, mode: int, copy: Path) -> None:
    with contextlib.closing(Entries()) as entries:
        if not stat.S_ISLNK(mode):
            with entries.open(path) as original, copy.open("xb") as file:
                shutil.copyfileobj(original, file)
            copy.chmod(mode & 0o777)
        elif (link := entries.read(path)) and link.is_link:
            os.symlink(link.data, copy)


def _walk(top: Path) -> Iterator[str]:
    """The files and links below a folder. One that cannot be listed raises, as it may hold work."""
    folders = [""]
    while folders:
        above = folders.pop()
        with os.scandir(top / above) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{above}{entry.name}/")
                elif _status(Path(entry.path)):
                    yield above + entry.name


def _is_same(old: Path, new: Path) -> bool:
    before = old.lstat()
    after = _status(new)
    if not after or (before.st_mode, before.st_size) != (after.st_mode, after.st_size):
        return False
    with contextlib.closing(Entries()) as entries:
        if stat.S_ISLNK(before.st_mode):
            return entries.read(old) == entries.read(new)
        with old.open("rb") as first, entries.open(new) as second:
            while (block := first.read(_BLOCK_BYTES)) == second.read(_BLOCK_BYTES):
                if not block:
                    return True
    return False


def _sync_disk(folder: Path) -> None:
    """One call for the whole file system, since one for each file would take minutes."""
    syncfs = c_function("syncfs")
    assert syncfs  # every C library for Linux has it
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        syncfs(descriptor)
    finally:
        os.close(descriptor)
