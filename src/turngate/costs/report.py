"""Sums over the ledger, a page at a time and off the loop."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable
from datetime import date, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import get_args

from turngate.costs.prices import CostSettings, dollars, estimate
from turngate.protocol.costs import Cost, CostGroup, CostParams, CostReport, CostStatus, Grouping
from turngate.protocol.errors import RpcError, invalid_params
from turngate.protocol.turns import TokenCounts
from turngate.store.ledger import Ledger, LedgerLine, Selection
from turngate.store.records import END, StoreError

MAX_GROUPS = 10_000
_PAGE = 2000
_NO_USER = "(server)"
Visit = Callable[[LedgerLine, Decimal | None], None]


class Tally:
    """The running sums over some lines of the ledger."""

    def __init__(self) -> None:
        self.usd = Decimal(0)
        self.tokens = TokenCounts()
        self.requests = 0
        self.unpriced = 0
        self.cut = 0
        self.turns: Counter[CostStatus] = Counter()
        self.last: LedgerLine | None = None

    def add(self, line: LedgerLine, usd: Decimal | None) -> None:
        """Count a line. The lines of a turn must come one after the other."""
        request = line.request
        if not self.last or self.last.request.turn_id != request.turn_id:
            self.turns[line.status] += 1
        self.last = line
        self.requests += 1
        self.tokens += request.used or TokenCounts()
        if usd is not None:
            self.usd += usd
        elif request.cut:
            self.cut += 1
        else:
            self.unpriced += 1

    def on_wire(self) -> Cost:
        known = dollars(self.usd)
        turns = {status: self.turns[status] for status in get_args(CostStatus)}
        unknown = self.unpriced or 0 < self.requests == self.cut
        return Cost(
            None if unknown else known,
            known_usd=known,
            tokens=self.tokens,
            requests=self.requests,
            unpriced_requests=self.unpriced,
            cut_requests=self.cut,
            turns=turns,
        )


async def walk(ledger: Ledger, chosen: Selection, settings: CostSettings, visit: Visit) -> None:
    """Call `visit`, on another thread, with each chosen line and its cost."""
    after = None
    while page := await ledger.lines(chosen, after, _PAGE):
        await visit_page(ledger, page, settings=settings, visit=visit)
        after = page[-1].request


async def visit_page(
    ledger: Ledger, page: list[LedgerLine], settings: CostSettings, visit: Visit
) -> None:
    """Call `visit`, on another thread, with each of these lines and its cost."""

    def price() -> None:
        for line in page:
            if line.settled_usd is None:
                visit(line, estimate(line.request, settings))
            else:  # the backend's amount is for the whole turn
                visit(line, Decimal(0 if line.request.number else line.settled_usd))

    unlisted = [line.request for line in page if line.request.listed_usd is None]
    await asyncio.to_thread(price)
    if listed := [request for request in unlisted if request.listed_usd]:
        with contextlib.suppress(StoreError):  # it only saves the next read some work
            await ledger.keep_listed(listed)


async def report(ledger: Ledger, params: CostParams, settings: CostSettings) -> CostReport:
    zone = await asyncio.to_thread(_zone, params.time_zone)
    grouping = params.group_by or ("turn" if params.turn_id else None)
    total = Tally()
    groups: dict[str, Tally] = {}

    def visit(line: LedgerLine, usd: Decimal | None) -> None:
        total.add(line, usd)
        if not grouping:
            return
        key = _key(line, grouping, zone)
        if key not in groups:
            if len(groups) == MAX_GROUPS:
                problem = f"there are over {MAX_GROUPS} {grouping}s; ask for a shorter period"
                raise RpcError(problem, "tooManyGroups")
            groups[key] = Tally()
        groups[key].add(line, usd)

    await walk(ledger, _selection(params, zone), settings=settings, visit=visit)
    listed = await asyncio.to_thread(
        lambda: [_group(key, tally, grouping) for key, tally in groups.items()]
    )
    zone_name = params.time_zone or "/".join(dict.fromkeys(time.tzname))
    return CostReport(zone_name, total.on_wire(), listed)


def _zone(name: str | None) -> tzinfo | None:
    """The time zone of that name. None stands for the machine's own."""
    from zoneinfo import ZoneInfo

    try:
        return None if name is None else ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise invalid_params(f"unknown time zone {name!r}; use one like Europe/Paris") from None


def _selection(params: CostParams, zone: tzinfo | None) -> Selection:
    def midnight(day: date, days_later: int = 0) -> int:
        day = min(max(day, date(1970, 1, 1)), date(9000, 1, 1)) + timedelta(days_later)
        return int(datetime(day.year, day.month, day.day, tzinfo=zone).timestamp()) * 1000

    since = params.since
    until = params.until
    if since and until and since > until:
        raise invalid_params(f"the period ends ({until}) before it starts ({since})")
    if params.turn_id is not None and params.thread_id is None:
        raise invalid_params("turnId needs its threadId")
    return Selection(
        thread_id=params.thread_id,
        turn_id=params.turn_id,
        owner=params.user,
        since_ms=midnight(since) if since else 0,
        until_ms=midnight(until, 1) if until else END,
    )


def _key(line: LedgerLine, grouping: Grouping, zone: tzinfo | None) -> str:
    match grouping:
        case "day":
            return datetime.fromtimestamp(line.request.turn_ms // 1000, zone).date().isoformat()
        case "model":
            return f"{line.request.provider}/{line.request.model}"
        case "thread":
            return line.request.thread_id
        case "turn":
            return line.request.turn_id
        case "user":
            return line.owner or _NO_USER


def _group(key: str, tally: Tally, grouping: Grouping | None) -> CostGroup:
    group = CostGroup(key, tally.on_wire())
    assert tally.last
    if grouping == "thread":
        group.name = tally.last.thread_name
        group.parent_thread_id = tally.last.parent_id
    elif grouping == "turn":
        group.status = tally.last.status
        group.reason = tally.last.reason
    return group
