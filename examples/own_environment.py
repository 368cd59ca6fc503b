"""A host's own environment: each thread works in `/workspace`, a private copy of one folder.

    python examples/own_environment.py TEMPLATE

It serves on stdio. Start threads with `cwd = "/workspace"`, which does not exist on this machine.
A copy lasts for as long as its thread is loaded. Nothing in TEMPLATE is hidden from the model.
"""

import asyncio
import contextlib
import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from turngate import AppServer, Command, Environment, FileKind, FileStatus, PatchPlan, Settings

WORKSPACE = Path("/workspace")


class Child:
    """A command, with a terminal, or else a pipe for its output."""

    def __init__(self, process: asyncio.subprocess.Process, line: int, *, tty: bool) -> None:
        self.pid = process.pid
        self.gone = False
        self._process = process
        self._line = line
        self._tty = tty

    async def read(self) -> tuple[Literal["stdout"], bytes] | None:
        loop = asyncio.get_running_loop()
        readable = asyncio.Event()
        loop.add_reader(self._line, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._line)
        with contextlib.suppress(OSError):  # a terminal's end of file
            if data := os.read(self._line, 1 << 16):
                return "stdout", data
        self.gone = True
        os.close(self._line)
        return None

    async def write(self, data: bytes) -> None:
        if self.gone or not self._tty:
            raise BrokenPipeError
        await asyncio.to_thread(os.write, self._line, data)

    async def wait(self) -> int:
        code = await self._process.wait()
        return code if code >= 0 else 128 - code

    def close(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


class PrivateCopy:
    """Keeps the files in a temporary folder, which bubblewrap mounts as the workspace."""

    def __init__(self, template: Path) -> None:
        self._template = template
        self._folder: Path | None = None
        self._lock = threading.RLock()

    async def spawn(self, command: Command) -> Child:
        folder = await asyncio.to_thread(self._stored, WORKSPACE)
        sandbox = command.sandbox
        argv = ["/usr/bin/bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
        for system in ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives"):
            argv += ["--ro-bind-try", system, system]
        argv += ["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
        writable = not sandbox or str(WORKSPACE) in sandbox.writable_roots
        argv += ["--bind" if writable else "--ro-bind", str(folder), str(WORKSPACE)]
        for name in (".git", ".codex", ".agents") if sandbox else ():
            argv += ["--ro-bind-try", str(folder / name), str(WORKSPACE / name)]
        argv += ["--share-net"] if not sandbox or sandbox.network else []
        for name, value in {"PATH": "/usr/bin:/bin", **command.env}.items():
            argv += ["--setenv", name, value]
        # A server that a script starts with `&` ignores SIGINT, and its commands must not.
        argv += ["--chdir", str(command.cwd), "--", "/usr/bin/env", "--default-signal"]
        argv += ["setsid", "--ctty"] if command.tty else []
        ours, theirs = os.openpty() if command.tty else os.pipe()
        try:
            process = await asyncio.create_subprocess_exec(
                *argv,
                *command.argv,
                stdin=theirs if command.tty else subprocess.DEVNULL,
                stdout=theirs,
                stderr=theirs,
                env={},
                start_new_session=True,
            )
        except BaseException:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        return Child(process, ours, tty=bool(command.tty))

    def stat(self, path: Path) -> FileStatus | None:
        if not path.is_relative_to(WORKSPACE):
            return None
        stored = self._stored(path)
        if not os.path.lexists(stored):
            return None
        status = stored.lstat()
        target = os.readlink(stored) if stat.S_ISLNK(status.st_mode) else ""
        return FileStatus(status.st_mode, status.st_size, target)

    def read(self, path: Path, limit: int) -> bytes:
        with open(os.open(self._stored(path), os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            self._check_inside(os.readlink(f"/proc/self/fd/{file.fileno()}"))
            return file.read(limit)

    def list_folder(self, path: Path) -> Mapping[str, FileKind]:
        stored = self._stored(path)
        self._check_inside(os.path.realpath(stored))
        return {each.name: FileStatus(each.lstat().st_mode).kind for each in stored.iterdir()}

    def write(self, plan: PatchPlan) -> None:
        with self._lock:
            for path, (before, _) in plan.edits.items():
                status = self.stat(path)
                now = status and (os.fsencode(status.target) or self.read(path, status.size + 1))
                if now != (before and before.data):
                    raise OSError(f"{path} changed meanwhile.")
            # A real store would make this one transaction.
            for path, (_, after) in plan.edits.items():
                stored = self._stored(path)
                stored.unlink(missing_ok=True)
                if after:
                    stored.parent.mkdir(parents=True, exist_ok=True)
                    with stored.open("xb") as file:
                        file.write(after.data)
                        os.fchmod(file.fileno(), stat.S_IMODE(after.mode or 0o644))

    async def close(self) -> None:
        if self._folder:
            await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)

    def _stored(self, path: Path) -> Path:
        """Where a path of the workspace is on this machine. The first call makes the copy."""
        with self._lock:
            if not self._folder:
                self._folder = Path(tempfile.mkdtemp(prefix="workspace-")).resolve()
                shutil.copytree(self._template, self._folder, symlinks=True, dirs_exist_ok=True)
        if not path.is_relative_to(WORKSPACE):
            raise PermissionError(errno.EACCES, "it is outside the workspace")
        stored = self._folder / path.relative_to(WORKSPACE)
        if stored != self._folder:
            self._check_inside(os.path.realpath(stored.parent))
        return stored

    def _check_inside(self, real_path: str) -> None:
        if not (self._folder and Path(real_path).is_relative_to(self._folder)):
            raise PermissionError(errno.EACCES, "it is outside the workspace")


async def main(template: Path) -> None:
    def new_copy(thread_id: str, settings: Settings) -> Environment:
        return PrivateCopy(template)

    app = AppServer(environments={"copy": new_copy}, config={"environment": "copy"})
    await app.serve("stdio://")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
