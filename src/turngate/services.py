"""The parts of one server. Each is imported and made on first use, to keep start-up short."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turngate.config.home import Home
from turngate.config.servers_folder import absolute
from turngate.host import HostOptions
from turngate.limits import Limits
from turngate.principal import Principal
from turngate.protocol.open_request import RequestIds
from turngate.rpc.dispatcher import Dispatcher, Greet, Refuse
from turngate.rpc.envelope import Envelope
from turngate.rpc.hub import Hub
from turngate.rpc.registry import Registry
from turngate.rpc.request import Request, RequestWork
from turngate.runtime import Scheduler
from turngate.runtime.lazy import Lazy
from turngate.runtime.phase import ServerPhase
from turngate.servers_machine import ServersMachine
from turngate.timing import Timings
from turngate.user_home import expand_home

if TYPE_CHECKING:
    from turngate.auth.account import Account
    from turngate.auth.credentials import Credentials
    from turngate.cluster.router import Router
    from turngate.config.loader import ConfigLoader
    from turngate.config.user_values import UserValues
    from turngate.core.goals import Goals
    from turngate.core.machine import Machine
    from turngate.core.next_turn import NextTurn
    from turngate.core.opening import ThreadOpener
    from turngate.core.queue import PromptQueue
    from turngate.core.reconfiguring import Reconfigurer
    from turngate.core.recovery import TurnRecovery
    from turngate.core.resources import ThreadResources
    from turngate.core.resuming import Resuming
    from turngate.core.runs import KeyedRuns
    from turngate.core.threads import Threads
    from turngate.core.turns import Turns
    from turngate.costs.costs import Costs
    from turngate.importer.codex.index import CodexThreads
    from turngate.mcp.logins import Logins
    from turngate.mcp.pool import McpPool
    from turngate.providers.catalog import ModelCatalog
    from turngate.providers.pool import Providers
    from turngate.store.node import Node
    from turngate.store.store import Store
    from turngate.subagents.subagents import Subagents
    from turngate.telemetry.telemetry import Telemetry
    from turngate.threads.thread import Thread
    from turngate.users.audit import Audit
    from turngate.users.guard import Guard
    from turngate.users.machines import Machines
    from turngate.users.team import Team


class Services(ServersMachine):
    """Makes each part with the others that it needs. No part looks another up here.

    `Services.mcp.if_made(services)` gives a part only if something has used it.
    """

    def __init__(
        self,
        *,
        home: Home,
        host: HostOptions,
        overrides: Mapping[str, Any],
        environ: Mapping[str, str],
        private_paths: Sequence[Path],
        limits: Limits,
        registry: Registry,
        greet: Greet,
        refuse: Refuse,
    ) -> None:
        super().__init__(
            home,
            environ,
            hidden=self._hidden_paths,
            load_trusted=partial(self._trusted_projects, None),
            notify=lambda notification: self.hub.notify_local_clients(notification),
        )
        self.host = host
        self.folder_environs: dict[str, Mapping[str, str]] = {}
        """For a folder that `turngate ui` has opened, the variables of that terminal."""
        self.limits = limits
        self.registry = registry
        self.phase = ServerPhase()
        self.scheduler = Scheduler()
        self.request_ids = RequestIds()
        self.timings = Timings()
        self.workers = self.tasks.child("workers")
        """Endless work, which shutdown cancels."""
        self.background = self.tasks.child("background")
        """Finite work, which shutdown waits for."""
        self.status_tasks = self.tasks.child("status")
        dispatcher = Dispatcher(
            registry,
            scheduler=self.scheduler,
            timings=self.timings,
            reserve_tasks=self.status_tasks,
            services=self,
            greet=greet,
            refuse=refuse,
            route=self._route,
            guard=lambda request, work: self.guard.admit(request, work),
        )
        self.hub = Hub(
            limits=limits,
            phase=self.phase,
            tasks=self.tasks.child("connections"),
            journal=self.scheduler.journal,
            dispatch=dispatcher.dispatch,
            can_use_store=lambda: self.store.database.is_usable(),
            on_answer=lambda *answer: self.audit.answered_request(*answer),
        )
        self.node: Node | None = None
        self.router: Router | None = None
        """The way to other nodes. Like `node`, it exists only with a PostgreSQL store."""
        self._overrides = overrides
        self._user_credentials: dict[str, Credentials] = {}
        self._private_paths = private_paths

    @Lazy
    def config(self) -> "ConfigLoader":
        from turngate.config.loader import ConfigLoader

        loader = ConfigLoader(self.home, self._overrides, self._new_user_config)
        self.closers["configuration"] = loader.close
        return loader

    def _new_user_config(self, user: Principal) -> "ConfigLoader":
        from turngate.config.user_loader import UserConfigLoader

        return UserConfigLoader(
            self.config,
            user,
            values=self.values_of(user),
            private_home=self.machine(user).home,
            admins_hosts=self.machines.admins_hosts,
        )

    @Lazy
    def credentials(self) -> "Credentials":
        from turngate.auth.credentials import Credentials

        return Credentials(self.home, self.config.environ, announce=self._announce_account)

    def credentials_of(self, user: Principal | None) -> "Credentials":
        if user is None:
            return self.credentials
        if user.name not in self._user_credentials:
            from turngate.auth.user_credentials import UserCredentials

            announce = partial(self._announce_account, user=user)
            values = self.values_of(user)
            made = UserCredentials(self.home, self.credentials, values=values, announce=announce)
            self._user_credentials[user.name] = made
        return self._user_credentials[user.name]

    def values_of(self, user: Principal) -> "UserValues":
        from turngate.store.user_values import StoredValues

        return StoredValues(self.store.database, user.name)

    @Lazy
    def providers(self) -> "Providers":
        from turngate.providers.pool import Providers

        providers = Providers(
            self.credentials_of,
            self.launcher,
            self.config.environ,
            host_provider=self.host.provider,
        )
        self.closers["providers"] = providers.close
        return providers

    def _hidden_paths(self) -> list[Path]:
        return [
            *self.home.private_paths,
            *self._private_paths,
            *(self.host.database.private_paths() if self.host.database else ()),
            self.store_folder or self.home.state,
        ]

    async def _trusted_projects(self, user: Principal | None) -> list[str]:
        from turngate.config.errors import ConfigError

        try:
            config = await self.config.of(user).load()
            return [*config.trusted_projects, *self.home.guarded_projects]
        except ConfigError:  # the next turn reports it
            return []

    def machine(self, user: Principal | None) -> "Machine":
        """The parts through which all of a user's files and processes are reached."""
        return self.machines.of(user) if user else self

    def folder_of(self, user: Principal | None, path: str | None = None) -> str:
        """A request's path in full. It starts from the user's folder, or else the server's."""
        return absolute(path, self.machine(user).home.start_folder)

    @Lazy
    def machines(self) -> "Machines":
        from turngate.users.machines import Machines

        machines = Machines(
            self.home,
            launcher=self.launcher,
            loader=self.config,
            private_paths=self._hidden_paths(),
            limits=self.limits,
            tasks=self.tasks.child("machines"),
            notify=self.hub.notify_local_clients,
            load_trusted=self._trusted_projects,
        )
        self.closers["users' machines"] = machines.close
        return machines

    @Lazy
    def threads(self) -> "Threads":
        from turngate.core.threads import Threads
        from turngate.threads.markers import Markers

        store = self.store  # first, since it makes the node
        threads = Threads(
            store,
            node=self.node,
            markers=Markers(
                self.store_folder or self.home.state / "nodes", wanted=self._wants_markers
            ),
            tasks=self.tasks.child("threads"),
            scheduler=self.scheduler,
            phase=self.phase,
            limits=self.limits,
            room_for=self.hub.backlogs.room_for,
            request_ids=self.request_ids,
            notify_all=self.hub.notify_all,
            principal=lambda name: self.team.principal(name),
            filesystem_of=lambda user: self.machine(user).filesystem,
            observers=self.hub.observers,
            fetch=self._fetch_thread,
            new_resources=self._new_resources,
            release_worktree=lambda thread: self.subagents.release_worktree(thread),
        )
        self.closers["threads"] = threads.close
        return threads

    def _wants_markers(self) -> bool:
        """Not where they would outlast their threads: in memory, or if other nodes delete those."""
        return not self.node.address if self.node else bool(self.store_folder)

    @Lazy
    def team(self) -> "Team":
        from turngate.users.team import Team

        return Team(self.threads, self.hub, self.home)

    @Lazy
    def audit(self) -> "Audit":
        from turngate.store.side_log import SideLog
        from turngate.users.audit import Audit

        log = SideLog(self.store, self.background, "audit entries")
        return Audit(log, self.threads, self.limits)

    @Lazy
    def guard(self) -> "Guard":
        from turngate.users.guard import Guard

        return Guard(
            self.threads,
            self.audit,
            relayed=lambda client: self.router.relayed_threads(client) if self.router else (),
        )

    @Lazy
    def reconfigurer(self) -> "Reconfigurer":
        from turngate.core.reconfiguring import Reconfigurer

        return Reconfigurer(
            self.threads,
            self.config,
            providers=self.providers,
            credentials=self.credentials,
            workers=self.workers,
        )

    @Lazy
    def opener(self) -> "ThreadOpener":
        from turngate.core.opening import ThreadOpener

        return ThreadOpener(
            self.threads,
            home=self.home,
            reconfigurer=self.reconfigurer,
            loader=self.config,
            providers=self.providers,
            resuming=self.resuming,
            go_on=lambda thread, admitted: self.turns.go_on(thread, admitted),
            wake=lambda thread: self.next_turn.wake(thread),
            before_loading=lambda owner: self.team.before_loading(owner),
        )

    @Lazy
    def resuming(self) -> "Resuming":
        from turngate.core.resuming import Resuming

        return Resuming(self.host, self.config, self.providers)

    @Lazy
    def recovery(self) -> "TurnRecovery":
        from turngate.core.recovery import TurnRecovery

        return TurnRecovery(
            self.threads,
            opener=self.opener,
            resuming=self.resuming,
            phase=self.phase,
            tasks=self.workers,
            at_once=self.limits.recoveries_at_once,
        )

    @Lazy
    def turns(self) -> "Turns":
        from turngate.core.turn_runner import TurnParts
        from turngate.core.turns import Turns

        parts = TurnParts(
            machine=self.machine,
            folder_environs=self.folder_environs,
            host=self.host,
            resuming=self.resuming,
            loader=self.config,
            scheduler=self.scheduler,
            markers=self.threads.markers,
            providers=self.providers,
            models=self.models,
            costs=self.costs,
            telemetry=self.telemetry,
            before_next_turn=lambda thread, turn: self.next_turn.turn_ending(thread, turn),
            subagents=lambda: self.subagents,
            supervise_for_user=lambda *turn: self.team.supervise(*turn),
        )
        self.recovery.start()  # another server may be given the answer to a turn's question
        return Turns(self.threads, self.reconfigurer, parts)

    @Lazy
    def next_turn(self) -> "NextTurn":
        from turngate.core.next_turn import NextTurn

        return NextTurn(
            self.threads,
            turns=self.turns,
            reconfigurer=self.reconfigurer,
            resuming=self.resuming,
            workers=self.workers,
            is_on=self.host.starts_next_turns,
        )

    @Lazy
    def queue(self) -> "PromptQueue":
        from turngate.core.queue import PromptQueue

        return PromptQueue(self.threads, self.next_turn, self.opener)

    @Lazy
    def runs(self) -> "KeyedRuns":
        from turngate.core.runs import KeyedRuns

        return KeyedRuns(self.threads, queue=self.queue, turns=self.turns, costs=self.costs)

    @Lazy
    def goals(self) -> "Goals":
        from turngate.core.goals import Goals

        return Goals(self.threads, self.next_turn, self.config)

    @Lazy
    def subagents(self) -> "Subagents":
        from turngate.exec.git import Git
        from turngate.subagents.children import Children
        from turngate.subagents.subagents import Subagents

        children = Children(
            self.threads,
            opener=self.opener,
            turns=self.turns,
            loader=self.config,
            providers=self.providers,
            side_log=self.costs.side_log,
        )

        def git_of(user: Principal | None) -> Git:
            machine = self.machine(user)
            return Git(machine.launcher, machine.environ)

        places = self.limits.user_subagents
        return Subagents(self.threads, children, self.providers, git_of, places_of_a_user=places)

    @property
    def store_folder(self) -> Path | None:
        if self.host.store == ":memory:" or self.host.database:
            return None
        if not self.host.store:
            return self.home.state
        return Path(expand_home(self.host.store, self.home.user)).absolute()

    @Lazy
    def store(self) -> "Store":
        from turngate.store.keys import KeyFolder
        from turngate.store.sqlite import Sqlite
        from turngate.store.store import Store

        keys = KeyFolder(self.home.state)
        if self.host.database:
            from turngate.store.postgres import Postgres

            postgres = Postgres(
                self.host.database,
                self.tasks.child("store"),
                self.limits.lease_seconds,
                keys=keys,
                on_lost=self._lease_lost,
            )
            store = Store(postgres)
            self.node = postgres.node
        else:
            store = Store(Sqlite(self.store_folder, keys))
        self.closers["store"] = store.close
        return store

    @Lazy
    def mcp(self) -> "McpPool":
        from turngate.mcp.pool import McpPool

        pool = McpPool(
            home=self.home,
            environ=self.config.environ,
            tasks=self.tasks.child("mcp"),
            launcher_of=lambda user: self.machine(user).launcher,
            credentials=self.credentials,
            values_of=self.values_of,
        )
        self.closers["MCP servers"] = pool.close
        return pool

    @Lazy
    def mcp_logins(self) -> "Logins":
        from turngate.mcp.logins import Logins

        return Logins(self.mcp)

    @Lazy
    def models(self) -> "ModelCatalog":
        from turngate.providers.catalog import ModelCatalog

        return ModelCatalog(
            self.home,
            self.workers,
            config=self.config,
            providers=self.providers,
            credentials=self.credentials,
            telemetry=self.telemetry,
        )

    @Lazy
    def telemetry(self) -> "Telemetry":
        from turngate.telemetry.telemetry import Telemetry

        return Telemetry(
            self.tasks.child("telemetry"),
            loader=self.config,
            credentials=self.credentials,
            environ=self.config.environ,
            folder=self.home.root,
            timings=self.timings,
            client_name=self.hub.oldest_client_name,
            gauges={
                "turngate.turns.running": self._running_turns,
                "turngate.approvals.waiting": self._waiting_approvals,
            },
        )

    @Lazy
    def costs(self) -> "Costs":
        from turngate.costs.costs import Costs

        return Costs(
            self.store,
            workers=self.workers,
            background=self.background,
            loader=self.config,
            providers=self.providers,
            credentials=self.credentials,
            telemetry=self.telemetry,
        )

    @Lazy
    def codex_threads(self) -> "CodexThreads":
        from turngate.importer.codex.index import CodexThreads

        return CodexThreads(
            self.home.root,
            self.threads,
            loader=self.config,
            providers=self.providers,
            pool=self.file_pool,
            workers=self.workers,
        )

    async def has_codex_threads(self) -> bool:
        if Services.codex_threads.if_made(self):
            return True
        folders = (self.home.root / name for name in ("sessions", "archived_sessions"))
        return not self.host.store and await self.filesystem.run(any, map(Path.is_dir, folders))

    def loaded_threads(self) -> "list[Thread]":
        threads = Services.threads.if_made(self)
        return list(threads.loaded.values()) if threads else []

    def _running_turns(self) -> int:
        return sum(bool(thread.turn) for thread in self.loaded_threads())

    def _waiting_approvals(self) -> int:
        waits = [list(thread.open_requests.values()) for thread in self.loaded_threads()]
        recovery = Services.recovery.if_made(self)
        stored = recovery.stored_approvals() if recovery else 0
        return stored + sum(each.count("waitingOnApproval") for each in waits)

    def _route(self, request: Request[Any], message: Envelope) -> RequestWork | None:
        return partial(self.router.route, request, message) if self.router else None

    def _lease_lost(self, thread_id: str) -> None:
        if self.router:
            self.router.handover.lose(thread_id)

    def _announce_account(self, account: "Account | None", user: Principal | None = None) -> None:
        from turngate.auth.account import account_updated

        if self.registry.is_loaded("account/read"):  # no client has cared until one asks
            self.hub.notify_local_clients(account_updated(account), user)

    async def _fetch_thread(self, thread_id: str, history: bool) -> None:
        if await self.has_codex_threads():
            await self.codex_threads.fetch(thread_id, history)

    def _new_resources(self, thread: "Thread") -> "ThreadResources":
        from turngate.core.resources import ThreadResources

        return ThreadResources(
            thread,
            self.machine(thread.user),
            loader=self.config,
            hosts=self.host.environments,
            mcp=lambda: self.mcp,
        )
