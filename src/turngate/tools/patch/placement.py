"""Decides where in a file each hunk goes, and refuses a hunk that could go in two places.

Each hunk takes the first place below the changes of the hunk before it. Places under its anchors
come before others, and a stricter comparison before a looser one. A second place that is as good,
and that leaves room for the next hunk, makes it ambiguous.
"""

import bisect
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from turngate.tools.patch.anchors import Anchors
from turngate.tools.patch.errors import PatchError
from turngate.tools.patch.pacing import paced
from turngate.tools.patch.parse import Hunk
from turngate.tools.patch.search import (
    STRICTEST_FIRST,
    Comparison,
    LineIndex,
    rival_comparison,
    unindented,
    within,
)
from turngate.tools.patch.text import as_shown

PLACES_NAMED = 5
_Search = Callable[[int], Iterator[int]]
"""Gives the equally good places of a hunk that start before a line."""


class Placed(NamedTuple):
    """A hunk's signed lines, and the lines of the file that its old ones stand for."""

    lines: list[str]
    span: range


class _Attempt(NamedTuple):
    """One way to look for a hunk: the form of it that is tried, its places, and their rivals."""

    hunk: Hunk
    places: _Search
    rivals: _Search


def place_hunks(lines: list[str], hunks: list[Hunk], name: str) -> list[Placed]:
    """The hunks in the file's order. One that only adds, and names no place, goes at the end."""
    placer = _Placer(LineIndex(lines, hunks, name), name)
    appended = []
    last_placed = max((n for n, hunk in enumerate(paced(hunks)) if _names_place(hunk)), default=0)
    for number, hunk in enumerate(paced(hunks)):
        if _names_place(hunk):
            placer.place(hunk)
        elif hunk.numbered and lines:
            raise PatchError(f"Line numbers do not place a hunk in {name}. Add context lines.")
        elif lines and not hunk.at_end and (number < last_placed or placer.points_into_file):
            raise _unplaced(hunk.lines, name)
        else:
            appended.append(Placed(hunk.lines, range(len(lines), len(lines))))
    placer.check_last_is_unique(len(lines))
    return placer.placed + appended


def listed(numbers: list[int]) -> str:
    """The first of two or more line numbers, in words."""
    words = [*map(str, numbers[:PLACES_NAMED]), *(["more"] if numbers[PLACES_NAMED:] else [])]
    return f"{', '.join(words[:-1])} and {words[-1]}"


def _names_place(hunk: Hunk) -> bool:
    return bool(hunk.old_lines() or (hunk.anchors and not hunk.at_end))


