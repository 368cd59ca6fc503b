"""Bounds the images in memory, and how many are read or scaled at once."""

import asyncio
import contextlib
import hashlib
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from turngate.filesystem import Filesystem
from turngate.limits import MIB, Limits
from turngate.protocol.errors import INVALID_PARAMS, RpcError, overloaded

if TYPE_CHECKING:
    from turngate.threads.scaling import ScaledImage

THREAD_IMAGE_BYTES = 48 * MIB
_READ_AT_ONCE = 2
"""Reading an image takes four times its size."""
_SCALED_KEPT_CHARS = 32 * MIB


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
        async with self._reading:
            return await asyncio.to_thread(self._scale, url, edge, chars, formats)

    def _scale(
        self, url: str, edge: int, chars: int, formats: tuple[str, ...]
    ) -> "ScaledImage | None":
        from turngate.threads.scaling import scaled

        key = hashlib.sha256(url.encode()).digest(), edge, chars, formats
        with self._scaling:
            kept = self._scaled
            image = kept.pop(key, None) or scaled(url, edge=edge, chars=chars, formats=formats)
            if image:
                kept[key] = image
            while sum(len(each.url or each.note) for each in kept.values()) > _SCALED_KEPT_CHARS:
                del kept[next(iter(kept))]
            return image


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


class ImageBudgets:
    """The server's budget, and each user's part of it.

    `held` tells how many bytes of images one user's threads hold now, or with None all threads.
    """

    def __init__(self, limits: Limits, held: Callable[[str | None], int]) -> None:
        self._whole = ImageBudget(limits.image_bytes, partial(held, None))
        self._held = held
        self._user_limit = min(limits.user_image_bytes, limits.image_bytes)
        self._parts = weakref.WeakValueDictionary[str, ImageBudget]()

    def of(self, owner: str | None) -> ImageBudget:
        if not owner:
            return self._whole
        part = _UsersImages(self._whole, self._user_limit, partial(self._held, owner))
        return self._parts.setdefault(owner, part)
