"""Watches every turn, and enters its requests in the ledger with the turn's own commits."""

import asyncio

from turngate.auth.credentials import Credentials
from turngate.config.loader import ConfigLoader
from turngate.costs.budget import Budget
from turngate.costs.prices import CostSettings, cost_settings, vendor_url
from turngate.costs.pricing_api import PricingApi, find_pricing_api
from turngate.costs.report import report
from turngate.costs.settler import Settler
from turngate.costs.side_log import SideLog
from turngate.protocol.costs import CostParams, CostReport
from turngate.protocol.turns import TokenCounts
from turngate.protocol.wire import now_ms
from turngate.providers.pool import Providers
from turngate.runtime import Supervisor
from turngate.store.ledger import Ledger
from turngate.store.records import LedgerRecord, RequestRecord, Settlement
from turngate.store.store import Store
from turngate.telemetry.telemetry import Telemetry
from turngate.threads.turn import ModelResponse, Turn, TurnObserver


class _Meter:
    """What is known of one running turn."""

    def __init__(self, turn: Turn) -> None:
        self.turn, self.model, self.tier = turn, turn.settings.model, turn.settings.service_tier
        self.asked = self.answered = 0
        self.settings = CostSettings()
        self.vendor_url: str | None = None
        self.budget: Budget | None = None
        self.backend: PricingApi | None = None
        self.prepared, self.preparing = False, asyncio.Lock()

    def request(self, number: int, model: str, used: TokenCounts | None) -> RequestRecord:
        turn, provider = self.turn, self.turn.settings.model_provider
        place = turn.record.started_ms, turn.id, number, turn.thread.id, now_ms()
        price = self.settings.price(provider, model)
        return RequestRecord(*place, provider, self.vendor_url, model, self.tier, used, price)

    @property
    def cut(self) -> int:
        """How many requests were stopped on the way. One that was refused cost nothing."""
        error = self.turn.record.error
        info = error.codex_error_info if error else None
        broke = isinstance(info, dict) and "responseStreamDisconnected" in info
        return max(0, self.asked - self.answered - bool(error and not broke))


class Costs(TurnObserver):
    def __init__(
        self,
        store: Store,
        workers: Supervisor,
        background: Supervisor,
        loader: ConfigLoader,
        providers: Providers,
        credentials: Credentials,
        telemetry: Telemetry,
    ) -> None:
        self._loader, self._providers = loader, providers
        self._credentials, self._telemetry = credentials, telemetry
        self._ledger, self.side_log = Ledger(store.database), SideLog(store, background)
        self._meters: dict[str, _Meter] = {}
        self.settler = Settler(self._ledger, workers, background, telemetry, self._find_pricing_api)

    def start(self) -> None:
        self._credentials.on_change.append(self.settler.account_changed)
        self._telemetry.on_reload.append(self.settler.reconsider)
        self.settler.reconsider()

    async def read(self, params: CostParams) -> CostReport:
        threads = [meter.turn.thread for meter in self._meters.values() if meter.answered]
        for thread in threads:
            if params.thread_id in (None, thread.id):
                await thread.save_if_possible()
        await self.side_log.save()
        return await report(self._ledger, params, cost_settings(await self._loader.load()))

    def turn_started(self, turn: Turn) -> None:
        self._meters[turn.id] = _Meter(turn)

    async def before_request(self, turn: Turn) -> None:
        if not (meter := self._meters.get(turn.id)):
            return
        async with meter.preparing:
            if not meter.prepared:
                await self._prepare(meter)
                meter.prepared = True
        if meter.budget:
            await meter.budget.check()
        meter.asked += 1

    def responded(self, turn: Turn, response: ModelResponse) -> None:
        if meter := self._meters.get(turn.id):
            request = meter.request(meter.answered, response.model, response.used)
            meter.answered += 1
            self._enter(turn, request)
            if meter.budget:
                meter.budget.charge(request)

    def turn_ending(self, turn: Turn) -> None:
        meter = self._meters.pop(turn.id)
        for number in range(meter.answered, meter.answered + meter.cut):
            request = meter.request(number, meter.model, None)
            request.cut = True
            self._enter(turn, request)
        if meter.backend and (meter.answered or meter.cut):
            self._await_price(meter, meter.backend)

    async def _find_pricing_api(self) -> PricingApi | str:
        return await find_pricing_api(await self._loader.load(), self._providers, self._credentials)

    async def _prepare(self, meter: _Meter) -> None:
        settings = meter.turn.settings
        config = await self._loader.load(settings.cwd, settings.config)
        auth = self._providers.auth(config, settings.model_provider)
        meter.settings = cost_settings(config)
        if meter.turn.kind == "review":
            meter.model = config.settings.review_model or meter.model
        if auth.provider.wire_api == "anthropic":
            meter.tier = None  # that API is never sent one
        account = await self._credentials.account() if auth.uses_openai_key else None
        if not account or account.mode == "apikey":  # a ChatGPT plan is not billed by the token
            meter.vendor_url = vendor_url(auth.provider.base_url)
            backend, ours = await self.settler.current(), (settings.model_provider, auth.provider)
            usable = backend and self.settler.recording and (account or not backend.is_openai)
            if backend and usable and (backend.provider_id, backend.provider) == ours:
                meter.backend = backend
        if (limit := meter.settings.thread_budget_usd) is not None:
            budget = Budget(limit, meter.settings)
            if meter.answered:  # the budget reads the ledger
                await meter.turn.save()
            await self.side_log.save()
            await budget.open(self._ledger, meter.request(0, meter.model, None))
            meter.budget = budget

    def _await_price(self, meter: _Meter, backend: PricingApi) -> None:
        turn, current, now = meter.turn, self.settler.backend, now_ms()
        settlement = Settlement(
            turn_id=turn.id,
            thread_id=turn.thread.id,
            backend=backend.name,
            account=backend.account,
            responses=meter.answered,
            interrupted=turn.record.status == "interrupted",
            model=meter.model,
            originator=turn.thread.record.originator,
            source=turn.thread.record.source,
            ended_ms=now,
            due_ms=now,
        )
        if current and current.name == backend.name and current.account != backend.account:
            settlement.status, settlement.reason = "unsettled", "accountChanged"
        elif not self.settler.recording:
            return
        self._enter(turn, settlement)

    def _enter(self, turn: Turn, record: LedgerRecord) -> None:
        (self.side_log if turn.thread.ephemeral else turn.thread.log).append(record)
