"""What an environment must do, and the default one. docs/environments.md is the contract."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from turngate.exec.command import Command
from turngate.exec.files import DiskFiles, Files
from turngate.exec.launcher import Launcher
from turngate.exec.process import Stream
from turngate.network.loopback import Loopback
from turngate.threads.settings import Settings
from turngate.tools.patch import PatchPlan, apply_plan


class RunningCommand(Protocol):
    """A command that an environment has started."""

    @property
    def pid(self) -> int:
        """The process id that clients are shown."""

    @property
    def gone(self) -> bool:
        """Whether the command has ended, and all that it started too."""

    async def read(self) -> tuple[Stream, bytes] | None:
        """The next output with its stream's name, or None once the command has ended."""

    async def write(self, data: bytes) -> None:
        """Type into the command. BrokenPipeError if it takes no input."""

    async def wait(self) -> int:
        """The exit code, which is 128 plus the signal if one ended it."""

    def close(self) -> None:
        """End the command and all that it started. It may be called again."""


class Environment(Files, Protocol):
    """Where a thread's commands run and its files are. The plain methods run in worker threads."""

    async def spawn(self, command: Command) -> RunningCommand:
        """Start a command within the limits of its `sandbox`. OSError if it cannot start."""

    def write(self, plan: PatchPlan) -> None:
        """Make all of a plan's `edits` or none. OSError if a file is no longer as `before`."""

    async def close(self) -> None:
        """Give up what the thread holds here. Its commands have been closed."""


NewEnvironment = Callable[[str, Settings], Environment]
"""Makes a host's environment from a thread's id and settings."""


class LocalEnvironment(DiskFiles):
    """The server's own machine, where bubblewrap confines commands and patches have a journal."""

    def __init__(self, launcher: Launcher, journals: Path) -> None:
        self._launcher = launcher
        self._journals = journals

    async def spawn(self, command: Command) -> RunningCommand:
        return await self._launcher.start(command)

    async def new_loopback(self) -> Loopback:
        """The private network of the thread's commands, on which the proxy is to listen."""
        return await self._launcher.new_loopback()

    def retire_loopback(self) -> None:
        """Keep later commands off the network of earlier ones. Here, `new_loopback` does that."""

    def write(self, plan: PatchPlan) -> None:
        apply_plan(plan, self._journals)

    async def close(self) -> None:
        """A thread holds nothing here but its commands."""
