"""A plan carried out wholly or not at all: stage every file, then swap each in by rename.

All work is relative to folder descriptors, so a folder swapped for a symlink redirects nothing.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable
from functools import partial
from pathlib import Path

from turngate.text import encodable
from turngate.tools.patch.disk import FOLDER_FLAGS, Edit, open_folder, read_entry
from turngate.tools.patch.parse import PatchError
from turngate.tools.patch.plan import PatchPlan


def apply_plan(plan: PatchPlan) -> None:
    """Raises `PatchError`, with every file as it was, if any part cannot be done."""
    with contextlib.ExitStack() as descriptors:
        change = _Transaction(descriptors)
        try:
            for path in plan.new_folders:
                change.make_folder(path)
            staged = {}
            for path, edit in plan.edits.items():
                change.check(path, edit)
                staged[path] = change.stage(path, edit)
            for path, edit in plan.edits.items():
                change.check(path, edit)  # again, since staging waits for the disk
                change.swap(path, edit, staged[path])
        except BaseException as error:
            outcome = change.roll_back()
            if isinstance(error, OSError):
                raise PatchError(
                    f"Cannot write {encodable(path)}: {error.strerror}. {outcome}"
                ) from None
            if isinstance(error, PatchError):
                raise PatchError(f"{error} {outcome}") from None
            raise
        change.drop_backups()


class _Transaction:
    def __init__(self, descriptors: contextlib.ExitStack) -> None:
        self._descriptors = descriptors
        self._folders: dict[Path, int] = {}
        self._undo: list[tuple[Path, Callable[[], None]]] = []
        self._backups: list[tuple[int, str]] = []

    def make_folder(self, path: Path) -> None:
        parent = self._folder(path.parent)
        with contextlib.suppress(FileExistsError):
            os.mkdir(path.name, dir_fd=parent)
            self._undo.append((path, partial(os.rmdir, path.name, dir_fd=parent)))
        self._hold(path, os.open(path.name, FOLDER_FLAGS, dir_fd=parent))

    def check(self, path: Path, edit: Edit) -> None:
        if read_entry(self._folder(path.parent), path) != edit.before:
            raise PatchError(f"{encodable(path)} changed meanwhile. Read it and write a new patch.")

    def stage(self, path: Path, edit: Edit) -> str | None:
        if edit.after is None:
            return None
        folder, name, mode = self._folder(path.parent), _spare_name(), edit.after.mode
        rewrite = edit.before and not edit.before.is_link
        # A rename would get past the file's own write protection.
        if rewrite and not os.access(path.name, os.W_OK, dir_fd=folder):
            raise OSError(errno.EACCES, "the file is read-only")
        opener = partial(os.open, mode=0o666 if mode is None else 0o600, dir_fd=folder)
        with open(name, "xb", opener=opener) as file:
            self._undo.append((path.with_name(name), partial(_remove, folder, name)))
            file.write(edit.after.data)
            file.flush()
            if rewrite:
                status = os.lstat(path.name, dir_fd=folder)
                for owner in (-1, status.st_uid):  # anyone may keep a group; only root an owner
                    with contextlib.suppress(OSError):
                        os.fchown(file.fileno(), owner, status.st_gid)
            if mode is not None and mode != os.fstat(file.fileno()).st_mode:
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
            os.fsync(file.fileno())
        return name

    def swap(self, path: Path, edit: Edit, staged: str | None) -> None:
        folder, backup = self._folder(path.parent), _spare_name()
        if edit.before:
            # A second link leaves no moment without the file; not every file system has them.
            if not (staged and _link(folder, path.name, backup)):
                _rename(folder, path.name, backup)
            self._backups.append((folder, backup))
            self._undo.append((path, partial(_restore, folder, backup, path.name)))
        if staged:
            _rename(folder, staged, path.name)
            if not edit.before:
                self._undo.append((path, partial(_remove, folder, path.name)))

    def roll_back(self) -> str:
        failed: list[Path] = []
        for path, undo in reversed(self._undo):
            try:
                undo()
            except OSError:
                failed.append(path)
        if failed:
            names = ", ".join(map(encodable, failed))
            return f"Undoing failed too for {names}. Old content is beside each, in .turngate-*."
        return "No file was changed."

    def drop_backups(self) -> None:
        for folder, name in self._backups:
            with contextlib.suppress(OSError):  # the patch is in, and must be reported as such
                os.unlink(name, dir_fd=folder)

    def _folder(self, path: Path) -> int:
        if path not in self._folders:
            self._hold(path, open_folder(path))
        return self._folders[path]

    def _hold(self, path: Path, descriptor: int) -> None:
        self._descriptors.callback(os.close, descriptor)
        self._folders[path] = descriptor


def _spare_name() -> str:
    return f".turngate-{os.urandom(8).hex()}"


def _link(folder: int, name: str, second_name: str) -> bool:
    try:
        os.link(name, second_name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
    except OSError:
        return False
    return True


def _rename(folder: int, name: str, new_name: str) -> None:
    os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=folder)


def _restore(folder: int, backup: str, name: str) -> None:
    _rename(folder, backup, name)
    _remove(folder, backup)  # renaming one link of a file onto another leaves both


def _remove(folder: int, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)
