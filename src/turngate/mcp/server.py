"""Requests to a server that the caller is `using`."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from turngate.mcp.caller import McpCaller
from turngate.mcp.definition import SessionExpiredError
from turngate.mcp.server_set import McpServer
from turngate.protocol.errors import RpcError
from turngate.protocol.mcp import ToolCallResult
from turngate.protocol.wire import Json

if TYPE_CHECKING:
    from turngate.mcp.sdk.session import McpSession

T = TypeVar("T")


async def offered_tool(server: McpServer, name: str) -> Json:
    """The tool as the running server describes it."""
    session = await server.connection.connected()
    if name not in session.tools or not server.definition.config.offers(name):
        problem = f"MCP server `{server.definition.name}` offers no tool `{name}`"
        raise RpcError(problem, "mcpToolNotFound")
    return session.tools[name]


async def call_tool(
    server: McpServer, name: str, arguments: Json, meta: Json, caller: McpCaller
) -> ToolCallResult:
    meta = meta | {"threadId": caller.thread.id}
    if caller.turn_id:  # the UI's own server needs it to fork the thread that calls
        meta["x-codex-turn-metadata"] = {"thread_id": caller.thread.id, "turn_id": caller.turn_id}
    seconds = server.definition.config.tool_timeout_sec
    return await send(
        server,
        lambda each: each.call_tool(
            name, arguments=arguments, meta=meta, caller=caller, seconds=seconds
        ),
    )


async def read_resource(
    server: McpServer, uri: str, meta: Json | None, caller: McpCaller | None
) -> list[Json]:
    seconds = server.definition.config.tool_timeout_sec
    return await send(
        server,
        lambda session: session.read_resource(uri, meta=meta, caller=caller, seconds=seconds),
    )


async def send(server: McpServer, request: Callable[["McpSession"], Awaitable[T]]) -> T:
    """Make a request, and make it again in a new session if the server has forgotten the old."""
    try:
        return await request(await server.connection.connected())
    except SessionExpiredError:  # the only failure after which the request surely had no effect
        return await request(await server.connection.connected())
