"""What a client says to a turn: an item for clients, and entries for the model."""

import asyncio
import html
import re
from pathlib import Path

import msgspec

from turngate.protocol import items
from turngate.protocol.errors import INVALID_PARAMS, RpcError, invalid_params
from turngate.protocol.turns import (
    ContextFragment,
    ExternalOutput,
    TurnStartParams,
    TurnSteerParams,
)
from turngate.protocol.wire import new_id
from turngate.providers.history import Entry, Image, Message, Part, Text, ToolCall, ToolOutput
from turngate.threads.images import image_url
from turngate.threads.response_items import parts_of

MAX_INPUT_CHARS = 1 << 20
MAX_IMAGES = 100


class Input(msgspec.Struct):
    item: items.UserMessage | items.FunctionCallOutput
    entries: list[Entry]

    @property
    def parts(self) -> list[items.UserInput]:
        return self.item.content if isinstance(self.item, items.UserMessage) else []

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if isinstance(part, items.TextInput))


async def read_input(params: TurnStartParams | TurnSteerParams, cwd: str) -> Input:
    context = [_context(*named) for named in (params.additional_context or {}).items()]
    if isinstance(params, TurnStartParams) and params.tool_output:
        if params.input:
            raise invalid_params("`toolOutput` cannot be combined with `input`")
        return _external(params.tool_output, context)
    _check_size(params.input)
    content = [await _part(part, cwd) for part in params.input]
    if not (content := [part for part in content if part != Text("")]):
        raise RpcError("input must not be empty", "emptyInput")
    item = items.UserMessage(new_id(), params.input, params.client_user_message_id)
    return Input(item, [*context, Message("user", content)])


def _check_size(parts: list[items.UserInput]) -> None:
    chars = sum(len(part.text) for part in parts if isinstance(part, items.TextInput))
    if chars > MAX_INPUT_CHARS:
        raise RpcError(
            f"input has {chars} characters, and the limit is {MAX_INPUT_CHARS}",
            "inputTooLarge",
            INVALID_PARAMS,
            input_error_code="input_too_large",
            max_chars=MAX_INPUT_CHARS,
            actual_chars=chars,
        )
    if sum(isinstance(part, items.LocalImageInput) for part in parts) > MAX_IMAGES:
        raise invalid_params(f"`input` names more than {MAX_IMAGES} images")


async def _part(part: items.UserInput, cwd: str) -> Part:
    match part:
        case items.TextInput():
            return Text(part.text)
        case items.ImageInput():
            if not part.url.startswith(("data:image/", "https://", "http://")):
                raise invalid_params("an image's `url` must be a data:image/ or a web URL")
            return Image(part.url, part.detail)
        case items.LocalImageInput():
            try:
                return Image(await asyncio.to_thread(image_url, Path(cwd, part.path)), part.detail)
            except (OSError, ValueError) as error:
                raise invalid_params(f"cannot attach the image: {error}") from None
        case items.SkillInput():
            return Text(f"[skill: {part.name}]")
        case items.MentionInput():
            return Text(f"[{part.name}]({part.path})")


def _context(source: str, fragment: ContextFragment) -> Entry:
    if fragment.kind == "application":
        return Message("developer", [Text(fragment.value)], topic="context")
    text = (
        f'<untrusted source="{html.escape(source)}">\n'
        f"{html.escape(fragment.value, quote=False)}\n</untrusted>"
    )
    return Message("user", [Text(text)], topic="context")


def _external(output: ExternalOutput, context: list[Entry]) -> Input:
    """It reaches the model as a tool's output, so that it has no more authority than one."""
    try:
        content = parts_of(output.output)
    except msgspec.ValidationError as error:
        raise invalid_params(f"`toolOutput.output`: {error}") from None
    item = items.FunctionCallOutput(new_id(), output.name, output.namespace, output.output)
    call = ToolCall(item.id, re.sub(r"[^A-Za-z0-9_]", "_", output.name)[:64] or "external", "{}")
    return Input(item, [*context, call, ToolOutput(item.id, content)])
