"""Tools that show the user something, ask them something, or are run by the client itself."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from turngate.protocol import questions as wire
from turngate.protocol.items import DynamicToolCall, ImageView
from turngate.protocol.settings import ClientTool
from turngate.protocol.turns import PlanStep, PlanUpdated
from turngate.protocol.wire import Json
from turngate.providers.history import Image, Part, Text, text_of
from turngate.providers.model import ToolSpec
from turngate.threads.images import image_url
from turngate.tools.authorize import authorize_read
from turngate.tools.call import ActiveCall
from turngate.tools.tool import Tool, about, flat_name, tool
from turngate.turns.errors import ToolError


# These two have no docstring, because the model would read it in their schema.
class _Step(msgspec.Struct):
    step: str
    status: Literal["pending", "in_progress", "completed"]


class _Question(msgspec.Struct):
    id: str
    header: Annotated[str, about("A word or two.")]
    question: str
    options: Annotated[list[wire.Option], about("The user can always type another answer.")]


async def update_plan(call: ActiveCall, plan: list[_Step], explanation: str = "") -> str:
    """Show the user your checklist. Send all of it each time."""
    steps = [PlanStep(each.step, each.status.replace("_p", "P")) for each in plan]
    turn = call.context.turn
    updated = PlanUpdated(turn.thread_id, turn.id, plan=steps, explanation=explanation or None)
    call.context.thread.notify(updated)
    return "The user sees the new plan."


async def view_image(call: ActiveCall, path: str) -> list[Part]:
    """Look at a PNG, JPEG, GIF or WebP file."""
    named = call.context.path(path)
    real = await authorize_read(call, named)
    try:
        url = await call.context.thread.images.read(
            partial(image_url, real, call.context.environment), call.context.filesystem
        )
    except (OSError, ValueError) as error:
        raise ToolError(str(error)) from None
    call.context.turn.start(ImageView(call.id, str(named))).complete()
    return [Image(url)]


async def request_user_input(
    call: ActiveCall, questions: Annotated[list[_Question], msgspec.Meta(min_length=1)]
) -> str:
    """Ask the user up to three short questions and wait. Only for what you cannot find out."""
    turn = call.context.turn
    features = call.context.config.restrictions.features
    if turn.settings.mode != "plan" and not features.default_mode_request_user_input:
        raise ToolError("You can ask only in plan mode. Go on with your best judgement.")
    asked = [
        wire.UserQuestion(
            id=each.id, header=each.header, question=each.question, options=each.options or None
        )
        for each in questions
    ]
    request = wire.UserInputRequest(turn.thread_id, turn.id, item_id=call.id, questions=asked)
    answer = await call.ask(request, wire.UserInputAnswer, "waitingOnUserInput")
    if not (answer and answer.answers):
        raise ToolError("The user gave no answer. Go on with your best judgement, and say so.")
    return msgspec.json.encode(answer).decode()


UPDATE_PLAN = tool(update_plan)
VIEW_IMAGE = replace(tool(view_image), only_reads=lambda _: True)
REQUEST_USER_INPUT = tool(request_user_input)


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
