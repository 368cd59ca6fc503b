"""What a client says to a turn: an item for clients, and entries for the model."""

import contextlib
import html
import os
import re
from collections.abc import AsyncIterator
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
from turngate.threads.images import ImageBudget, image_bytes, image_url
from turngate.threads.response_items import parts_of

MAX_INPUT_CHARS = 1 << 20
MAX_IMAGES = 100


class Input(msgspec.Struct):
    """One thing that the user has said: `item` is for the clients, `entries` for the model."""

    item: items.UserMessage | items.FunctionCallOutput
    entries: list[Entry]

    @property
    def parts(self) -> list[items.UserInput]:
        """The text, images, skills and mentions that the user sent, in their order."""
        return self.item.content if isinstance(self.item, items.UserMessage) else []

    @property
    def text(self) -> str:
        """The text parts, joined by line breaks."""
        return "\n".join(part.text for part in self.parts if isinstance(part, items.TextInput))


@contextlib.asynccontextmanager
async def read_input(
    params: TurnStartParams | TurnSteerParams, cwd: str, *, images: ImageBudget, waiting: int
) -> AsyncIterator[Input]:
    """Check a client's input and read its images, whose room is kept until the block ends.

    `waiting` is the size of the images that the model will get in the same request.
    """
    context = [_context(name, each) for name, each in (params.additional_context or {}).items()]
    with contextlib.ExitStack() as reservations:

        def admit(parts: list[Part]) -> None:
            nonlocal waiting
            if size := image_bytes([Message("user", parts)]):
                waiting += size
                images.check_unseen(waiting)
                reservations.enter_context(images.reserved(size))

        if isinstance(params, TurnStartParams) and params.tool_output:
            if params.input:
                raise invalid_params("`toolOutput` cannot be combined with `input`")
            content = _parts_of_output(params.tool_output)
            admit(content)
            yield _external(params.tool_output, content, context)
            return
        _check_size(params.input)
        content = []
        for given in params.input:
            part = await _part(given, cwd, images)
            if isinstance(part, Image):
                admit([part])
            if part != Text(""):
                content.append(part)
        if not content:
            raise RpcError("input must not be empty", "emptyInput")
        item = items.UserMessage(new_id(), params.input, params.client_user_message_id)
        yield Input(item, [*context, Message("user", content)])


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


async def _part(part: items.UserInput, cwd: str, images: ImageBudget) -> Part:
    match part:
        case items.TextInput():
            return Text(part.text)
        case items.ImageInput():
            if not part.url.startswith(("data:image/", "https://", "http://")):
                raise invalid_params("an image's `url` must be a data:image/ or a web URL")
            return Image(part.url, part.detail)
        case items.LocalImageInput():
            try:
                url = await images.read(
                    lambda: image_url(Path(os.path.realpath(Path(cwd, part.path))))
                )
                return Image(url, part.detail)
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


def _parts_of_output(output: ExternalOutput) -> list[Part]:
    try:
        return parts_of(output.output)
    except msgspec.ValidationError as error:
        raise invalid_params(f"`toolOutput.output`: {error}") from None


def _external(output: ExternalOutput, content: list[Part], context: list[Entry]) -> Input:
    """Make input of an outside tool's output. The model gets it as one, with no more authority."""
    item = items.FunctionCallOutput(
        id=new_id(), name=output.name, namespace=output.namespace, output=output.output
    )
    call = ToolCall(item.id, re.sub(r"[^A-Za-z0-9_]", "_", output.name)[:64] or "external", "{}")
    return Input(item, [*context, call, ToolOutput(item.id, content)])
