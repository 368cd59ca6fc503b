"""What is owed for each command that can write: to disarm the repositories that it has made."""

import logging
import os
from collections.abc import Callable, Sequence

from turngate.exec.command import Command, Launch
from turngate.exec.repositories.disarm import Reach, disarm_repositories
from turngate.exec.repositories.disarm_later import ReachNote, ReachNotes
from turngate.exec.repositories.git_settings import user_git_files
from turngate.exec.repositories.sweeps import Ended, Sweeps, needs_sweep
from turngate.filesystem import Filesystem
from turngate.runtime import Supervisor
from turngate.user_home import user_home

log = logging.getLogger(__name__)


class Aftermath:
    """Notes what each of a launcher's commands can reach, and disarms there when it has ended."""

    def __init__(
        self, tasks: Supervisor, folder: str, trusted: Callable[[], Sequence[str]]
    ) -> None:
        """`trusted` gives the folders that the user trusts by now."""
        self.notes = ReachNotes(folder)
        self.sweeps = Sweeps(tasks, self.notes)
        self._trusted = trusted

    def note(self, command: Command, launch: Launch) -> ReachNote:
        """The note for a command's keeper to hold, in case the server dies. It blocks."""
        return self.notes.new(self._reach(command, launch))

    async def disarm(
        self, command: Command, launch: Launch, filesystem: Filesystem, *, is_last: bool
    ) -> None:
        """Disarm for a command that has a note. It `is_last` if no background job is left."""
        assert launch.note
        note = launch.note.path
        warn = command.warn or log.warning

        def work() -> tuple[str, Ended | None]:
            reach = self._reach(command, launch)
            warning = disarm_repositories(reach)
            if is_last and needs_sweep(reach):
                return warning, Ended(reach, note, warn)
            if is_last:
                self.notes.remove(note)
            return warning, None

        warning, unswept = await filesystem.run(work)
        if warning:
            warn(warning)
        if unswept:
            self.sweeps.add(unswept, filesystem)

    def _reach(self, command: Command, launch: Launch) -> Reach:
        sandbox = command.sandbox
        assert sandbox
        assert launch.layout
        home = user_home(sandbox.environ)
        return Reach(
            roots=[*{*launch.layout.roots}.difference(map(os.path.realpath, sandbox.scratch))],
            rules=launch.layout.rules,
            trusted=[*sandbox.trusted_projects, *self._trusted()],
            home=home,
            git_files=user_git_files(sandbox.environ, home),
            since_ns=launch.layout.made_ns,
        )
