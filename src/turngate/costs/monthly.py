"""A user's budget for a month, over all their threads and all nodes."""

import asyncio
from collections.abc import Awaitable, Callable
from decimal import Decimal

from msgspec.structs import replace

from turngate.costs.budget import lacks_price
from turngate.costs.prices import CostSettings, dollars, estimate
from turngate.protocol.wire import new_id, now_ms
from turngate.store.ledger import NANO, Ledger, month_of
from turngate.store.records import Charge, RequestRecord
from turngate.threads.thread import Thread
from turngate.turns.errors import TurnFailedError

_MOST_USD = Decimal(10_000)
"""What a request counts for at most, so that no provider can overflow the sum."""


class MonthlyBudget:
    """Charges one run of a turn to its user, and fails it once they have spent their budget.

    `save` puts what the user's turns on this node have been charged in the ledger.
    """

    def __init__(self, thread: Thread, ledger: Ledger, save: Callable[[], Awaitable[None]]) -> None:
        self._thread = thread
        self._ledger = ledger
        self._save = save
        self._settings = CostSettings()
        self._model = ""
        self._charge: Charge | None = None
        self._unknown: str | None = None
        """Why what this turn costs cannot be told."""

    async def expect(self, coming: RequestRecord, settings: CostSettings) -> None:
        """See that the turn's model has a price. This loads the price list, off the loop."""
        self._settings = settings
        self._model = coming.model
        if await asyncio.to_thread(lacks_price, coming, settings):
            self._unknown = (
                f"the price of {coming.model} is unknown. An admin can set it in"
                f' [costs.prices.{coming.provider}."{coming.model}"]'
            )

    def charge(self, request: RequestRecord) -> Charge | None:
        """The turn's sum with this request, which replaces its last one in the ledger."""
        owner = self._thread.record.owner
        assert owner
        usd = estimate(request, self._settings)
        if usd is None:  # a provider may answer under another name than it was asked by
            usd = estimate(replace(request, model=self._model), self._settings)
        if usd is None or not usd.is_finite():
            self._unknown = self._unknown or f"{request.model} answered without its usage"
            return None
        month = month_of(request.at_ms)
        if not (self._charge and self._charge.month == month):
            self._charge = Charge(owner, month, new_id(), request.turn_id, 0)
        nano_usd = int(min(max(usd, Decimal(0)), _MOST_USD) * NANO)
        self._charge = replace(self._charge, nano_usd=self._charge.nano_usd + nano_usd)
        return self._charge

    async def check(self, *, prices: bool) -> None:
        user = self._thread.user
        assert user
        given = self._settings.user_budget_usd if user.budget_usd is None else user.budget_usd
        if given is None:
            return
        limit = Decimal(str(given))
        await self._save()
        spent = await self._ledger.charged(user.name, month_of(now_ms()))
        budget = f"budget of ${dollars(limit)} for this month"
        if spent >= limit:
            problem = f"You have spent ${dollars(spent)} of your {budget}. An admin can raise it."
            raise TurnFailedError(problem, "sessionBudgetExceeded")
        if prices and self._unknown:
            problem = f"Your {budget} cannot be kept: {self._unknown}."
            raise TurnFailedError(problem, "sessionBudgetExceeded")
