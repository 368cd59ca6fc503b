"""A tool's result, as the model reads it and as the thread's history keeps it."""

import base64
import contextlib
from collections.abc import Collection

import msgspec

from turngate.limits import MIB
from turngate.protocol.mcp import ToolResult
from turngate.protocol.wire import Json
from turngate.providers.history import Image, Part, Text, text_of
from turngate.redaction import redact_only
from turngate.text import CHARS_PER_TOKEN
from turngate.threads.clipped import clip
from turngate.threads.images import IMAGE_SIGNATURES

_DEFAULT_TOKENS = 10_000
_MAX_IMAGES = 8


def for_model(
    result: ToolResult, token_limit: int | None, credentials: Collection[str] = ()
) -> list[Part]:
    """The result as text and images, without the server's own credentials."""
    texts: list[str] = []
    images: list[Part] = []
    for block in result.content:
        if block["type"] == "image" and len(images) < _MAX_IMAGES and (url := _image_url(block)):
            images.append(Image(url))
        else:
            texts.append(_describe(block))
    room = (token_limit or _DEFAULT_TOKENS) * CHARS_PER_TOKEN
    if (data := result.structured_content) is not None and not _is_repeated(data, texts, room):
        texts.append(msgspec.json.encode(data).decode())
    text = clip(redact_only("\n".join(texts), credentials), room)
    return [Text(text), *images] if text else images or [Text("The tool returned nothing.")]


def for_history(result: ToolResult, seen: list[Part]) -> ToolResult:
    """The result as the thread keeps it. A large one is kept as the text that the model saw."""
    kept = ToolResult(result.content, result.structured_content, result.meta)
    if len(msgspec.json.encode(kept)) <= MIB:
        return kept
    note = "[The whole result is over 1 MiB and was not kept.]"
    return ToolResult([{"type": "text", "text": f"{clip(text_of(seen), MIB // 8)}\n{note}"}])


def _image_url(block: Json) -> str | None:
    """An image as a `data:` URL, or None if a provider would refuse every history with it."""
    try:
        data = base64.b64decode(block["data"])
    except ValueError:
        return None
    kind = IMAGE_SIGNATURES.match(data)
    return f"data:image/{kind.lastgroup};base64,{base64.b64encode(data).decode()}" if kind else None


def _describe(block: Json) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"resource": {"uri": uri, "text": text}}:
            return f"[resource {uri}]\n{text}"
        case {"resource": {"uri": uri}}:
            return f"[resource {uri}: binary, left out]"
        case {"type": "resource_link", "uri": uri, "name": name}:
            return f"[link to {name}: {uri}] {block.get('description', '')}".strip()
    return f"[{block['type']} ({block.get('mimeType')}) left out: the model cannot take it]"


def _is_repeated(data: object, texts: list[str], room: int) -> bool:
    """Whether a text repeats the structured result, as most servers' texts do."""
    if any(data == {"result": text} for text in texts):
        return True
    if sum(map(len, texts)) > room:  # they are clipped anyway, and parsing could stall the loop
        return False
    for text in texts:
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            if msgspec.json.decode(text) == data:
                return True
    return False
