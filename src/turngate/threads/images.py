"""Images for a model: the formats that every provider takes, and how many may be in memory."""

import asyncio
import base64
import contextlib
import hashlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from turngate.exec.files import DISK, Files, followed
from turngate.filesystem import Filesystem
from turngate.limits import MIB
from turngate.protocol.errors import INVALID_PARAMS, RpcError, overloaded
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

if TYPE_CHECKING:
    from turngate.threads.scaling import ScaledImage

MAX_IMAGE_BYTES = 20 * MIB
THREAD_IMAGE_BYTES = 48 * MIB
LEFT_OUT = Text("[an earlier image, left out to make room for later ones]")
_READ_AT_ONCE = 2
"""Reading an image takes four times its size."""
_SCALED_KEPT_CHARS = 32 * MIB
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


class ImageBudget:
    """The bounds on images in memory: one for each thread, and one for the whole server.

    `held` tells how many bytes of images the server's threads hold now.
    """

    _limit_name = "imageBytes"
    _whose = "Its"

    def __init__(self, limit: int, held: Callable[[], int]) -> None:
        self.for_a_thread = min(THREAD_IMAGE_BYTES, limit // 2)
        self._limit = limit
        self._held = held
        self._reserved = 0
        self._reading = asyncio.Semaphore(_READ_AT_ONCE)
        self._scaling = threading.Lock()
        self._scaled: dict[tuple[object, ...], ScaledImage] = {}
        """The latest results, since each turn loads its history anew."""

    def part(self, limit: int, held: Callable[[], int]) -> "ImageBudget":
        """A budget within this one, for one user's threads."""
        return _UsersImages(self, min(limit, self._limit), held)

    def check_unseen(self, size: int) -> None:
        """Raise if one request cannot hold this many bytes of images that the model must see."""
        if size > self.for_a_thread:
            raise RpcError(
                f"the new images come to more than {self.for_a_thread / MIB:g} MiB, the limit for"
                " one request to the model; use fewer or smaller ones at a time",
                "inputTooLarge",
                INVALID_PARAMS,
            )

    def check_room(self, size: int) -> None:
        """Raise if the server has no room for this many more bytes of images."""
        if size and self._held() + self._reserved + size > self._limit:
            cause = f"running turns may hold {self._limit / MIB:g} MiB of images together."
            raise overloaded(self._limit_name, f"{self._whose} {cause}")

    @contextlib.contextmanager
    def reserved(self, size: int) -> Iterator[None]:
        """Keep room for images that no thread holds yet, or raise."""
        self.check_room(size)
        self._reserved += size
        try:
            yield
        finally:
            self._reserved -= size

    async def read(self, read_url: Callable[[], str], filesystem: Filesystem) -> str:
        """Run a function that reads an image, off the loop and beside few others."""
        async with self._reading:
            return await filesystem.run(read_url)

    async def scaled(
        self, url: str, *, edge: int, chars: int, formats: tuple[str, ...]
    ) -> "ScaledImage | None":
        """What to send for a `data:` URL, if not itself. One image is decoded at a time."""

        def scale() -> "ScaledImage | None":
            from turngate.threads.scaling import scaled

            key = hashlib.sha256(url.encode()).digest(), edge, chars, formats
            with self._scaling:
                kept = self._scaled
                if image := kept.pop(key, None) or scaled(
                    url, edge=edge, chars=chars, formats=formats
                ):
                    kept[key] = image
                while (
                    sum(len(each.url or each.note) for each in kept.values()) > _SCALED_KEPT_CHARS
                ):
                    del kept[next(iter(kept))]
                return image

        async with self._reading:
            return await asyncio.to_thread(scale)


class _UsersImages(ImageBudget):
    """One user's part of the server's budget. They take one of its places to read, at most."""

    _limit_name = "userImageBytes"
    _whose = "Your"

    def __init__(self, whole: ImageBudget, limit: int, held: Callable[[], int]) -> None:
        super().__init__(limit, held)
        self._whole = whole
        self._reading = asyncio.Semaphore(1)

    def check_room(self, size: int) -> None:
        super().check_room(size)
        self._whole.check_room(size)

    @contextlib.contextmanager
    def reserved(self, size: int) -> Iterator[None]:
        with super().reserved(size), self._whole.reserved(size):
            yield

    async def read(self, read_url: Callable[[], str], filesystem: Filesystem) -> str:
        async with self._reading:
            return await self._whole.read(read_url, filesystem)

    async def scaled(
        self, url: str, *, edge: int, chars: int, formats: tuple[str, ...]
    ) -> "ScaledImage | None":
        async with self._reading:
            return await self._whole.scaled(url, edge=edge, chars=chars, formats=formats)
