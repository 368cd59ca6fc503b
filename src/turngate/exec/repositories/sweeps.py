"""Finishes the search for a command's repositories in the background.

The search before a command's end passes over large `node_modules` and the like, since no command
should wait for those. The command's note stays until they are searched, which covers a crash.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NamedTuple

from turngate.exec.repositories.disarm import Reach, disarm_repositories, passed_over
from turngate.exec.repositories.disarm_later import ReachNotes
from turngate.exec.tree_index import project_index
from turngate.filesystem import Filesystem
from turngate.runtime import Supervisor

_GATHERING_SECONDS = 1


class Ended(NamedTuple):
    """A command that could write, and of which no process is left."""

    reach: Reach
    note: str
    warn: Callable[[str], None]


def needs_sweep(reach: Reach) -> bool:
    """Whether the search after a command has passed over any folder."""
    return any(project_index(root).needs_sweep for root in reach.roots)


class Sweeps:
    """Runs one search for all the commands that end within a second."""

    def __init__(self, tasks: Supervisor, notes: ReachNotes) -> None:
        self._tasks = tasks
        self._notes = notes
        self._waiting: list[Ended] = []
        self._is_hurried = asyncio.Event()
        self._one_at_a_time = asyncio.Lock()

    def add(self, command: Ended, filesystem: Filesystem) -> None:
        if not self._waiting:
            self._tasks.spawn("search for repositories", self._sweep_soon(filesystem))
        self._waiting.append(command)

    def hurry(self) -> None:
        """Wait for no more commands, since the server is closing."""
        self._is_hurried.set()

    async def _sweep_soon(self, filesystem: Filesystem) -> None:
        async with self._one_at_a_time:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_hurried.wait(), _GATHERING_SECONDS)
            commands = self._waiting
            self._waiting = []
            warnings = await filesystem.run(self._sweep, commands)
        for command, warning in zip(commands, warnings, strict=True):
            if warning:
                command.warn(warning)

    def _sweep(self, commands: list[Ended]) -> list[str]:
        found = passed_over([command.reach for command in commands])
        warnings = [disarm_repositories(command.reach, found) for command in commands]
        for command in commands:
            self._notes.remove(command.note)
        return warnings
