"""Unified hunks in n log n time. difflib takes minutes on some large, repetitive files."""

import bisect
import io
from collections import Counter
from collections.abc import Iterator

_CONTEXT = 3
_PASSES = 4
Gap = tuple[range, range]
"""Old lines and the new lines that replace them."""


def unified_hunks(before: bytes, after: bytes) -> bytes:
    old, new = io.BytesIO(before).readlines(), io.BytesIO(after).readlines()
    groups: list[list[Gap]] = []
    for gap in _gaps(old, new, range(len(old)), range(len(new)), _PASSES):
        if groups and gap[0].start - groups[-1][-1][0].stop <= 2 * _CONTEXT:
            groups[-1].append(gap)
        else:
            groups.append([gap])
    return b"".join(line for group in groups for line in _hunk(old, new, group))


def _hunk(old: list[bytes], new: list[bytes], gaps: list[Gap]) -> Iterator[bytes]:
    (first_old, first_new), (last_old, last_new) = gaps[0], gaps[-1]
    above, below = min(_CONTEXT, first_old.start), min(_CONTEXT, len(old) - last_old.stop)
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


def _gaps(old: list[bytes], new: list[bytes], a: range, b: range, passes: int) -> Iterator[Gap]:
    """Patience diff: pair the lines that occur once on each side, then look between them."""
    while a and b and old[a[0]] == new[b[0]]:
        a, b = a[1:], b[1:]
    while a and b and old[a[-1]] == new[b[-1]]:
        a, b = a[:-1], b[:-1]
    if not a and not b:
        return
    pairs = []
    if passes and a and b:
        in_old, in_new = _unique(old, a), _unique(new, b)
        pairs = _longest_rising([(i, in_new[line]) for line, i in in_old.items() if line in in_new])
    if not pairs:
        yield a, b
        return
    i, j = a.start, b.start
    for next_i, next_j in [*pairs, (a.stop, b.stop)]:
        if i < next_i or j < next_j:
            yield from _gaps(old, new, range(i, next_i), range(j, next_j), passes - 1)
        i, j = next_i + 1, next_j + 1


def _unique(lines: list[bytes], span: range) -> dict[bytes, int]:
    counts = Counter(lines[span.start : span.stop])
    return {lines[index]: index for index in span if counts[lines[index]] == 1}


def _longest_rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    tops: list[int] = []
    lengths = []
    for _, j in pairs:
        lengths.append(length := bisect.bisect_left(tops, j))
        tops[length : length + 1] = [j]
    chain: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(tops) - len(chain) - 1:
            chain.append(pair)
    return chain[::-1]
