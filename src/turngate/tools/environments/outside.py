"""A host's environment in the thread of a team's user."""

from collections.abc import Mapping
from pathlib import Path

from turngate.exec.command import Command
from turngate.exec.files import FileKind, FileStatus
from turngate.exec.team.enclosure import outside
from turngate.tools.environments.environment import Environment, RunningCommand
from turngate.tools.patch import PatchPlan


class CalledOutside:
    """Leaves the user's enclosure for each call, since a host's code expects the whole machine."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    async def spawn(self, command: Command) -> RunningCommand:
        return await self._environment.spawn(command)

    def stat(self, path: Path) -> FileStatus | None:
        with outside():
            return self._environment.stat(path)

    def read(self, path: Path, limit: int) -> bytes:
        with outside():
            return self._environment.read(path, limit)

    def list_folder(self, path: Path) -> Mapping[str, FileKind]:
        with outside():
            return self._environment.list_folder(path)

    def write(self, plan: PatchPlan) -> None:
        with outside():
            self._environment.write(plan)

    async def close(self) -> None:
        await self._environment.close()
