"""Converts the Responses API items that clients hand in to entries of the model's history."""

from typing import Any, Literal

import msgspec

from turngate.providers.history import Entry, Image, Message, Part, Text, ToolCall, ToolOutput


class _InputText(msgspec.Struct, tag="input_text"):
    """Text that the user or a tool gave."""

    text: str


class _OutputText(_InputText, tag="output_text"):
    """Text that the model wrote."""


class _InputImage(msgspec.Struct, tag="input_image"):
    """An image, as a `data:` URL or a web address."""

    image_url: str
    detail: str | None = None


_Content = str | list[_InputText | _OutputText | _InputImage]


class _Message(msgspec.Struct, tag="message"):
    """What one role said. The role `system` becomes `developer`."""

    role: Literal["user", "assistant", "developer", "system"]
    content: _Content
    phase: str | None = None


class _Call(msgspec.Struct, tag="function_call"):
    """A call of a function, with its arguments as JSON text."""

    call_id: str
    name: str
    arguments: str


class _CustomCall(msgspec.Struct, tag="custom_tool_call"):
    """A call of a tool that takes free text, which becomes the argument `input`."""

    call_id: str
    name: str
    input: str


class _Output(msgspec.Struct, tag="function_call_output"):
    """What the function call with this id gave."""

    call_id: str
    output: _Content


class _CustomOutput(_Output, tag="custom_tool_call_output"):
    """What a call with free text gave."""


def parts_of(content: Any) -> list[Part]:
    """Convert content to parts, or raise `msgspec.ValidationError` if no model could take it."""
    content = msgspec.convert(content, _Content)
    if isinstance(content, str):
        return [Text(content)]
    return [
        Image(part.image_url, part.detail) if isinstance(part, _InputImage) else Text(part.text)
        for part in content
    ]


def entry_of(raw: Any) -> Entry:
    """Convert an item to an entry, or raise `msgspec.ValidationError` if it has no such form."""
    item = msgspec.convert(raw, _Message | _Call | _CustomCall | _Output | _CustomOutput)
    if isinstance(item, _Message):
        role = "developer" if item.role == "system" else item.role
        return Message(role, parts_of(item.content), item.phase)
    if isinstance(item, _Call):
        return ToolCall(item.call_id, item.name, item.arguments)
    if isinstance(item, _CustomCall):
        arguments = msgspec.json.encode({"input": item.input}).decode()
        return ToolCall(item.call_id, item.name, arguments)
    return ToolOutput(item.call_id, parts_of(item.output))
