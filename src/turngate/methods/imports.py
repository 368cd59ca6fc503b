"""`externalAgentConfig/*`: import from Claude Code and Cursor."""

import asyncio
import contextlib
import importlib
from functools import partial
from typing import TYPE_CHECKING

from turngate.config.errors import ConfigError
from turngate.config.settings import MEMORY_IMPORT
from turngate.filesystem import in_pool
from turngate.methods.request import Request, load_config, machine_of
from turngate.principal import name_of
from turngate.protocol import imports as wire
from turngate.protocol.errors import RpcError, shutting_down
from turngate.protocol.wire import Params, new_id
from turngate.rpc.registry import Registry
from turngate.runtime import exclusive, shared

if TYPE_CHECKING:
    from turngate.store.imports import Imports

family = Registry()


@family.method(
    "externalAgentConfig/detect", access="users", scope=exclusive("external-agent-detect")
)
async def detect(request: Request, params: wire.DetectParams) -> wire.DetectResult:
    machine = machine_of(request)
    store = await _loaded_store(request)
    from turngate.importer import detection

    found = await in_pool(
        machine.file_pool,
        detection.detect,
        machine.home,
        params,
        with_memory=await _wants_memory(request),
        stamps=await store.stamps(),
        histories=await store.histories(),
    )
    return wire.DetectResult(found)


@family.method("externalAgentConfig/import", access="users", scope=exclusive("config"))
async def start_import(request: Request, params: wire.ImportParams) -> wire.ImportResult:
    services = request.services
    store = await _loaded_store(request)
    machine = machine_of(request)
    from turngate.exec.git import Git
    from turngate.importer.run import Import, ImportServices
    from turngate.methods.plugins import install_imported

    if not services.phase.ready:
        raise shutting_down()
    import_id = new_id()
    kinds = {item.item_type for item in params.migration_items}
    if "MEMORY" in kinds and not await _wants_memory(request):
        message = f"importing memory is off; set features.{MEMORY_IMPORT} = true in config.toml"
        raise RpcError(message, "featureDisabled")
    if kinds:
        host = ImportServices(
            machine.home,
            services.scheduler,
            notify=partial(services.hub.notify_local_clients, user=request.user),
            tasks=services.background,
            pool=machine.file_pool,
            config=services.config.of(request.user),
            providers=services.providers,
            threads=services.threads,
            store=store,
            telemetry=services.telemetry,
            git=Git(machine.launcher, machine.environ),
            install=partial(install_imported, services, request.user),
            reload_threads=partial(services.reconfigurer.reload, request.user),
            user=request.user,
        )
        run = Import(host, import_id, params)
        await run.do_quick_items()
        request.after_reply(run.go_on)
    return wire.ImportResult(import_id)


@family.method("externalAgentConfig/import/readHistories", access="users", scope=shared("config"))
async def read_histories(request: Request, params: Params) -> wire.HistoriesResult:
    store = await _loaded_store(request)
    return wire.HistoriesResult(await store.histories())


@family.method(
    "externalAgentConfig/import/recordHistory", access="users", scope=exclusive("config")
)
async def record_history(request: Request, params: wire.RecordHistoryParams) -> wire.ImportResult:
    store = await _loaded_store(request)
    from turngate.importer.report import history_of

    history = history_of(new_id(), params.provider_id, params.item_type_results)
    await store.save_history(history, finished=True)
    return wire.ImportResult(history.import_id)


async def _loaded_store(request: Request) -> "Imports":
    """The store of imports, once the importer, which is heavy, has been loaded off the loop."""
    for module in ("turngate.importer.run", "turngate.methods.plugins"):
        await asyncio.to_thread(importlib.import_module, module)
    from turngate.store.imports import Imports

    return Imports(request.services.store.database, name_of(request.user))


async def _wants_memory(request: Request) -> bool:
    with contextlib.suppress(ConfigError):  # the items that need the file will report it
        config = await load_config(request)
        return config.settings.features.get(MEMORY_IMPORT) is True
    return False
