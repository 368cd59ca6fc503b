"""Costs, imports and nodes, which only the store knows. It is asked only if it is in use."""

from collections import Counter
from decimal import Decimal
from typing import TYPE_CHECKING

from turngate.protocol.status import (
    ClusterState,
    CostState,
    ImportFailure,
    ImportState,
    NodeState,
    Ownership,
)
from turngate.services import Services
from turngate.status.view import StatusView, short

if TYPE_CHECKING:
    from turngate.store.ledger import LedgerLine

_HOUR_MS = 3_600_000
_REQUESTS = 5000
_IMPORTS = 5
_FAILURES = 10
_NODES = 200
_OWNERS = 50


async def costs(view: StatusView) -> CostState | None:
    if not _has_ledger(view):
        return None
    from turngate.store.ledger import Ledger, Selection

    part = view.services.costs
    ledger = Ledger(view.services.store.database)
    lines = await ledger.lines(Selection(since_ms=_hour_ago(view)), None, _REQUESTS + 1)
    lines = view.first("costs", _REQUESTS, lines)
    turns = {line.request.turn_id: line for line in lines}.values()
    return CostState(
        pending=sum(turn.status == "pending" for turn in turns),
        unsettled=dict(Counter(str(turn.reason) for turn in turns if turn.status == "unsettled")),
        unpriced_requests=sum(map(_has_no_price, lines)),
        unsaved=part.side_log.waiting,
        dropped=part.side_log.dropped,
    )


async def spending(view: StatusView) -> list[tuple[int, float]]:
    """The dollars spent in each second of the last hour that had a cost, for a chart."""
    if not _has_ledger(view):
        return []
    from turngate.costs.prices import cost_settings
    from turngate.costs.report import walk
    from turngate.store.ledger import Ledger, Selection

    spent: dict[int, Decimal] = {}

    def add(line: "LedgerLine", usd: Decimal | None) -> None:
        if usd:
            second = line.request.at_ms // 1000 * 1000
            spent[second] = spent.get(second, 0) + usd

    settings = cost_settings(await view.services.config.load())
    ledger = Ledger(view.services.store.database)
    await walk(ledger, chosen=Selection(since_ms=_hour_ago(view)), settings=settings, visit=add)
    return [(second, float(usd)) for second, usd in sorted(spent.items())]


async def imports(view: StatusView) -> list[ImportState]:
    """The imports that run now, and those that ended in the last hour."""
    if not (
        view.has(Services.store) and view.services.registry.is_loaded("externalAgentConfig/import")
    ):
        return []
    from turngate.store.imports import Imports

    prefix = f"{view.services.background.name}/import "
    owners = (owner.name for owner, _ in view.services.background.walk())
    running = {
        name.removeprefix(prefix).split("/")[0] for name in owners if name.startswith(prefix)
    }
    histories = await Imports(view.services.store.database).histories()
    found = [
        ImportState(id=import_id, running=True, successes=None, failures=[])
        for import_id in sorted(running)
    ]
    for history in histories:
        if history.completed_at_ms >= _hour_ago(view) and history.import_id not in running:
            # No messages: they may quote the file that could not be read.
            kinds = dict.fromkeys(
                (
                    each.item_type,
                    short(each.failure_stage),
                    each.error_type and short(each.error_type),
                )
                for each in history.failures
            )
            failures = [
                ImportFailure(item_type, stage, error_type)
                for item_type, stage, error_type in view.first("imports.failures", _FAILURES, kinds)
            ]
            found.append(
                ImportState(
                    id=history.import_id,
                    running=False,
                    successes=len(history.successes),
                    failures=failures,
                )
            )
    return view.first("imports", _IMPORTS, found)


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


def _has_ledger(view: StatusView) -> bool:
    return view.has(Services.costs) and (
        view.has(Services.threads) or bool(view.services.costs.settler.backend)
    )


def _hour_ago(view: StatusView) -> int:
    return int(view.now_ms) - _HOUR_MS


def _has_no_price(line: "LedgerLine") -> bool:
    """Whether a request's cost is unknown, as far as one can tell without the price list.

    That list is slow to load, so a vendor's model that it lacks is not noticed here.
    """
    request = line.request
    priceable = request.used and (request.price or request.vendor_url)
    return not (priceable or request.cut or line.status in ("pending", "settled"))
