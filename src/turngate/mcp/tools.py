"""The servers' tools as flat function tools for the model."""

import asyncio
import time
from collections.abc import Mapping
from functools import partial

from turngate.config.mcp import McpToolConfig
from turngate.mcp.approval import approve, only_reads
from turngate.mcp.caller import McpCaller
from turngate.mcp.definition import McpDefinition
from turngate.mcp.resources import PURPOSES, ResourceTool
from turngate.mcp.results import for_history, for_model
from turngate.mcp.secrets import credentials_of
from turngate.mcp.server import McpServer
from turngate.mcp.server_set import ServerSet
from turngate.protocol.errors import RpcError
from turngate.protocol.mcp import McpToolCall, ToolCallProgress, ToolCallResult, ToolFailure
from turngate.protocol.wire import Json
from turngate.providers.history import Part, text_of
from turngate.providers.model import ToolSpec
from turngate.redaction import redact_only
from turngate.threads.clipped import clip
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext
from turngate.tools.tool import Tool, flat_name
from turngate.tools.tool_list import ToolGroup
from turngate.turns.errors import ToolError

_DESCRIPTION_CHARS = 8000
_PROGRESS_CHARS = 1000


class _ServerTool:
    """A tool as a server has listed it."""

    def __init__(self, definition: McpDefinition, described: Json) -> None:
        self.described = described
        self._definition = definition

    def server_for(self, arguments: Json) -> McpDefinition:
        return self._definition

    async def described_now(self, server: McpServer) -> Json:
        return await server.offered_tool(self.described["name"])

    async def send(self, server: McpServer, item: McpToolCall, caller: McpCaller) -> ToolCallResult:
        return await server.call_tool(item.tool, item.arguments, {"callId": item.id}, caller=caller)


_Target = _ServerTool | ResourceTool


class McpTools:
    """The tools of a thread's servers during one turn, in a group for each server."""

    def __init__(self, servers: ServerSet, context: TurnContext) -> None:
        self._servers = servers
        self._context = context
        self._made: dict[str, tuple[object, ToolGroup]] = {}
        """Each server's group with what it was made of, since fitting schemas takes time."""

    async def groups(self) -> list[ToolGroup]:
        """A group for each server that is switched on, whether or not it runs, and one of ours."""
        grace = self._context.config.settings.mcp_optional_startup_grace_ms / 1000
        published = await self._servers.after_grace(grace)
        servers = [
            server
            for _, server in sorted(published.servers.items())
            if server.definition.config.reaches_model
        ]
        groups = []
        for definition, connection in servers:
            session = connection.session
            listed = session.tools if session else {}
            instructions = session.instructions if session else ""
            source = (definition, listed, instructions)
            if definition.name not in self._made or self._made[definition.name][0] != source:
                group = await asyncio.to_thread(self._group, definition, listed, instructions)
                self._made[definition.name] = (source, group)
            groups.append(self._made[definition.name][1])
        return [*groups, self._for_resources(servers)] if servers else []

    def _offers(self, definition: McpDefinition, tool: str) -> bool:
        lists_allow = self._context.config.restrictions.tools.lists_allow
        return definition.config.offers(tool) and lists_allow(f"mcp__{definition.name}__{tool}")

    def _group(
        self, definition: McpDefinition, listed: Mapping[str, Json], instructions: str
    ) -> ToolGroup:
        config = definition.config

        def make(tool: Json) -> Tool | None:
            if not self._offers(definition, tool["name"]):
                return None
            parallel = config.supports_parallel_tool_calls or only_reads(tool)
            name = flat_name("mcp", definition.name, tool["name"])
            return _tool(name, _ServerTool(definition, tool), self._servers, parallel=parallel)

        tools = {name: tool for name in sorted(listed) if (tool := make(listed[name]))}
        return ToolGroup(
            f"the MCP server {definition.name}",
            tools,
            instructions=redact_only(instructions, credentials_of(config, self._servers.environ)),
            # Its call starts the server, and fails with the reason if the tool is gone.
            stand_in=lambda absent: make({"name": absent.key, "inputSchema": {}}),
        )

    def _for_resources(self, servers: list[McpServer]) -> ToolGroup:
        def make(name: str, among: list[McpServer]) -> Tool | None:
            definitions = (each.definition for each in among)
            choices = {each.name: each for each in definitions if self._offers(each, name)}
            target = ResourceTool(name, choices)
            return _tool(name, target, self._servers, parallel=True) if choices else None

        having = [
            each
            for each in servers
            if each.connection.session and "resources" in each.connection.session.capabilities
        ]
        tools = {name: tool for name in PURPOSES if (tool := make(name, having))}
        return ToolGroup("MCP resources", tools, stand_in=lambda absent: make(absent.key, servers))


def _tool(name: str, target: _Target, servers: ServerSet, *, parallel: bool) -> Tool:
    tool = target.described
    description = clip(tool.get("description") or tool.get("title", ""), _DESCRIPTION_CHARS)
    spec = ToolSpec(name, description, tool["inputSchema"])
    return Tool(spec, partial(_run, servers=servers, target=target), lambda _: parallel)


async def _run(
    call: ActiveCall, arguments: Json, *, servers: ServerSet, target: _Target
) -> list[Part]:
    """Show a call as an item for as long as it runs, and complete the item however it ends."""
    offered_by = target.server_for(arguments)
    tool = target.described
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
        return await _call(servers, call, item, target=target)
    except (RpcError, ToolError) as error:
        item.error = None if item.result else ToolFailure(str(error))
        raise
    finally:
        if item.status == "inProgress" and not (item.result or item.error):
            item.error = ToolFailure("The call was interrupted.")
        shown.complete()


async def _call(
    servers: ServerSet, call: ActiveCall, item: McpToolCall, *, target: _Target
) -> list[Part]:
    """Get a call approved and send it."""
    turn = call.context.turn
    thread = call.context.thread

    def progress(message: str) -> None:
        if item.duration_ms is None:
            shown = clip(message, _PROGRESS_CHARS)
            thread.notify(ToolCallProgress(thread.id, turn.id, item_id=item.id, message=shown))

    async with servers.using(item.server) as server:
        tool = await target.described_now(server)
        await approve(call, server.definition, tool=tool, item=item)
        await call.begin()
        started = time.monotonic()
        caller = McpCaller(thread, turn.id, progress)
        try:
            result = await target.send(server, item, caller)
        finally:
            item.duration_ms = round((time.monotonic() - started) * 1000)
    config = server.definition.config
    limit = config.tools.get(item.tool, McpToolConfig()).output_token_limit
    parts = for_model(result, limit, credentials_of(config, servers.environ))
    item.result = for_history(result, parts)
    if result.is_error:
        raise ToolError(text_of(parts))
    item.status = "completed"
    return parts
