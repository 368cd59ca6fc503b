"""The `podman` or `docker` command: finding it, and removing what it has made.

All that a thread has in containers bears one label and lies in one folder. A keeper removes both
when the server hangs up. If the keeper dies too, the next server finds the folder unlocked.
"""

import asyncio
import errno
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from turngate.disk import locked
from turngate.exec.command import Command, Launch
from turngate.exec.launcher import Launcher

LOCK = "lock"
PROGRAM = "engine"
"""The file in a thread's folder that names the program. It is written once the folder is locked."""

_ASK_SECONDS = 30
# A container that others have joined goes only after them, hence the passes.
_REMOVE = """
for pass in 1 2 3 4 5; do
    left=$("$1" ps -aq --filter "label=$2") || exit
    if [ -z "$left" ]; then chmod -R u+rwX "$3"; exec rm -rf "$3"; fi
    "$1" rm -f -v $left
done
"""


class Engine:
    """An installed engine, and the variables with which it runs."""

    def __init__(self, program: str, launcher: Launcher, environ: Mapping[str, str]) -> None:
        self.program = program
        self._launcher = launcher
        self._env = launcher.programs.safe_environment(environ, "/", "installed")

    @classmethod
    def find(cls, name: str | None, launcher: Launcher, environ: Mapping[str, str]) -> "Engine":
        """The engine of this name, or else either. It blocks, and raises OSError."""
        names = [name] if name else ["podman", "docker"]
        if program := next(filter(None, map(launcher.programs.find, names)), None):
            return cls(program, launcher, environ)
        problem = f"a container needs {' or '.join(names)}: install it on the server's PATH"
        raise OSError(errno.ENOENT, problem)

    async def ask(self, *arguments: str) -> str:
        """What a short command of the engine's prints. OSError if it fails."""
        command = Command([self.program, *arguments], "/", self._env, search="as given")
        done = await self._launcher.run(command, _ASK_SECONDS)
        if done.exit_code:
            raise OSError(errno.EIO, done.stderr.decode(errors="replace").strip())
        return done.stdout.decode(errors="replace").strip()

    async def inspect(self, container: str, template: str) -> str:
        return await self.ask("container", "inspect", f"--format={template}", container)

    async def user(self) -> str:
        """The ids, within a container, under which files become the server's user's."""
        if os.path.basename(self.program) == "podman":
            is_rootless = os.getuid() != 0
        else:  # which may be podman under Docker's name
            about = (await self.ask("info", "--format", "{{json .}}")).replace(" ", "")
            is_rootless = '"name=rootless"' in about or '"rootless":true' in about
        return "0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}"

    def launch(self, argv: Sequence[str], folder: Path) -> Launch:
        """How to run something, and then remove a folder and the containers with its label."""
        cleanup = ["/bin/sh", "-c", _REMOVE, "sh", self.program, label_of(folder), str(folder)]
        return Launch(argv, self._env, cleanup=cleanup)


def label_of(folder: Path) -> str:
    return f"turngate.{folder.name}"


def _command_for(launch: Launch) -> Command:
    return Command(launch.argv, "/", {}, wrap=lambda *_: launch)


async def remove_leftovers(folder: Path, launcher: Launcher, environ: Mapping[str, str]) -> None:
    """Remove the containers and files of the threads whose server and keepers have all died."""

    def abandoned() -> list[Launch]:
        found = []
        for each in folder.iterdir():
            try:
                program = (each / PROGRAM).read_text()
                with locked(each / LOCK, seconds=0):
                    engine = Engine(program, launcher, environ)
                    found.append(engine.launch(["/bin/sh", "-c", ":"], each))
            except OSError:  # it is in use, or has just gone
                continue
        return found

    for launch in await asyncio.to_thread(abandoned):
        await launcher.run(_command_for(launch), _ASK_SECONDS)
