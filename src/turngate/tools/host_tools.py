"""An embedding program's tools. Clients see their calls like those of their own tools."""

import inspect
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from turngate.protocol.items import DynamicToolCall
from turngate.protocol.questions import CommandApproval, Decision, TextContent
from turngate.protocol.wire import Json, now_ms
from turngate.providers.history import Image, Text, text_of
from turngate.threads.clipped import clip
from turngate.tools.approval import ApprovalSpec, require_approval
from turngate.tools.context import TurnContext
from turngate.tools.terminals import MAX_REPORT_CHARS
from turngate.tools.tool import Result, Tool, ToolCall, flat_name, tool


class HostTools:
    def __init__(self) -> None:
        self._tools: dict[str, Tool] = {}
        self._defaults: list[str] = []

    def add(self, function: Callable[..., Awaitable[Any]], approval: bool, default: bool) -> None:
        name = function.__name__
        if not _is_written_as_a_tool(function):
            raise TypeError(f"write {name} as async def {name}(call: ToolCall, x: SomeType, ...)")
        if name in self._tools or flat_name(name) != name:
            raise ValueError(f"a tool needs a name of its own, in ASCII; {name} is not one")
        try:
            plain = tool(function)
        except TypeError as error:
            raise TypeError(
                f"{name}: a parameter's type has no JSON schema; use plain types, dataclasses,"
                " TypedDicts or msgspec structs, and no pydantic model"
            ) from error
        self._tools[name] = replace(plain, run=partial(_run, plain, approval))
        if default:
            self._defaults.append(name)

    def check(self, names: Iterable[str]) -> None:
        if unknown := sorted(set(names) - self._tools.keys()):
            raise ValueError(f"no tool is registered as {', '.join(unknown)}")

    async def offered(self, context: TurnContext) -> list[Tool]:
        chosen = context.turn.settings.host_tools
        names = self._defaults if chosen is None else chosen
        return [self._tools[name] for name in names if name in self._tools]


def _is_written_as_a_tool(function: Callable[..., object]) -> bool:
    parameters = list(inspect.signature(function, eval_str=True).parameters.values())
    return (
        inspect.iscoroutinefunction(function)
        and bool(parameters)
        and parameters[0].annotation is ToolCall
        and all(
            each.annotation is not each.empty
            and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            for each in parameters[1:]
        )
    )


async def _run(plain: Tool, approval: bool, call: ToolCall, arguments: Json) -> Result:
    turn, name, started = call.context.turn, plain.spec.name, time.monotonic()
    shown = turn.start(item := DynamicToolCall(call.id, name, None, arguments, success=False))
    try:
        if approval:  # the item has no status for a refusal but "failed"
            await require_approval(call.context, None, _approval_spec(call, name, arguments))
        await turn.save()
        result = _as_parts(await plain.run(call, arguments))
        item.success, item.status, said = True, "completed", text_of(result)
        return result
    except BaseException as error:
        said = str(error)
        raise
    finally:
        item.content_items = [TextContent(clip(said, MAX_REPORT_CHARS))]
        item.duration_ms = round((time.monotonic() - started) * 1000)
        shown.complete()


def _as_parts(result: object) -> list[Text | Image]:
    if isinstance(result, list) and result and all(isinstance(p, Text | Image) for p in result):
        return result
    if isinstance(result, str):
        return [Text(result)]
    try:
        return [Text(msgspec.json.encode(result).decode())]
    except TypeError:  # the tool has had its effect, so the model must not hear that it failed
        return [Text(str(result))]


def _approval_spec(call: ToolCall, name: str, arguments: Json) -> ApprovalSpec:
    """It is asked like a command, which every client can show."""
    command = f"{name} {msgspec.json.encode(arguments).decode()}"
    choices: list[Decision] = ["accept", "acceptForSession", "decline", "cancel"]
    asking = *call.context.turn.ids, call.id, now_ms(), "This tool needs approval."
    request = CommandApproval(*asking, command, call.cwd, [], choices)
    action = {"type": "mcpToolCall", "server": "host", "toolName": name}
    return ApprovalSpec(request, action, frozenset([("tool", command)]), "rules")
