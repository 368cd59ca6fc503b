"""The MCP servers of all threads. A thread with none configured holds nothing."""

import asyncio
import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from turngate.auth.credentials import Credentials
from turngate.config.home import Home
from turngate.config.resolved import Config
from turngate.exec.launcher import Launcher
from turngate.mcp.definition import McpDefinition, definitions
from turngate.runtime import Refresher, Supervisor
from turngate.threads.settings import Settings
from turngate.threads.thread import Thread

if TYPE_CHECKING:
    from turngate.mcp.logins import Logins
    from turngate.mcp.pool import McpPool
    from turngate.mcp.server_set import ServerSet
    from turngate.tools.context import TurnContext
    from turngate.tools.tool import Tool

_CLOSE_SECONDS = 2


def wanted_by(config: Config, settings: Settings) -> dict[str, McpDefinition]:
    return definitions(config, settings.cwd, settings.disabled_plugin_ids, settings.has_workspace)


class McpServers:
    def __init__(
        self,
        home: Home,
        environ: Mapping[str, str],
        tasks: Supervisor,
        launcher: Launcher,
        credentials: Credentials,
    ) -> None:
        self.reloading = asyncio.Lock()
        """Keeps an older reload from being applied after a newer one."""
        self.has_reloaded = False
        self.account_reload: Refresher | None = None
        self._tasks, self._parts = tasks, (home, environ, tasks, launcher, credentials)
        self._sets: weakref.WeakValueDictionary[str, ServerSet] = weakref.WeakValueDictionary()
        credentials.on_change.append(self._account_changed)

    @cached_property
    def pool(self) -> "McpPool":
        from turngate.mcp.pool import McpPool

        return McpPool(*self._parts)

    @cached_property
    def logins(self) -> "Logins":
        from turngate.mcp.logins import Logins

        return Logins(self.pool)

    def held_by(self, thread: Thread) -> "ServerSet | None":
        servers = self._sets.get(thread.id)
        return None if servers is None or servers.refresher.closed else servers

    def configure(self, thread: Thread, wanted: Mapping[str, McpDefinition]) -> "ServerSet | None":
        """Replace the thread's MCP settings and wake its prewarmer. It waits for nothing."""
        if not (servers := self.held_by(thread)):
            if not wanted:
                return None
            from turngate.mcp.server_set import ServerSet

            servers = self._sets[thread.id] = ServerSet(self.pool, thread)
            thread.resources.add("", servers)
        servers.want(wanted)
        return servers

    def mark(self, name: str | None = None) -> None:
        """Have every thread refresh, or those that have the server of this name."""
        for servers in list(self._sets.values()):
            if name is None or name in servers.wanted:
                servers.refresher.mark()

    async def tools(self, context: "TurnContext") -> "list[Tool]":
        if context.turn.kind == "review" or not (servers := self.held_by(context.turn.thread)):
            return []
        from turngate.mcp.tools import tools_of

        grace = context.config.settings.mcp_optional_startup_grace_ms / 1000
        return list(tools_of(servers, await servers.after_grace(grace)))

    async def close(self) -> None:
        """The threads have closed theirs. This ends the logins, and servers that are slow to go."""
        await self._tasks.stop(_CLOSE_SECONDS)

    def _account_changed(self) -> None:
        self.mark()
        if self.account_reload:
            self.account_reload.mark()
