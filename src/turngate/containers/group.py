"""The containers of one thread. Each command gets its own, with mounts for the disk as it is then.

They share a `/tmp`, and the network of an idle container that lasts for as long as the thread.
"""

import asyncio
import contextlib
import errno
import os
import shutil
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from turngate.config.environments import ContainerConfig
from turngate.containers.command import (
    HOME,
    PROXY_VARIABLES,
    ContainerCommand,
    container_name,
    new_marker,
    script_for,
)
from turngate.containers.engine import LOCK, PROGRAM, Engine, label_of
from turngate.containers.mounts import Mount, Mounts, outermost
from turngate.containers.usage import UsageWatch
from turngate.exec.command import Command, Launch
from turngate.exec.disk import is_within
from turngate.exec.launcher import Launcher, Process
from turngate.exec.sandbox.layout import Layout
from turngate.exec.sandbox.policy import Sandbox
from turngate.network.loopback import Loopback
from turngate.runtime import Supervisor

_SCRIPT = "/.turngate/start"
_START_SECONDS = 120
_NETWORK_MODE = "{{.HostConfig.NetworkMode}}"
_ALWAYS = (
    *("--rm", "--pull=never", "--log-driver=none", "--no-healthcheck", "--stop-timeout=0"),
    *("--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
    "--security-opt=label=disable",  # under SELinux the workspace would need a new label
    *("--entrypoint=/bin/sh", "--workdir=/", f"--tmpfs={HOME}:exec,mode=1777"),
    *(f"--env={name}=" for name in PROXY_VARIABLES),
)

Shared = Callable[[Layout | None], Mapping[str, bool]]
"""Gives the folders that a command gets, each with whether it is writable with no sandbox."""


class _Setup(NamedTuple):
    """What a thread's first command sets up."""

    engine: Engine
    user: str
    folder: Path
    janitor: Process
    """An idle process, whose keeper locks the folder and removes everything in the end."""


class _Network:
    """An idle container, and the value of `--network` that puts a command on its network."""

    def __init__(self, holder: ContainerCommand, option: str) -> None:
        self.holder = holder
        self.option = option
        self._commands: list[ContainerCommand] = []
        self._starting = 0

    @property
    def is_in_use(self) -> bool:
        return bool(self._starting) or not all(each.gone for each in self._commands)

    async def add(self, start: Callable[..., Awaitable[ContainerCommand]]) -> ContainerCommand:
        """Start a command on this network."""
        self._starting += 1
        try:
            started = await start(options=[f"--network={self.option}"])
        finally:
            self._starting -= 1
        self._commands = [*(each for each in self._commands if not each.gone), started]
        return started


class ContainerGroup:
    """Starts commands in containers, and has nothing until the first."""

    def __init__(
        self,
        launcher: Launcher,
        tasks: Supervisor,
        *,
        state: Path,
        environ: Mapping[str, str],
        warn: Callable[[str], None],
    ) -> None:
        self._warn = warn
        self._launcher = launcher
        self._tasks = tasks
        self._state = state
        self._environ = environ
        self._setup: _Setup | None = None
        self._networks: dict[bool, _Network] = {}
        """By whether the network is open."""
        self._usage = UsageWatch(tasks, warn)
        self._retired: list[_Network] = []
        """The closed networks that only earlier commands are on."""
        self._lock = asyncio.Lock()
        self._closed = False

    async def spawn(
        self, command: Command, config: ContainerConfig, shared: Shared
    ) -> ContainerCommand:
        """Start a command. Its two streams come as one."""
        sandbox = command.sandbox
        setup = await self._set_up(config)
        is_open = not sandbox or sandbox.has_hosts_network
        self._close_unused_networks()
        start = partial(self._start, setup, config, command, shared=shared)
        if is_open or command.loopback or (sandbox and sandbox.can_write):
            network = await self._network(setup, config, is_open=is_open)
            started = await network.add(start)
        else:  # one that must change nothing could do so through the server of another
            started = await start(options=["--network=none"])
        self._usage.add(started, setup.engine, config)
        return started

    async def loopback(self, config: ContainerConfig) -> Loopback:
        """A closed network for later commands. OSError if it is another user's, as Docker's is."""
        setup = await self._set_up(config)
        network = await self._network(setup, config, is_open=False)
        pid = await setup.engine.inspect(network.holder.name, "{{.State.Pid}}")
        return self._launcher.loopback_of(int(pid))

    def retire_loopback(self) -> None:
        """Give later commands a new closed network."""
        if network := self._networks.pop(False, None):
            self._retired.append(network)

    async def try_out(self, config: ContainerConfig) -> None:
        """Start a container as a thread's first command would. OSError says why that fails."""
        await self._network(await self._set_up(config), config, is_open=False)

    async def close(self) -> None:
        """Remove the containers and the files. The janitor's keeper sees that through."""
        self._closed = True
        self._usage.close()
        if self._setup:
            for network in (*self._retired, *self._networks.values()):
                network.holder.close()
            self._setup.janitor.close()
            await self._setup.janitor.wait()

    def _close_unused_networks(self) -> None:
        for network in [each for each in self._retired if not each.is_in_use]:
            network.holder.close()
            self._retired.remove(network)

    async def _set_up(self, config: ContainerConfig) -> _Setup:
        async with self._lock:
            if not self._setup or self._setup.janitor.gone:
                find = partial(Engine.find, config.engine, self._launcher, self._environ)
                engine = await asyncio.to_thread(find)
                user = await engine.user()
                folder = self._state / os.urandom(8).hex()

                def make_folder(*_: object) -> Launch:
                    folder.mkdir(mode=0o700, parents=True)
                    (folder / "tmp").mkdir()
                    launch = engine.launch(["/bin/sh", "-c", "read _"], folder)
                    return launch._replace(locks=[str(folder / LOCK)])

                idle = Command(["/bin/sh"], "/", {}, stdin=True, wrap=make_folder)
                self._setup = _Setup(engine, user, folder, await self._launcher.start(idle))
                await asyncio.to_thread((folder / PROGRAM).write_text, engine.program)
            if self._closed:
                self._setup.janitor.close()
                raise OSError(errno.ESHUTDOWN, "the thread has closed")
            return self._setup

    async def _network(self, setup: _Setup, config: ContainerConfig, *, is_open: bool) -> _Network:
        """The engine's usual network, or a closed one. It is made if there is none."""
        async with self._lock:
            if is_open not in self._networks or self._networks[is_open].holder.gone:
                options = [] if is_open else ["--network=none"]
                idle = Command(["/bin/sh", "-c", "read _"], "/", {}, stdin=True)
                holder = await self._start(
                    setup, config, idle, shared=lambda _: {}, options=options
                )
                if holder.warning:  # such as that it cannot apply the limits
                    self._warn(f"The container engine says: {holder.warning}")
                # A rootless container cannot enter the host's network by way of another.
                mode = is_open and await setup.engine.inspect(holder.name, _NETWORK_MODE)
                option = "host" if mode == "host" else f"container:{holder.name}"
                self._networks[is_open] = _Network(holder, option)
            return self._networks[is_open]

    async def _start(
        self,
        setup: _Setup,
        config: ContainerConfig,
        command: Command,
        *,
        shared: Shared,
        options: Sequence[str],
    ) -> ContainerCommand:
        marker = new_marker()
        run = [setup.engine.program, "run", *_ALWAYS, *options, *_options(config, command)]
        run += [f"--user={setup.user}", f"--name={container_name(marker)}"]

        def wrap(sandbox: Sandbox | None, running: Callable[[], Collection[Layout]]) -> Launch:
            folder = setup.folder / os.urandom(8).hex()
            folder.mkdir()
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(shutil.rmtree, folder)
                # The host's temporary folders stay outside.
                layout = replace(sandbox, scratch=()).layout() if sandbox else None
                mounts = _mounts(folder, layout, shared=shared(layout), running=running())
                # In the thread's own, a command could redirect the way to a later one's mounts.
                is_in_tmp = any(is_within(place, ["/tmp"]) for place in mounts)
                if not is_in_tmp and (not sandbox or "/tmp" in sandbox.scratch):
                    mounts["/tmp"] = Mount(str(setup.folder / "tmp"), writable=True)
                inside = replace(command, cwd=os.path.realpath(command.cwd))
                (folder / "start").write_bytes(script_for(inside, marker))
                mounts[_SCRIPT] = Mount(str(folder / "start"))
                on_failure.pop_all()
            argv = [*run, f"--label={label_of(setup.folder)}", f"--label={label_of(folder)}"]
            argv += [] if "/tmp" in mounts else ["--tmpfs=/tmp:exec,mode=1777"]
            argv += [f"--mount={mounts[place].option(place)}" for place in sorted(mounts)]
            launch = setup.engine.launch([*argv, config.image, _SCRIPT], folder)
            return launch._replace(layout=layout)

        outside = replace(command, cwd="/", loopback=None, merge_stderr=True, wrap=wrap)
        started = ContainerCommand(await self._launcher.start(outside), marker, self._tasks)
        try:
            async with asyncio.timeout(_START_SECONDS):
                await started.started()
            if self._closed:
                raise OSError(errno.ESHUTDOWN, "the thread has closed")
        except BaseException as error:
            started.close()
            if isinstance(error, TimeoutError):
                raise OSError(f"the container did not start in {_START_SECONDS} s") from None
            raise
        return started


def _options(config: ContainerConfig, command: Command) -> list[str]:
    """The options of `run` that give a container its limits and its input."""
    options = [f"--{name}={config.memory_mb}m" for name in ("memory", "memory-swap")]
    options.append(f"--pids-limit={config.pids}")
    if command.tty or command.stdin:
        options.append("--interactive")
    if command.tty:
        options += ["--tty", "--detach-keys="]
    return options


def _mounts(
    folder: Path, layout: Layout | None, *, shared: Mapping[str, bool], running: Collection[Layout]
) -> dict[str, Mount]:
    mounts = Mounts(folder, running)
    if layout:
        mounts.confine(layout, shared)
    else:
        for path in outermost(shared):
            mounts.share(path, writable=shared[path])
    return mounts.places
