"""The parts of one server. Each is imported and made on first use, to keep start-up short."""

import asyncio
import importlib.util
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turngate.config.home import Home
from turngate.methods.host import HostOptions
from turngate.rpc import call
from turngate.rpc.hub import Hub
from turngate.runtime import Supervisor

if TYPE_CHECKING:
    from turngate.agent.agent import Agent
    from turngate.auth.credentials import Credentials
    from turngate.cluster.router import Router
    from turngate.config.loader import ConfigLoader
    from turngate.costs.costs import Costs
    from turngate.exec.launcher import Launcher
    from turngate.files.watcher import Watcher
    from turngate.importer.codex.index import CodexThreads
    from turngate.mcp.servers import McpServers
    from turngate.providers.models import ModelCatalog
    from turngate.providers.pool import Providers
    from turngate.skills.catalog import Skills
    from turngate.store.node import Node
    from turngate.store.store import Store
    from turngate.telemetry.telemetry import Telemetry
    from turngate.threads.loaded import Threads
    from turngate.threads.thread import Thread


class Services:
    def __init__(
        self,
        hub: Hub,
        tasks: Supervisor,
        home: Home,
        overrides: Mapping[str, Any],
        environ: Mapping[str, str],
        private_paths: Sequence[Path],
        host: HostOptions,
    ) -> None:
        self.host = host
        self.hub, self.tasks, self.home, self.environ = hub, tasks, home, environ
        self.workers = tasks.child("workers")
        """Endless work, which shutdown cancels."""
        self.background = tasks.child("background")
        """Finite work, which shutdown waits for."""
        self.closers: dict[str, Callable[[], Awaitable[None] | None]] = {}
        """How to close each part that was made. They run side by side, after the threads end."""
        self.flush_exporters: Callable[[float], Coroutine[Any, Any, None]] | None = None
        self.node: Node | None = None
        self.router: Router | None = None
        """Both are there from the start if the store is PostgreSQL."""
        self._overrides = overrides
        self._private_paths = private_paths

    @cached_property
    def config(self) -> "ConfigLoader":
        from turngate.config.loader import ConfigLoader

        loader = ConfigLoader(self.home, self._overrides, self.environ)
        self.closers["configuration"] = loader.close
        return loader

    @cached_property
    def credentials(self) -> "Credentials":
        from turngate.auth.credentials import Credentials

        return Credentials(self.home, self.environ)

    @cached_property
    def providers(self) -> "Providers":
        from turngate.providers.pool import Providers

        providers = Providers(self.credentials, self.launcher, self.environ)
        providers.host_provider = self.host.provider
        self.closers["providers"] = providers.close
        return providers

    @cached_property
    def launcher(self) -> "Launcher":
        from turngate.exec.launcher import Launcher

        launcher = Launcher(
            self.tasks.child("processes"),
            self.environ,
            hidden=[
                *self.home.private_paths,
                *self._private_paths,
                *(self.host.database.private_paths() if self.host.database else ()),
                self.store_folder or self.home.state,
            ],
            read_only=[self.home.root],
        )
        self.closers["processes"] = launcher.close
        return launcher

    @cached_property
    def watcher(self) -> "Watcher":
        from turngate.files.watcher import Watcher

        watcher = Watcher(self.tasks.child("watcher"))
        self.closers["watcher"] = watcher.close
        return watcher

    @cached_property
    def file_pool(self) -> ThreadPoolExecutor:
        """For clients' file work, so that a flood of it cannot stall a turn."""
        pool = ThreadPoolExecutor(8, "turngate-files")
        self.closers["file pool"] = partial(pool.shutdown, wait=False, cancel_futures=True)
        return pool

    @cached_property
    def skills(self) -> "Skills":
        from turngate.skills.catalog import Skills

        tasks = self.tasks.child("skills")
        skills = Skills(tasks, self.home, lambda: self.watcher, self.hub.notify_local_clients)
        self.closers["skills"] = skills.close
        return skills

    @cached_property
    def threads(self) -> "Threads":
        from turngate.threads.loaded import Threads
        from turngate.threads.report import Reporter

        threads = Threads(self.hub, self.tasks.child("threads"), self.store, self._fetch_thread)
        threads.observers += [self.costs, Reporter(self.telemetry)]
        self.closers["threads"] = threads.close
        return threads

    @property
    def store_folder(self) -> Path | None:
        if self.host.store == ":memory:" or self.host.database:
            return None
        return Path(self.host.store).expanduser().absolute() if self.host.store else self.home.state

    @cached_property
    def store(self) -> "Store":
        from turngate.store.sqlite import Sqlite
        from turngate.store.store import Store

        if self.host.database:
            from turngate.store.postgres import Postgres

            lease = self.hub.limits.lease_seconds
            postgres = Postgres(self.host.database, self.tasks.child("store"), lease)
            store, self.node = Store(postgres), postgres.node
        else:
            store = Store(Sqlite(self.store_folder))
        self.closers["store"] = store.close
        return store

    @cached_property
    def agent(self) -> "Agent":
        from turngate.agent.agent import Agent

        parts = self.config, self.providers, self.launcher, self.skills
        agent = Agent(self.home, self.environ, *parts)
        agent.tool_sources += [self.mcp.tools, self.host.tools.offered]
        return agent

    @cached_property
    def mcp(self) -> "McpServers":
        from turngate.mcp.servers import McpServers

        tasks = self.tasks.child("mcp")
        servers = McpServers(self.home, self.environ, tasks, self.launcher, self.credentials)
        self.closers["MCP servers"] = servers.close
        return servers

    @cached_property
    def models(self) -> "ModelCatalog":
        from turngate.providers.models import ModelCatalog

        parts = self.config, self.providers, self.credentials, self.telemetry
        return ModelCatalog(self.home, self.workers, *parts)

    @cached_property
    def telemetry(self) -> "Telemetry":
        from turngate.telemetry.telemetry import Telemetry

        tasks = self.tasks.child("telemetry")
        telemetry = Telemetry(tasks, self.config, self.credentials, self.environ, self.home.root)
        telemetry.watch(self.hub)
        self.flush_exporters = telemetry.close
        return telemetry

    @cached_property
    def costs(self) -> "Costs":
        from turngate.costs.costs import Costs

        parts = self.config, self.providers, self.credentials, self.telemetry
        return Costs(self.store, self.workers, self.background, *parts)

    @cached_property
    def codex_threads(self) -> "CodexThreads":
        from turngate.importer.codex.index import CodexThreads

        parts = self.threads, self.config, self.providers, self.file_pool, self.workers
        return CodexThreads(self.home.root, *parts)

    @property
    def has_codex_threads(self) -> bool:
        folders = (self.home.root / name for name in ("sessions", "archived_sessions"))
        return "codex_threads" in vars(self) or (
            not self.host.store and any(map(Path.is_dir, folders))
        )

    async def _fetch_thread(self, thread_id: str, history: bool) -> None:
        if self.has_codex_threads:
            await self.codex_threads.fetch(thread_id, history)

    async def join_nodes(self) -> None:
        """Fails if the database cannot be reached. Later outages are waited out."""
        from turngate.store.records import StoreError

        if not importlib.util.find_spec("asyncpg"):
            raise StoreError("PostgreSQL needs an extra: pip install '.[postgres]' in a clone")
        for module in ("turngate.store.postgres", "turngate.cluster.router"):
            await asyncio.to_thread(importlib.import_module, module)
        from turngate.cluster.router import Router

        threads = self.threads
        assert self.node
        self.router = Router(self.hub, self.node, threads, self.workers.child("relay"))
        self.closers["relay"] = self.router.dialer.close
        await self.router.start()

    def start_workers(self) -> None:
        self.models.start()
        self.costs.start()

    def loaded_threads(self) -> "list[Thread]":
        return list(self.threads.loaded.values()) if "threads" in self.closers else []


Call = call.Call[Services]
