"""The machines of a team's users, and what the admin lets them reach."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from turngate.config.errors import ConfigError
from turngate.config.home import Home
from turngate.config.loader import ConfigLoader
from turngate.exec.launcher import Launcher
from turngate.exec.team.enclosure import Enclosure, may_enter
from turngate.exec.team.enclosure_mounts import Contents
from turngate.limits import Limits
from turngate.network.proxy_client import HostRefusedError
from turngate.network.rules import NetworkRules
from turngate.principal import Principal
from turngate.protocol.errors import RpcError
from turngate.protocol.wire import Notification
from turngate.runtime import Supervisor
from turngate.tools import commands
from turngate.transports.listener import ListenError
from turngate.users.machine import UserMachine

_NO_RIGHT = (
    "the server's threads may not change their root. Make the AppServer before the program starts"
    " any thread, and allow its user to make user namespaces"
)


class Machines:
    """Gives each user their machine, which lasts as long as the server."""

    def __init__(
        self,
        home: Home,
        *,
        launcher: Launcher,
        loader: ConfigLoader,
        private_paths: Sequence[Path],
        limits: Limits,
        tasks: Supervisor,
        notify: Callable[[Notification, Principal], None],
        load_trusted: Callable[[Principal], Awaitable[Sequence[str]]],
    ) -> None:
        assert home.workspaces
        self._home = home
        self._launcher = launcher
        self._loader = loader
        self._secret = [home.workspaces, home.root, home.user, *private_paths]
        self._limits = limits
        self._tasks = tasks
        self._notify = notify
        self._load_trusted = load_trusted
        self._made: dict[str, UserMachine] = {}

    def of(self, user: Principal) -> UserMachine:
        if user.name not in self._made:
            self._made[user.name] = UserMachine(
                user,
                servers_home=self._home,
                servers_launcher=self._launcher,
                bwrap=self._bwrap,
                secret=self._secret,
                limits=self._limits,
                tasks=self._tasks.child(user.name),
                notify=lambda notification: self._notify(notification, user),
                load_trusted=partial(self._load_trusted, user),
                admins_hosts=self.admins_hosts,
            )
        return self._made[user.name]

    async def check(self) -> None:
        """Raise `ListenError` unless this server can keep its users apart."""
        problem = await self._launcher.sandbox_problem() or (None if may_enter() else _NO_RIGHT)
        if problem := problem or await asyncio.to_thread(self._trial):
            raise ListenError(f"users cannot be kept apart without the sandbox: {problem}")

    def _trial(self) -> str | None:
        """Build an enclosure and enter it, and give the cause if that fails."""
        folders = str(self._home.workspaces)
        contents = Contents({folders: folders}, readable=(), secret=())
        try:
            # Now, or a plugin that the admin installs later would not show.
            (self._home.root / "plugins/cache").mkdir(parents=True, exist_ok=True)
            with closing(Enclosure(contents, self._bwrap, ())) as trial, trial.entered():
                return None
        except OSError as error:
            return error.strerror

    def _bwrap(self) -> str:
        assert self._launcher.bwrap, "`check` has found it"
        return self._launcher.bwrap

    async def admins_hosts(self) -> NetworkRules:
        """The rules for hosts in the server's own rules files and its default profile.

        They bind users' commands and the addresses that users choose. With no `allow`, all
        public hosts pass.
        """
        try:
            config = await self._loader.load()
            files = (await commands.load_rules(config.rule_folders[0], self._launcher)).hosts
            profile = config.sandbox.profile_hosts
        except (ConfigError, RpcError, commands.RulesError):
            raise HostRefusedError("the admin's list of hosts cannot be read") from None
        return NetworkRules(
            allowed=(files.allowed + profile.allowed) or ("*",),
            denied=files.denied + files.asked + profile.denied,
        )

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self._made.values()))
