"""The one place where child processes start. None outlives the launcher, or the server."""

import asyncio
import contextlib
import errno
import os
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from turngate.exec.command import Bubblewrap, Command, Launch
from turngate.exec.guardian_client import Guardian
from turngate.exec.kept_templates import KeptTemplates
from turngate.exec.namespace import CommonOwner, Namespace
from turngate.exec.outside.planted_git import (
    GitGuard,
    is_too_old,
    with_shims,
    without_bare_repositories,
)
from turngate.exec.outside.programs import Programs
from turngate.exec.outside.written_folders import WrittenFolders
from turngate.exec.process import CommandResult, Process
from turngate.exec.repositories.aftermath import Aftermath
from turngate.exec.sandbox.bubblewrap import network_holder, wrap
from turngate.exec.sandbox.diagnosis import sandbox_failure
from turngate.exec.sandbox.layout import Layout
from turngate.exec.sandbox.policy import Sandbox, SandboxUnavailableError
from turngate.exec.sandbox.sandboxes import Sandboxes
from turngate.filesystem import WHOLE_MACHINE
from turngate.network.loopback import Loopback
from turngate.protocol.policy import ReadOnly
from turngate.runtime import Supervisor
from turngate.user_home import user_home

if TYPE_CHECKING:
    from turngate.network.user_network import UserNetwork

__all__ = ["Command", "CommandResult", "Launcher", "Process", "SandboxUnavailableError"]

_CLOSE_SECONDS = 2
_START_ATTEMPTS = 30
# It matches from the start of bubblewrap's line, since a path in it may have any words.
_NO_PROC = re.compile(r"^bwrap: Can't mount proc ", re.MULTILINE)


async def _loopback_of(command: Command) -> Loopback | None:
    return await command.loopback() if command.loopback else None


