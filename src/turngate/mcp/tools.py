"""The servers' tools as flat function tools for the model."""

import time
from collections.abc import Iterator
from functools import partial

from turngate.config.mcp import McpToolConfig
from turngate.mcp.approval import approve, only_reads
from turngate.mcp.caller import Caller
from turngate.mcp.calls import call_tool, offered_tool
from turngate.mcp.definition import Definition
from turngate.mcp.results import for_history, for_model
from turngate.mcp.server_set import Published, ServerSet
from turngate.protocol.errors import RpcError
from turngate.protocol.mcp import McpToolCall, ToolCallProgress, ToolFailure
from turngate.protocol.wire import Json
from turngate.providers.history import Part, text_of
from turngate.providers.model import ToolSpec
from turngate.threads.clipped import clip
from turngate.tools.tool import Tool, ToolCall, ToolError, flat_name

_DESCRIPTION_CHARS = 8000
_PROGRESS_CHARS = 1000


def tools_of(servers: ServerSet, published: Published) -> Iterator[Tool]:
    """In a fixed order, which keeps a provider's prompt cache valid."""
    for _, (definition, link) in sorted(published.servers.items()):
        for name, tool in sorted(link.session.tools.items()) if link.session else ():
            if definition.config.offers(name):
                yield _tool(servers, definition, tool)


def _tool(servers: ServerSet, definition: Definition, tool: Json) -> Tool:
    spec = ToolSpec(
        flat_name("mcp", definition.name, tool["name"]),
        clip(tool.get("description") or tool.get("title", ""), _DESCRIPTION_CHARS),
        {"type": "object", "properties": {}} | tool["inputSchema"],  # OpenAI insists on both
    )
    parallel = definition.config.supports_parallel_tool_calls or only_reads(tool)
    return Tool(spec, partial(_run, servers, definition, tool), lambda _: parallel)


async def _run(
    servers: ServerSet, offered_by: Definition, tool: Json, call: ToolCall, arguments: Json
) -> list[Part]:
    hint = tool.get("annotations", {}).get("readOnlyHint")
    item = McpToolCall(
        call.id, offered_by.name, tool["name"], arguments, offered_by.plugin_id, hint
    )
    shown = call.bench.turn.start(item)
    try:
        return await _call(servers, call, item)
    except (RpcError, ToolError) as error:
        item.error = None if item.result else ToolFailure(str(error))
        raise
    finally:
        if item.status == "inProgress" and not (item.result or item.error):
            item.error = ToolFailure("The call was interrupted.")
        shown.complete()


async def _call(servers: ServerSet, call: ToolCall, item: McpToolCall) -> list[Part]:
    turn = call.bench.turn

    def progress(message: str) -> None:
        if item.duration_ms is None:
            turn.thread.notify(ToolCallProgress(*turn.ids, item.id, clip(message, _PROGRESS_CHARS)))

    async with servers.using(item.server) as server:
        await approve(call.bench, server.definition, await offered_tool(server, item.tool), item)
        await turn.save()
        started, caller = time.monotonic(), Caller(turn.thread, turn.id, progress)
        try:
            result = await call_tool(server, item.tool, item.arguments, {"callId": item.id}, caller)
        finally:
            item.duration_ms = round((time.monotonic() - started) * 1000)
    limit = server.definition.config.tools.get(item.tool, McpToolConfig()).output_token_limit
    parts = for_model(result, limit)
    item.result = for_history(result, parts)
    if result.is_error:
        raise ToolError(text_of(parts))
    item.status = "completed"
    return parts
