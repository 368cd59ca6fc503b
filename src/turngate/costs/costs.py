"""What a server's turns cost."""

import asyncio
import weakref
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from turngate.auth.credentials import Credentials
from turngate.config.loader import ConfigLoader
from turngate.config.resolved import Config
from turngate.costs.budget import Spending
from turngate.costs.meter import TurnMeter
from turngate.costs.prices import cost_settings
from turngate.costs.pricing_api import PricingApi, find_pricing_api
from turngate.costs.report import Tally, report, walk
from turngate.costs.settler import Settler
from turngate.protocol.costs import Cost, CostParams, CostReport
from turngate.providers.pool import Providers
from turngate.runtime import Supervisor
from turngate.store.ledger import Ledger, LedgerLine, Selection
from turngate.store.records import TurnRecord
from turngate.store.side_log import SideLog
from turngate.store.store import Store
from turngate.telemetry.telemetry import Telemetry
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.thread import Thread


class _Tree(NamedTuple):
    """A thread and its sub-agents, for as long as a turn runs among them."""

    spending: Spending
    meters: set[TurnMeter]


class Costs:
    """Gives each turn its meter, runs the worker that settles prices, and reads the ledger."""

    def __init__(
        self,
        store: Store,
        *,
        workers: Supervisor,
        background: Supervisor,
        loader: ConfigLoader,
        providers: Providers,
        credentials: Credentials,
        telemetry: Telemetry,
    ) -> None:
        self._loader = loader
        self._providers = providers
        self._credentials = credentials
        self._telemetry = telemetry
        self._ledger = Ledger(store.database)
        self._trees: dict[str, _Tree] = {}
        self._deciding = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self.side_log = SideLog(store, background)
        self.settler = Settler(
            self._ledger,
            workers=workers,
            background=background,
            telemetry=telemetry,
            find=self._find_pricing_api,
        )

    def start(self) -> None:
        self._credentials.on_change.append(self.settler.account_changed)
        self._telemetry.on_reload.append(self.settler.reconsider)
        self.settler.reconsider()

    def meter(self, thread: Thread, turn: ActiveTurn, config: Config) -> TurnMeter:
        root_id = thread.record.root_id
        if root_id not in self._trees:
            spending = Spending(root_id, self._ledger, partial(self._save, thread))
            self._trees[root_id] = _Tree(spending, set())
        monthly = None
        if owner := thread.record.owner:
            from turngate.costs.monthly import MonthlyBudget

            monthly = MonthlyBudget(
                thread,
                self._ledger,
                record=(self.side_log if thread.ephemeral else thread.log).append,
                save=partial(self._save_charges, owner),
                deciding=self._deciding.setdefault(owner, asyncio.Lock()),
            )
        meter = TurnMeter(
            thread,
            turn,
            config,
            providers=self._providers,
            credentials=self._credentials,
            spending=self._trees[root_id].spending,
            monthly=monthly,
            servers_config=self._loader.load,
            side_log=self.side_log,
            settler=self.settler,
            on_end=self._turn_ended,
        )
        self._trees[root_id].meters.add(meter)
        return meter

    async def read(self, params: CostParams) -> CostReport:
        await self._save_running(params.thread_id)
        return await report(self._ledger, params, cost_settings(await self._loader.load()))

    async def of_turn(self, thread_id: str, turn: TurnRecord) -> Cost:
        """What an ended turn has cost, with the turns that its sub-agents began meanwhile."""
        assert turn.completed_ms
        total = Tally()

        def visit(line: LedgerLine, usd: Decimal | None) -> None:
            if line.request.thread_id != thread_id or line.request.turn_id == turn.id:
                total.add(line, usd)

        await self._save_running(thread_id)
        until_ms = max(turn.started_ms, turn.completed_ms) + 1
        meanwhile = Selection(thread_id, since_ms=turn.started_ms, until_ms=until_ms)
        await walk(self._ledger, meanwhile, cost_settings(await self._loader.load()), visit)
        return total.on_wire()

    def _meters(self) -> list[TurnMeter]:
        return [meter for tree in self._trees.values() for meter in tree.meters]

    async def _save_running(self, thread_id: str | None) -> None:
        for thread in [meter.thread for meter in self._meters() if meter.answered]:
            if thread_id in (None, thread.id) or thread.record.spawn:
                await thread.save_if_possible()
        await self.side_log.save()

    def _turn_ended(self, meter: TurnMeter) -> None:
        root_id = meter.thread.record.root_id
        self._trees[root_id].meters.remove(meter)
        if not self._trees[root_id].meters:
            del self._trees[root_id]

    async def _save(self, thread: Thread) -> None:
        """Put what a thread's tree has spent in the ledger."""
        for each in thread.root.tree():
            if each.log.has_unsaved_costs:
                await each.log.commit()
        await self.side_log.save()

    async def _save_charges(self, owner: str) -> None:
        """Put what a user's running turns have spent in the ledger."""
        for thread in [meter.thread for meter in self._meters()]:
            if thread.record.owner == owner and thread.log.has_unsaved_costs:
                await thread.save_if_possible()
        await self.side_log.save()

    async def _find_pricing_api(self) -> PricingApi | str:
        return await find_pricing_api(await self._loader.load(), self._providers, self._credentials)
