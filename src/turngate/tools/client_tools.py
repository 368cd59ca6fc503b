"""The tools that a client declares for its thread, and runs itself."""

import time
from collections.abc import Iterable, Iterator
from functools import partial

from turngate.protocol import questions as wire
from turngate.protocol.items import DynamicToolCall
from turngate.protocol.settings import ClientTool
from turngate.protocol.wire import Json
from turngate.providers.history import Image, Part, Text, text_of
from turngate.providers.model import ToolSpec
from turngate.tools.call import ActiveCall
from turngate.tools.tool import Tool, flat_name
from turngate.turns.errors import ToolError


def client_tools(declared: Iterable[ClientTool]) -> Iterator[Tool]:
    for each in declared:
        for namespace, function in each.functions():
            name = flat_name(*filter(None, [namespace]), function.name)
            spec = ToolSpec(name, function.description, function.input_schema)
            yield Tool(spec, partial(_call_client, namespace, function.name))


async def _call_client(
    namespace: str | None, name: str, call: ActiveCall, arguments: Json
) -> list[Part]:
    turn = call.context.turn
    call.context.check_may_write(call.name)  # a client has no way to mark a tool as reading
    started = time.monotonic()
    item = DynamicToolCall(call.id, tool=name, namespace=namespace, arguments=arguments)
    shown = turn.start(item)
    request = wire.ClientToolRequest(
        turn.thread_id,
        turn.id,
        call_id=call.id,
        tool=name,
        namespace=namespace,
        arguments=arguments,
    )
    await call.begin(resume_with="")  # to wait on for the same answer
    answer = await call.ask(request, wire.ClientToolAnswer, None)
    if answer and (given := answer.content()) is not None:
        item.success = answer.success
        item.content_items = given
    else:
        item.success = False
        item.content_items = [wire.TextContent("No valid answer.")]
    item.status = "completed" if item.success else "failed"
    item.duration_ms = round((time.monotonic() - started) * 1000)
    shown.complete()
    content = [_for_model(part) for part in item.content_items]
    if not item.success:
        raise ToolError(text_of(content) or "The tool failed.")
    return content


def _for_model(content: wire.Content) -> Part:
    match content:
        case wire.TextContent(text):
            return Text(text)
        case wire.ImageContent(url):
            return Image(url)
    return Text("[audio, which cannot be passed on to you]")
