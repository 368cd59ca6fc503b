"""What a server does as it starts: it joins its nodes, serves its team and starts its workers."""

import asyncio
import importlib.util

from turngate.services import Services


async def join_nodes(services: Services) -> None:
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


async def start_team(services: Services) -> None:
    """Serve users. Only another team's server may go on with their turns."""
    services.host.program += " for a team"
    services.hub.observers.append(services.audit)
    services.audit.start(services.workers)
    own = services.home.user, services.home.root, services.store_folder or services.home.state
    await services.team.start(services.workers, servers_folders=own)


async def _remove_old_containers(services: Services) -> None:
    """Remove what a dead server left. One that never had a container loads nothing for this."""
    if await asyncio.to_thread(lambda: any(services.home.containers.glob("*"))):
        from turngate.containers.engine import remove_leftovers

        await remove_leftovers(services.home.containers, services.launcher, services.environ)


def start_workers(services: Services) -> None:
    services.workers.spawn("remove old containers", _remove_old_containers(services))
    services.models.start()
    services.costs.start()
