"""The budget of a thread and its sub-agents. What cannot be priced is never taken to be free."""

import asyncio
from collections.abc import Awaitable, Callable
from decimal import Decimal
from urllib.parse import urlsplit

from msgspec.structs import replace

from turngate.costs.prices import CostSettings, dollars, estimate, has_price
from turngate.costs.report import walk
from turngate.protocol.turns import TokenCounts
from turngate.store.ledger import Ledger, LedgerLine, Selection
from turngate.store.records import RequestRecord
from turngate.turns.errors import TurnFailedError

_KEY = "costs.thread_budget_usd"
_REPORTING_HOSTS = ("openrouter.ai", "api.x.ai")
"""These tell each request's cost, so their models need no price beforehand."""


class Spending:
    """What one tree of threads has spent. The turns that run in it at one time share this."""

    def __init__(self, root_id: str, ledger: Ledger, save: Callable[[], Awaitable[None]]) -> None:
        """`save` puts the requests that the tree has made so far in the ledger."""
        self.usd = Decimal(0)
        self.unknown: RequestRecord | None = None
        """A request whose cost cannot be told."""
        self._root_id = root_id
        self._ledger = ledger
        self._save = save
        self._uncounted: list[RequestRecord] | None = None
        """None until a budget asks for the sum."""
        self._counting = asyncio.Lock()

    def charge(self, request: RequestRecord) -> None:
        if self._uncounted is not None:
            self._uncounted.append(request)

    async def count(self, settings: CostSettings) -> None:
        """Bring the sum up to date. Only the first call reads the ledger."""
        async with self._counting:
            if self._uncounted is None:
                await self._read_ledger(settings)
            while self._uncounted:
                usd = await asyncio.to_thread(estimate, self._uncounted[0], settings)
                self._add(self._uncounted.pop(0), usd)

    async def _read_ledger(self, settings: CostSettings) -> None:
        # Summed apart, since the walk goes on in its thread if this turn is interrupted.
        earlier = Spending(self._root_id, self._ledger, self._save)
        # A turn that began with no budget goes on meanwhile, and the walk may miss its requests.
        meanwhile: list[RequestRecord] = []
        self._uncounted = meanwhile

        def visit(line: LedgerLine, usd: Decimal | None) -> None:
            key = line.request.turn_id, line.request.number
            if not any(key == (each.turn_id, each.number) for each in meanwhile):
                earlier._add(line.request, usd)

        try:
            await self._save()
            await walk(self._ledger, Selection(self._root_id), settings=settings, visit=visit)
        except BaseException:
            self._uncounted = None
            raise
        self.usd = earlier.usd
        self.unknown = earlier.unknown

    def _add(self, request: RequestRecord, usd: Decimal | None) -> None:
        if usd is not None:
            self.usd += usd
        elif not request.cut:
            self.unknown = request


class Budget:
    """Fails a turn once what its tree has spent reaches the limit."""

    def __init__(self, limit: Decimal, settings: CostSettings, spending: Spending) -> None:
        self._limit = limit
        self._settings = settings
        self._spending = spending
        self._unpriced: RequestRecord | None = None

    async def expect(self, coming: RequestRecord) -> None:
        """See that this turn's model has a price."""
        is_reported = urlsplit(coming.vendor_url or "").hostname in _REPORTING_HOSTS
        if not (is_reported or await has_price(coming, self._settings)):
            self._unpriced = replace(coming, used=TokenCounts())

    async def check(self, *, prices: bool) -> None:
        await self._spending.count(self._settings)
        if problem := self._problem(prices):
            raise TurnFailedError(problem, "sessionBudgetExceeded")

    def _problem(self, prices: bool) -> str | None:
        budget = f"budget of ${dollars(self._limit)}"
        if self._spending.usd >= self._limit:
            spent = dollars(self._spending.usd)
            return f"This thread has spent ${spent} of its {budget}. Raise {_KEY} to go on."
        request = self._unpriced or self._spending.unknown
        if not (prices and request):
            return None
        if request.used is None:
            cause = f"{request.model} answered without token counts"
            advice = "Start a new thread"
        else:
            cause = f"the price of {request.model} is unknown"
            advice = f'Set it in [costs.prices.{request.provider}."{request.model}"]'
        return f"This thread's {budget} cannot be kept: {cause}. {advice}, or remove {_KEY}."
