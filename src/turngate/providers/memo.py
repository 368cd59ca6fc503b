"""What a thread's requests have made of its history, so that the next pays only for the new end.

Each use first compares the old part with what it is given, so nothing here can be out of date.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Generic, TypeVar

import msgspec

from turngate.providers.history import Entry

T = TypeVar("T")
Run = list[Entry]
"""Adjacent entries that are all the model's, or none of them."""

_LONGEST_KEPT_BYTES = 128 << 10
"""The longest encoding that is kept. A longer one, as of an image, is made for each request."""
_BLOCK_BYTES = 256 << 10


class SeamError(Exception):
    """A piece of a history would change what was made of the entries before it."""


class Piecewise(Generic[T]):
    """Converts a growing history piece by piece, and keeps the result up to its last seam."""

    _made_to_seam: int

    def __init__(self) -> None:
        self._reset(None)

    def convert(
        self,
        history: Sequence[Entry],
        convert: Callable[[Sequence[Entry], list[T]], list[T]],
        is_seam: Callable[[Entry, Entry], bool],
        form: Hashable = None,
    ) -> list[T]:
        """The whole history, converted. `convert` gets a piece, and what precedes its result.

        The next call changes the list that is returned, since a copy would touch every member.
        """
        del self._made[self._made_to_seam :]
        seams = (at for at in range(len(history) - 1, 0, -1) if is_seam(*history[at - 1 : at + 1]))
        seam = next(seams, 0)
        done = len(self._done)
        still_holds = (
            0 < done <= seam
            and is_seam(history[done - 1], history[done])
            and _starts_with(history, self._done)
        )
        if not (still_holds and form == self._form):
            self._reset(form)
        piece = history[len(self._done) : seam]
        try:
            self._made += convert(piece, self._made)
            self._done += piece
            self._made_to_seam = len(self._made)
            self._made += convert(history[seam:], self._made)
        except SeamError:
            self._reset(form)
            return convert(history, [])
        return self._made

    def _reset(self, form: Hashable) -> None:
        self._form = form
        self._done: list[Entry] = []
        self._made: list[T] = []
        self._made_to_seam = 0


class EncodedRuns:
    """The encodings of a history's older runs, in blocks that go to the socket as they are."""

    def __init__(self) -> None:
        self._reset(None)

    def encode(
        self, runs: list[Run], render: Callable[[int], bytes], form: Hashable, keep: int
    ) -> list[bytes]:
        """The runs, comma-separated. `render` encodes one, and the first `keep` are kept."""
        keep = max(keep, 0)
        if form != self._form or len(self._runs) > keep or not _starts_with(runs, self._runs):
            self._reset(form)
        for at in range(len(self._runs), keep):
            self._add(at, render(at))
            self._runs.append(runs[at])
        pieces: list[bytes] = []
        for block in self._blocks:
            pieces += [render(block), b","] if isinstance(block, int) else [block]
        return [*pieces, bytes(self._open_block), b",".join(map(render, range(keep, len(runs))))]

    def _add(self, at: int, encoded: bytes) -> None:
        if len(encoded) > _LONGEST_KEPT_BYTES:
            self._blocks += [bytes(self._open_block), at]
            self._open_block.clear()
            return
        self._open_block += encoded + b","
        if len(self._open_block) >= _BLOCK_BYTES:
            self._blocks.append(bytes(self._open_block))
            self._open_block.clear()

    def _reset(self, form: Hashable) -> None:
        self._form = form
        self._runs: list[Run] = []
        self._blocks: list[bytes | int] = []
        """A number stands for a run that is too long to keep."""
        self._open_block = bytearray()


class HistoryMemo(msgspec.Struct, dict=True):
    """One thread's memo. It has no fields, so it is no part of a request's value."""

    @cached_property
    def reading_order(self) -> Piecewise[Entry]:
        return Piecewise()

    @cached_property
    def tokens(self) -> Piecewise[int]:
        return Piecewise()

    @cached_property
    def runs(self) -> Piecewise[Run]:
        return Piecewise()

    @cached_property
    def encoded(self) -> EncodedRuns:
        return EncodedRuns()


def _starts_with(whole: Sequence[T], start: list[T]) -> bool:
    """Compares by padding `start`, since a slice of `whole` would touch each of its members."""
    length = len(start)
    start += whole[length:]
    is_same = start == (whole if isinstance(whole, list) else list(whole))
    del start[length:]
    return is_same
