"""What a client says to a turn: an item for clients, and entries for the model."""

import contextlib
import os
import re
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from turngate.filesystem import Filesystem
from turngate.protocol import items
from turngate.protocol.errors import INVALID_PARAMS, RpcError, invalid_params
from turngate.protocol.runs import QueuedTurn
from turngate.protocol.turns import (
    ContextFragment,
    ExternalOutput,
    TurnStartParams,
    TurnSteerParams,
)
from turngate.protocol.wire import new_id
from turngate.providers.history import Entry, Image, Message, Part, Text, ToolCall, ToolOutput
from turngate.text import escape_markup
from turngate.threads.image_budget import ImageBudget
from turngate.threads.images import expected_size, image_bytes, image_url
from turngate.threads.response_items import parts_of

MAX_INPUT_CHARS = 1 << 20
MAX_CONTEXT_CHARS = 4 << 20
MAX_PARTS = 10_000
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

    @property
    def local_images(self) -> dict[str, str]:
        """What was read for each `localImage`, as a `data:` URL by its path."""
        sent = [p for p in self.parts if isinstance(p, items.ImageInput | items.LocalImageInput)]
        message = self.entries[-1]
        content = message.content if isinstance(message, Message) else []
        urls = [part.url for part in content if isinstance(part, Image)]
        pairs = zip(sent, urls, strict=True)
        return {part.path: url for part, url in pairs if isinstance(part, items.LocalImageInput)}


@contextlib.asynccontextmanager
async def read_input(
    params: TurnStartParams | TurnSteerParams,
    cwd: str,
    *,
    images: ImageBudget,
    filesystem: Filesystem,
    waiting: int,
) -> AsyncIterator[Input]:
    """Check a client's input and read its images, whose room is kept until the block ends.

    `waiting` is the size of the images that the model will get in the same request.
    """
    fragments = params.additional_context or {}
    _check_size(params.input, fragments)
    context = [_context(name, each) for name, each in fragments.items()]
    if isinstance(params, TurnStartParams) and params.tool_output:
        if params.input:
            raise invalid_params("`toolOutput` cannot be combined with `input`")
        given = _external(params.tool_output, context)
        size = image_bytes(given.entries)
        images.check_unseen(waiting + size)
        with images.reserved(size):
            yield given
        return
    sent = [_as_queued(part, params) for part in params.input]
    size = await _size_of_images(sent, cwd, filesystem)
    images.check_unseen(waiting + size)
    with images.reserved(size):
        parts = [await _part(part, cwd, images, filesystem) for part in sent]
        message = Message("user", [part for part in parts if part != Text("")])
        if not message.content:
            raise RpcError("input must not be empty", "emptyInput")
        images.check_unseen(waiting + image_bytes([message]))  # a file may have grown
        item = items.UserMessage(new_id(), params.input, params.client_user_message_id)
        yield Input(item, [*context, message])


def _as_queued(part: items.UserInput, params: TurnStartParams | TurnSteerParams) -> items.UserInput:
    """The part, or in place of a file the image that it held when it was queued."""
    if isinstance(part, items.LocalImageInput) and isinstance(params, QueuedTurn):
        url = params.local_images.get(part.path)
        return items.ImageInput(url, part.detail) if url else part
    return part


async def _size_of_images(parts: list[items.UserInput], cwd: str, filesystem: Filesystem) -> int:
    """How large a prompt's images are, found without reading them."""
    inline: list[Part] = [Image(each.url) for each in parts if isinstance(each, items.ImageInput)]
    files = [Path(cwd, each.path) for each in parts if isinstance(each, items.LocalImageInput)]
    in_files = await filesystem.run(lambda: sum(map(expected_size, files))) if files else 0
    return image_bytes([Message("user", inline)]) + in_files


def _check_size(parts: list[items.UserInput], context: dict[str, ContextFragment]) -> None:
    if len(parts) + len(context) > MAX_PARTS:
        raise invalid_params(f"`input` and `additionalContext` have more than {MAX_PARTS} parts")
    chars = sum(len(part.text) for part in parts if isinstance(part, items.TextInput))
    _check_length("input", chars, MAX_INPUT_CHARS)
    chars = sum(len(source) + len(fragment.value) for source, fragment in context.items())
    _check_length("additionalContext", chars, MAX_CONTEXT_CHARS)
    if sum(isinstance(part, items.LocalImageInput) for part in parts) > MAX_IMAGES:
        raise invalid_params(f"`input` names more than {MAX_IMAGES} images")


def _check_length(field: str, chars: int, most: int) -> None:
    if chars > most:
        raise RpcError(
            f"{field} has {chars} characters, and the limit is {most}",
            "inputTooLarge",
            INVALID_PARAMS,
            input_error_code="input_too_large",
            max_chars=most,
            actual_chars=chars,
        )


async def _part(
    part: items.UserInput, cwd: str, images: ImageBudget, filesystem: Filesystem
) -> Part:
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
                    lambda: image_url(Path(os.path.realpath(Path(cwd, part.path)))), filesystem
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
        f'<untrusted source="{escape_markup(source)}">\n'
        f"{escape_markup(fragment.value, quote=False)}\n</untrusted>"
    )
    return Message("user", [Text(text)], topic="context")


def _external(output: ExternalOutput, context: list[Entry]) -> Input:
    """Input that reaches the model as a tool's output, and so has no more authority than one."""
    try:
        content = parts_of(output.output)
    except msgspec.ValidationError as error:
        raise invalid_params(f"`toolOutput.output`: {error}") from None
    item = items.FunctionCallOutput(
        id=new_id(), name=output.name, namespace=output.namespace, output=output.output
    )
    call = ToolCall(item.id, re.sub(r"[^A-Za-z0-9_]", "_", output.name)[:64] or "external", "{}")
    return Input(item, [*context, call, ToolOutput(item.id, content)])
