"""Undoes the patches that dead servers on this home left unfinished."""

import asyncio
import contextlib
import logging
import os
from collections import deque
from collections.abc import Callable
from pathlib import Path

import msgspec

from turngate.disk import locked
from turngate.filesystem import WHOLE_MACHINE, Filesystem
from turngate.text import encodable
from turngate.tools.patch.entries import Entries
from turngate.tools.patch.journal import SUFFIX, abandoned_journal
from turngate.tools.patch.undo import name_files, undo
from turngate.turns.errors import TurnFailedError

_WAIT_SECONDS = 60
_NOTICES_KEPT = 20
log = logging.getLogger(__name__)


class PatchRecovery:
    """Runs the recovery for one server, and keeps its notices until a turn can show them."""

    def __init__(self, journals: Path, filesystem: Filesystem = WHOLE_MACHINE) -> None:
        self._filesystem = filesystem
        self.journals = journals
        self._running = asyncio.Lock()
        self._untold: deque[str] = deque(maxlen=_NOTICES_KEPT)

    async def at_start(self) -> None:
        try:
            await self._run()
        except TurnFailedError as error:
            log.warning("%s", error)

    async def before_work(self, warn: Callable[[str], None]) -> None:
        """Returns once no dead server's patch is half applied, or being undone."""
        await self._run()
        while self._untold:
            warn(self._untold.popleft())

    async def _run(self) -> None:
        # Every turn asks, and a look at one empty folder costs far less than a thread would.
        with self._filesystem.entered():
            has_journals = _has_journals(self.journals)
        if not (has_journals or self._running.locked()):
            return
        async with self._running:
            try:
                notices = await self._filesystem.run(recover_patches, self.journals)
            except OSError as error:
                raise TurnFailedError(f"cannot undo an unfinished patch: {error}") from None
            for notice in notices:
                log.warning("%s", notice)
            self._untold += notices


def _has_journals(folder: Path) -> bool:
    try:
        return bool(os.listdir(folder))
    except OSError:
        return False


def recover_patches(journals: Path) -> list[str]:
    """Undoes each abandoned journal's patch, and returns what to tell the user. It blocks."""
    # Recoveries take turns, so a journal that is locked is a live patch and not half undone.
    with locked(journals.with_suffix(".lock"), seconds=_WAIT_SECONDS):
        notices = map(_recover, sorted(journals.glob(f"*{SUFFIX}")))
        return [encodable(notice) for notice in notices if notice]


def _recover(path: Path) -> str | None:
    try:
        with abandoned_journal(path) as journal, contextlib.closing(Entries()) as entries:
            remarks = undo(journal, entries) or "The patch was undone."
    except (TimeoutError, FileNotFoundError):  # it is live, or has just ended
        return None
    except (OSError, msgspec.DecodeError) as error:
        return f"Cannot read {path}, the journal of an unfinished patch: {error}."
    if not journal.before:
        return None
    return f"A server stopped during a patch to {name_files(list(journal.before), 1)}. {remarks}"
