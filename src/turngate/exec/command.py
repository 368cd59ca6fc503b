"""What to run, as a caller gives it and as the guardian gets it."""

import errno
import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from turngate.exec.outside.programs import Search
from turngate.exec.repositories.disarm_later import ReachNote
from turngate.exec.sandbox.layout import Layout
from turngate.exec.sandbox.policy import Sandbox
from turngate.network.loopback import Loopback


@dataclass(frozen=True)
class Command:
    """A program to start, with its folder, its variables and its sandbox."""

    argv: Sequence[str]
    cwd: str | Path
    env: Mapping[str, str]
    sandbox: Sandbox | None = None
    loopback: Callable[[], Awaitable[Loopback | None]] | None = None
    """Under bubblewrap: gives the network to join. Without one, it gets a loopback of its own."""
    tty: tuple[int, int] | None = None
    """Rows and columns. A terminal always takes input, and all its output is stdout."""
    stdin: bool = False
    merge_stderr: bool = False
    search: Search = "safe"
    """With no sandbox: what becomes of the PATH's exposed folders, which programs.py defines.

    "installed" drops them, "safe" puts them last, and "keep python" spares an active environment.
    All three keep git from bare repositories, and "installed" from all that a command could make.
    """
    wrap: "Wrap | None" = None
    """Decides what to start for it, such as a container, in place of bubblewrap."""
    warn: Callable[[str], None] | None = None
    """Tells the user what was disarmed after it. Without it, the log does."""

    @property
    def absolute_cwd(self) -> str:
        """Its folder as a full path, with any links left in."""
        return str(Path(self.cwd).absolute())

    def check(self) -> None:
        """Raise OSError if it cannot be passed on. In bubblewrap's options, NUL starts another."""
        words = [*self.argv, os.fspath(self.cwd), *self.env, *self.env.values()]
        if not (self.argv and self.argv[0]):
            raise OSError(errno.EINVAL, "the command is empty")
        if any("\0" in word for word in words):
            raise OSError(errno.EINVAL, "a command, its folder and its environment cannot hold NUL")
        if any(not name or "=" in name for name in self.env):
            raise OSError(errno.EINVAL, "a variable's name cannot be empty or hold '='")


class OwnMount(NamedTuple):
    """A file system that each command gets anew."""

    path: str
    kind: str
    kept: tuple[str, ...] = ()
    """The template's mounts and links directly below it, which are carried over."""


class Bubblewrap(NamedTuple):
    """How to build a template, and from that the sandbox of each command."""

    argv: tuple[str, ...]
    """It writes a byte from among the mounts, and stays there until its input ends."""
    files: tuple[bytes | str, ...]
    """What it finds on descriptors 3 and up: these bytes, or the file at this path."""
    writable: tuple[str, ...]
    seccomp: bytes
    own_mounts: tuple[OwnMount, ...]
    has_own_network: bool = False
    mount_points: tuple[tuple[str, bool], ...] = ()
    """The host's paths that it mounts, each with whether it would create one that has vanished."""
    stand_ins: tuple[str, ...] = ()
    """The placeholders to make read-only. That waits for the order, before which none exists."""
    sealed: tuple[str, ...] = ()
    """The protected paths in writable folders. A command is ended if it could write one."""


class Launch(NamedTuple):
    """What the guardian starts for a command."""

    argv: Sequence[str]
    env: Mapping[str, str]
    bubblewrap: Bubblewrap | None = None
    layout: Layout | None = None
    """The rules of its sandbox, if it has one."""
    locks: Sequence[str] = ()
    """Files on which its keeper holds a shared lock until all of it has ended."""
    note: ReachNote | None = None
    """If it can write: one more such file, which says where, in case the server dies."""
    cleanup: Sequence[str] = ()
    """A command that its keeper runs when all of it has ended, even if the server has died."""


Wrap = Callable[[Sandbox | None, Callable[[], Collection[Layout]]], Launch]
"""Takes a command's sandbox, and a way to get those of the commands that run. It may block."""
