"""Disarms the repositories of commands whose server has died. It blocks.

Each command that can write has a note of its `Reach`, which its keeper writes and locks. The server
removes it once it has disarmed, so a note with no lock is owed. The guardian settles it when the
server is killed, and the next server does if the guardian died too, as in a power cut.
"""

import contextlib
import fcntl
import json
import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple

from turngate.exec.disk import list_folder
from turngate.exec.repositories.disarm import Reach, disarm_repositories, passed_over

log = logging.getLogger(__name__)

_PROGRAM = (
    "import sys; sys.path.append(sys.argv[1])"
    "; from turngate.exec.repositories.disarm_later import ReachNotes"
    "; ReachNotes(sys.argv[2]).settle()"
)


class ReachNote(NamedTuple):
    """A `Reach` as it is to be kept on disk."""

    path: str
    text: bytes


class ReachNotes:
    """The notes of the running commands of all servers of a home."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._is_settled = False

    def command(self) -> list[str]:
        """The program that settles the notes. It imports only from Python and turngate."""
        return [sys.executable, "-ISc", _PROGRAM, str(Path(__file__).parents[3]), self.folder]

    def new(self, reach: Reach) -> ReachNote:
        """A note for a keeper to write. The first one settles those of earlier servers."""
        if not (self._is_settled and os.path.isdir(self.folder)):
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            self.settle()
            self._is_settled = True
        return ReachNote(f"{self.folder}/{os.urandom(8).hex()}", json.dumps(reach).encode())

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)

    def settle(self) -> None:
        """Disarm for each command that has ended and still has a note."""
        for path in (f"{self.folder}/{name}" for name in list_folder(self.folder).files):
            with contextlib.suppress(FileNotFoundError, BlockingIOError), open(path) as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                with contextlib.suppress(json.JSONDecodeError):  # it died before the command ran
                    _disarm_all(Reach(*json.load(file)))
                self.remove(path)


def _disarm_all(reach: Reach) -> None:
    warnings = disarm_repositories(reach), disarm_repositories(reach, passed_over([reach]))
    for warning in filter(None, warnings):
        log.warning(warning)
