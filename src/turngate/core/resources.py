"""What a loaded thread holds, and how that follows its folder and configuration."""

import contextlib
from collections.abc import AsyncIterator, Callable, Hashable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from turngate.config.loader import ConfigLoader
from turngate.config.resolved import Config
from turngate.core.machine import Machine
from turngate.hooks.session import HookSession
from turngate.mcp.definition import McpDefinition, wanted_by
from turngate.skills.follower import Registration
from turngate.threads.settings import Settings
from turngate.threads.thread import Thread
from turngate.tools.environments.choice import ThreadEnvironments
from turngate.tools.environments.environment import NewEnvironment
from turngate.tools.grants import SessionGrants
from turngate.tools.terminals import Terminals
from turngate.turns.denials import Denials

if TYPE_CHECKING:
    from turngate.mcp.pool import McpPool
    from turngate.mcp.server_set import ServerSet


class ThreadResources:
    """All that a thread holds while it is loaded, and gives up when it unloads."""

    def __init__(
        self,
        thread: Thread,
        machine: Machine,
        *,
        loader: ConfigLoader,
        hosts: Mapping[str, NewEnvironment],
        mcp: "Callable[[], McpPool]",
    ) -> None:
        self.terminals = Terminals(thread)
        self.approved: set[Hashable] = set()
        """What the user has approved for the session."""
        self.grants = SessionGrants()
        self.denials = Denials()
        self.hooks = HookSession(
            thread,
            home=machine.home,
            environ=machine.environ,
            loader=loader,
            launcher=machine.launcher,
        )
        self.environments = ThreadEnvironments(
            thread,
            home=machine.home,
            environ=machine.environ,
            launcher=machine.launcher,
            patch_recovery=machine.patch_recovery,
            hosts=hosts,
        )
        self.skills_watch: Registration | None = None
        self.settings: Settings | None = None
        """The settings that the servers and the watch follow. None before the first commit."""
        self.config: Config | None = None
        self.known_to_telemetry = False
        self.has_marker = False
        self._thread = thread
        self._servers: ServerSet | None = None
        self._lender: ThreadResources | None = None
        """The parent's resources, while this sub-agent uses its MCP servers."""
        self._mcp = mcp
        self._skills = machine.skills
        self._closed = False

    @property
    def mcp_servers(self) -> "ServerSet | None":
        """The thread's MCP servers, or None until it has had one."""
        return self._lender.mcp_servers if self._lender else self._servers

    def borrow(self, parent: "ThreadResources", settings: Settings, config: Config) -> None:
        """Have a sub-agent use what its parent has running, as far as their settings agree."""
        self.environments.lender = parent.environments
        if parent.fit(settings) and not (self._servers or self._closed):
            self._lender = parent
            self.settings = settings
            self.config = config

    def fit(self, settings: Settings) -> bool:
        """Whether these settings lead to the servers that the thread has."""
        return self.settings is not None and _source(self.settings) == _source(settings)

    @contextlib.asynccontextmanager
    async def prepare(
        self, settings: Settings, config: Config
    ) -> AsyncIterator[Callable[[], None]]:
        """Get ready for other settings, and yield the function that commits to them.

        It raises if a required MCP server does not start. Without the commit the thread gets its
        old servers back. The commit can neither wait nor fail.
        """
        self.environments.place(settings, config)  # it raises if there is no such place
        if self.fit(settings):
            yield partial(self.follow, settings, config)
            return
        wanted = wanted_by(config, settings)
        servers = self._servers_for(wanted)
        async with servers.prepare(wanted) if servers else _nothing_to_start() as switch_servers:

            def commit() -> None:
                switch_servers()
                self._lender = None
                self.config = None
                self.follow(settings, config)

            yield commit

    def reload_servers(self, config: Config) -> None:
        """Take the MCP servers from a newer configuration. It waits for none of them."""
        assert self.settings
        wanted = wanted_by(config, self.settings)
        if not self._lender and (servers := self._servers_for(wanted)):
            servers.want(wanted)

    def follow(self, settings: Settings, config: Config) -> None:
        """Take all but the MCP servers from this configuration."""
        if self._closed:
            return
        self.settings = settings
        if config is not self.config:
            self.config = config
            watch = None
            if settings.has_workspace:
                watch = self._skills.watch(settings.cwd, config, settings.disabled_plugin_ids)
            self._watch_skills(watch)

    def close(self) -> None:
        """Stop all that runs. Whatever is slow to stop does so among the thread's tasks."""
        self._closed = True
        self.settings = None
        self.terminals.close()
        self.environments.close()
        self.hooks.close()
        self._lender = None
        if self._servers:
            self._servers.close()
            self._servers = None
        self._watch_skills(None)

    def _servers_for(self, wanted: Mapping[str, McpDefinition]) -> "ServerSet | None":
        if wanted and not (self._servers or self._closed):
            from turngate.mcp.server_set import ServerSet

            self._servers = ServerSet(self._mcp(), self._thread)
        return self._servers

    def _watch_skills(self, watch: Registration | None) -> None:
        if self.skills_watch:  # closed second, so that a root in both stays watched
            self.skills_watch.close()
        self.skills_watch = watch


def _source(settings: Settings) -> object:
    """The settings from which a thread's servers and skills follow."""
    return settings.cwd, settings.config, settings.disabled_plugin_ids, settings.has_workspace


def _nothing_to_start() -> contextlib.nullcontext[Callable[[], None]]:
    return contextlib.nullcontext(lambda: None)
