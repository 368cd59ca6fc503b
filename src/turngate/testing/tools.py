"""Calls a host's tool in a unit test, with no server and no model."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from turngate.protocol.wire import Json
from turngate.tools.call import ToolCall
from turngate.tools.parameters import ToolParameters

T = TypeVar("T")


async def run_tool(
    tool: Callable[..., Awaitable[T]], arguments: Json, call: ToolCall | None = None
) -> T:
    """Validate arguments as if a model gave them, and run the tool. Bad ones raise `ToolError`."""
    return await tool(call or ToolCall(), **ToolParameters(tool).check(arguments).values)
