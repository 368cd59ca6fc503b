"""What follows from a loaded thread's folder and configuration."""

import logging
from dataclasses import dataclass
from functools import partial

from turngate.config.resolved import Config
from turngate.mcp.servers import wanted_by
from turngate.methods.services import Services
from turngate.protocol.errors import RpcError
from turngate.runtime import Refresher
from turngate.threads.settings import Settings
from turngate.threads.thread import Thread

log = logging.getLogger(__name__)


@dataclass
class _Equipped:
    """The settings that a thread is equipped for. It has none once it begins to unload."""

    settings: Settings

    def close(self) -> None: ...


async def equip(services: Services, thread: Thread, config: Config, settings: Settings) -> None:
    """If a required MCP server does not start, it raises and the thread keeps what it had."""
    mcp, before = services.mcp, thread.holdings.get(_Equipped, "")
    mcp.account_reload = mcp.account_reload or Refresher(
        "reload after an account change", partial(reload_threads, services), services.workers
    )
    if not before or _origin(before.settings) != _origin(settings):
        wanted = held.wanted if (held := mcp.held_by(thread)) else {}
        thread.holdings.add("", _Equipped(settings))
        try:
            if servers := mcp.configure(thread, wanted_by(config, settings)):
                await servers.wait_for_required()
        except BaseException:
            mcp.configure(thread, wanted)
            if thread.holdings.release(_Equipped, "") and before:
                thread.holdings.add("", before)
            raise
    _follow(services, thread, config, settings)


async def reload_threads(services: Services, *, strict: bool = False) -> None:
    """Bring each loaded thread up to date with its own configuration. It waits for no server.

    A thread whose configuration does not load is logged, or, if `strict`, fails the whole reload.
    """
    async with services.mcp.reloading:
        if strict:
            await services.config.load()
        loaded = []
        for thread in services.loaded_threads():
            if equipped := thread.holdings.get(_Equipped, ""):
                try:
                    config = await services.config.load(
                        equipped.settings.cwd, equipped.settings.config
                    )
                    loaded.append((thread, equipped, config))
                except RpcError as error:
                    if strict:
                        raise
                    log.warning("thread %s was not reloaded: %s", thread.id, error.message)
        for thread, equipped, config in loaded:
            if thread.holdings.get(_Equipped, "") is equipped:  # else it has moved or is unloading
                services.mcp.configure(thread, wanted_by(config, equipped.settings))
                if not strict:
                    _follow(services, thread, config, equipped.settings)


def _origin(settings: Settings) -> object:
    return settings.cwd, settings.config, settings.disabled_plugin_ids, settings.has_workspace


def _follow(services: Services, thread: Thread, config: Config, settings: Settings) -> None:
    thread.idle_after(config.settings.thread_unload_delay_secs)
    if settings.has_workspace:
        thread.holdings.add(
            "", services.skills.watch(settings.cwd, config, settings.disabled_plugin_ids)
        )
