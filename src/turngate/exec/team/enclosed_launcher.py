"""Starts a team's user's processes. Each is inside their enclosure, with a sandbox or without."""

import errno
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from turngate.exec.command import Command, Launch
from turngate.exec.guardian_client import Guardian, as_file
from turngate.exec.kept_templates import KeptTemplates
from turngate.exec.launcher import Launcher
from turngate.exec.namespace import Namespace
from turngate.exec.process import Process
from turngate.exec.sandbox.bubblewrap import wrap_whole
from turngate.exec.team.enclosure import Enclosure
from turngate.limits import Limits
from turngate.network.user_network import UserNetwork


class _EnclosedGuardian(Guardian):
    """The server's one guardian, told to enter an enclosure before it does anything."""

    def __init__(self, guardian: Guardian, enclosure: Enclosure, most_tasks: int) -> None:
        self._most_tasks = most_tasks
        self._guardian = guardian
        self._enclosure = enclosure

    async def send(self, descriptors: Sequence[int], errand: bytes) -> None:
        namespace = await self._enclosure.namespace()
        try:
            with as_file(self._most_tasks) as limit:
                await self._guardian.send([*descriptors, limit, namespace], errand.upper())
        finally:
            os.close(namespace)

    async def close(self) -> None:
        """The server's launcher ends the guardian."""


class EnclosedLauncher(Launcher):
    """The launcher of one user. Where another would use the host's network, it uses theirs."""

    filesystem: Enclosure
    network: UserNetwork

    def __init__(
        self,
        servers: Launcher,
        *,
        enclosure: Enclosure,
        network: UserNetwork,
        limits: Limits,
        **more: Any,
    ) -> None:
        super().__init__(**more)
        self._most_processes = limits.user_processes
        self._starting = 0
        self._started: set[Process] = set()
        """The commands among its processes, which also hold those still starting."""
        self.filesystem = enclosure
        self.network = network
        self._guardian = _EnclosedGuardian(servers._guardian, enclosure, limits.user_tasks)
        # Few and briefly, since there may be hundreds of users.
        self._templates = KeptTemplates(self._guardian, most=2, seconds=60)
        self.sandbox_problem = servers.sandbox_problem  # type: ignore[method-assign]
        servers.dependants.append(self)

    async def start(self, command: Command) -> Process:
        self._started &= self._processes
        if len(self._started) + self._starting >= self._most_processes:
            problem = f"a user can run {self._most_processes} commands at once; end one first"
            raise OSError(errno.EAGAIN, problem)
        self._starting += 1
        try:
            process = await super().start(command)
            self._started.add(process)
            return process
        finally:
            self._starting -= 1

    async def new_loopback(self) -> Namespace:
        return await Namespace.make(self._guardian, self._templates.release)

    def _connected(self, command: Command) -> Command:
        assert not command.wrap
        if not command.sandbox or command.sandbox.has_hosts_network:
            loopback = partial(self.network.open, self.new_loopback)
            env = {**command.env, **self.network.variables}
            command = replace(command, env=env, loopback=loopback)
        return command

    def _find_bwrap(self) -> str:
        return self.filesystem.bwrap()

    def _prepare(self, command: Command, cwd: str) -> Launch:
        launch = super()._prepare(command, cwd)
        if launch.bubblewrap:
            return launch
        return launch._replace(bubblewrap=wrap_whole(self._find_bwrap(), proc=self._proc_works))
