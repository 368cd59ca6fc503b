"""What follows from a loaded thread's folder and configuration."""

import asyncio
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
    """What a thread is equipped for. It has none once it begins to unload."""

    settings: Settings
    config: Config

    def close(self) -> None: ...


async def equip(services: Services, thread: Thread, config: Config, settings: Settings) -> None:
    """If a required MCP server does not start, it raises and the thread keeps what it had.

    So it does if the calling request ends and the thread has not adopted the settings.
    """
    mcp, before = services.mcp, thread.resources.get(_Equipped, "")
    mcp.account_reload = mcp.account_reload or Refresher(
        "reload after an account change", partial(reload_threads, services), services.workers
    )
    if before and _origin(before.settings) == _origin(settings):
        _follow(services, thread, config, settings)
        return
    if mcp.has_reloaded:  # perhaps since `config` was read, and without this thread
        async with mcp.reloading:
            config = await services.config.load(settings.cwd, settings.config)
    thread.resources.add("", equipped := _Equipped(settings, config))

    def undo() -> None:
        if thread.resources.get(_Equipped, "") is not equipped:
            return
        thread.resources.release(_Equipped, "")
        mcp.configure(thread, wanted_by(before.config, before.settings) if before else {})
        if before:
            thread.resources.add("", before)
            _follow(services, thread, before.config, before.settings)

    def undo_unless_adopted(_: object) -> None:
        if _origin(thread.settings) != _origin(settings):
            undo()

    try:
        if servers := mcp.configure(thread, wanted_by(config, settings)):
            await servers.wait_for_required()
    except BaseException:
        undo()
        raise
    _follow(services, thread, config, settings)
    if before and (request := asyncio.current_task()):
        request.add_done_callback(undo_unless_adopted)


async def reload_threads(services: Services, *, strict: bool = False) -> None:
    """Bring each loaded thread up to date with its own configuration. It waits for no server.

    A thread whose configuration does not load is logged, or, if `strict`, fails the whole reload.
    """
    async with services.mcp.reloading:
        services.mcp.has_reloaded = True
        if strict:
            await services.config.load()
        loaded = []
        for thread in services.loaded_threads():
            if equipped := thread.resources.get(_Equipped, ""):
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
            if thread.resources.get(_Equipped, "") is equipped:  # else it has moved or is unloading
                equipped.config = config
                services.mcp.configure(thread, wanted_by(config, equipped.settings))
                if not strict:
                    _follow(services, thread, config, equipped.settings)


def _origin(settings: Settings) -> object:
    return settings.cwd, settings.config, settings.disabled_plugin_ids, settings.has_workspace


def _follow(services: Services, thread: Thread, config: Config, settings: Settings) -> None:
    thread.idle_after(config.settings.thread_unload_delay_secs)
    if settings.has_workspace:
        thread.resources.add(
            "", services.skills.watch(settings.cwd, config, settings.disabled_plugin_ids)
        )