class Launcher:
    """Starts a server's child processes, in a sandbox or not, and ends those that remain."""

    def __init__(
        self,
        tasks: Supervisor,
        environ: Mapping[str, str],
        hidden: Sequence[Path],
        read_only: Sequence[Path],
        *,
        state: Path,
        skill_roots: Callable[[], Iterable[str]] = tuple,
        load_trusted: Callable[[], Awaitable[Sequence[str]]] | None = None,
    ) -> None:
        self.filesystem = WHOLE_MACHINE
        self.network: UserNetwork | None = None
        """For a team's user: what takes the place of the host's network."""
        self.dependants: list[Launcher] = []
        """The users' launchers, which share this one's guardian."""
        self.bwrap: str | None = None
        """The program that has last been found for a sandbox."""
        self._tasks = tasks
        self.environ = environ
        self.programs = Programs(environ)
        self._sandboxes = Sandboxes(environ, hidden, read_only, skill_roots)
        self.sandbox = self._sandboxes.for_policy
        self.note_projects = self._sandboxes.note_projects
        self.may_read = self._sandboxes.may_read
        self._own_work = self._sandboxes.own_work
        self._aftermath = Aftermath(tasks, f"{state}/sandbox/running", lambda: self._trusted)
        notes = self._aftermath.notes
        self._guardian = Guardian(environ, notes.folder, notes.command())
        self._processes: set[Process] = set()
        self._templates = KeptTemplates(self._guardian)
        self._networks_owner = CommonOwner(self._guardian)
        self._load_trusted = load_trusted
        self._trusted: Sequence[str] = ()
        """The folders that the user trusts by now, which a turn may not know of yet."""
        self.written = WrittenFolders(state, user_home(environ))
        self._git_guard = GitGuard(self.written, environ, self._is_open)
        self._git_is_too_old: bool | None = None
        self._sandbox_works = False
        self._trying_sandbox = asyncio.Lock()
        self._proc_works = True
        self._closed = False

    async def start(self, command: Command) -> Process:
        """Start a command, which the caller must `close`. OSError if it cannot start."""
        command.check()
        if command.sandbox and not command.wrap and (problem := await self.sandbox_problem()):
            raise SandboxUnavailableError(problem)
        if command.search == "installed" and self._git_is_too_old is None:
            self._git_is_too_old = is_too_old(await self._git_version())
        return await self._start(command)

    async def prepare(self, command: Command) -> None:
        """Have the network and the template made for commands like this, but run nothing.

        It changes no file of the user's. A failure is left for such a command to report.
        """
        with contextlib.suppress(OSError):
            self._check_open()
            command = self._connected(command)
            has_proc = self._proc_works
            plan, loopback, problem = await asyncio.gather(
                self._plan_template(command),
                _loopback_of(command),
                self.sandbox_problem(),
                return_exceptions=True,  # so that none outlives this call
            )
            if isinstance(loopback, BaseException) or not isinstance(plan, Bubblewrap):
                return
            if not problem and has_proc == self._proc_works:
                (await self._templates.use(plan, loopback)).line.close()

    async def run(
        self, command: Command, timeout: float, max_bytes: int = 1 << 20, stdin: bytes | None = None
    ) -> CommandResult:
        """Run a short command, keeping `max_bytes` of each stream. TimeoutError if it is late."""
        async with asyncio.timeout(timeout):
            process = await self.start(replace(command, stdin=stdin is not None))
            if stdin is not None:
                self._tasks.spawn(f"stdin of {command.argv[0]}", process.feed(stdin))
            return await process.finish(max_bytes)

    def child_tasks(self, name: str) -> Supervisor:
        """The owner for a dependant's tasks, for which `close` then waits too."""
        return self._tasks.child(name)

    async def new_loopback(self) -> Namespace:
        """A network for sandboxed commands to share, which the caller must `close`."""
        with contextlib.suppress(OSError):
            owner = await self._networks_owner.descriptor()
            return await Namespace.make(self._guardian, self._templates.release, owner)
        # Slower, but AppArmor may let no other program than bubblewrap make one.
        holder = await self._start(network_holder(await self.filesystem.run(self._find_bwrap)))
        try:
            _, said = await holder.read() or (None, b"bubblewrap has ended")
            if not said.strip().isdigit():
                raise OSError(said.decode(errors="replace").strip())
            return self.loopback_of(int(said))
        finally:
            holder.close_stdin()  # which ends it, more cheaply than a signal

    def loopback_of(self, pid: int) -> Namespace:
        """The private network of a running process, such as a container's."""
        descriptor = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        return Namespace(descriptor, self._guardian, self._templates.release)

    def repositories_with_programs(self, sandbox: Sandbox) -> list[str]:
        """The workspace's repositories that a command could have given programs. It blocks."""
        check = self._git_guard.with_programs
        found = (check(root, sandbox.trusted_projects) for root in sandbox.workspace_roots)
        return sorted(set().union(*found))

    async def follow_trust(self) -> None:
        """Note the trusted folders, and end the commands that can write a new one's settings."""
        known = self._trusted
        self._trusted = await self._load_trusted() if self._load_trusted else known
        settings = [f"{new}/.codex" for new in {*self._trusted} - {*known} if os.path.isabs(new)]
        for process, layout in self._sandboxed().items():
            if any(map(layout.is_open, settings)):
                process.close()

    async def sandbox_problem(self) -> str | None:
        """What keeps bubblewrap from working, and what to do about it. Only success is cached."""
        async with self._trying_sandbox:
            return None if self._sandbox_works else await self._try_sandbox()

    async def _try_sandbox(self) -> str | None:
        # It runs nothing of the model's, so it can do without the search for what to hide.
        trial = replace(self._sandboxes.plain(ReadOnly(), []), is_on_disk=False)
        try:
            async with asyncio.timeout(10):
                process = await self._start(Command(["/bin/sh", "-c", ":"], "/", {}, sandbox=trial))
                finished = await process.finish(1000)
        except SandboxUnavailableError as error:
            return str(error)
        except OSError as error:
            cause = error.strerror or "it hangs"
        else:
            if finished.exit_code == 0:
                self._sandbox_works = True
                self._templates.release(None)  # the trial's, which no command will use
                return None
            cause = finished.stderr.decode(errors="replace").strip()
        return await asyncio.to_thread(sandbox_failure, cause)

    async def close(self) -> None:
        """End every command, then the guardian."""
        for launcher in (self, *self.dependants):
            launcher._closed = True
            launcher._templates.close()
            launcher._aftermath.sweeps.hurry()
            for process in launcher._processes:
                process.close()
        try:
            if await self._tasks.join(_CLOSE_SECONDS):  # stuck in the kernel, past any signal
                await self._tasks.stop()
        finally:
            self._networks_owner.close()
            await self._guardian.close()

    async def _git_version(self) -> bytes:
        """What the git that hooks and MCP servers find says of itself, if there is one."""
        env = await self.filesystem.run(
            self.programs.safe_environment, self.environ, "/", "installed"
        )
        try:
            return (await self.run(Command(["git", "--version"], "/", env), 10)).stdout
        except OSError:
            return b""

    def _find_bwrap(self) -> str | None:
        found = self.programs.find("bwrap")
        self.bwrap = found or self.bwrap
        return found

    def _prepare(self, command: Command, cwd: str) -> Launch:
        """Decide what the guardian is to start. It blocks."""
        if command.sandbox:
            return self._prepare_sandboxed(command, command.sandbox, cwd)
        if command.wrap:
            return command.wrap(None, self._layouts)
        if command.search == "as given":
            return Launch(command.argv, command.env)
        env = self.programs.safe_environment(command.env, cwd, command.search)
        if command.search == "installed":
            env = self._git_guard.environment(env, cwd, self._trusted)
            env = with_shims(env, refuses_git=bool(self._git_is_too_old))
        return Launch(command.argv, without_bare_repositories(env))

    async def _plan_template(self, command: Command) -> Bubblewrap | None:
        assert command.sandbox
        await self.follow_trust()
        cwd = command.absolute_cwd
        return (await self.filesystem.run(self._wrapped, command, command.sandbox, cwd)).bubblewrap

    def _wrapped(self, command: Command, sandbox: Sandbox, cwd: str) -> Launch:
        trusted = tuple({*sandbox.trusted_projects, *self._trusted})
        sandbox = replace(sandbox, trusted_projects=trusted)
        if command.wrap:
            return command.wrap(sandbox, self._layouts)
        return wrap(command, sandbox, cwd, self._find_bwrap(), proc=self._proc_works)

    def _prepare_sandboxed(self, command: Command, sandbox: Sandbox, cwd: str) -> Launch:
        launch = self._wrapped(command, sandbox, cwd)
        assert launch.layout
        roots = launch.layout.roots
        if not roots:
            return launch
        self.written.add({root: launch.layout.is_open(f"{root}/.git") for root in roots})
        note = self._aftermath.note(command, launch)
        return launch._replace(locks=self.written.lock_files(roots), note=note)

    def _check_open(self) -> None:
        if self._closed:
            raise OSError(errno.ESHUTDOWN, "the server is shutting down")

    def _connected(self, command: Command) -> Command:
        """The command with the network that this launcher has in place of the host's, if any."""
        return command

    async def _start(self, command: Command) -> Process:
        """Start a command, with a new sandbox whenever paths change while one is built."""
        command = self._connected(command)
        for _ in range(_START_ATTEMPTS - 1):
            try:
                return await self._attempt(command)
            except OSError as error:
                if error.errno != errno.ESTALE:
                    raise
                if _NO_PROC.search(str(error.strerror)):  # the system's is partly masked
                    self._proc_works = False
        return await self._attempt(command)

    async def _attempt(self, command: Command) -> Process:
        cwd = command.absolute_cwd
        try:
            loopback = await _loopback_of(command)
            if not loopback:
                command = replace(command, loopback=None)
            if command.sandbox or command.search == "installed" or self._sandboxed():
                await self.follow_trust()
            launch = await self.filesystem.run(self._prepare, command, cwd)
            return await self._launch(command, launch, cwd, loopback)
        except OSError as error:
            in_place = await self.filesystem.run(os.path.isdir, cwd)
            error.filename = error.filename or (command.argv[0] if in_place else cwd)
            raise

    async def _launch(
        self, command: Command, launch: Launch, cwd: str, loopback: Loopback | None
    ) -> Process:
        """Have a keeper start it. ESTALE, with the cause, if its template gives no sandbox."""
        self._check_open()
        bubblewrap = launch.bubblewrap
        template = await self._templates.use(bubblewrap, loopback) if bubblewrap else None
        line = template.line if template else None
        process = await self._guardian.start(command, launch, cwd, line, loopback)
        self._follow(process, command, launch)
        try:
            self._check_open()
            await process.wait_started()
        except BaseException as error:
            process.close()
            if template:
                template.drop()
            if isinstance(error, OSError) and error.errno == errno.ESTALE:
                said = await process.finish(1000)
                cause = (said.stderr or said.stdout).decode(errors="replace").strip()
                error.strerror = cause or "files kept changing while the sandbox was built"
            raise
        return process

    def _sandboxed(self) -> dict[Process, Layout]:
        # From a copy, since other threads ask too.
        return {each: each.layout for each in [*self._processes] if each.layout}

    def _layouts(self) -> list[Layout]:
        return [*self._sandboxed().values()]

    def _is_open(self, real_path: str) -> bool:
        """Whether a command that still runs, or any later one, can write a git folder."""
        running = (each.is_open(real_path) for each in self._layouts())
        return any(running) or self._own_work.includes_repository(real_path)

    def _follow(self, process: Process, command: Command, launch: Launch) -> None:
        """Start the task that takes a process's reports, and tidies up after it."""
        layout = launch.layout
        words = " ".join(command.argv)
        end_work = self._own_work.begin(layout.roots, time.time(), words) if layout else None
        is_owed = bool(launch.note)

        async def disarm(is_last: bool) -> None:
            nonlocal is_owed
            if end_work:
                end_work()
            if is_owed:
                await self._aftermath.disarm(command, launch, self.filesystem, is_last=is_last)
            is_owed &= not is_last

        async def follow() -> None:
            await process.follow(before_exit=disarm)
            gone()
            await disarm(is_last=True)  # what its background jobs have left

        def gone(_: object = None) -> None:
            if end_work:
                end_work()
            self._processes.discard(process)
            process.release()

        process.layout = layout
        self._processes.add(process)
        self._tasks.spawn(command.argv[0], follow()).add_done_callback(gone)
