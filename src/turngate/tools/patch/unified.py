"""Unified hunks in n log n time. difflib takes minutes on some large, repetitive files."""

import bisect
import io
import itertools
import operator
from collections import Counter
from collections.abc import Iterable, Iterator

from turngate.tools.patch.pacing import paced

_CONTEXT = 3
_PASSES = 4
Gap = tuple[range, range]
"""Old lines and the new lines that replace them."""


def unified_hunks(before: bytes, after: bytes) -> bytes:
    old = list(paced(io.BytesIO(before)))
    new = list(paced(io.BytesIO(after)))
    groups: list[list[Gap]] = []
    for gap in paced(_gaps(old, new, (range(len(old)), range(len(new))), passes=_PASSES)):
        if groups and gap[0].start - groups[-1][-1][0].stop <= 2 * _CONTEXT:
            groups[-1].append(gap)
        else:
            groups.append([gap])
    return b"".join(paced(line for group in groups for line in _hunk(old, new, group)))


def _hunk(old: list[bytes], new: list[bytes], gaps: list[Gap]) -> Iterator[bytes]:
    first_old, first_new = gaps[0]
    last_old, last_new = gaps[-1]
    above = min(_CONTEXT, first_old.start)
    below = min(_CONTEXT, len(old) - last_old.stop)
    yield b"@@ -%s +%s @@\n" % (
        _span(first_old.start - above, last_old.stop + below),
        _span(first_new.start - above, last_new.stop + below),
    )
    cursor = first_old.start - above
    for removed, added in gaps:
        yield from _signed(b" ", old[cursor : removed.start])
        yield from _signed(b"-", old[removed.start : removed.stop])
        yield from _signed(b"+", new[added.start : added.stop])
        cursor = removed.stop
    yield from _signed(b" ", old[cursor : cursor + below])


def _span(start: int, stop: int) -> bytes:
    return b"%d" % stop if stop - start == 1 else b"%d,%d" % (start + (stop > start), stop - start)


def _signed(sign: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield sign + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")


def _gaps(old: list[bytes], new: list[bytes], within: Gap, *, passes: int) -> Iterator[Gap]:
    """Patience diff: pair the lines that occur once on each side, then look between them."""
    a, b = within
    head = count_equal(map(old.__getitem__, a), map(new.__getitem__, b))
    a = a[head:]
    b = b[head:]
    tail = count_equal(map(old.__getitem__, reversed(a)), map(new.__getitem__, reversed(b)))
    a = a[: len(a) - tail]
    b = b[: len(b) - tail]
    if not a and not b:
        return
    pairs = []
    if passes and a and b:
        in_old = paced(_unique(old, a).items())
        in_new = _unique(new, b)
        pairs = _longest_rising([(i, in_new[line]) for line, i in in_old if line in in_new])
    if not pairs:
        yield a, b
        return
    i = a.start
    j = b.start
    for next_i, next_j in paced([*pairs, (a.stop, b.stop)]):
        if i < next_i or j < next_j:
            yield from _gaps(old, new, (range(i, next_i), range(j, next_j)), passes=passes - 1)
        i = next_i + 1
        j = next_j + 1


def count_equal(old: Iterable[object], new: Iterable[object]) -> int:
    """How many items two sequences share at their start."""
    return sum(paced(itertools.takewhile(bool, map(operator.eq, old, new))))


def _unique(lines: list[bytes], span: range) -> dict[bytes, int]:
    counts = Counter(paced(lines[span.start : span.stop]))
    return {lines[index]: index for index in paced(span) if counts[lines[index]] == 1}


def _longest_rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    tops: list[int] = []
    lengths = []
    for _, j in paced(pairs):
        length = bisect.bisect_left(tops, j)
        lengths.append(length)
        tops[length : length + 1] = [j]
    chain: list[tuple[int, int]] = []
    for pair, length in zip(paced(reversed(pairs)), reversed(lengths), strict=True):
        if length == len(tops) - len(chain) - 1:
            chain.append(pair)
    return chain[::-1]
