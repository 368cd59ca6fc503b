"""Fits a request's images to what its provider takes. The stored history keeps the originals.

What is sent for an image never depends on later entries, so that a cached prefix holds. For that
reason every image gets the size that Claude allows when a request has many.
"""

import itertools
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from turngate.agent.transcript import without_images
from turngate.providers.history import Entry, Image, Message, Part, Text, ToolOutput
from turngate.providers.replay import by_model
from turngate.threads.thread import Thread

_ALL_FORMATS = ("png", "jpeg", "gif", "webp")


class ImageLimits(NamedTuple):
    """What a provider takes. Sizes are those of `data:` URLs, and leave room for the text."""

    edge: int = 2000
    original_edge: int = 2000
    """For an image with the detail `original`."""
    formats: tuple[str, ...] = ("png", "jpeg")
    chars: int = 5_000_000
    request_chars: int = 17_000_000
    request_count: int = 100


_LIMITS = {
    "groq": ImageLimits(request_chars=3_000_000, request_count=5),
    "mistral": ImageLimits(request_count=8),
    "claude": ImageLimits(formats=_ALL_FORMATS, request_chars=27_000_000),
    "gpt-": ImageLimits(
        original_edge=5400,
        formats=_ALL_FORMATS,
        chars=20_000_000,
        request_chars=45_000_000,
        request_count=500,
    ),
}
"""By a word in the provider's address or the model's name. The default suits Gemini and xAI."""


def image_limits(*names: str) -> ImageLimits:
    found = (limits for word, limits in _LIMITS.items() if word in " ".join(names).lower())
    return next(found, ImageLimits())


async def with_fitting_images(
    history: Sequence[Entry], limits: ImageLimits, thread: Thread
) -> Sequence[Entry]:
    """The history with each image scaled, and without the oldest if they are too many."""
    if not thread.history.image_bytes:
        return history
    fitted = list(history)
    sent: deque[tuple[int, list[int]]] = deque()  # each entry that has images, with their sizes
    for _, run in itertools.groupby(enumerate(history), lambda each: by_model(each[1])):
        new = {at: entry for at, entry in run if _sizes(entry)}
        count = sum(len(_sizes(entry)) for entry in new.values())
        for at, entry in new.items():
            shared = limits._replace(chars=min(limits.chars, limits.request_chars // count))
            fitted[at] = await _scaled_entry(entry, shared, thread)
            sent.append((at, _sizes(fitted[at])))
        # Half go at once, so that the prefix changes seldom. Those that are new always stay.
        if new and _load(sent, limits) > 1:
            while len(sent) > len(new) and _load(sent, limits) > 0.5:
                at, _ = sent.popleft()
                fitted[at] = without_images(fitted[at])
    return fitted


def without_web_images(history: Sequence[Entry], thread: Thread) -> Sequence[Entry]:
    """The history for a server that would fetch an image's address from inside the network."""

    def sent(part: Part) -> Part:
        if not _is_on_web(part):
            return part
        thread.warn_once("An image at a web address is not sent to the model. Attach the file.")
        return Text("[an image at a web address, left out]")

    return [
        replace(entry, content=list(map(sent, entry.content)))
        if isinstance(entry, Message | ToolOutput) and any(map(_is_on_web, entry.content))
        else entry
        for entry in history
    ]


def _is_on_web(part: Part) -> bool:
    return isinstance(part, Image) and not part.url.startswith("data:")


def _sizes(entry: Entry) -> list[int]:
    parts = entry.content if isinstance(entry, Message | ToolOutput) else []
    return [len(part.url) for part in parts if isinstance(part, Image)]


def _load(sent: Sequence[tuple[int, list[int]]], limits: ImageLimits) -> float:
    """How much of a request's room for images these take, from 0 to 1 and beyond."""
    sizes = [size for _, each in sent for size in each]
    return max(sum(sizes) / limits.request_chars, len(sizes) / limits.request_count)


async def _scaled_entry(entry: Entry, limits: ImageLimits, thread: Thread) -> Entry:
    assert isinstance(entry, Message | ToolOutput)
    known_for, content = entry.__dict__.get("scaled", (None, None))
    if known_for != limits:
        content = [each for part in entry.content for each in await _parts(part, limits, thread)]
        entry.__dict__["scaled"] = limits, content
    return entry if content == entry.content else replace(entry, content=content)


async def _parts(part: Part, limits: ImageLimits, thread: Thread) -> list[Part]:
    """A part as it is sent. The model is told of a new size, since it may name places in pixels."""
    if isinstance(part, Text) or _is_on_web(part):
        return [part]
    edge = limits.original_edge if part.detail == "original" else limits.edge
    image = await thread.images.scaled(
        part.url, edge=edge, chars=limits.chars, formats=limits.formats
    )
    if image is None:
        return [part]
    if image.url is None:
        thread.warn_once(f"An image is not sent to the model: {image.note}.")
        return [Text(f"[an image, left out: {image.note}]")]
    note = [Text(f"[the image above is {image.note}]")] if image.note else []
    return [Image(image.url, part.detail), *note]
