"""Makes a folder aside and then swaps it in, so that nobody sees half of one. It blocks."""

import contextlib
import os
import shutil
import stat
import tempfile
import time
from pathlib import Path

import msgspec

from turngate.config.plugins import MANIFESTS, Plugin, inside
from turngate.libc import AT_FDCWD, c_function
from turngate.plugins.marketplace import Offer, checked_name

MAX_FILES = 50_000
MAX_BYTES = 1 << 30
_ABANDONED_SECONDS = 24 * 3600
_RENAME_EXCHANGE = 2


def make_stage(parent: Path) -> Path:
    """A new, empty folder. Those that a killed server left behind go first."""
    parent.mkdir(parents=True, exist_ok=True)
    for old in parent.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - old.lstat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(old)
    return Path(tempfile.mkdtemp(dir=parent))


def discard(folder: Path) -> None:
    """Remove a folder. It loses its name first, so that a reader finds all of it or none."""
    with contextlib.suppress(FileNotFoundError):
        doomed = folder.rename(folder.with_name(f".gone-{os.urandom(6).hex()}"))
        if doomed.is_symlink():
            doomed.unlink()
        else:
            shutil.rmtree(doomed, ignore_errors=True)


def swap_in(new: Path, target: Path) -> None:
    """Put `new` in the place of `target`. What was there ends up at `new`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if not os.path.lexists(target):
        new.rename(target)
        return
    exchange = c_function("renameat2")
    if exchange and not exchange(AT_FDCWD, bytes(new), AT_FDCWD, bytes(target), _RENAME_EXCHANGE):
        return
    old = target.rename(target.with_name(f".old-{os.urandom(6).hex()}"))  # NFS cannot exchange
    try:
        new.rename(target)
    except OSError:
        old.rename(target)
        raise
    old.rename(new)


def stage_plugin(offer: Offer, source: Path, boundary: Path, folder: Path) -> None:
    """Copy a plugin to `folder`/VERSION. A link is copied as its target, within `boundary`."""
    manifest = Plugin(offer.id, source, entry=offer.entry).manifest
    if manifest.problem:
        raise ValueError(f"{manifest.path}: {manifest.problem}")
    root = folder / checked_name(str(manifest.table.get("version") or "local"))
    _copy_tree(source, root, boundary)
    if not any((root / each).exists() for each in MANIFESTS):
        (file := root / MANIFESTS[0]).parent.mkdir(exist_ok=True)
        fields = {key: value for key, value in offer.entry.items() if key != "source"}
        file.write_bytes(msgspec.json.encode(fields))


def _copy_tree(source: Path, target: Path, boundary: Path) -> None:
    pending: list[tuple[Path, Path, tuple[int, ...]]] = [(source, target, ())]
    files = 0
    size = 0
    while pending:
        path, copy, above = pending.pop()
        if path.is_symlink() and not inside(boundary, str(path)):
            raise ValueError(f"{path} is a link that leads out of the marketplace; remove it")
        status = path.stat()
        files += 1
        size += status.st_size
        if files > MAX_FILES or size > MAX_BYTES:
            raise ValueError(f"a plugin has at most {MAX_FILES} files and {MAX_BYTES >> 20} MiB")
        if stat.S_ISREG(status.st_mode):
            shutil.copyfile(path, copy)
            copy.chmod(status.st_mode & 0o755 | 0o600)
        elif not stat.S_ISDIR(status.st_mode) or status.st_ino in above:
            raise ValueError(f"{path} is a special file, or a link to a folder above it")
        else:
            copy.mkdir(parents=True)
            inner = (each for each in path.iterdir() if each.name != ".git")
            pending += [(each, copy / each.name, (*above, status.st_ino)) for each in inner]
