"""One look at a server: one instant, a bound on each list, and text that is fit to show."""

import re
import time
from collections import Counter
from collections.abc import Collection
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar

from turngate.redaction import redact, secrets_in
from turngate.runtime.lazy import Lazy
from turngate.services import Services
from turngate.text import encodable

T = TypeVar("T")
_TEXT_CHARACTERS = 200
_URL = re.compile(r"(://)(?:\S*@)?([^\s/?#]*)\S*")


class StatusView:
    """The server at one instant, with a count of all that its lists leave out."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.now = time.monotonic()
        self.now_ms = time.time() * 1000
        self.hour_ago_ms = int(self.now_ms) - 3_600_000
        self.omitted = Counter[str]()

    def has(self, part: Lazy[Any]) -> bool:
        """Whether this part of the services has been made."""
        return part.if_made(self.services) is not None

    def first(self, field: str, count: int, entries: Collection[T]) -> list[T]:
        if len(entries) > count:
            self.omitted[field] += len(entries) - count
        return list(islice(entries, count))

    def clock_ms(self, monotonic: float) -> float:
        return round(self.now_ms + (monotonic - self.now) * 1000, 2)

    def cleaned(self, text: str) -> str:
        """A worker's words, with only the host of each URL and no secret of the environment."""
        text = redact(text, self._secrets)
        return short(_URL.sub(r"\1\2", text[: 10 * _TEXT_CHARACTERS]))

    @cached_property
    def _secrets(self) -> set[str]:
        return secrets_in(self.services.environ)


def short(text: str) -> str:
    """JSON cannot carry the stand-ins for a file name's stray bytes."""
    text = text if len(text) <= _TEXT_CHARACTERS else text[: _TEXT_CHARACTERS - 1] + "…"
    return encodable(text)


def ms(seconds: float) -> float:
    return round(seconds * 1000, 2)


def duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return f"{milliseconds:.{int(milliseconds < 10)}f} ms"
    seconds = milliseconds / 1000
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
