"""Two tools of our own, with which the model gets at the servers' resources."""

import contextlib

import msgspec

from turngate.mcp.caller import McpCaller
from turngate.mcp.definition import McpError
from turngate.mcp.server import McpServer
from turngate.protocol.mcp import ToolCallResult
from turngate.protocol.wire import Json
from turngate.turns.errors import ToolError

_LIST = "list_mcp_resources"
_READ = "read_mcp_resource"
PURPOSES = {
    _LIST: "List the documents and data that an MCP server offers, and its URI templates.",
    _READ: "Read a resource of an MCP server, by a listed or linked URI or a filled-in template.",
}


def described(name: str, servers: list[str]) -> Json:
    """One of our two tools, in the form in which a server lists its own."""
    fields: Json = {"server": {"type": "string", "enum": servers}}
    fields |= {"uri": {"type": "string"}} if name == _READ else {}
    return {
        "name": name,
        "description": PURPOSES[name],
        "inputSchema": {"properties": fields, "required": list(fields)},
        "annotations": {"readOnlyHint": True},
    }


async def answer(
    server: McpServer, name: str, arguments: Json, caller: McpCaller
) -> ToolCallResult:
    if name == _LIST:
        return await _listing(server)
    if not isinstance(uri := arguments.get("uri"), str):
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
