"""Enters a turn's requests in the ledger, with the turn's own commits, and keeps its budget."""

import asyncio
from collections.abc import Awaitable, Callable
from decimal import Decimal
from typing import TYPE_CHECKING

from turngate.auth.credentials import Credentials
from turngate.config.resolved import Config
from turngate.costs.budget import Budget, Spending
from turngate.costs.prices import CostSettings, cost_settings, vendor_url
from turngate.costs.pricing_api import PricingApi
from turngate.costs.settler import Settler
from turngate.protocol.turns import TokenCounts
from turngate.protocol.wire import now_ms
from turngate.providers.pool import Providers
from turngate.store.records import RequestRecord, Settlement, ThreadOwner
from turngate.store.side_log import SideLog
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.thread import Thread
from turngate.turns.turn import ReviseCharge

if TYPE_CHECKING:
    from turngate.costs.monthly import MonthlyBudget


class TurnMeter:
    """Counts the model requests of one running turn, whichever backend makes them."""

    def __init__(
        self,
        thread: Thread,
        turn: ActiveTurn,
        config: Config,
        *,
        providers: Providers,
        credentials: Credentials,
        spending: Spending,
        monthly: "MonthlyBudget | None",
        servers_config: Callable[[], Awaitable[Config]],
        side_log: SideLog,
        settler: Settler,
        on_end: Callable[["TurnMeter"], None],
    ) -> None:
        self.thread = thread
        self.answered = turn.progress.state.answered
        self._turn = turn
        self._config = config
        self._providers = providers
        self._credentials = credentials
        self._spending = spending
        self._monthly = monthly
        self._servers_config = servers_config
        self._settler = settler
        self._on_end = on_end
        self._log = side_log if thread.ephemeral else thread.log
        self._asked = turn.progress.state.asked
        self.model = turn.profile.model(turn.settings, config)
        self._tier = turn.settings.service_tier
        self._settings = CostSettings()
        self._vendor_url: str | None = None
        self._budget: Budget | None = None
        self._pricing_api: PricingApi | None = None
        self._prepared = False
        self._preparing = asyncio.Lock()

    async def check_budget(self, *, prices: bool = True) -> None:
        """Fail the turn if the budget is spent, or, with `prices`, if a cost is not known."""
        async with self._preparing:
            if not self._prepared:
                await self._prepare()
                self._prepared = True
        if self._budget:
            await self._budget.check(prices=prices)
        if self._monthly:
            await self._monthly.check(prices=prices)

    async def before_request(self) -> None:
        await self.check_budget()
        self._asked += 1
        self._turn.progress.update(asked=self._asked)

    async def charge_ahead(self, expected: TokenCounts) -> ReviseCharge:
        assert self._monthly
        return await self._monthly.charge_ahead(self._request(self.answered, self.model, expected))

    def responded(
        self, model: str | None, used: TokenCounts | None, usd: Decimal | None, searches: int
    ) -> None:
        request = self._request(self.answered, model or self.model, used)
        request.searches = searches
        if usd is not None:
            request.listed_usd = str(usd)
        self.answered += 1
        self._turn.progress.update(answered=self.answered)
        self._turn.progress.was_answered.set()
        self._log.append(request)
        self._spending.charge(request)
        if self._monthly:
            self._monthly.charge(request)

    def turn_ending(self) -> None:
        self._on_end(self)
        cut = self._cut_requests()
        for number in range(self.answered, self.answered + cut):
            request = self._request(number, self.model, None)
            request.cut = True
            self._log.append(request)
        if self._pricing_api and (self.answered or cut):
            self._await_price(self._pricing_api)

    def _request(self, number: int, model: str, used: TokenCounts | None) -> RequestRecord:
        provider = self._turn.settings.model_provider
        return RequestRecord(
            turn_ms=self._turn.record.started_ms,
            turn_id=self._turn.id,
            number=number + self._turn.progress.state.cut,
            thread_id=self.thread.id,
            at_ms=now_ms(),
            provider=provider,
            vendor_url=self._vendor_url,
            model=model,
            service_tier=self._tier,
            used=used,
            price=self._settings.price(provider, model),
        )

    def _cut_requests(self) -> int:
        """How many requests were stopped on the way. One that was refused cost nothing."""
        error = self._turn.record.error
        info = error.codex_error_info if error else None
        broke = isinstance(info, dict) and "responseStreamDisconnected" in info
        return max(0, self._asked - self.answered - bool(error and not broke))

    async def _prepare(self) -> None:
        provider_id = self._turn.settings.model_provider
        auth = self._providers.auth(self._config, provider_id)
        owner = self.thread.record.owner
        # A user's own files set no price and no budget.
        self._settings = cost_settings(await self._servers_config() if owner else self._config)
        if owner and self.thread.ephemeral:
            self._log.append(ThreadOwner(self.thread.id, owner))
        if auth.provider.wire_api == "anthropic":
            self._tier = None  # that API is never sent one
        # A user's login can change in mid-turn, so their requests are always priced by the token.
        is_own = auth.uses_openai_key and not auth.user
        account = await self._credentials.account() if is_own else None
        if not account or account.mode == "apikey":  # a ChatGPT plan is not billed by the token
            self._vendor_url = vendor_url(auth.provider.base_url)
            api = await self._settler.current()
            usable = api and self._settler.recording and (account or not api.is_openai)
            if api and usable and (api.provider_id, api.provider) == (provider_id, auth.provider):
                self._pricing_api = api
        if (limit := self._settings.thread_budget_usd) is not None:
            budget = Budget(limit, self._settings, self._spending)
            await budget.expect(self._request(0, self.model, None))
            self._budget = budget
        if self._monthly:
            await self._monthly.expect(self._request(0, self.model, None), self._settings)

    def _await_price(self, api: PricingApi) -> None:
        now = now_ms()
        settlement = Settlement(
            turn_id=self._turn.id,
            thread_id=self.thread.id,
            backend=api.name,
            account=api.account,
            responses=self.answered,
            interrupted=self._turn.record.status == "interrupted",
            model=self.model,
            originator=self.thread.record.originator,
            source=self.thread.record.source,
            ended_ms=now,
            due_ms=now,
        )
        current = self._settler.backend
        if current and current.name == api.name and current.account != api.account:
            settlement.status = "unsettled"
            settlement.reason = "accountChanged"
        elif not self._settler.recording:
            return
        self._log.append(settlement)
