"""The one place where child processes start. None outlives the launcher, or the server."""

import asyncio
import contextlib
import errno
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from turngate.exec.bubblewrap import Wrapped, wrap
from turngate.exec.command import Command
from turngate.exec.guardian_client import Guardian, connect
from turngate.exec.process import Process
from turngate.exec.sandbox import Sandbox, SandboxUnavailableError
from turngate.protocol.policy import ReadOnly, SandboxPolicy, WorkspaceWrite
from turngate.runtime import Supervisor

__all__ = ["Command", "CommandResult", "Launcher", "Process", "SandboxUnavailableError"]

_CLOSE_SECONDS = 2


class CommandResult(NamedTuple):
    exit_code: int
    stdout: bytes
    stderr: bytes
    truncated: bool = False


class Launcher:
    def __init__(
        self,
        tasks: Supervisor,
        environ: Mapping[str, str],
        hidden: Sequence[Path],
        read_only: Sequence[Path],
    ) -> None:
        self._tasks, self._environ = tasks, environ
        self._hidden, self._read_only = _absolute(hidden), _absolute(read_only)
        self._guardian = Guardian(environ)
        self._processes: set[Process] = set()
        self._sandbox_works = self._closed = False

    async def start(self, command: Command) -> Process:
        """Start a command, which the caller must `close`. OSError if it cannot start."""
        command.check()
        if command.sandbox and (problem := await self.sandbox_problem(command.sandbox)):
            raise SandboxUnavailableError(problem)
        return await self._start(command)

    async def run(
        self, command: Command, timeout: float, max_bytes: int = 1 << 20, stdin: bytes | None = None
    ) -> CommandResult:
        """Run a short command, keeping `max_bytes` of each stream. TimeoutError if it is late."""
        async with asyncio.timeout(timeout):
            process = await self.start(replace(command, stdin=stdin is not None))
            if stdin is not None:
                self._tasks.spawn(f"stdin of {command.argv[0]}", _feed(process, stdin))
            return await _finish(process, max_bytes)

    def sandbox(self, policy: SandboxPolicy, workspace_roots: Sequence[str]) -> Sandbox | None:
        """None if the policy has commands run as they are."""
        return (
            self._sandbox(policy, workspace_roots)
            if isinstance(policy, ReadOnly | WorkspaceWrite)
            else None
        )

    async def sandbox_problem(self, sandbox: Sandbox | None = None) -> str | None:
        """What keeps bubblewrap from working, and what to do about it. Only success is cached."""
        if self._sandbox_works:
            return None
        trial = self._sandbox(
            ReadOnly(), [*map(str, sandbox.untrusted)] if sandbox else [os.curdir]
        )
        try:
            async with asyncio.timeout(10):
                process = await self._start(Command(["/bin/sh", "-c", ":"], "/", {}, trial))
                finished = await _finish(process, 1000)
        except SandboxUnavailableError as error:
            return str(error)
        except OSError as error:
            cause = str(error) or "it hangs"
        else:
            if finished.exit_code == 0:
                self._sandbox_works = True
                return None
            cause = finished.stderr.decode(errors="replace").strip()
        return (
            f"bubblewrap cannot make a sandbox here ({cause}): install your distribution's"
            " bubblewrap package and allow it user namespaces, or, inside a container that is"
            " itself the sandbox, choose danger-full-access"
        )

    async def close(self) -> None:
        self._closed = True
        for process in self._processes:
            process.close()
        try:
            if await self._tasks.join(_CLOSE_SECONDS):  # stuck in the kernel, past any signal
                await self._tasks.stop()
        finally:
            await self._guardian.close()

    def _sandbox(self, policy: ReadOnly | WorkspaceWrite, workspace: Sequence[str]) -> Sandbox:
        writable: list[str] = []
        scratch: list[str] = []
        if isinstance(policy, WorkspaceWrite):
            writable = [*workspace, *policy.writable_roots]
            scratch = [] if policy.exclude_slash_tmp else ["/tmp"]
            tmpdir = self._environ.get("TMPDIR", "")
            if os.path.isabs(tmpdir) and not policy.exclude_tmpdir_env_var:
                scratch.append(tmpdir)
        roots = _absolute(workspace), _absolute(writable), _absolute(scratch)
        return Sandbox(policy.network_access, *roots, self._read_only, self._hidden)

    async def _start(self, command: Command) -> Process:
        cwd = str(*_absolute([command.cwd]))
        process = None
        try:
            wrapped = Wrapped(list(command.argv), [], [])
            if command.sandbox:
                what = command.argv, cwd, command.env, command.tty is not None
                search_path = self._environ.get("PATH", os.defpath)
                wrapped = await asyncio.to_thread(wrap, command.sandbox, *what, search_path)
            if self._closed:
                raise OSError(errno.ESHUTDOWN, "the server is shutting down")
            with contextlib.ExitStack() as theirs:
                process, descriptors = connect(command, cwd, wrapped, theirs)
                self._follow(process, command.argv[0])
                await self._guardian.send(descriptors)
            await process.started()
        except BaseException as error:
            if process:
                process.close()
            if isinstance(error, OSError):
                in_place = await asyncio.to_thread(os.path.isdir, cwd)
                error.filename = error.filename or (command.argv[0] if in_place else cwd)
            raise
        return process

    def _follow(self, process: Process, name: str) -> None:
        def gone(_: object) -> None:
            self._processes.discard(process)
            process.release()

        self._processes.add(process)
        self._tasks.spawn(name, process.follow()).add_done_callback(gone)


def _absolute(paths: Sequence[str | Path]) -> tuple[Path, ...]:
    return tuple(Path(path).absolute() for path in paths)


async def _feed(process: Process, data: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):  # it need not read its input
        await process.write(data)
    process.close_stdin()


async def _finish(process: Process, max_bytes: int) -> CommandResult:
    kept = {"stdout": bytearray(), "stderr": bytearray()}
    truncated = False
    with contextlib.closing(process):
        while chunk := await process.read():
            stream, data = chunk
            room = max_bytes - len(kept[stream])
            kept[stream] += data[:room]
            truncated |= len(data) > room
        return CommandResult(
            await process.wait(), bytes(kept["stdout"]), bytes(kept["stderr"]), truncated
        )
