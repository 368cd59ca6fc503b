"""The machine as one user has it. The server's own user has all of it."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from turngate.config.home import Home
from turngate.exec.launcher import Launcher
from turngate.files.watcher import Watcher
from turngate.filesystem import Filesystem
from turngate.skills.catalog import Skills
from turngate.tools.patch import PatchRecovery


class Machine(Protocol):
    """The parts that touch files or start processes. The paths of `home` are in `filesystem`."""

    @property
    def home(self) -> Home: ...
    @property
    def environ(self) -> Mapping[str, str]: ...
    @property
    def filesystem(self) -> Filesystem: ...
    @property
    def file_pool(self) -> ThreadPoolExecutor: ...
    @property
    def launcher(self) -> Launcher: ...
    @property
    def watcher(self) -> Watcher: ...
    @property
    def skills(self) -> Skills: ...
    @property
    def patch_recovery(self) -> PatchRecovery: ...
