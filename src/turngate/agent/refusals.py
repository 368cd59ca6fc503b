"""Finds what to leave out of a history that the model refuses, so that the thread can go on."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from turngate.agent.transcript import without_images
from turngate.providers.history import Entry, Reasoning
from turngate.providers.model import ProviderError
from turngate.providers.replay import by_model
from turngate.regex import lazy_regex

_OF_REASONING = lazy_regex(
    r"encrypted.(content|index)|signature|type 'reasoning'|thinking.{0,80}cannot be modified"
    r"|web_search_(call|tool_result)|citation|'ws_",
    re.IGNORECASE,
)
_OF_IMAGES = lazy_regex(r"image|vision|multi.?modal|download", re.IGNORECASE)


class Omission(NamedTuple):
    """One way to make a history smaller, with its name for the user."""

    what: str
    apply: Callable[[list[Entry]], list[Entry]]
    """Gives the smaller history, in which every entry keeps its index."""


def omissions(history: list[Entry], new_from: int, error: ProviderError) -> Iterator[Omission]:
    """Yield the ways to trim a refused history, the smallest first.

    The entries from index `new_from` on are those that the model has not seen before.
    """
    if _OF_REASONING.search(str(error)) and _without_reasoning(history) != history:
        yield Omission("its earlier reasoning", _without_reasoning)
    accepted = max((at + 1 for at, entry in enumerate(history) if by_model(entry)), default=0)
    # Not every server names the cause, so images are suspect too if the last turn got no answer.
    if not _OF_IMAGES.search(str(error)) and accepted >= new_from:
        return
    tried = history
    for what, start in (("the new images", accepted), ("the thread's images", 0)):
        if (plain := _without_images(start, history)) != tried:
            tried = plain
            yield Omission(what, partial(_without_images, start))


def _without_reasoning(history: list[Entry]) -> list[Entry]:
    return [replace(each, origin="") if isinstance(each, Reasoning) else each for each in history]


def _without_images(start: int, history: list[Entry]) -> list[Entry]:
    return [*history[:start], *map(without_images, history[start:])]
