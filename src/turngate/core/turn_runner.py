"""Gives one turn its context and its backend, each made once from one load of the configuration."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Protocol

import msgspec

from turngate.agent.agent import Agent
from turngate.agent.review import reviewing
from turngate.agent.state_notes import conversation, keep_only
from turngate.config.loader import ConfigLoader
from turngate.config.resolved import Config
from turngate.core.machine import Machine
from turngate.core.resources import ThreadResources
from turngate.core.resuming import Resuming
from turngate.costs.costs import Costs
from turngate.costs.meter import TurnMeter
from turngate.host import HostOptions
from turngate.principal import Principal
from turngate.protocol.turns import ReviewTarget
from turngate.providers.catalog import ModelCatalog
from turngate.providers.pool import Providers
from turngate.runtime import Scheduler
from turngate.telemetry.telemetry import Telemetry
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.markers import Markers
from turngate.threads.thread import Thread
from turngate.tools.context import Spawner, TurnContext
from turngate.tools.diff_updates import DiffUpdates
from turngate.tools.grants import GRANTS, Grant
from turngate.tools.tool import Tool
from turngate.tools.tool_list import ToolGroup
from turngate.turns.approvals import Approvals
from turngate.turns.lifecycle import Work, launch
from turngate.turns.telemetry import TurnOrigin, TurnTelemetry
from turngate.turns.turn import Turn

if TYPE_CHECKING:
    from turngate.mcp.tools import McpTools


class SubagentPart(Spawner, Protocol):
    """What turns need of the sub-agents, which are built on top of the core."""

    def supervise(self, thread: Thread, turn: ActiveTurn, work: Work, before: Work | None) -> Work:
        """The work of a sub-agent's turn, which first waits for `before` and then for a place."""

    def tools(self, context: TurnContext) -> list[Tool]:
        """The tools for a thread that has children."""


class TurnParts(msgspec.Struct, frozen=True, kw_only=True):
    """The parts of the server that turns use."""

    machine: Callable[[Principal | None], Machine]
    folder_environs: Mapping[str, Mapping[str, str]]
    host: HostOptions
    resuming: Resuming
    loader: ConfigLoader
    scheduler: Scheduler
    markers: Markers
    providers: Providers
    models: ModelCatalog
    costs: Costs
    telemetry: Telemetry
    before_next_turn: Callable[[Thread, ActiveTurn], None]
    """Is told of each turn that ends on a thread with a queue or an active goal."""
    subagents: Callable[[], SubagentPart]
    """It loads them, so it is called only for a tree."""
    supervise_for_user: Callable[[Thread, ActiveTurn, Work], Work]
    """Gives the work of a turn within the limits of its thread's owner."""

    def environ_for(self, thread: Thread) -> Mapping[str, str]:
        """The variables that a thread's commands start from."""
        if self.folder_environs and not thread.user:
            cwd = PurePath((thread.settings.origin or thread.settings).cwd)
            for folder in map(str, (cwd, *cwd.parents)):
                if folder in self.folder_environs:
                    return self.folder_environs[folder]
        return self.machine(thread.user).environ


