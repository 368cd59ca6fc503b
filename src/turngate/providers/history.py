"""A conversation as the model sees it, in one form for every provider. The store keeps this form.

Entries never change once they are in a history.
"""

from typing import Literal

import msgspec


class Text(msgspec.Struct, tag="text"):
    """Plain text in a message or in a tool's output."""

    text: str


class Image(msgspec.Struct, tag="image", omit_defaults=True):
    """A picture in a message or in a tool's output."""

    url: str
    """A `data:` URL or a web address."""
    detail: str | None = None


Part = Text | Image


class _Entry(msgspec.Struct, omit_defaults=True, dict=True):
    """One step of a history. Its `__dict__` keeps what is costly to work out from it."""


class Message(_Entry, tag="message"):
    """What the user, the model or the developer said."""

    role: Literal["developer", "user", "assistant"]
    content: list[Part]
    phase: str | None = None
    """The kind of an assistant's message, if its provider says: `commentary` or `final_answer`."""
    topic: str | None = None
    """What a note of the server's is about, such as `environment`. None for what was said."""
    tools: msgspec.Raw = msgspec.Raw()
    """A change to the list of tools. A message with one has no content, and is in no request."""


class Reasoning(_Entry, tag="reasoning"):
    """A model's thinking, as shown to the user and as its provider wants it back."""

    summary: list[str]
    content: list[str]
    origin: str
    """The provider and model that made it. A provider sends back only its own."""
    opaque: msgspec.Raw = msgspec.Raw(b"null")
    """What that provider needs back intact, such as a signature or encrypted content."""


class SearchStep(Reasoning, tag="search", kw_only=True):
    """A piece of a web search that the provider made. Like reasoning, only it can read that."""

    id: str
    stage: Literal["whole", "call", "result", "citations"]
    """Anthropic sends a call and its result apart. Citations precede the message that has them."""


class ToolCall(_Entry, tag="call"):
    """A model's request to run a tool. A `ToolOutput` with the same `call_id` answers it."""

    call_id: str
    name: str
    arguments: str
    """The arguments as the model wrote them, which may not be JSON."""


class ToolOutput(_Entry, tag="output"):
    """What the model is told came of one of its calls."""

    call_id: str
    content: list[Part]
    failed: bool = False


Entry = Message | Reasoning | SearchStep | ToolCall | ToolOutput


def text_of(content: list[Part]) -> str:
    """The text parts of an entry's content as one string, without the images."""
    return "\n".join(part.text for part in content if isinstance(part, Text))
