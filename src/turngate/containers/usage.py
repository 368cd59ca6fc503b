"""Holds a thread's containers to its limits together, where an engine limits each one alone.

Neither engine can put a limit on a group, so their cgroups are read and added up.
"""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from turngate.config.environments import ContainerConfig
from turngate.containers.command import ContainerCommand
from turngate.containers.engine import Engine
from turngate.runtime import Supervisor

_CHECK_SECONDS = 0.25
_CGROUPS = Path("/sys/fs/cgroup")
_UNRECLAIMABLE = ("anon", "shmem"), ("total_rss", "total_shmem")
"""The lines of `memory.stat` for what is no cache, in version 2 of cgroups and in version 1."""


class Cgroup(NamedTuple):
    """The folders in which the kernel counts for one container. Its methods block."""

    memory: Path
    pids: Path

    @classmethod
    def find(cls, listed: str, container_id: str, top: Path = _CGROUPS) -> "Cgroup | None":
        """From a process's `/proc/PID/cgroup`. None if its container has no cgroup of its own."""
        lines = (line.split(":", 2) for line in listed.splitlines())
        own = {name: top / name / path[1:] for _, name, path in lines if container_id in path}
        memory = own.get("memory") or own.get("")  # version 2 names no controller
        pids = own.get("pids") or own.get("")
        return cls(memory, pids) if memory and pids else None

    def usage(self) -> dict[str, int]:
        """What is in use, by the key that limits it. What cannot be read is left out."""
        used = {}
        with contextlib.suppress(OSError):
            stat = dict(map(str.split, (self.memory / "memory.stat").read_text().splitlines()))
            keys = _UNRECLAIMABLE[0] if "anon" in stat else _UNRECLAIMABLE[1]
            used["memory_mb"] = sum(int(stat.get(key, 0)) for key in keys) >> 20
        with contextlib.suppress(OSError):
            used["pids"] = int((self.pids / "pids.current").read_text())
        return used


class UsageWatch:
    """Ends the largest command while all are over a limit. It rests unless two are running."""

    _config: ContainerConfig
    """That of the latest command."""

    def __init__(self, tasks: Supervisor, warn: Callable[[str], None]) -> None:
        self._tasks = tasks
        self._warn = warn
        self._commands: list[ContainerCommand] = []
        self._watching: asyncio.Task[None] | None = None

    def add(self, command: ContainerCommand, engine: Engine, config: ContainerConfig) -> None:
        self._commands = [*self._running(), command]
        self._config = config
        if len(self._commands) > 1 and (not self._watching or self._watching.done()):
            self._watching = self._tasks.spawn("usage of containers", self._watch(engine))

    def close(self) -> None:
        if self._watching:
            self._watching.cancel()

    def _running(self) -> list[ContainerCommand]:
        return [each for each in self._commands if not (each.gone or each.is_closed)]

    async def _watch(self, engine: Engine) -> None:
        cgroups: dict[ContainerCommand, Cgroup | None] = {}
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if len(running := self._running()) < 2:
                return
            for command in (each for each in running if each not in cgroups):
                with contextlib.suppress(OSError):  # it has just ended, or is tried again
                    cgroups[command] = await _cgroup_of(command, engine)
            cgroups = {each: cgroups[each] for each in self._running() if each in cgroups}
            self._enforce(await asyncio.to_thread(_usage, cgroups))

    def _enforce(self, usage: dict[ContainerCommand, dict[str, int]]) -> None:
        for key, limit in (("memory_mb", self._config.memory_mb), ("pids", self._config.pids)):
            used = {each: usage[each].get(key, 0) for each in self._running() if each in usage}
            while sum(used.values()) > limit:
                largest = max(used, key=used.__getitem__)
                del used[largest]
                why = f"the thread's commands together were over `{key} = {limit}`"
                largest.end(f"This command was ended: {why}.")
                self._warn(f"The largest command was ended: {why}.")


async def _cgroup_of(command: ContainerCommand, engine: Engine) -> Cgroup | None:
    container_id, pid = (await engine.inspect(command.name, "{{.Id}} {{.State.Pid}}")).split()
    listed = await asyncio.to_thread(Path(f"/proc/{pid}/cgroup").read_text)
    return Cgroup.find(listed, container_id)


def _usage(
    cgroups: dict[ContainerCommand, Cgroup | None],
) -> dict[ContainerCommand, dict[str, int]]:
    return {command: cgroup.usage() for command, cgroup in cgroups.items() if cgroup}
