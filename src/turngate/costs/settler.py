"""The worker that collects each turn's price from the backend, some time after the turn.

What is pending lives in the ledger alone. So a restart loses nothing, and memory holds one batch.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from decimal import ROUND_HALF_UP, Decimal
from typing import Literal

from turngate.costs.pricing_api import NoCredentialsError, PricingApi, TurnCost
from turngate.protocol.errors import RpcError
from turngate.protocol.wire import new_id, now_ms
from turngate.providers.model import ProviderError
from turngate.runtime import Supervisor
from turngate.runtime.workers import Periodic, Refresher
from turngate.store.ledger import Ledger
from turngate.store.records import Settlement
from turngate.telemetry.telemetry import Telemetry
from turngate.version import PROTOCOL_VERSION

log = logging.getLogger(__name__)
State = Literal["off", "probing", "ready", "waiting for sign-in", "disabled"]
TICK_SECONDS = 150
BATCH = 100
MAX_ATTEMPTS = 5
_RETRY_MS = TICK_SECONDS * 1000 - 500  # a tick that comes a hair early must still find it due


class Settler:
    """Finds the pricing backend, probes it, and then asks it at each tick for what is due."""

    def __init__(
        self,
        ledger: Ledger,
        *,
        workers: Supervisor,
        background: Supervisor,
        telemetry: Telemetry,
        find: Callable[[], Awaitable[PricingApi | str]],
    ) -> None:
        self.state: State = "off"
        self.why: str | None = None
        """Why it is not ready."""
        self.backend: PricingApi | None = None
        self.ticker: Periodic | None = None
        self._ledger = ledger
        self._telemetry = telemetry
        self._find = find
        self._workers = workers
        self._background = background
        self._finder = Refresher("find the cost backend", self._look_for_backend, workers)
        self._finder.invalidate()
        self._prober: asyncio.Task[None] | None = None
        self._signed_in_anew = False

    @property
    def recording(self) -> bool:
        return self.state in ("probing", "ready")

    def reconsider(self) -> None:
        self._finder.mark()

    def account_changed(self) -> None:
        if not self.backend or self.backend.is_openai:
            self._signed_in_anew = True
            self.reconsider()

    async def current(self) -> PricingApi | None:
        """The backend by the configuration and the account as they are now. It sends nothing."""
        if self.backend:
            self._finder.invalidate()
        await self._finder.ensure()
        return self.backend

    async def _look_for_backend(self) -> None:
        try:
            found = await self._find()
        except (RpcError, ValueError) as error:  # a broken configuration changes nothing
            self.why = str(error)
            return
        old = self.backend
        anew = self._signed_in_anew
        self._signed_in_anew = False
        if old and isinstance(found, PricingApi) and found.identity == old.identity and not anew:
            return
        if self._prober:
            self._prober.cancel()
        if isinstance(found, str):
            if self.ticker:
                self.ticker.task.cancel()
            self.state = "off"
            self.why = found
            self.backend = None
            self.ticker = None
            return
        if old and old.name == found.name and old.account != found.account:
            dropping = self._ledger.give_up(old.name, old.account, "accountChanged")
            self._background.spawn("drop the old account's turns", dropping)
        self.state = "probing"
        self.why = None
        self.backend = found
        self._prober = self._workers.spawn("probe the cost backend", self._probe(found))
        self.ticker = self.ticker or Periodic(
            name="turn costs",
            work=self._tick,
            seconds=TICK_SECONDS,
            owner=self._workers,
            first_delay=TICK_SECONDS,
        )

    async def _probe(self, backend: PricingApi) -> None:
        try:
            await backend.ask([new_id()])
        except NoCredentialsError as error:
            self.state = "waiting for sign-in" if backend.is_openai else "disabled"
            self.why = str(error)
        except ProviderError as error:
            self.state = _after_refusal(error.status, backend.is_openai)
            self.why = str(error)
            if self.state == "disabled":
                dropping = self._ledger.give_up(backend.name, backend.account, "backendRefused")
                self._background.spawn("drop the turns that the backend refuses", dropping)
        else:
            self.state = "ready"
            self.why = None

    async def _tick(self) -> str:
        backend = await self.current()
        if not backend:
            return self.state
        if backend.account:
            # A live server with that other account would have taken them by now.
            overdue = now_ms() - 2 * TICK_SECONDS * 1000
            await self._ledger.give_up_others(backend.name, backend.account, overdue)
        if self.state == "ready":
            return await self._poll(backend)
        if self.state == "probing" and self._prober and self._prober.done():
            self._prober = self._workers.spawn("probe the cost backend", self._probe(backend))
        return self.state

    async def _poll(self, backend: PricingApi) -> str:
        started = now_ms()
        asked = 0
        while self.backend is backend:
            due = await self._ledger.take_due(
                backend.name,
                backend.account,
                due_ms=started,
                next_ms=now_ms() + _RETRY_MS,
                limit=BATCH,
            )
            if not due:
                break
            try:
                costs = await backend.ask([turn.turn_id for turn in due])
            except NoCredentialsError as error:
                return str(error)
            except ProviderError as error:
                log.warning("cannot get the cost of %d turns: %s", len(due), error)
                costs = None
            # Shutdown cancels this worker, but must not come between a commit and its events.
            await asyncio.wait([self._background.spawn("settle turns", self._settle(due, costs))])
            asked += len(due)
        return f"asked for {asked} turns"

    async def _settle(self, due: list[Settlement], costs: dict[str, TurnCost] | None) -> None:
        priced = []
        for turn in due:
            cost = costs.get(turn.turn_id) if costs else None
            usd = cost.amount(turn.responses) if cost else None
            if cost and usd is not None:
                turn.status = "settled"
                turn.usd = str(usd)
                priced.append((turn, cost, usd))
            elif turn.attempts + 1 >= MAX_ATTEMPTS:
                turn.status = "unsettled"
                turn.reason = "backendFailed" if costs is None else "notPriced"
        ours = await self._ledger.conclude(due)
        for turn, cost, usd in priced:
            # After a change of account, events go to the new account's collector.
            moved = self._signed_in_anew or (self.backend and self.backend.account != turn.account)
            if turn.turn_id in ours and not moved:
                self._announce(turn, cost, usd, ours[turn.turn_id])

    def _announce(self, turn: Settlement, cost: TurnCost, usd: Decimal, owner: str | None) -> None:
        model = cost.model or turn.model
        described = {
            "turn.id": turn.turn_id,
            "conversation.id": turn.thread_id,
            "model": model,
            "speed": cost.speed,
            "reasoning_effort": cost.reasoning_effort,
            "originator": turn.originator,
            "user.name": owner,
            "app.version": PROTOCOL_VERSION,
        }
        known = {name: value for name, value in described.items() if value is not None}
        amount = {"slug": model, "usage.estimated_usd": cost.total_usd or ""}
        interrupted = bool(turn.interrupted)
        self._telemetry.event(
            "codex.turn_cost", {**known, **amount, "turn.interrupted": interrupted}
        )
        self._telemetry.count(
            "codex.turn.cost_microusd",
            int((usd * 1_000_000).to_integral_value(ROUND_HALF_UP)),
            {**known, "session_source": turn.source, "turn.interrupted": str(interrupted).lower()},
        )


def _after_refusal(status: int | None, is_openai: bool) -> State:
    if status in (401, 403):
        return "waiting for sign-in" if is_openai else "probing"
    return "disabled" if status and 400 <= status < 500 and status != 429 else "probing"
