"""A conversation as the model sees it, in one form for every provider. The store keeps this form.

Entries never change once they are in a history.
"""

from typing import Literal

import msgspec


class Text(msgspec.Struct, tag="text"):
    text: str


class Image(msgspec.Struct, tag="image", omit_defaults=True):
    url: str
    """A `data:` URL or a web address."""
    detail: str | None = None


Part = Text | Image


class _Entry(msgspec.Struct, omit_defaults=True, dict=True):
    """`dict=True` lets a provider keep its encoding on the entry, so a turn encodes only news."""


class Message(_Entry, tag="message"):
    role: Literal["developer", "user", "assistant"]
    content: list[Part]
    phase: str | None = None
    """Of an assistant's message, where the provider says: `commentary` or `final_answer`."""
    topic: str | None = None
    """Set on what the server wrote for the model, such as `environment`; None on what was said."""


class Reasoning(_Entry, tag="reasoning"):
    summary: list[str]
    content: list[str]
    origin: str
    """Who made it. A provider sends back only its own."""
    opaque: msgspec.Raw = msgspec.Raw(b"null")
    """What that provider needs back intact, such as a signature or encrypted content."""


class ToolCall(_Entry, tag="call"):
    call_id: str
    name: str
    arguments: str
    """As the model wrote them, which may not be JSON."""


class ToolOutput(_Entry, tag="output"):
    call_id: str
    content: list[Part]
    failed: bool = False


Entry = Message | Reasoning | ToolCall | ToolOutput


def text_of(content: list[Part]) -> str:
    return "\n".join(part.text for part in content if isinstance(part, Text))
