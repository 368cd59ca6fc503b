"""Images for a model: the formats that every provider takes, and their sizes in a history."""

import base64
import re
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from turngate.exec.files import DISK, Files, followed
from turngate.limits import MIB
from turngate.providers.history import (
    Entry,
    Image,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolOutput,
)
from turngate.regex import lazy_regex

MAX_IMAGE_BYTES = 20 * MIB
LEFT_OUT = Text("[an earlier image, left out to make room for later ones]")
IMAGE_SIGNATURES = lazy_regex(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)",
    re.DOTALL,
)


def image_url(path: Path, files: Files = DISK) -> str:
    """Read a resolved path as a `data:` URL. This blocks, and raises `OSError` or `ValueError`."""
    status = followed(files, path)
    if not status or status.kind != "file":
        raise ValueError(f"{path} is not a file")
    data = files.read(path, MAX_IMAGE_BYTES + 1)
    if len(data) > MAX_IMAGE_BYTES:
        raise ValueError(f"{path} is larger than {MAX_IMAGE_BYTES // MIB} MiB")
    if (kind := IMAGE_SIGNATURES.match(data)) is None:
        raise ValueError(f"{path} is not a PNG, JPEG, GIF or WebP image")
    return f"data:image/{kind.lastgroup};base64,{base64.b64encode(data).decode()}"


def expected_size(path: Path) -> int:
    """How many bytes `image_url` would take from a file. It is 0 for one that it would refuse."""
    try:
        size = path.stat().st_size
    except (OSError, ValueError):
        return 0
    return size if size <= MAX_IMAGE_BYTES else 0


def image_bytes(entries: Iterable[Entry]) -> int:
    """How large the images in these entries are as files. One at a web address counts as little."""
    return sum(
        _size(part)
        for entry in entries
        if isinstance(entry, Message | ToolOutput)
        for part in entry.content
        if isinstance(part, Image)
    )


def with_images_that_fit(entry: Entry, room: int) -> tuple[Entry, int]:
    """The entry with its last images that fit in `room`, and the room that is then left.

    A note stands for each other image. The room is negative once an image has not fitted.
    """
    if isinstance(entry, Reasoning | ToolCall) or not image_bytes([entry]):
        return entry, room
    content: list[Part] = []
    for part in reversed(entry.content):
        if isinstance(part, Image) and _size(part):
            room -= _size(part)
            content.append(part if room >= 0 else LEFT_OUT)
        else:
            content.append(part)
    return entry if room >= 0 else replace(entry, content=content[::-1]), room


def _size(image: Image) -> int:
    if not image.url.startswith("data:"):
        return 0
    encoded = len(image.url) - image.url.find(",") - 1 - image.url.count("=", -2)
    return encoded * 3 // 4