class _Placer:
    """Places the hunks of one file, from the top down."""

    def __init__(self, index: LineIndex, name: str) -> None:
        self.placed: list[Placed] = []
        self._index = index
        self._anchors = Anchors(index)
        self._name = name
        self._size = len(index.lines)
        self._last_anchors: set[str] = set()
        self._last: _Attempt | None = None
        self._first_free = 0
        """The first line that the next hunk may take."""

    @property
    def points_into_file(self) -> bool:
        """Whether the last hunk only shows a place, and the file goes on below it."""
        return bool(self._context_hunk()) and self._first_free < self._size

    def place(self, hunk: Hunk) -> None:
        first = self._pass_anchors(hunk)
        self._last_anchors = set(hunk.anchors) or self._last_anchors
        anchored = replace(hunk, anchors=hunk.anchors or self._implied_anchors())
        for attempt in self._attempts(anchored, first):
            start = next(attempt.places(self._size + 1), None)
            if start is not None:
                self.check_last_is_unique(start)
                span = range(start, start + len(attempt.hunk.old_lines()))
                self.placed.append(Placed(attempt.hunk.lines, span))
                self._last = attempt
                self._first_free = span.stop - attempt.hunk.context_below()
                return
        raise self._not_found(hunk)

    def check_last_is_unique(self, next_start: int) -> None:
        if self._last is None:
            return
        lines, span = self.placed[-1]
        rivals = self._last.rivals(span.start + next_start - self._first_free + 1)
        found = sorted({span.start, *itertools.islice(rivals, PLACES_NAMED + 1)})
        if len(found) > 1:
            numbers = [start + 1 if span else start for start in found]
            raise PatchError(
                f"This hunk fits {self._name} at lines {listed(numbers)}."
                " Add context lines, or @@ lines that name the class and function around the one"
                f" you mean:\n{_quote(lines)}"
            )

    def _context_hunk(self) -> list[str]:
        """The last hunk's lines if they are all context. Models write that to show a place."""
        last = self._last
        return last.hunk.old_lines() if last and last.hunk.is_all_context() else []

    def _implied_anchors(self) -> list[str]:
        """The last outermost line of a hunk of context, provided that it occurs only once."""
        lines = filter(unindented, reversed(self._context_hunk()))
        heading = min(lines, key=lambda line: len(line) - len(line.lstrip()), default=None)
        return [heading] if heading and len(self._index.anchor_lines(heading)) == 1 else []

    def _pass_anchors(self, hunk: Hunk) -> int:
        """The first line at which the hunk may start. It may repeat its anchor as context."""
        first = self._first_free
        below = first
        has_context = bool(hunk.old_lines())
        for anchor in hunk.anchors:
            is_outer = anchor != hunk.anchors[-1]
            if anchor in self._last_anchors and (has_context or is_outer):
                continue  # two hunks in one function may both name it
            found = next(within(self._index.anchor_lines(anchor), range(below, self._size)), None)
            if found is None:
                raise PatchError(
                    f"Could not find the line {anchor[:200]!r} in {self._name}. After @@ put a line"
                    " of the file that comes above the change and below the previous hunk, or"
                    " nothing."
                )
            first = found
            below = found + 1
        return first

    def _attempts(self, hunk: Hunk, first: int) -> Iterator[_Attempt]:
        """The ways to look for a hunk, best first."""
        if not hunk.old_lines():
            for anchors in (hunk.anchors, hunk.anchors[-1:]):
                insertions = partial(self._insertions, anchors, first)
                yield _Attempt(hunk, insertions, insertions)
            return
        for anchors in [hunk.anchors, []] if hunk.anchors else [[]]:
            for tried in _forms(hunk):
                for comparison in STRICTEST_FIRST:
                    if comparison is unindented and not anchors and self._fits_above(tried, first):
                        return
                    search = partial(self._matches, tried, anchors=anchors, first=first)
                    rivals = partial(search, rival_comparison(tried, comparison))
                    yield _Attempt(tried, partial(search, comparison), rivals)

    def _insertions(self, anchors: list[str], first: int, stop: int) -> Iterator[int]:
        lines = within(self._index.anchor_lines(anchors[-1]), range(first, stop - 1))
        return (line + 1 for line in lines if self._anchors.enclose(anchors[:-1], line))

    def _matches(
        self, hunk: Hunk, comparison: Comparison, stop: int, *, anchors: list[str], first: int
    ) -> Iterator[int]:
        wanted = hunk.old_lines()
        if hunk.at_end:
            first = max(first, self._size - len(wanted))
        starts = self._index.starts(wanted, comparison, range(first, stop))
        return self._anchors.keep_under(anchors, starts) if anchors else starts

    def _fits_above(self, hunk: Hunk, first: int) -> bool:
        """Whether free lines above fit with their indentation. The hunk is then out of order."""
        if hunk.at_end:
            return False
        for start in self._index.starts(hunk.old_lines(), STRICTEST_FIRST[-2], range(first)):
            count = bisect.bisect_right(self.placed, start, key=lambda each: each.span.start)
            if not count or start not in self.placed[count - 1].span:
                return True
        return False

    def _not_found(self, hunk: Hunk) -> PatchError:
        old = hunk.old_lines()
        if next(self._index.starts(old, unindented, range(self._size)), None) is None:
            advice = "Read the file again and copy its lines exactly"
            if difference := self._index.first_difference(old):
                at, wanted = difference
                actual = as_shown(self._index.lines[at][:200])
                advice = f"Line {at + 1} is {actual!r}, not {wanted[:200]!r}. {advice}"
        elif hunk.at_end:
            advice = "They are not its last lines, so leave out '*** End of File'"
        else:
            advice = (
                "They come earlier: put hunks in file order, without overlap, below their @@ line"
            )
        return PatchError(f"Could not find these lines in {self._name}. {advice}:\n{_quote(old)}")


def _forms(hunk: Hunk) -> Iterator[Hunk]:
    """The hunk, and then the hunk without blank lines at its edges, which may only space it out."""
    yield hunk
    kept = [index for index, line in enumerate(paced(hunk.lines)) if line != " "]
    if kept and kept[-1] + 1 - kept[0] < len(hunk.lines):
        shorter = Hunk(hunk.anchors, hunk.lines[kept[0] : kept[-1] + 1], at_end=hunk.at_end)
        if shorter.old_lines():
            yield shorter


def _unplaced(lines: list[str], name: str) -> PatchError:
    return PatchError(
        f"Nothing says where in {name} these lines go. Put context lines in the same hunk, or"
        f" '*** End of File' after them:\n{_quote(lines)}"
    )


def _quote(lines: list[str]) -> str:
    return "\n".join(lines[:100])[:2000]
