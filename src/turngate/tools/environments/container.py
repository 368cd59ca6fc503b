"""A thread's commands in containers. The server reads and patches the folders that they share."""

import errno
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from turngate.config.environments import ContainerConfig
from turngate.config.home import Home
from turngate.config.resolved import Config
from turngate.containers.group import ContainerGroup
from turngate.containers.mounts import shown_parts, with_repositories
from turngate.exec.command import Command
from turngate.exec.disk import is_within
from turngate.exec.files import FileKind
from turngate.exec.launcher import Launcher
from turngate.exec.sandbox.layout import Layout, honest_roots
from turngate.exec.sandbox.path_rules import PathRules
from turngate.network.loopback import Loopback
from turngate.protocol.permissions import SYSTEM_PATHS, PathRule
from turngate.protocol.policy import ReadOnly, WorkspaceWrite
from turngate.threads.settings import Settings
from turngate.tools.environments.environment import LocalEnvironment, RunningCommand
from turngate.tools.grants import Grant
from turngate.tools.patch import PatchPlan

_IMAGES_OWN = ("/", "/tmp", "/dev", "/proc", "/sys", *SYSTEM_PATHS)


class ContainerEnvironment(LocalEnvironment):
    """A thread's containers under one turn's settings. The thread closes their group."""

    def __init__(
        self,
        launcher: Launcher,
        journals: Path,
        *,
        group: ContainerGroup,
        container: ContainerConfig,
        home: Home,
        settings: Settings,
        config: Config,
        grants: Sequence[Grant],
    ) -> None:
        super().__init__(launcher, journals)
        self._group = group
        self._container = container
        self._project = config.project_root
        self._workspace = [settings.cwd, *settings.workspace_roots]
        self._grants = grants
        policy = settings.sandbox_policy
        more_roots = policy.writable_roots if isinstance(policy, WorkspaceWrite) else ()
        self._rules = [PathRule("write", root) for root in more_roots]
        if settings.profile:
            self._rules = [rule for rule in settings.profile.rules if rule.access != "deny"]
        roots = [*self._workspace, *more_roots]
        reading = launcher.sandbox(ReadOnly(), roots, config.settings.sandbox_reveal)
        assert reading
        self._reading = reading
        skills = home.user / ".agents/skills", home.root / "skills", home.system / "skills"
        plugins = (plugin.root for plugin in config.plugins)
        self._for_reading = [*reading.skill_roots, *reading.revealed]
        self._for_reading += map(str, (*skills, *plugins))

    async def spawn(self, command: Command) -> RunningCommand:
        return await self._group.spawn(command, self._container, self._shared)

    async def new_loopback(self) -> Loopback:
        return await self._group.loopback(self._container)

    def retire_loopback(self) -> None:
        self._group.retire_loopback()

    def read(self, path: Path, limit: int) -> bytes:
        self._check_is_shared([path])
        return super().read(path, limit)

    def list_folder(self, path: Path) -> Mapping[str, FileKind]:
        self._check_is_shared([path])
        return super().list_folder(path)

    def write(self, plan: PatchPlan) -> None:
        self._check_is_shared(plan.edits, to_write=True)
        super().write(plan)

    def _folders(self) -> tuple[set[str], set[str]]:
        """The real paths that are shared for writing, and those for reading. No link adds one."""
        granted = [rule for grant in self._grants for rule in grant.rules]
        rules = PathRules([*self._rules, *granted], self._workspace)
        writable = rules.paths_with("write")
        readable = honest_roots([*rules.paths_with("read"), *self._for_reading], writable)
        images_own = set(map(os.path.realpath, _IMAGES_OWN))
        return set(map(os.path.realpath, writable)), set(readable) - images_own

    def _shared(self, layout: Layout | None) -> dict[str, bool]:
        """The folders that a command gets, each with whether it is writable with no sandbox."""
        layout = layout or self._reading.layout()
        writable, readable = self._folders()
        workspace = writable.intersection(map(os.path.realpath, self._workspace))
        own = shown_parts(writable, layout) | with_repositories(workspace, layout)
        others = (path for path in shown_parts(readable, layout) if not is_within(path, own))
        return dict.fromkeys(others, False) | dict.fromkeys(own, True)

    def _check_is_shared(self, paths: Iterable[Path], *, to_write: bool = False) -> None:
        """Keep the file tools to what commands get. Elsewhere, the two would find other files."""
        writable, readable = self._folders()
        if self._project:
            writable.add(os.path.realpath(self._project))
        for path in map(str, paths):
            if is_within(path, writable):
                continue
            if not is_within(path, readable):
                problem = "it is not in a folder that the container shares. Use a command for it"
                raise PermissionError(errno.EACCES, problem, path)
            if to_write:
                raise PermissionError(errno.EROFS, "the container has it only for reading", path)
