"""Keeps the store's files from other users, in any folder and under any umask. All of it blocks."""

import contextlib
import os
import stat
from pathlib import Path

from turngate.store.records import StoreError


def make_folder(folder: Path) -> None:
    """Makes a folder that is its owner's alone. One that exists is left as it is."""
    if not folder.is_dir():
        make_folder(folder.parent)
        with contextlib.suppress(FileExistsError):
            folder.mkdir(mode=0o700)
            restrict(folder, 0o700)


def make_file(path: Path) -> None:
    """Makes an empty file that is its owner's alone, unless there is one.

    It never opens a file that exists, since closing that would drop SQLite's locks on it.
    """
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        restrict(path, 0o600)


def restrict(path: Path, mode: int) -> None:
    """Gives a path that mode, if the path exists."""
    try:
        if stat.S_IMODE(path.stat().st_mode) != mode:
            path.chmod(mode)
    except FileNotFoundError:
        pass
    except PermissionError:
        raise StoreError(f"{path} cannot be made private; make this user its owner") from None
