"""A user's budget for a month, over all their threads and all nodes."""

import asyncio
from collections.abc import Awaitable, Callable
from decimal import Decimal

from msgspec.structs import replace

from turngate.costs.prices import CostSettings, dollars, estimate, has_price
from turngate.protocol.turns import TokenCounts
from turngate.protocol.wire import new_id, now_ms
from turngate.store.ledger import NANO, Ledger, month_of
from turngate.store.records import Charge, RequestRecord
from turngate.threads.thread import Thread
from turngate.turns.errors import TurnFailedError
from turngate.turns.turn import ReviseCharge

_MOST_USD = Decimal(10_000)
"""What a request counts for at most, so that no provider can overflow the sum."""


class MonthlyBudget:
    """Charges one run of a turn to its user, and fails it once they have spent their budget.

    `save` puts what the user's turns on this node have been charged in the ledger. Those turns
    share the lock `deciding`.
    """

    def __init__(
        self,
        thread: Thread,
        ledger: Ledger,
        *,
        record: Callable[[Charge], None],
        save: Callable[[], Awaitable[None]],
        deciding: asyncio.Lock,
    ) -> None:
        self._thread = thread
        self._ledger = ledger
        self._record = record
        self._save = save
        self._deciding = deciding
        self._settings = CostSettings()
        self._model = ""
        self._charges: dict[str, Charge] = {}
        """The turn's sum in each month. A new one replaces the last in the ledger."""
        self._unknown: str | None = None
        """Why what this turn costs cannot be told."""

    async def expect(self, coming: RequestRecord, settings: CostSettings) -> None:
        """See that the turn's model has a price. This loads the price list, off the loop."""
        self._settings = settings
        self._model = coming.model
        # Also where the provider tells each cost, since it tells none of an interrupted request.
        if not await has_price(coming, settings):
            self._unknown = (
                f"the price of {coming.model} is unknown. An admin can set it in"
                f' [costs.prices.{coming.provider}."{coming.model}"]'
            )
        elif coming.price and coming.vendor_url:
            # An answer under another name is looked up in the list, and `charge` cannot wait.
            await has_price(replace(coming, price=None), CostSettings())

    def charge(self, request: RequestRecord) -> None:
        if (nano_usd := self._cost(request)) is None:
            self._unknown = self._unknown or f"{request.model} answered without its usage"
        else:
            self._add(request, nano_usd)

    async def charge_ahead(self, coming: RequestRecord) -> ReviseCharge:
        """Charge an estimate before its request is sent, so that every later check counts it."""
        charged = 0

        def revise(used: TokenCounts | None) -> None:
            nonlocal charged
            nano_usd = self._cost(replace(coming, used=used)) or 0
            self._add(coming, nano_usd - charged)
            charged = nano_usd

        if self._limit is None:
            revise(coming.used)
            return revise
        async with self._deciding:
            await self.check(prices=True)
            revise(coming.used)
        try:
            await self._save()
        except BaseException:
            revise(None)
            raise
        return revise

    async def check(self, *, prices: bool) -> None:
        if (limit := self._limit) is None:
            return
        await self._save()
        spent = await self._ledger.charged(self._owner, month_of(now_ms()))
        budget = f"budget of ${dollars(limit)} for this month"
        if spent >= limit:
            problem = f"You have spent ${dollars(spent)} of your {budget}. An admin can raise it."
            raise TurnFailedError(problem, "sessionBudgetExceeded")
        if prices and self._unknown:
            problem = f"Your {budget} cannot be kept: {self._unknown}."
            raise TurnFailedError(problem, "sessionBudgetExceeded")

    @property
    def _owner(self) -> str:
        assert self._thread.record.owner
        return self._thread.record.owner

    @property
    def _limit(self) -> Decimal | None:
        user = self._thread.user
        assert user
        given = self._settings.user_budget_usd if user.budget_usd is None else user.budget_usd
        return None if given is None else Decimal(str(given))

    def _cost(self, request: RequestRecord) -> int | None:
        """What a request cost in billionths of a dollar, or None if that cannot be told."""
        usd = estimate(request, self._settings)
        if usd is None:  # a provider may answer under another name than it was asked by
            usd = estimate(replace(request, model=self._model), self._settings)
        if usd is None or not usd.is_finite():
            return None
        return int(min(max(usd, Decimal(0)), _MOST_USD) * NANO)

    def _add(self, request: RequestRecord, nano_usd: int) -> None:
        if not nano_usd:
            return
        month = month_of(request.at_ms)
        last = self._charges.get(month) or Charge(self._owner, month, new_id(), request.turn_id, 0)
        self._charges[month] = replace(last, nano_usd=last.nano_usd + nano_usd)
        self._record(self._charges[month])
