"""The machine as a team's user has it: their enclosure, and the parts that work inside."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from turngate.config.home import Home
from turngate.exec.launcher import Launcher
from turngate.exec.team.enclosed_launcher import EnclosedLauncher
from turngate.exec.team.enclosure import Enclosure
from turngate.exec.team.enclosure_mounts import Contents
from turngate.files.watcher import Watcher
from turngate.limits import Limits
from turngate.network.rules import NetworkRules
from turngate.network.user_network import UserNetwork
from turngate.principal import Principal
from turngate.protocol.wire import Notification
from turngate.runtime import Supervisor
from turngate.runtime.lazy import Lazy
from turngate.skills.catalog import Skills
from turngate.tools.patch import PatchRecovery

_HOMES = "/turngate"
"""Outside an enclosure there is no such folder, so a path in a private home leads nowhere there."""
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


class UserMachine:
    """Makes one user's parts on first use, as `Services` makes the server's own."""

    def __init__(
        self,
        user: Principal,
        *,
        servers_home: Home,
        servers_launcher: Launcher,
        bwrap: Callable[[], str],
        secret: Sequence[Path],
        limits: Limits,
        tasks: Supervisor,
        notify: Callable[[Notification], None],
        load_trusted: Callable[[], Awaitable[Sequence[str]]],
        admins_hosts: Callable[[], Awaitable[NetworkRules]],
    ) -> None:
        self._limits = limits
        self._name = user.name
        self._servers_launcher = servers_launcher
        self._tasks = tasks
        self._notify = notify
        self._load_trusted = load_trusted
        self._network = UserNetwork(tasks, servers_home.environ, admins_hosts)
        private_home = f"{_HOMES}/{user.name}"
        folder = str(servers_home.folder_of(user))
        self.environ = {
            "HOME": private_home,
            "LANG": "C.UTF-8",
            "LOGNAME": user.name,
            "PATH": f"{_SYSTEM_PATH}:{private_home}/.local/bin",
            "SHELL": "/bin/bash",
            "USER": user.name,
        }
        self.home = Home(None, self.environ)
        self.home.start_folder = folder
        self.home.system = servers_home.system
        state = servers_home.state_of(user)
        contents = Contents(
            writable={folder: folder, private_home: str(state / "home")},
            readable=[f"{servers_home.system}/skills", str(servers_home.root / "plugins/cache")],
            secret=[*map(str, secret)],
        )
        self.filesystem = Enclosure(
            contents, bwrap, settings_folders={servers_home.system, servers_home.root}
        )
        self.home.filesystem = self.filesystem

    @Lazy
    def launcher(self) -> Launcher:
        return EnclosedLauncher(
            self._servers_launcher,
            enclosure=self.filesystem,
            network=self._network,
            limits=self._limits,
            tasks=self._servers_launcher.child_tasks(self._name),
            environ=self.environ,
            hidden=self.home.private_paths,
            read_only=[self.home.root],
            state=self.home.state,
            load_trusted=self._load_trusted,
            skill_roots=lambda: self.skills.extra_roots,
        )

    @Lazy
    def file_pool(self) -> ThreadPoolExecutor:
        return self.filesystem.new_pool(2, "turngate-files")

    @Lazy
    def watcher(self) -> Watcher:
        return Watcher(self._tasks.child("watcher"), self.filesystem)

    @Lazy
    def patch_recovery(self) -> PatchRecovery:
        return PatchRecovery(self.home.state / "patches", self.filesystem)

    @Lazy
    def skills(self) -> Skills:
        return Skills(
            self._tasks.child("skills"),
            self.home,
            watcher_factory=lambda: self.watcher,
            notify=self._notify,
            may_read=self.launcher.may_read,
            filesystem=self.filesystem,
        )

    async def close(self) -> None:
        self._network.close()
        if skills := UserMachine.skills.if_made(self):
            await skills.close()
        if watcher := UserMachine.watcher.if_made(self):
            await watcher.close()
        if pool := UserMachine.file_pool.if_made(self):
            pool.shutdown(wait=False, cancel_futures=True)
        if launcher := UserMachine.launcher.if_made(self):
            await launcher.close()
        await self._tasks.stop()
        await asyncio.to_thread(self.filesystem.close)
