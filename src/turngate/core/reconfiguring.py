"""Changes what loaded threads run with: one thread's settings, or the configuration of all."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Any

from turngate.auth.credentials import Credentials
from turngate.config.loader import ConfigLoader
from turngate.config.resolved import Config
from turngate.core.threads import Threads
from turngate.principal import Principal, name_of
from turngate.protocol.errors import RpcError
from turngate.protocol.settings import SettingsChange
from turngate.providers.pool import Providers
from turngate.runtime import Refresher, Supervisor
from turngate.threads.overrides import apply_overrides
from turngate.threads.rights import stop_wider_children
from turngate.threads.settings import Settings
from turngate.threads.thread import Thread

log = logging.getLogger(__name__)


class Reconfigurer:
    """The one route by which a thread and its resources take on settings or a new configuration."""

    def __init__(
        self,
        threads: Threads,
        loader: ConfigLoader,
        *,
        providers: Providers,
        credentials: Credentials,
        workers: Supervisor,
    ) -> None:
        self.background_reload = Refresher("reload after an account change", self.reload, workers)
        self._threads = threads
        self._loader = loader
        self._providers = providers
        self._reloading = asyncio.Lock()
        """Keeps an older reload from being applied after a newer one."""
        self._reloads = 0
        credentials.on_change.append(self.background_reload.mark)

    @contextlib.asynccontextmanager
    async def switching(
        self, thread: Thread, settings: Settings, config: Config
    ) -> AsyncIterator[dict[str, Any]]:
        """Yield the fields of the record that change. The block commits them, or raises.

        The thread and its resources take on the settings only if the block succeeds.
        """
        resources = self._threads.resources[thread.id]
        if thread.parent:
            resources.borrow(self._threads.resources[thread.parent.id], settings, config)
        moves = not resources.fit(settings)
        if moves and self._reloads:  # one may have run since `config` was read, without this thread
            async with self._reloading:
                config = await self._config_for(thread, settings)
        reloads = self._reloads
        async with resources.prepare(settings, config) as commit:
            yield {} if settings == thread.settings else settings.columns()
            commit()
        thread.adopt(settings)
        stop_wider_children(thread)
        if moves and reloads != self._reloads:  # that one was for the old settings
            self.background_reload.mark()

    async def switch(self, thread: Thread, settings: Settings, config: Config) -> None:
        async with self.switching(thread, settings, config) as fields:
            if fields:
                await thread.commit(**fields)
        self._threads.reset_idle_timer(thread)

    async def update_settings(self, change: SettingsChange) -> None:
        async with self._threads.for_work(change.thread_id) as thread:
            settings, config = await apply_overrides(
                thread.settings,
                change,
                loader=self._loader.of(thread.user),
                providers=self._providers,
            )
            await self.switch(thread, settings, config)

    async def reload(self, user: Principal | None = None, *, strict: bool = False) -> None:
        """Bring each loaded thread up to date with its own configuration. It waits for no server.

        A thread whose configuration does not load is logged. A `strict` reload fails instead, and
        changes nothing but MCP servers. With a `user`, it leaves the threads of others alone.
        """
        async with self._reloading:
            self._reloads += 1
            if strict:
                await self._loader.of(user).load()
            loaded = []
            for thread in list(self._threads.loaded.values()):
                if user and thread.record.owner != user.name:
                    continue
                resources = self._threads.resources.get(thread.id)
                if resources and (settings := resources.settings):
                    try:
                        config = await self._config_for(thread, settings)
                        loaded.append((thread, resources, settings, config))
                    except RpcError as error:
                        if strict and thread.record.owner == name_of(user):
                            raise
                        log.warning("thread %s was not reloaded: %s", thread.id, error.message)
            for thread, resources, settings, config in loaded:
                if resources.fit(settings):  # else the thread has moved, or is unloading
                    resources.reload_servers(config)
                    if not strict:
                        resources.follow(settings, config)
                        self._threads.reset_idle_timer(thread)

    async def _config_for(self, thread: Thread, settings: Settings) -> Config:
        return await self._loader.of(thread.user).load(settings.cwd, settings.config)
