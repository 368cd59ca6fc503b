"""The record from which a patch is undone if its server dies.

A journal is a file of JSON lines in the private state folder. It is on disk before the patch
touches anything, and the patch counts as applied once it is removed. Its server keeps it locked.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from turngate.disk import locked, sync_folder
from turngate.tools.patch.entries import FileState, Fingerprint

SUFFIX = ".journal"
_LOCK_SECONDS = 10


class NewFolder(msgspec.Struct, tag=True):
    """The patch will make this folder."""

    path: bytes


class OldFile(msgspec.Struct, tag=True):
    """The patch will change this file, whose state was `before`."""

    path: bytes
    before: FileState | None


class Swap(msgspec.Struct, tag=True):
    """The patch is about to put `after` at this path. Anything else there is not its work."""

    path: bytes
    after: Fingerprint | None


Record = NewFolder | OldFile | Swap


class PatchJournal:
    """One patch's journal, open and locked, with all that it says."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self.new_folders: list[Path] = []
        self.before: dict[Path, FileState | None] = {}
        self.swaps: dict[Path, Fingerprint | None] = {}
        self._descriptor = descriptor
        self._numbers: dict[Path, int] = {}

    def load(self) -> None:
        with open(self._descriptor, "rb", closefd=False) as file:
            for line in file:
                if line.endswith(b"\n"):  # else it was cut short, and so never acted on
                    self._note(msgspec.json.decode(line, type=Record))

    def append(self, records: Iterable[Record]) -> None:
        with open(self._descriptor, "ab", closefd=False) as file:
            for record in records:
                self._note(record)
                file.write(msgspec.json.encode(record) + b"\n")
        os.fsync(self._descriptor)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        sync_folder(self.path.parent)

    def draft_name(self, path: Path) -> str:
        """The name beside a file under which its next content waits."""
        return f".turngate-{self.path.stem}-{self._numbers[path]}"

    def backup_name(self, path: Path) -> str:
        """The name beside a file under which the old one lives on until the patch ends."""
        return f"{self.draft_name(path)}-old"

    def _note(self, record: Record) -> None:
        path = Path(os.fsdecode(record.path))
        match record:
            case NewFolder():
                self.new_folders.append(path)
            case OldFile():
                self._numbers[path] = len(self.before)
                self.before[path] = record.before
            case Swap():
                self.swaps[path] = record.after


@contextlib.contextmanager
def new_journal(folder: Path) -> Iterator[PatchJournal]:
    if not folder.is_dir():
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder.parent)
    path = folder / f"{os.urandom(8).hex()}{SUFFIX}"
    with locked(path, seconds=_LOCK_SECONDS) as descriptor:
        yield PatchJournal(path, descriptor)


@contextlib.contextmanager
def abandoned_journal(path: Path) -> Iterator[PatchJournal]:
    """Opens the journal of a server that died. Raises `TimeoutError` if that server is alive."""
    with locked(path, os.O_RDWR, seconds=0) as descriptor:
        journal = PatchJournal(path, descriptor)
        journal.load()
        yield journal
