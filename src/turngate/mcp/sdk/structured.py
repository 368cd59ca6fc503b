"""Carries a tool's structured result through the SDK as one string.

The SDK has nothing to check in such an object, but would copy all its values ten times on the loop.
"""

from typing import Any

import msgspec
from mcp.client import MCPMessage, SendNext

from turngate.protocol.wire import Json

_MEMBER = "structuredContent"


async def pack_structured(message: MCPMessage[Any], call_next: SendNext) -> Json:
    """Middleware that packs the object in a call's result, for `unpacked` to restore."""
    result = await call_next(message)
    if message.method == "tools/call" and isinstance(data := result.get(_MEMBER), dict):
        return result | {_MEMBER: {"json": msgspec.json.encode(data).decode()}}
    return result


def unpacked(result: Json) -> Json:
    """A call's result with its object as the server sent it."""
    if isinstance(packed := result.get(_MEMBER), dict):
        return result | {_MEMBER: msgspec.json.decode(packed["json"])}
    return result
