"""The servers of one thread: those it wants, and those published for its calls to use.

A change only replaces what is wanted and marks it dirty. One refresh at a time publishes it.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from turngate.auth.account import Account
from turngate.mcp.caller import McpCaller
from turngate.mcp.connection import McpConnection
from turngate.mcp.definition import LoginRequiredError, McpDefinition, McpError, named
from turngate.mcp.pool import ConnectionKey, McpPool
from turngate.mcp.server import McpServer
from turngate.protocol.errors import RpcError
from turngate.protocol.mcp import StartupState, StartupStatusUpdated
from turngate.runtime import Refresher
from turngate.threads.thread import Thread


class Published(NamedTuple):
    """The servers that calls may use now, and the account for which they were chosen."""

    definitions: Mapping[str, McpDefinition]
    servers: Mapping[ConnectionKey, McpServer]
    """The servers that are switched on."""
    account: Account | None

    @property
    def connections(self) -> list[McpConnection]:
        return [server.connection for server in self.servers.values()]

    def find(self, name: str) -> McpServer | None:
        return next((each for each in self.servers.values() if each.definition.name == name), None)


class ServerSet:
    """Keeps a thread's running servers in step with those that its configuration wants."""

    def __init__(self, pool: McpPool, thread: Thread | None) -> None:
        """Make an empty set. One without a thread serves a single request that names none."""
        self.wanted: Mapping[str, McpDefinition] = {}
        self.published = Published({}, {}, None)
        self.owner = McpCaller(thread) if thread else None
        self.environ = pool.environ
        """The variables from which the servers get their tokens."""
        self._pool = pool
        self._tasks = thread.tasks if thread else pool.tasks
        self.refresher = Refresher("MCP refresh", self._refresh, self._tasks)
        self._starting: list[McpConnection] = []
        """The required servers of `prepare`, which are held before they are published."""
        self._waited_for: set[McpConnection] = set()
        """The servers that have had their grace."""
        self._leases: set[asyncio.Timeout] = set()
        """One for each block of `using`, with which `close` ends it."""
        if thread:
            pool.server_sets.add(self)

    def want(self, wanted: Mapping[str, McpDefinition]) -> None:
        self.wanted = wanted
        self.refresher.mark()

    async def current(self) -> Published:
        """Wait out a refresh in progress, and refresh if anything has changed."""
        await self.refresher.ensure()
        if self.published.servers:
            account = await self._pool.credentials.account()
            published = self.published
            keys = {self._pool.key(server.definition) for server in published.servers.values()}
            if (account, keys) != (published.account, set(published.servers)):
                self.refresher.mark()
            await self.refresher.ensure()
        if self.refresher.closed:
            raise _closed()
        return self.published

    @contextlib.asynccontextmanager
    async def using(self, name: str) -> AsyncIterator[McpServer]:
        """Yield a server that no reload or idle timer stops. Closing the set ends the block."""
        published = await self.current()
        if not (server := published.find(named(published.definitions, name))):
            why = published.definitions[name].why_off
            raise RpcError(f"MCP server `{name}` is off: {why}", "mcpServerDisabled")
        try:
            with server.connection.use(is_call=True):
                async with asyncio.timeout(None) as lease:
                    self._leases.add(lease)
                    try:
                        yield server
                    finally:
                        self._leases.discard(lease)
        except TimeoutError:
            raise _closed() from None

    @contextlib.asynccontextmanager
    async def prepare(
        self, wanted: Mapping[str, McpDefinition]
    ) -> AsyncIterator[Callable[[], None]]:
        """Start the required servers, and yield the function that switches to all that are wanted.

        It raises if a required one fails. Without the switch, the thread keeps the old servers.
        """
        required = {name: each for name, each in wanted.items() if each.config.required}
        if not required:
            yield partial(self.want, wanted)
            return
        account = await self._pool.credentials.account()
        starting = self._choose(required, account, self.published.servers).servers
        replaced = [
            server.connection
            for key, server in self.published.servers.items()
            if server.definition.name in required and key not in starting
        ]

        def switch() -> None:
            if not self.refresher.closed:
                self.wanted = wanted
                chosen = self._choose(wanted, account, {**self.published.servers, **starting})
                self._publish(chosen, announce_all=False)

        try:
            await self._release(replaced)  # first: one may hold a port or a lock
            self._starting = [server.connection for server in starting.values()]
            await self._start(starting.values())
            yield switch
        finally:
            published = self.published.connections
            for connection in self._starting:
                if connection not in published:
                    connection.release(self._announce)
            self._starting = []
            for connection in replaced:
                if connection in published:
                    connection.hold(self._announce)

    async def after_grace(self, seconds: float) -> Published:
        """Wait for each new server once: a required one until it is up, others for `seconds`."""
        servers = (await self.current()).servers.values()
        new = [
            each
            for each in servers
            if not (each.connection.session or each.connection in self._waited_for)
        ]
        for definition, connection in new:
            if definition.config.required:
                await connection.settled()
        await self.settle((each.connection for each in new), seconds)
        self._waited_for = {each.connection for each in servers}
        return await self.current() if new else self.published

    async def settle(self, connections: Iterable[McpConnection], seconds: float | None) -> None:
        """Wait for servers to start or fail. `seconds` count from when the SDK has loaded."""
        starting = [each for each in connections if each.status == "starting"]
        if starting and seconds != 0:
            await self._pool.connector()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    for connection in starting:
                        await connection.settled()

    def close(self) -> None:
        self.refresher.stop()
        while self._leases:
            self._leases.pop().reschedule(0)
        if self.owner:
            self.owner.tasks.cancel()
        self._tasks.spawn("close MCP servers", self._close())

    async def _close(self) -> None:
        try:
            await self.refresher.close()
        finally:
            held = {*self.published.connections, *self._starting}
            self.published = Published({}, {}, None)
            await self._release(held)

    async def _release(self, connections: Collection[McpConnection]) -> None:
        """Let go of servers, and wait for the end of those that no other thread holds."""
        for connection in connections:
            connection.release(self._announce)
        for connection in connections:
            if not connection.holders:
                await connection.tasks.join()

    async def _start(self, required: Collection[McpServer]) -> None:
        for server in required:
            server.connection.hold(self._announce)
        for server in required:
            await server.connection.settled()
            if error := server.connection.error:
                message = f"a required MCP server did not start: {error.message}"
                raise McpError(message, "requiredMcpServerFailed")
        if self.refresher.closed:
            raise _closed()

    async def _refresh(self) -> None:
        account = await self._pool.credentials.account()
        self._publish(self._choose(self.wanted, account, self.published.servers))

    def _choose(
        self,
        wanted: Mapping[str, McpDefinition],
        account: Account | None,
        reusable: Mapping[ConnectionKey, McpServer],
    ) -> Published:
        """What to publish for these definitions, with connections reused where they fit."""
        servers = {}
        for definition in wanted.values():
            if not definition.why_off:
                key = self._pool.key(definition)
                present = reusable.get(key)
                connection = (
                    present.connection if present else self._pool.connection(definition, self.owner)
                )
                servers[key] = McpServer(definition, connection)
        return Published(wanted, servers, account)

    def _publish(self, published: Published, *, announce_all: bool = True) -> None:
        """Hold the connections of these servers, and let go of all others."""
        before = self.published.connections
        self.published = published
        for connection in before:
            if connection not in published.connections:
                connection.release(self._announce)
        for definition, connection in published.servers.values():
            connection.definition = definition
            if announce_all or self._announce not in connection.holders:
                connection.hold(self._announce)

    def _announce(self, connection: McpConnection, state: StartupState) -> None:
        if self.owner:
            thread = self.owner.thread
            error = connection.error
            news = StartupStatusUpdated(thread.id, connection.definition.name, state)
            news.error = error.message if error else None
            if isinstance(error, LoginRequiredError):
                news.failure_reason = "reauthenticationRequired"
            thread.notify(news)


def _closed() -> McpError:
    return McpError("the thread has unloaded, and its MCP servers with it", "cancelled")
