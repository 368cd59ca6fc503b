"""What a server does as it starts: it joins its nodes, serves its team and starts its workers."""

import asyncio
import importlib.util

from turngate.services import Services

_TURN_MODULES = (
    "turngate.methods.threads",
    "turngate.core.opening",
    "turngate.core.resources",
    "turngate.core.turns",
)
"""In the order that requests need them, since two threads that import at once slow each other."""


async def prepare(services: Services) -> None:
    """Do what must have succeeded before the first client comes."""
    if services.home.workspaces:
        await services.machines.check()
    if services.host.database:
        await _join_nodes(services)
    if services.home.workspaces:
        await _start_team(services)


async def warm_up(services: Services) -> None:
    """Load what turns need, and start the workers."""
    # Shutdown waits for this part, so that even the shortest run exports its requests.
    await asyncio.wait([services.background.spawn("load", _load(services))])
    services.workers.spawn("load the HTTP client", services.providers.warm())
    services.workers.spawn("remove old containers", _remove_old_containers(services))
    services.models.start()
    services.costs.start()
    if await services.resuming.is_on():
        services.recovery.start()


async def _load(services: Services) -> None:
    for module in _TURN_MODULES:
        await asyncio.to_thread(importlib.import_module, module)
    services.background.spawn("start telemetry", services.telemetry.start())
    services.background.spawn("undo patches", services.patch_recovery.at_start())


async def _join_nodes(services: Services) -> None:
    """Become a node, or fail if the database is away. Later outages are waited out."""
    from turngate.store.records import StoreError

    if not importlib.util.find_spec("asyncpg"):
        raise StoreError("PostgreSQL needs an extra: pip install '.[postgres]' in a clone")
    for module in ("turngate.store.postgres", "turngate.cluster.router"):
        await asyncio.to_thread(importlib.import_module, module)
    from turngate.cluster.router import Router

    threads = services.threads
    assert services.node
    services.router = Router(
        services.node,
        threads,
        registry=services.registry,
        services=services,
        scheduler=services.scheduler,
        phase=services.phase,
        request_ids=services.request_ids,
        tasks=services.workers.child("relay"),
    )
    services.closers["relay"] = services.router.dialer.close
    await services.router.start()


async def _start_team(services: Services) -> None:
    services.host.run_for_team()
    services.hub.observers.append(services.audit)
    services.audit.start(services.workers)
    own = services.home.user, services.home.root, services.store_folder or services.home.state
    await services.team.start(services.workers, servers_folders=own)


async def _remove_old_containers(services: Services) -> None:
    """Remove what a dead server left. One that never had a container loads nothing for this."""
    if await asyncio.to_thread(lambda: any(services.home.containers.glob("*"))):
        from turngate.containers.engine import remove_leftovers

        await remove_leftovers(services.home.containers, services.launcher, services.environ)
