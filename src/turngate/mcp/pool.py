"""What the threads of one server have in common: the SDK, shared connections and logins."""

import asyncio
import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Protocol

from turngate.auth.credentials import Credentials
from turngate.config.home import Home
from turngate.config.user_values import ValuesOf
from turngate.exec.launcher import Launcher
from turngate.mcp.caller import McpCaller
from turngate.mcp.connection import McpConnection
from turngate.mcp.definition import McpDefinition, McpError
from turngate.principal import Principal
from turngate.runtime import Refresher, Supervisor

if TYPE_CHECKING:
    from turngate.mcp.sdk.connector import Connector

ConnectionKey = tuple[bytes, int]

_CLOSE_SECONDS = 2


class _ServerSet(Protocol):
    """A thread's set of servers, which must refresh after a login or a change of account."""

    wanted: Mapping[str, McpDefinition]
    refresher: Refresher


class McpPool:
    """Hands out connections to servers: a shared server's one, or a new one for each thread."""

    def __init__(
        self,
        home: Home,
        environ: Mapping[str, str],
        tasks: Supervisor,
        launcher_of: Callable[[Principal | None], Launcher],
        credentials: Credentials,
        values_of: ValuesOf,
    ) -> None:
        self.tasks = tasks
        self.credentials = credentials
        self._logins: Counter[tuple[str | None, str]] = Counter()
        """The logins by user and server. Each needs a new connection: it may be another account."""
        self.server_sets: weakref.WeakSet[_ServerSet] = weakref.WeakSet()
        self._home = home
        self._values_of = values_of
        self.environ = environ
        self._launcher_of = launcher_of
        self._connections: weakref.WeakSet[McpConnection] = weakref.WeakSet()
        self._shared: weakref.WeakValueDictionary[ConnectionKey, McpConnection] = (
            weakref.WeakValueDictionary()
        )
        self._loading: asyncio.Task[Connector] | None = None
        credentials.on_change.append(self._account_changed)

    @property
    def live_connections(self) -> int:
        return sum(connection.status == "connected" for connection in self._connections)

    def key(self, definition: McpDefinition) -> ConnectionKey:
        return definition.key, self._logins[definition.login_key]

    def connection(self, definition: McpDefinition, owner: McpCaller | None) -> McpConnection:
        key = self.key(definition)
        shared = definition.config.shared
        if (connection := self._shared.get(key)) and connection.in_use:
            return connection
        tasks = self.tasks.child(definition.name)
        connection = McpConnection(
            definition, owner=None if shared else owner, connector=self.connector, tasks=tasks
        )
        self._connections.add(connection)
        if shared:
            self._shared[key] = connection
        return connection

    def logged_in(self, server: McpDefinition) -> None:
        """Have the threads that share this server's login connect to it anew."""
        self._logins[server.login_key] += 1
        for server_set in list(self.server_sets):
            if any(each.login_key == server.login_key for each in server_set.wanted.values()):
                server_set.refresher.mark()

    async def close(self) -> None:
        """End the logins, and servers that are slow to go. The threads have closed their sets."""
        await self.tasks.stop(_CLOSE_SECONDS)

    async def connector(self) -> "Connector":
        """The connector. The first call imports the SDK, off the loop and once for all who wait."""

        def load() -> "Connector":
            from turngate.mcp.sdk.connector import Connector

            return Connector(self._home, self.environ, self._launcher_of, self._values_of)

        self._loading = self._loading or self.tasks.spawn("load", asyncio.to_thread(load))
        if not self._loading.done():
            await asyncio.wait([self._loading])
        if error := self._loading.exception():
            raise McpError(f"the `mcp` package did not load ({error}); install turngate again")
        return self._loading.result()

    def _account_changed(self) -> None:
        for server_set in list(self.server_sets):
            server_set.refresher.mark()
