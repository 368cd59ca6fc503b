"""Gives a thread the environment that its configuration names."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from turngate.config.environments import LOCAL
from turngate.config.home import Home
from turngate.config.resolved import Config
from turngate.exec.environment import user_shell
from turngate.exec.files import DiskFiles
from turngate.exec.launcher import Launcher
from turngate.filesystem import Filesystem
from turngate.network.thread_network import ThreadNetwork
from turngate.protocol.errors import RpcError
from turngate.threads.settings import Settings
from turngate.threads.thread import Thread
from turngate.tools.environments.environment import Environment, LocalEnvironment, NewEnvironment
from turngate.tools.grants import Grant
from turngate.tools.patch import PatchRecovery

if TYPE_CHECKING:
    from turngate.containers.group import ContainerGroup


class Place(NamedTuple):
    """An environment with its name, and what follows from where it is."""

    name: str
    environment: Environment
    filesystem: Filesystem
    """In which to call the environment, and all else that looks at the workspace."""

    @property
    def is_local(self) -> bool:
        """Whether commands run on the server's own system."""
        return self.name == LOCAL

    @property
    def is_on_disk(self) -> bool:
        """Whether the workspace is on the server's disk, where the sandbox can search it."""
        return isinstance(self.environment, DiskFiles)

    def shell(self, environ: Mapping[str, str]) -> str:
        return user_shell(environ) if self.is_local else "/bin/sh"

    def inherited(self, environ: Mapping[str, str], config: Config) -> Mapping[str, str]:
        """The variables that commands start from. Another system gets only those revealed."""
        if self.is_local:
            return environ
        return {name: environ[name] for name in config.settings.sandbox_reveal if name in environ}

    def admits_link(self, config: Config, path: Path, real_path: Path) -> bool:
        """Whether the server may follow `path` for the model. It blocks."""
        if self.is_on_disk:
            return config.admits_link(path, real_path)
        root = config.project_root
        if not root or config.trust == "trusted" or real_path.is_relative_to(root):
            return True
        return real_path == Path(os.path.normpath(path))


class ThreadEnvironments:
    """The environments that one loaded thread has used. Each is made on first use."""

    def __init__(
        self,
        thread: Thread,
        *,
        home: Home,
        environ: Mapping[str, str],
        launcher: Launcher,
        patch_recovery: PatchRecovery,
        hosts: Mapping[str, NewEnvironment],
    ) -> None:
        self._thread = thread
        self._hosts = hosts
        self.home = home
        self._environ = environ
        self._launcher = launcher
        self._journals = patch_recovery.journals
        self.lender: ThreadEnvironments | None = None
        """For a sub-agent its parent's, since a host would give a new thread another workspace."""
        self._made: dict[str, Environment] = {}
        self._groups: dict[str, ContainerGroup] = {}
        self.latest_network = ThreadNetwork(thread.tasks)
        """The network of the environment in which the thread last had a turn."""
        self._networks = {LOCAL: self.latest_network}

    def place(self, settings: Settings, config: Config, grants: Sequence[Grant] = ()) -> Place:
        """Where the thread works under these settings. It does no I/O. `grants` may grow later."""
        name = config.settings.environment
        self._check(config)
        filesystem = self._launcher.filesystem
        if name == LOCAL:
            return Place(name, LocalEnvironment(self._launcher, self._journals), filesystem)
        if name not in self._hosts:
            return Place(name, self._container(name, settings, config, grants), filesystem)
        if self.lender:
            return self.lender.place(settings, config)
        if name not in self._made:
            try:
                self._made[name] = self._hosts[name](self._thread.id, settings)
            except Exception as error:
                problem = f"The environment `{name}` did not start: {error}"
                raise RpcError(problem, "environmentUnavailable") from error
        if filesystem.is_enclosed:
            from turngate.tools.environments.outside import CalledOutside

            return Place(name, CalledOutside(self._made[name]), filesystem)
        return Place(name, self._made[name], filesystem)

    def network(self, config: Config) -> ThreadNetwork:
        """The network for a turn. Commands in different environments share none."""
        name = config.settings.environment
        if name not in self._networks:
            self._networks[name] = ThreadNetwork(self._thread.tasks)
        self.latest_network = self._networks[name]
        return self.latest_network

    def _check(self, config: Config) -> None:
        """Raise if the chosen environment is unknown. Commands never run here in its stead."""
        name = config.settings.environment
        known = [LOCAL, *self._hosts]
        if name in known and name in config.settings.environments:
            raise RpcError(
                f"The name `{name}` is taken; rename [environments.{name}]", "invalidConfig"
            )
        if self._thread.user and name in config.settings.environments:
            # An engine mounts by path, outside the enclosure, where a link could lead anywhere.
            problem = (
                f"The container `{name}` cannot run a team's user's commands."
                ' An admin must set `environment = "local"`'
            )
            raise RpcError(problem, "settingUnsupported")
        known += config.settings.environments
        if name not in known:
            raise RpcError(
                f"There is no environment `{name}`; choose from {', '.join(known)}",
                "invalidConfig",
            )

    def close(self) -> None:
        for network in self._networks.values():
            network.close()
        held: dict[str, Environment | ContainerGroup] = {**self._made, **self._groups}
        for name, each in held.items():
            self._thread.tasks.spawn(f"close environment {name}", each.close())
        self._made.clear()
        self._groups.clear()

    def _container(
        self, name: str, settings: Settings, config: Config, grants: Sequence[Grant]
    ) -> Environment:
        # A thread without containers never loads these.
        from turngate.containers.group import ContainerGroup
        from turngate.tools.environments.container import ContainerEnvironment

        if name not in self._groups:
            self._groups[name] = ContainerGroup(
                self._launcher,
                self._thread.tasks,
                state=self.home.containers,
                environ=self._environ,
                warn=self._thread.warn_once,
            )
        return ContainerEnvironment(
            self._launcher,
            self._journals,
            group=self._groups[name],
            container=config.settings.environments[name],
            home=self.home,
            settings=settings,
            config=config,
            grants=grants,
        )