class TurnRunner:
    """The work of one recorded turn. Without a `config`, the turn loads one when it needs it."""

    def __init__(
        self,
        thread: Thread,
        turn: ActiveTurn,
        *,
        resources: ThreadResources,
        parts: TurnParts,
        origin: TurnOrigin,
        config: Config | None,
    ) -> None:
        self.turn_id = turn.id
        self._thread = thread
        self._turn = turn
        self._resources = resources
        self._parts = parts
        self._machine = parts.machine(thread.user)
        self._config = config
        self._telemetry = TurnTelemetry(parts.telemetry, thread, turn, origin=origin)
        self._diff_updates = DiffUpdates(thread, turn.id)
        self._meter: TurnMeter | None = None
        self._mcp: McpTools | None = None

    def launch(self, work: Work, *, before_place: Work | None = None) -> ActiveTurn:
        """Start the work. A sub-agent waits for `before_place`, and only then asks for a place."""
        if self._parts.telemetry.on and not self._resources.known_to_telemetry:
            self._resources.known_to_telemetry = True
            self._telemetry.conversation_starts()

        async def prepare_and_work() -> None:
            if not (self._resources.has_marker or self._thread.ephemeral):
                await self._parts.markers.write([self._thread.record])
                self._resources.has_marker = True
            await self._machine.patch_recovery.before_work(self._thread.warn)
            await work()

        whole: Work = prepare_and_work
        if self._thread.record.owner:
            whole = self._parts.supervise_for_user(self._thread, self._turn, whole)
        if self._thread.record.spawn:
            whole = self._parts.subagents().supervise(self._thread, self._turn, whole, before_place)
        launch(self._thread, self._turn, whole, on_ending=self._ending)
        return self._turn

    async def answer(self) -> None:
        """Run the backend for as long as there is input."""
        inbox = self._turn.inbox
        if not (self._turn.progress.is_continued or await inbox.has_input()):
            return
        context = await self._context()
        hosts_backend = self._parts.host.backend
        backend = hosts_backend or self._agent(context)
        if hosts_backend:  # our own agent may have had the thread before
            keep_only(context, conversation(context.turn.history))
        while (context.turn.is_continued or await inbox.has_input()) and self._turn.is_running:
            if hosts_backend and self._meter:
                await self._meter.check_budget(prices=False)  # it may never announce a request
            taken = inbox.taken
            await backend.run_turn(context.turn)
            if context.turn.is_continued:
                context.turn.is_continued = False
            elif inbox.taken == taken:  # a backend that read the history instead
                inbox.take()
        if self._turn.is_running:
            context.hook_session.notify(context.hooks, self._turn)

    async def compact(self) -> None:
        await self._agent(await self._context()).compact()

    async def review(self, target: ReviewTarget) -> None:
        with reviewing(self._thread, self._turn, target) as task:
            await self._agent(await self._context()).work_on(task, [])

    async def _context(self) -> TurnContext:
        thread = self._thread
        active = self._turn
        parts = self._parts
        settings = active.settings
        loader = parts.loader.of(self._thread.user)
        config = self._config or await loader.load(settings.cwd, settings.config)
        self._meter = parts.costs.meter(thread, active, config)
        approvals = Approvals(
            thread,
            active,
            approved=self._resources.approved,
            denials=self._resources.denials,
            telemetry=self._telemetry,
        )
        turn = Turn(
            thread,
            active,
            approvals=approvals,
            meter=self._meter,
            telemetry=self._telemetry,
            request_checks=parts.host.request_checks,
        )
        session_grants = self._resources.grants.under(settings, config.settings.environment)
        grants = [*session_grants]
        if config.requirements.allows_sandbox("danger-full-access"):
            grants += active.progress.kept(GRANTS, list[Grant]) or ()
        return TurnContext(
            turn=turn,
            thread=thread,
            active=active,
            config=config,
            home=self._machine.home,
            environ=parts.environ_for(thread),
            launcher=self._machine.launcher,
            place=self._resources.environments.place(settings, config, grants),
            scheduler=parts.scheduler,
            patch_recovery=self._machine.patch_recovery,
            terminals=self._resources.terminals,
            network=self._resources.environments.network(config),
            hook_session=self._resources.hooks,
            hooks=self._resources.hooks.for_turn(active.id, settings, config),
            approvals=approvals,
            grants=grants,
            session_grants=session_grants,
            diff_updates=self._diff_updates,
            spawner=parts.subagents,
            telemetry=self._telemetry,
        )

    def _agent(self, context: TurnContext) -> Agent:
        parts = self._parts
        return Agent(
            context,
            providers=parts.providers,
            catalog=parts.models,
            skills=self._machine.skills,
            tool_sources=[self._subagent_tools, parts.host.tools.offered],
            tool_groups=partial(self._mcp_tools, context),
        )

    async def _subagent_tools(self, context: TurnContext) -> list[Tool]:
        return self._parts.subagents().tools(context) if self._thread.record.children else []

    async def _mcp_tools(self, context: TurnContext) -> list[ToolGroup]:
        servers = self._resources.mcp_servers
        if not (servers and context.active.profile.has_outside_tools):
            return []
        from turngate.mcp.tools import McpTools  # a thread without servers never loads it

        self._mcp = self._mcp or McpTools(servers, context)
        return await self._mcp.groups()

    def _ending(self) -> None:
        self._diff_updates.flush()
        if self._meter:
            self._meter.turn_ending()
        self._telemetry.turn_ending()
        if self._thread.agenda.has_work and not self._turn.is_suspended:
            self._parts.before_next_turn(self._thread, self._turn)
