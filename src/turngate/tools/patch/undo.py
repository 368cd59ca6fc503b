"""Takes back a patch that failed or whose server died, and nothing that anyone else has done.

A file is put back only if it is exactly what the patch wrote. Each step can be taken twice, so
undoing may itself be cut short.
"""

import contextlib
import errno
import os
from pathlib import Path

from turngate.disk import replace_file
from turngate.text import encodable
from turngate.tools.patch.entries import Entries, FileState
from turngate.tools.patch.journal import PatchJournal

_NO_LONGER_A_FOLDER = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_FILES_NAMED = 10


def undo(journal: PatchJournal, entries: Entries) -> str:
    """Undoes a patch. Returns sentences about any file that is not as it was before."""
    changed: list[Path] = []
    failed: list[Path] = []
    cause = ""
    for path in reversed(journal.before):
        try:
            if not _take_back(path, journal, entries):
                changed.append(path)
                _keep_old_content(path, journal)
        except OSError as error:
            failed.append(path)
            cause = error.strerror or cause
    for folder in reversed(journal.new_folders):
        with contextlib.suppress(OSError):  # one that holds someone else's files stays
            entries.remove_folder(folder)
    if not failed:
        try:
            entries.sync()
            journal.remove()
        except OSError as error:
            failed.append(journal.path)
            cause = error.strerror or cause
    remarks = []
    if changed:
        remarks.append(
            f"The patch was undone, but for what changed meanwhile and stays as it is:"
            f" {name_files(changed[::-1], _FILES_NAMED)}."
        )
    if _kept_folder(journal).exists():
        remarks.append(f"The content from before the patch is in {_kept_folder(journal)}.")
    if failed:
        remarks.append(
            f"Undoing failed for {name_files(failed, _FILES_NAMED)}: {cause}. It is tried again"
            f" before each turn, until it works or {journal.path} is removed."
        )
    return encodable(" ".join(remarks))


def _take_back(path: Path, journal: PatchJournal, entries: Entries) -> bool:
    """Puts one file back. Returns False if it has to stay, since someone else has changed it."""
    before = journal.before[path]
    draft = path.with_name(journal.draft_name(path))
    backup = path.with_name(journal.backup_name(path))
    try:
        entries.remove(draft)
        restored = True
        if path in journal.swaps and entries.matches(path, journal.swaps[path]):
            _restore(path, before, backup=backup, entries=entries)
        elif path in journal.swaps:
            restored = entries.holds(path, before)
        entries.remove(backup)
    except OSError as error:
        if error.errno not in _NO_LONGER_A_FOLDER:
            raise
        return path not in journal.swaps or before is None
    return restored


def _restore(path: Path, before: FileState | None, *, backup: Path, entries: Entries) -> None:
    if before is None:
        entries.remove(path)
        return
    if not entries.holds(backup, before):  # anyone who can write the folder can change it
        entries.remove(backup)
        entries.create(backup, before, like=path)
    entries.replace(path, backup.name)


def _keep_old_content(path: Path, journal: PatchJournal) -> None:
    """Saves what could not be put back, since a move that is undone may leave no other copy."""
    if before := journal.before[path]:
        copy = _kept_folder(journal) / path.relative_to(path.anchor)
        os.makedirs(copy.parent, mode=0o700, exist_ok=True)
        replace_file(copy, before.data, 0o600)


def _kept_folder(journal: PatchJournal) -> Path:
    return journal.path.parent.with_name("before-patches") / journal.path.stem


def name_files(paths: list[Path], most: int) -> str:
    more = f" and {len(paths) - most} more" if len(paths) > most else ""
    return ", ".join(map(str, paths[:most])) + more
