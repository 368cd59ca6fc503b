"""The servers' tools as flat function tools for the model."""

import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from turngate.config.mcp import McpToolConfig
from turngate.mcp import resources
from turngate.mcp.approval import approve, only_reads
from turngate.mcp.caller import McpCaller
from turngate.mcp.calls import call_tool, offered_tool
from turngate.mcp.definition import McpDefinition, named
from turngate.mcp.results import for_history, for_model
from turngate.mcp.secrets import credentials_of
from turngate.mcp.server_set import Published, ServerSet
from turngate.protocol.errors import RpcError
from turngate.protocol.mcp import McpToolCall, ToolCallProgress, ToolFailure
from turngate.protocol.wire import Json
from turngate.providers.history import Part, text_of
from turngate.providers.model import ToolSpec
from turngate.threads.clipped import clip
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext
from turngate.tools.tool import Tool, flat_name
from turngate.turns.errors import ToolError

_DESCRIPTION_CHARS = 8000
_PROGRESS_CHARS = 1000


async def offered_tools(servers: ServerSet, context: TurnContext) -> list[Tool]:
    grace = context.config.settings.mcp_optional_startup_grace_ms / 1000
    return list(_tools_of(servers, await servers.after_grace(grace)))


def _tools_of(servers: ServerSet, published: Published) -> Iterator[Tool]:
    """The tools in a fixed order, which keeps a provider's prompt cache valid."""
    with_resources = []
    for _, (definition, connection) in sorted(published.servers.items()):
        if not connection.session:
            continue
        for name, tool in sorted(connection.session.tools.items()):
            if definition.config.offers_to_model(name):
                parallel = definition.config.supports_parallel_tool_calls or only_reads(tool)
                run = partial(_run, servers=servers, offered_by=definition, tool=tool)
                yield _tool(flat_name("mcp", definition.name, name), tool, run, parallel=parallel)
        if "resources" in connection.session.capabilities:
            with_resources.append(definition)
    for name in resources.PURPOSES:
        choices = {each.name: each for each in with_resources if each.config.offers_to_model(name)}
        if choices:
            tool = resources.described(name, list(choices))
            run = partial(_run_ours, servers=servers, choices=choices, tool=tool)
            yield _tool(name, tool, run, parallel=True)


def _tool(
    name: str, tool: Json, run: Callable[..., Awaitable[list[Part]]], *, parallel: bool
) -> Tool:
    description = clip(tool.get("description") or tool.get("title", ""), _DESCRIPTION_CHARS)
    spec = ToolSpec(name, description, tool["inputSchema"])
    return Tool(spec, run, lambda _: parallel)


async def _run_ours(
    call: ActiveCall,
    arguments: Json,
    *,
    servers: ServerSet,
    choices: dict[str, McpDefinition],
    tool: Json,
) -> list[Part]:
    """Run one of our tools for resources, on the server that its arguments name."""
    chosen = choices[named(choices, str(arguments.get("server")))]
    return await _run(call, arguments, servers=servers, offered_by=chosen, tool=tool, ours=True)


async def _run(
    call: ActiveCall,
    arguments: Json,
    *,
    servers: ServerSet,
    offered_by: McpDefinition,
    tool: Json,
    ours: bool = False,
) -> list[Part]:
    """Show a call as an item for as long as it runs, and complete the item however it ends."""
    hint = tool.get("annotations", {}).get("readOnlyHint")
    item = McpToolCall(
        id=call.id,
        server=offered_by.name,
        tool=tool["name"],
        arguments=arguments,
        plugin_id=offered_by.plugin_id,
        read_only_hint=hint,
    )
    shown = call.context.turn.start(item)
    try:
        return await _call(servers, call, item, ours=tool if ours else None)
    except (RpcError, ToolError) as error:
        item.error = None if item.result else ToolFailure(str(error))
        raise
    finally:
        if item.status == "inProgress" and not (item.result or item.error):
            item.error = ToolFailure("The call was interrupted.")
        shown.complete()


async def _call(
    servers: ServerSet, call: ActiveCall, item: McpToolCall, *, ours: Json | None
) -> list[Part]:
    """Get a call approved and send it. `ours` describes the tool if the server does not."""
    turn = call.context.turn
    thread = call.context.thread

    def progress(message: str) -> None:
        if item.duration_ms is None:
            shown = clip(message, _PROGRESS_CHARS)
            thread.notify(ToolCallProgress(thread.id, turn.id, item_id=item.id, message=shown))

    async with servers.using(item.server) as server:
        tool = ours or await offered_tool(server, item.tool)
        await approve(call, server.definition, tool=tool, item=item)
        await turn.save()
        started = time.monotonic()
        caller = McpCaller(thread, turn.id, progress)
        try:
            if ours:
                result = await resources.answer(
                    server, item.tool, arguments=item.arguments, caller=caller
                )
            else:
                meta = {"callId": item.id}
                result = await call_tool(
                    server, item.tool, arguments=item.arguments, meta=meta, caller=caller
                )
        finally:
            item.duration_ms = round((time.monotonic() - started) * 1000)
    config = server.definition.config
    limit = config.tools.get(item.tool, McpToolConfig()).output_token_limit
    parts = for_model(result, limit, credentials_of(config, call.context.environ))
    item.result = for_history(result, parts)
    if result.is_error:
        raise ToolError(text_of(parts))
    item.status = "completed"
    return parts
