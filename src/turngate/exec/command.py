"""What to run."""

import errno
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from turngate.exec.sandbox import Sandbox


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: str | Path
    env: Mapping[str, str]
    sandbox: Sandbox | None = None
    tty: tuple[int, int] | None = None
    """Rows and columns. A terminal always takes input, and all its output is stdout."""
    stdin: bool = False
    merge_stderr: bool = False

    def check(self) -> None:
        """A NUL would end a word early, and in a sandbox's options start another."""
        words = [*self.argv, os.fspath(self.cwd), *self.env, *self.env.values()]
        if not (self.argv and self.argv[0]):
            raise OSError(errno.EINVAL, "the command is empty")
        if any("\0" in word for word in words):
            raise OSError(errno.EINVAL, "a command, its folder and its environment cannot hold NUL")
        if any(not name or "=" in name for name in self.env):
            raise OSError(errno.EINVAL, "a variable's name cannot be empty or hold '='")
