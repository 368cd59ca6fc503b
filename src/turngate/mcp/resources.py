"""Two tools of our own, with which the model gets at the servers' resources."""

import contextlib
from collections.abc import Mapping

import msgspec

from turngate.mcp.caller import McpCaller
from turngate.mcp.definition import McpDefinition, McpError, named
from turngate.mcp.server import McpServer
from turngate.protocol.mcp import McpToolCall, ToolCallResult
from turngate.protocol.wire import Json
from turngate.turns.errors import ToolError

_LIST = "list_mcp_resources"
_READ = "read_mcp_resource"
PURPOSES = {
    _LIST: "List the documents and data that an MCP server offers, and its URI templates.",
    _READ: "Read a resource of an MCP server, by a listed or linked URI or a filled-in template.",
}


class ResourceTool:
    """One of our two tools, which works on the server that its arguments name."""

    def __init__(self, name: str, servers: Mapping[str, McpDefinition]) -> None:
        fields: Json = {"server": {"type": "string", "enum": list(servers)}}
        fields |= {"uri": {"type": "string"}} if name == _READ else {}
        self.described: Json = {
            "name": name,
            "description": PURPOSES[name],
            "inputSchema": {"properties": fields, "required": list(fields)},
            "annotations": {"readOnlyHint": True},
        }
        """In the form in which a server lists its own."""
        self._servers = servers

    def server_for(self, arguments: Json) -> McpDefinition:
        return self._servers[named(self._servers, str(arguments.get("server")))]

    async def described_now(self, server: McpServer) -> Json:
        return self.described

    async def send(self, server: McpServer, item: McpToolCall, caller: McpCaller) -> ToolCallResult:
        if item.tool == _LIST:
            return await _listing(server)
        if not isinstance(uri := item.arguments.get("uri"), str):
            raise ToolError("Invalid arguments: give the resource's `uri`.")
        contents = await server.read_resource(uri, meta=None, caller=caller)
        return ToolCallResult([_block(each) for each in contents])


async def _listing(server: McpServer) -> ToolCallResult:
    entries = await server.resources()
    with contextlib.suppress(McpError):  # many servers have no such method
        entries += await server.resource_templates()
    shown = "uri", "uriTemplate", "name", "description", "mimeType"
    lines = (msgspec.json.encode({k: each[k] for k in shown if k in each}) for each in entries)
    text = b"\n".join(lines).decode() or "The server lists no resources."
    return ToolCallResult([{"type": "text", "text": text}])


def _block(contents: Json) -> Json:
    if "blob" in contents and (kind := contents.get("mimeType", "")).startswith("image/"):
        return {"type": "image", "mimeType": kind, "data": contents["blob"]}
    return {"type": "resource", "resource": contents}
