"""A server that is switched on, and the requests to it. Make them within `ServerSet.using`."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from turngate.mcp.caller import McpCaller
from turngate.mcp.connection import McpConnection
from turngate.mcp.definition import McpDefinition, SessionExpiredError
from turngate.protocol.errors import RpcError
from turngate.protocol.mcp import ToolCallResult
from turngate.protocol.wire import Json

if TYPE_CHECKING:
    from turngate.mcp.sdk.session import McpSession

T = TypeVar("T")


class McpServer(NamedTuple):
    """A server's definition, with the connection that serves it."""

    definition: McpDefinition
    connection: McpConnection

    async def offered_tool(self, name: str) -> Json:
        """The tool as the running server describes it."""
        session = await self.connection.connected()
        if name not in session.tools or not self.definition.config.offers(name):
            problem = f"MCP server `{self.definition.name}` offers no tool `{name}`"
            raise RpcError(problem, "mcpToolNotFound")
        return session.tools[name]

    async def call_tool(
        self, name: str, arguments: Json, meta: Json, caller: McpCaller
    ) -> ToolCallResult:
        thread_id = caller.thread.id
        meta = meta | {"threadId": thread_id}
        if caller.turn_id:  # the UI's own server needs it to fork the thread that calls
            meta["x-codex-turn-metadata"] = {"thread_id": thread_id, "turn_id": caller.turn_id}
        return await self._send(
            lambda session: session.call_tool(name, arguments, meta, caller, seconds=self._seconds)
        )

    async def read_resource(
        self, uri: str, meta: Json | None, caller: McpCaller | None
    ) -> list[Json]:
        return await self._send(
            lambda session: session.read_resource(uri, meta, caller, seconds=self._seconds)
        )

    async def resources(self) -> list[Json]:
        return await self._send(lambda session: session.resources(self._seconds))

    async def resource_templates(self) -> list[Json]:
        return await self._send(lambda session: session.resource_templates(self._seconds))

    @property
    def _seconds(self) -> float:
        return self.definition.config.tool_timeout_sec

    async def _send(self, request: Callable[["McpSession"], Awaitable[T]]) -> T:
        """Make a request, and again in a new session if the server has forgotten the old."""
        try:
            return await request(await self.connection.connected())
        except SessionExpiredError:  # the only failure after which the request surely had no effect
            return await request(await self.connection.connected())
