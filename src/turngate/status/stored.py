"""What only the store knows: turns that wait in it, imports and nodes."""

import asyncio

from turngate.protocol.imports import History
from turngate.protocol.status import ClusterState, ImportFailure, ImportState, NodeState, Ownership
from turngate.services import Services
from turngate.status.view import StatusView, short

_NODES = 200
_OWNERS = 50


async def has_store(view: StatusView) -> bool:
    """Whether there is a store to read. Looking at the status never creates one."""
    services = view.services
    if view.has(Services.store):
        return True
    folder = services.store_folder
    is_on_disk = folder is not None and await asyncio.to_thread((folder / "store.sqlite").exists)
    # One that is opened during the shutdown might never be closed.
    return bool(is_on_disk or services.host.database) and not services.phase.stage


async def waiting_threads(view: StatusView) -> list[str]:
    """The threads whose turn waits for an answer, but for those loaded here or on a node."""
    services = view.services
    if not await has_store(view):
        return []
    from turngate.store.checkpoints import Checkpoints

    asking = await Checkpoints(services.store.database).asking(services.host.program)
    loaded = {thread.id for thread in services.loaded_threads()}
    if asking and services.node:
        loaded.update(await services.node.busy(asking))
    return [each for each in asking if each not in loaded]


async def imports(view: StatusView) -> list[ImportState]:
    """The imports that run now, and those that ended in the last hour."""
    if not (
        view.has(Services.store) and view.services.registry.is_loaded("externalAgentConfig/import")
    ):
        return []
    from turngate.store.imports import Imports

    store = Imports(view.services.store.database)
    running = await store.running()
    ended = await store.histories(since_ms=view.hour_ago_ms)
    return [
        *(ImportState(id=each, running=True, successes=None, failures=[]) for each in running),
        *(_ended(each) for each in ended if each.import_id not in running),
    ]


def _ended(history: History) -> ImportState:
    """Only the kinds of its failures, whose messages may quote a file that could not be read."""
    kinds = dict.fromkeys(
        (each.item_type, short(each.failure_stage), each.error_type and short(each.error_type))
        for each in history.failures
    )
    return ImportState(
        id=history.import_id,
        running=False,
        successes=len(history.successes),
        failures=[ImportFailure(*kind) for kind in kinds],
    )


async def cluster(view: StatusView) -> ClusterState | None:
    if not (node := view.services.node):
        return None
    peers = await node.peers()
    owners = await node.owners(_OWNERS)
    if len(owners) == _OWNERS and (rest := sum(peer.leases for peer in peers) - _OWNERS) > 0:
        view.omitted["cluster.owners"] = rest
    nodes = [
        NodeState(
            peer.id, peer.address, lease_ms=round(peer.seconds_left * 1000), leases=peer.leases
        )
        for peer in view.first("cluster.nodes", _NODES, peers)
    ]
    leases = [Ownership(thread_id, owner, epoch) for thread_id, owner, epoch in owners]
    return ClusterState(node.id, nodes, leases)
