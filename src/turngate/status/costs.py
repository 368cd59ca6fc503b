"""What the last hour has cost. It is read from the store, so a restart changes nothing."""

from collections import Counter
from decimal import Decimal
from typing import TYPE_CHECKING

from turngate.config.errors import ConfigError
from turngate.protocol.status import CostState
from turngate.protocol.wire import Wire
from turngate.services import Services
from turngate.status.stored import has_store
from turngate.status.view import StatusView

if TYPE_CHECKING:
    from turngate.store.ledger import LedgerLine, Selection

_REQUESTS = 5000
_DAY_MS = 86_400_000


class HourOfCosts(Wire):
    """The last hour for the status page, however many requests it had."""

    now_ms: float
    costs: CostState | None
    points: list[tuple[int, float]]
    """Each second that had a cost, with its dollars."""


async def costs(view: StatusView) -> CostState | None:
    """The cost of the hour's first requests: as many as can be read in a moment."""
    return (await spending(view, _REQUESTS)).costs


async def spending(view: StatusView, limit: int | None = None) -> HourOfCosts:
    services = view.services
    if not await has_store(view):
        return HourOfCosts(view.now_ms, costs=None, points=[])
    from turngate.costs.prices import CostSettings, cost_settings, dollars
    from turngate.costs.report import Tally, visit_page, walk
    from turngate.store.ledger import Ledger

    ledger = Ledger(services.store.database)
    total = Tally()
    seconds: dict[int, Decimal] = {}
    unsettled: dict[str, str] = {}
    awaited = 0

    def visit(line: "LedgerLine", usd: Decimal | None) -> None:
        nonlocal awaited
        total.add(line, usd)
        if usd:
            second = line.request.at_ms // 1000 * 1000
            seconds[second] = seconds.get(second, 0) + usd
        if line.status == "unsettled":
            unsettled[line.request.turn_id] = str(line.reason)
        awaited += usd is None and line.status == "pending" and not line.request.cut

    try:
        settings = cost_settings(await services.config.load())
    except ConfigError:
        settings = None  # a request has the price of its own time with it, if there was one
    prices = settings or CostSettings()
    if limit is None:
        await walk(ledger, _last_hour(view), settings=prices, visit=visit)
    else:
        lines = view.first("costs", limit, await ledger.lines(_last_hour(view), None, limit + 1))
        await visit_page(ledger, lines, settings=prices, visit=visit)
    side_log = services.costs.side_log if view.has(Services.costs) else None
    state = CostState(
        known_usd=dollars(total.usd),
        requests=total.requests,
        cut_requests=total.cut,
        prices_unreadable=settings is None,
        pending=total.turns["pending"],
        unsettled=dict(Counter(unsettled.values())),
        unpriced_requests=total.unpriced - awaited,
        awaited_requests=awaited,
        unsaved=side_log.waiting if side_log else 0,
        dropped=side_log.dropped if side_log else 0,
    )
    points = [(second, float(usd)) for second, usd in sorted(seconds.items())]
    return HourOfCosts(view.now_ms, costs=state, points=points)


def _last_hour(view: StatusView) -> "Selection":
    from turngate.store.ledger import Selection

    # The ledger is ordered by the start of each turn, and a turn can run for many hours.
    threads = view.services.loaded_threads()
    starts = [thread.turn.record.started_ms for thread in threads if thread.turn]
    since = min([view.hour_ago_ms - _DAY_MS, *starts])
    return Selection(since_ms=since, made_since_ms=view.hour_ago_ms)
