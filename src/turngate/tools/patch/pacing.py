"""Long loops that let other threads run."""

import itertools
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
_SLICE = 500


def paced(items: Iterable[T]) -> Iterator[T]:
    """The same items, with the interpreter lock released between slices of them.

    A busy thread otherwise keeps that lock for 5 ms whenever another makes a system call, so a
    large patch would slow the event loop and every small patch a hundredfold.
    """
    return itertools.chain.from_iterable(_slices(iter(items)))


def _slices(items: Iterator[T]) -> Iterator[list[T]]:
    while part := list(itertools.islice(items, _SLICE)):
        yield part
        if len(part) == _SLICE:
            time.sleep(0)
