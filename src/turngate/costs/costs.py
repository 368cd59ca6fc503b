"""What a server's turns cost."""

from functools import partial
from typing import NamedTuple

from turngate.auth.credentials import Credentials
from turngate.config.loader import ConfigLoader
from turngate.config.resolved import Config
from turngate.costs.budget import Spending
from turngate.costs.meter import TurnMeter
from turngate.costs.prices import cost_settings
from turngate.costs.pricing_api import PricingApi, find_pricing_api
from turngate.costs.report import report
from turngate.costs.settler import Settler
from turngate.costs.side_log import SideLog
from turngate.protocol.costs import CostParams, CostReport
from turngate.providers.pool import Providers
from turngate.runtime import Supervisor
from turngate.store.ledger import Ledger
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
        meter = TurnMeter(
            thread,
            turn,
            config,
            providers=self._providers,
            credentials=self._credentials,
            spending=self._trees[root_id].spending,
            side_log=self.side_log,
            settler=self.settler,
            on_end=self._turn_ended,
        )
        self._trees[root_id].meters.add(meter)
        return meter

    async def read(self, params: CostParams) -> CostReport:
        meters = [meter for tree in self._trees.values() for meter in tree.meters]
        for thread in [meter.thread for meter in meters if meter.answered]:
            if params.thread_id in (None, thread.id) or thread.record.spawn:
                await thread.save_if_possible()
        await self.side_log.save()
        return await report(self._ledger, params, cost_settings(await self._loader.load()))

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

    async def _find_pricing_api(self) -> PricingApi | str:
        return await find_pricing_api(await self._loader.load(), self._providers, self._credentials)
