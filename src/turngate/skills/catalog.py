"""A server's skills: what applies in a folder, and word to clients when that changes."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from turngate.config.home import Home
from turngate.config.plugins import Plugin
from turngate.config.resolved import Config
from turngate.config.settings import SkillSwitch
from turngate.exec.files import DISK, DiskFiles, Files
from turngate.files.watcher import Watcher
from turngate.filesystem import WHOLE_MACHINE, Filesystem
from turngate.protocol.skills import SkillsChanged
from turngate.protocol.wire import Notification
from turngate.runtime import Supervisor
from turngate.skills.follower import Follower, Registration
from turngate.skills.roots import Root, plugin_roots, skill_roots
from turngate.skills.scan import Scan, Scans
from turngate.skills.skill_set import SkillSet
from turngate.skills.switches import skill_switches
from turngate.skills.throttle import Throttle

THROTTLE_SECONDS = 10
_CACHED_SETS = 64


class Skills:
    """Finds the skills that apply in a folder, and tells clients when they change."""

    def __init__(
        self,
        tasks: Supervisor,
        home: Home,
        watcher_factory: Callable[[], Watcher],
        notify: Callable[[Notification], None],
        may_read: Callable[[Path], bool],
        filesystem: Filesystem = WHOLE_MACHINE,
    ) -> None:
        self._filesystem = filesystem
        self._home = home
        self._notify = notify
        self._scans = Scans(may_read, filesystem)
        self._sets: dict[str, SkillSet] = {}
        self.throttle = Throttle(THROTTLE_SECONDS, lambda _: notify(SkillsChanged()))
        self.follower = Follower(
            tasks, scans=self._scans, watcher_factory=watcher_factory, changed=self._changed
        )
        self._extra = self.follower.register(())

    def watch(
        self, cwd: str, config: Config, disabled_plugin_ids: Collection[str] = ()
    ) -> Registration:
        """Send `skills/changed` for this folder's roots until the registration is closed."""
        return self.follower.register(skill_roots(self._home, cwd, config, disabled_plugin_ids))

    async def load(
        self,
        cwd: str,
        config: Config,
        force: bool = False,
        disabled_plugin_ids: Collection[str] = (),
        files: Files = DISK,
    ) -> SkillSet:
        """The skills that apply in a folder, as they are now. The project's own are in `files`."""
        roots = self._roots(cwd, config, disabled_plugin_ids)
        switches = skill_switches(config)
        if not isinstance(files, DiskFiles):
            users = await self._scans.current([root for root in roots if root.scope != "repo"])
            own = (Scan(root, lambda _: True, files) for root in roots if root.scope == "repo")
            return await self._set_of([*users, *await asyncio.to_thread(list, own)], switches)
        scans = await self._scans.current(roots, force)
        if not (known := self._known(cwd, scans, switches)):
            known = await self._set_of(scans, switches)
            self._sets[cwd] = known
            if len(self._sets) > _CACHED_SETS:
                del self._sets[next(iter(self._sets))]
        return known

    def last(
        self, cwd: str, config: Config, disabled_plugin_ids: Collection[str]
    ) -> SkillSet | None:
        """What `load` would give if the disk is unchanged, which the set's `is_current` tells."""
        scans = [*map(self._scans.latest.get, self._roots(cwd, config, disabled_plugin_ids))]
        return self._known(cwd, scans, skill_switches(config))

    async def of_plugin(self, plugin: Plugin, config: Config) -> SkillSet:
        scans = await self._scans.current(plugin_roots(plugin))
        return await self._set_of(scans, skill_switches(config))

    @property
    def extra_roots(self) -> list[str]:
        return [root.path for root in self._extra.roots]

    def set_extra_roots(self, paths: Sequence[str]) -> None:
        old = self._extra  # released second, so that a root in both stays watched
        self._extra = self.follower.register(Root(path, "user") for path in dict.fromkeys(paths))
        old.close()
        self._notify(SkillsChanged())

    async def close(self) -> None:
        await self.follower.close()
        self.throttle.close()

    def _roots(self, cwd: str, config: Config, disabled_plugin_ids: Collection[str]) -> list[Root]:
        return [*skill_roots(self._home, cwd, config, disabled_plugin_ids), *self._extra.roots]

    def _known(
        self, cwd: str, scans: Sequence[Scan | None], switches: list[SkillSwitch]
    ) -> SkillSet | None:
        known = self._sets.get(cwd)
        return known if known and known.scans == scans and known.switches == switches else None

    async def _set_of(self, scans: list[Scan], switches: list[SkillSwitch]) -> SkillSet:
        return await self._filesystem.run(SkillSet, scans, switches)  # a switch's path is resolved

    def _changed(self, paths: set[str]) -> None:
        # Codex unpacks its bundled skills there at each start.
        system = f"{self._home.root}/skills/.system/"
        self.throttle.add(path for path in paths if not path.startswith(system))
