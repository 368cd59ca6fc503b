"""Finds a patch's lines in a file, exactly or as a model tends to copy them."""

import bisect
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

from turngate.tools.patch.errors import PatchError
from turngate.tools.patch.pacing import paced
from turngate.tools.patch.parse import Hunk
from turngate.tools.patch.text import as_shown

_WIDE_SPACES = "".join(map(chr, [0xA0, *range(0x2002, 0x200B), 0x202F, 0x205F, 0x3000]))
INDENT = " \t" + _WIDE_SPACES
BLANKS = INDENT + "\r\f\v"
_PLAIN_PUNCTUATION = {
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys(map(ord, _WIDE_SPACES), " "),
}
_WORD_CHARACTER = re.compile(r"\w")
_STEPS_PER_LINE = 20
_FREE_STEPS = 1_000_000

Comparison = Callable[[str], str]
"""Two lines count as the same if it gives the same for both."""


def _trimmed(line: str) -> str:
    return line.rstrip(BLANKS)


def _plain(line: str) -> str:
    return _trimmed(line if line.isascii() else as_shown(line).translate(_PLAIN_PUNCTUATION))


def unindented(line: str) -> str:
    return _plain(line).lstrip(INDENT)


STRICTEST_FIRST: list[Comparison] = [str, _trimmed, _plain, unindented]


def rival_comparison(hunk: Hunk, matched_by: Comparison) -> Comparison:
    """The comparison by which another place is as good as the one that a hunk has matched.

    Models drop trailing blanks and typographic punctuation, and the indentation of lines that they
    give without context. So a copy that lacks those may as well mean a place that has them.
    """
    old = hunk.old_lines()
    if matched_by is unindented or any(line != _plain(line) for line in paced(old)):
        return matched_by
    has_context = any(line[0] == " " for line in paced(hunk.lines))
    return _plain if has_context or old[0] != unindented(old[0]) else unindented


class LineIndex:
    """Where in a file the lines of some hunks occur.

    A search looks only where the rarest of its lines is. That can still be too often in a file
    which repeats itself, so all searches share a number of steps in proportion to the input.
    """

    def __init__(self, lines: list[str], hunks: list[Hunk], name: str) -> None:
        self.lines = lines
        self._name = name
        self._anchors = {unindented(each) for hunk in paced(hunks) for each in hunk.anchors}
        self._named = [line for hunk in paced(hunks) for line in hunk.old_lines()]
        self._steps = _FREE_STEPS + _STEPS_PER_LINE * (len(lines) + len(self._named))
        self._views: dict[Comparison, tuple[list[str], dict[str, array[int]]]] = {}

    def starts(self, wanted: list[str], comparison: Comparison, span: range) -> Iterator[int]:
        """Each line within the span at which the wanted lines begin."""
        keys, places = self._view(comparison)
        wanted = list(map(comparison, paced(wanted)))
        counts = [len(places.get(key, ())) for key in paced(wanted)]
        offset = counts.index(min(counts))
        shifted = range(span.start + offset, span.stop + offset)
        for at in within(places.get(wanted[offset], ()), shifted):
            self.spend(1 + len(wanted) // 32)
            if keys[at - offset : at - offset + len(wanted)] == wanted:
                yield at - offset

    def first_difference(self, wanted: list[str]) -> tuple[int, str] | None:
        """Where the likeliest place of these lines departs from them, and the line wanted there."""
        keys, places = self._view(unindented)
        found: list[Sequence[int]] = [places.get(unindented(line), ()) for line in paced(wanted)]
        offset = next((index for index, each in enumerate(found) if len(each) == 1), None)
        if offset is not None:
            for at, line in enumerate(paced(wanted), start=found[offset][0] - offset):
                if 0 <= at < len(keys) and keys[at] != unindented(line):
                    return at, line
        return None

    def anchor_lines(self, anchor: str) -> Sequence[int]:
        """The lines that are this anchor or, if none is, those that begin with its words."""
        key = unindented(anchor)
        return self._view(unindented)[1].get(key) or self._beginnings.get(key, ())

    def spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise PatchError(
                f"{self._name} repeats these hunks' lines too often to search. Send fewer hunks at"
                " a time, each with a line that occurs only once."
            )

    @cached_property
    def _beginnings(self) -> dict[str, list[int]]:
        lengths = sorted({len(anchor) for anchor in self._anchors})
        heads = {anchor[: lengths[0]] for anchor in self._anchors}
        found = defaultdict(list)
        for at, key in enumerate(paced(self._view(unindented)[0])):
            if key[: lengths[0]] in heads:
                for length in lengths[: bisect.bisect_left(lengths, len(key))]:
                    if key[:length] in self._anchors and not _WORD_CHARACTER.match(key, length):
                        found[key[:length]].append(at)
        return found

    def _view(self, comparison: Comparison) -> "tuple[list[str], dict[str, array[int]]]":
        if comparison not in self._views:
            keys = list(map(comparison, paced(self.lines)))
            named = self._anchors.union(map(comparison, paced(self._named)))
            places: dict[str, array[int]] = defaultdict(partial(array, "I"))
            for at, key in enumerate(paced(keys)):
                if key in named:
                    places[key].append(at)
            self._views[comparison] = keys, places
        return self._views[comparison]


def within(places: Sequence[int], span: range) -> Iterator[int]:
    """Those of the sorted places that lie in the span."""
    first = bisect.bisect_left(places, span.start)
    return map(places.__getitem__, paced(range(first, bisect.bisect_left(places, span.stop))))
