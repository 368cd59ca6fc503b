"""The parts of one server. Each is imported and made on first use, to keep start-up short."""

import contextlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turngate.config.home import Home
from turngate.rpc import call
from turngate.rpc.hub import Hub
from turngate.runtime import Supervisor

if TYPE_CHECKING:
    from turngate.auth.credentials import Credentials
    from turngate.config.loader import ConfigLoader
    from turngate.exec.launcher import Launcher
    from turngate.files.watcher import Watcher
    from turngate.providers.pool import Providers


class Services:
    def __init__(
        self,
        hub: Hub,
        tasks: Supervisor,
        home: Home,
        overrides: Mapping[str, Any],
        environ: Mapping[str, str],
        private_paths: Sequence[Path],
    ) -> None:
        self.hub, self.tasks, self.home, self.environ = hub, tasks, home, environ
        self.workers = tasks.child("workers")
        """Endless work, which shutdown cancels."""
        self.background = tasks.child("background")
        """Finite work, which shutdown waits for."""
        self.closers = contextlib.AsyncExitStack()
        """Run after the threads have closed, the last added first."""
        self._overrides = overrides
        self._private_paths = private_paths

    @cached_property
    def config(self) -> "ConfigLoader":
        from turngate.config.loader import ConfigLoader

        loader = ConfigLoader(self.home, self._overrides, self.environ)
        self.closers.callback(loader.close)
        return loader

    @cached_property
    def credentials(self) -> "Credentials":
        from turngate.auth.credentials import Credentials

        return Credentials(self.home, self.environ)

    @cached_property
    def providers(self) -> "Providers":
        from turngate.providers.pool import Providers

        providers = Providers(self.credentials, self.launcher, self.environ)
        self.closers.push_async_callback(providers.close)
        return providers

    @cached_property
    def launcher(self) -> "Launcher":
        from turngate.exec.launcher import Launcher

        launcher = Launcher(
            self.tasks.child("processes"),
            self.environ,
            hidden=[*self.home.private_paths, *self._private_paths],
            read_only=[self.home.root],
        )
        self.closers.push_async_callback(launcher.close)
        return launcher

    @cached_property
    def watcher(self) -> "Watcher":
        from turngate.files.watcher import Watcher

        watcher = Watcher(self.tasks.child("watcher"))
        self.closers.push_async_callback(watcher.close)
        return watcher

    @cached_property
    def file_pool(self) -> ThreadPoolExecutor:
        """For clients' file work, so that a flood of it cannot stall a turn."""
        pool = ThreadPoolExecutor(8, "turngate-files")
        self.closers.callback(pool.shutdown, wait=False, cancel_futures=True)
        return pool


Call = call.Call[Services]
