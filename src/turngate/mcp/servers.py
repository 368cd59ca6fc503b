"""The MCP servers of all threads. A thread with none configured holds nothing."""

import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from turngate.auth.credentials import Credentials
from turngate.config.home import Home
from turngate.config.resolved import Config
from turngate.exec.launcher import Launcher
from turngate.mcp.definition import McpDefinition, definitions
from turngate.runtime import Supervisor
from turngate.threads.settings import Settings
from turngate.threads.thread import Thread

if TYPE_CHECKING:
    from turngate.mcp.logins import Logins
    from turngate.mcp.pool import McpPool
    from turngate.mcp.server_set import ServerSet

_CLOSE_SECONDS = 2


def wanted_by(config: Config, settings: Settings) -> dict[str, McpDefinition]:
    return definitions(
        config,
        settings.cwd,
        disabled_plugins=settings.disabled_plugin_ids,
        has_workspace=settings.has_workspace,
    )


class McpServers:
    """Makes each thread's set of servers, and loads the rest of this package on first need."""

    def __init__(
        self,
        *,
        home: Home,
        environ: Mapping[str, str],
        tasks: Supervisor,
        launcher: Launcher,
        credentials: Credentials,
    ) -> None:
        self._home = home
        self._environ = environ
        self._tasks = tasks
        self._launcher = launcher
        self._credentials = credentials
        self._sets: weakref.WeakSet[ServerSet] = weakref.WeakSet()
        credentials.on_change.append(self.mark)

    @cached_property
    def pool(self) -> "McpPool":
        from turngate.mcp.pool import McpPool

        return McpPool(
            home=self._home,
            environ=self._environ,
            tasks=self._tasks,
            launcher=self._launcher,
            credentials=self._credentials,
        )

    @cached_property
    def logins(self) -> "Logins":
        from turngate.mcp.logins import Logins

        return Logins(self.pool)

    def new_set(self, thread: Thread) -> "ServerSet":
        from turngate.mcp.server_set import ServerSet

        servers = ServerSet(self.pool, thread)
        self._sets.add(servers)
        return servers

    def mark(self, name: str | None = None) -> None:
        """Have every thread refresh, or those that have the server of this name."""
        for servers in list(self._sets):
            if name is None or name in servers.wanted:
                servers.refresher.mark()

    async def close(self) -> None:
        """End the logins, and servers that are slow to go. The threads have closed their sets."""
        await self._tasks.stop(_CLOSE_SECONDS)
