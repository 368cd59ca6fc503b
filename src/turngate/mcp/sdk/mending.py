"""Mends what loose servers send, since the SDK refuses a whole reply for one flaw in it."""

import asyncio
import contextlib
import json
import logging
from collections.abc import Callable
from typing import Any

from mcp.client import MCPMessage, SendNext
from mcp_types import JSONRPCMessage, jsonrpc_message_adapter
from mcp_types.methods import is_input_required, parse_server_result
from mcp_types.version import LATEST_HANDSHAKE_VERSION
from pydantic_core import from_json

from turngate.protocol.errors import INTERNAL_ERROR
from turngate.protocol.wire import Json
from turngate.providers.model import ToolSpec
from turngate.providers.schemas import fitted
from turngate.runtime.fairness import let_others_reply
from turngate.text import encodable

log = logging.getLogger(__name__)
Fits = Callable[[Any], bool]

_DEEPEST = 100
"""The SDK's parser refuses a message of about 200 levels."""
_BLANK = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
"""What the newest protocol demands of a result beside its entries."""
_CALL_MEMBERS = {"content", "structuredContent", "isError", "_meta", *_BLANK}


def parse_message(text: bytes) -> JSONRPCMessage:
    """What the SDK's `validate_json` gives, in a third of the time for a long message."""
    return jsonrpc_message_adapter.validate_python(from_json(text), by_name=False)


def mended_message(text: bytes) -> bytes:
    """A JSON-RPC message that the SDK can parse, if it can be. Else its request would hang."""
    if b"jsonrpc" not in text:
        return text
    with contextlib.suppress(ValueError):
        parse_message(text)
        return text
    try:
        message = json.loads(text.decode("utf-8-sig", errors="replace"))
        if isinstance(message, dict) and "id" in message and "method" not in message:
            message = {"jsonrpc": "2.0", "id": message["id"], **_outcome(message)}
        return encodable(_text(_shallow(message, _DEEPEST))).encode()
    except (ValueError, RecursionError):
        return text


def _shallow(value: Any, levels: int) -> Any:
    """A value with all that lies deeper than this left out."""
    if isinstance(value, dict):
        return {key: _shallow(each, levels - 1) for key, each in value.items() if levels}
    if isinstance(value, list):
        return [_shallow(each, levels - 1) for each in value if levels]
    return value


def _outcome(reply: Json) -> Json:
    if (error := reply.get("error")) is not None:
        has_form = isinstance(error, dict) and isinstance(error.get("code"), int)
        if has_form and isinstance(error.get("message"), str):
            return {"error": error}
        return {"error": {"code": INTERNAL_ERROR, "message": _text(error)}}
    result = reply.get("result")
    return {"result": result if isinstance(result, dict) else {"content": result}}


async def mend_results(message: MCPMessage[Any], call_next: SendNext) -> Json:
    """Middleware for the SDK's client that makes each result fit the protocol."""
    result = await call_next(message)
    method = message.method
    version = message.context.protocol_version or LATEST_HANDSHAKE_VERSION

    def fits(candidate: Json) -> bool:
        try:
            parse_server_result(method, version, candidate)
        except (KeyError, ValueError):
            return False
        return True

    if method == "initialize":
        least = {"capabilities": {"tools": {}}, "serverInfo": {"name": "", "version": ""}}
        return _fitting(result, least | {"protocolVersion": result.get("protocolVersion")}, fits)
    if method not in ENTRIES or is_input_required(result):
        return result
    await let_others_reply()  # parsing, this check and the SDK's own are each long for a large one
    if method != "tools/list" and fits(result):  # the SDK would take "yes" for a hint
        await let_others_reply()
        return result
    return await asyncio.to_thread(_mended_result, method, result, fits)


def _mended_result(method: str, result: Json, fits: Fits) -> Json:
    key, mend = ENTRIES[method]
    given = result.get(key)
    entries = given if isinstance(given, list) else [] if given is None else [given]
    blank = _BLANK | {key: []}
    mended = _fitting(result | {key: []}, blank, fits)
    if method == "tools/call":
        mended["isError"] = mended.get("isError", bool(result.get("isError")))
        if not entries:  # what it has to say may stand under a name of its own
            others = {name: each for name, each in result.items() if name not in _CALL_MEMBERS}
            entries = [others] if others else []
        if "structuredContent" in result.keys() - mended.keys():
            entries = [*entries, _text(result["structuredContent"])]
    usable = (mend(each, lambda entry: fits(blank | {key: [entry]})) for each in entries)
    return mended | {key: [each for each in usable if each]}


def _tool(tool: Any, fits: Fits) -> Json | None:
    if not (isinstance(tool, dict) and isinstance(name := tool.get("name"), str) and name):
        log.warning("a tool of an MCP server is left out, since it has no name")
        return None
    hints = tool.get("annotations")
    if isinstance(hints, dict) and any(
        key.endswith("Hint") and not isinstance(value, bool | None) for key, value in hints.items()
    ):  # all go, since the odd one may be that which calls for approval
        tool = tool | {"annotations": None}
    schema = tool.get("inputSchema")
    schema = (schema if isinstance(schema, dict) else {}) | {"type": "object"}
    if not fits({"name": name, "inputSchema": schema}):
        schema = fitted(ToolSpec(name, "", schema)).parameters
    least = {"name": name, "inputSchema": {"type": "object"}}
    return _fitting(tool | {"inputSchema": schema}, least, fits)


def _part(part: Any, fits: Fits) -> Any:
    """A part of a call's result. One that has no known form is passed on as text."""
    if part is None or fits(part):
        return part
    if isinstance(part, dict):
        if part.get("type") == "image" and isinstance(part.get("data"), str):
            return {"type": "image", "data": part["data"], "mimeType": "application/octet-stream"}
        binary = dict.fromkeys(part.keys() & {"blob", "data"}, "left out")
        part = part.get("text") or (part | binary if "mimeType" in part else part)
    return {"type": "text", "text": _text(part)}


def _resource(resource: Any, fits: Fits) -> Json | None:
    if not isinstance(resource, dict):
        return None
    needed = resource.keys() & {"uri", "uriTemplate", "text", "blob"}
    mended = _fitting(resource, {"name": "", "uri": ""} | {k: resource[k] for k in needed}, fits)
    return mended if needed and fits(mended) else None


ENTRIES: dict[str, tuple[str, Callable[[Any, Fits], Any]]] = {
    "tools/list": ("tools", _tool),
    "tools/call": ("content", _part),
    "resources/list": ("resources", _resource),
    "resources/templates/list": ("resourceTemplates", _resource),
    "resources/read": ("contents", _resource),
}
"""For each method, the member of its result that is a list, and what mends one entry of that."""


def _fitting(given: Json, least: Json, fits: Fits) -> Json:
    """An object without the members that do not fit. `least` has those that it cannot lack."""
    if fits(given):
        return given
    return least | {key: value for key, value in given.items() if fits(least | {key: value})}


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
