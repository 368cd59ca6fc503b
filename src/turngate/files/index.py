"""The paths under some roots, and the search through them.

Scoring is too slow for every path. So cheap tests sort the matching paths into tiers, and only the
shortest of each tier are scored. A search runs on the loop in short slices: in a thread, its
regular expressions would hold the interpreter lock just the same.
"""

import asyncio
import itertools
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import NamedTuple

from turngate.files.scoring import WORD_START, fold, score
from turngate.filesystem import in_pool
from turngate.protocol.file_search import FuzzyFileSearchResult

MAX_PATHS = 500_000
MAX_RESULTS = 50
_PER_TIER = MAX_RESULTS
_BATCH = 500
_SLICE_SECONDS = 0.002
_Test = Callable[[str], object]


class _Entry(NamedTuple):
    """A path below a root, with the forms of it that a query is tested against."""

    root: str
    path: str
    folded: str
    name: str
    initials: str


class _Match(NamedTuple):
    """A path that fits a query, with its score and the positions of the matched letters."""

    root: str
    path: str
    points: int
    indices: list[int]


class _Shelf:
    """Paths of one length, in columns: an object for each would slow the garbage collector."""

    def __init__(self) -> None:
        self.columns: tuple[list[str], ...] = ([], [], [], [], [])
        self.roots, self.paths, self.folded, self.names, self.initials = self.columns


class _Tier:
    """One kind of match: paths whose value in `column` holds `text` and passes `fits`."""

    def __init__(self, column: str, text: str, fits: _Test) -> None:
        self.column = column
        self.text = text
        self.fits = fits
        self.room = _PER_TIER


class PathIndex:
    """The paths below some roots. It can be searched while it is still being filled."""

    def __init__(self, roots: list[str], pool: Executor) -> None:
        self.size = 0
        self.truncated = False
        self._roots = list(dict.fromkeys(roots))
        self._pool = pool
        self._shelves: dict[int, list[_Shelf]] = {}

    async def fill(self) -> None:
        """Walk the roots. A search meanwhile sees what has been found so far."""
        walk = _walk(self._roots)
        while batch := await in_pool(self._pool, list, itertools.islice(walk, _BATCH)):
            for entry in batch:
                if self.size == MAX_PATHS:
                    self.truncated = True
                    return
                self._add(entry)

    def _add(self, entry: _Entry) -> None:
        shelves = self._shelves.setdefault(len(entry.path), [])
        if not shelves or len(shelves[-1].paths) == _BATCH:
            shelves.append(_Shelf())
        for column, value in zip(shelves[-1].columns, entry, strict=True):
            column.append(value)
        self.size += 1

    async def search(self, query: str) -> list[FuzzyFileSearchResult]:
        if not (words := list(dict.fromkeys(fold(query).split()))):
            return []
        scored: list[_Match] = []
        slice_end = time.perf_counter() + _SLICE_SECONDS
        for candidate in self._candidates(words):
            if candidate:
                root, path = candidate
                points, indices = score(words, path)
                scored.append(_Match(root=root, path=path, points=points, indices=indices))
            if time.perf_counter() > slice_end:
                await asyncio.sleep(0)
                slice_end = time.perf_counter() + _SLICE_SECONDS
        scored.sort(key=lambda each: (-each.points, len(each.path), each.path, each.root))
        return await in_pool(self._pool, _describe, scored[:MAX_RESULTS])

    def _candidates(self, words: list[str]) -> Iterator[tuple[str, str] | None]:
        """The root and path of each entry that is worth scoring, and None wherever to pause."""
        filters = [_in_order(word) for word in sorted(words, key=len, reverse=True)]
        tiers = _tiers(words)
        for shelf in [each for _, shelves in sorted(self._shelves.items()) for each in shelves]:
            taken: set[int] = set()
            matching: list[int] | None = None
            for tier in tiers:
                column = getattr(shelf, tier.column)
                # One search of the whole column rules out most shelves.
                if not tier.room or tier.text not in "\n".join(column):
                    continue
                if tier.text and not any(map(tier.fits, column)):
                    continue
                if matching is None:
                    matching = list(range(len(column)))
                    for matches in filters:
                        matching = list(_where(matches, shelf.folded, matching))
                rows = (row for row in _where(tier.fits, column, matching) if row not in taken)
                for row in list(itertools.islice(rows, tier.room)):
                    tier.room -= 1
                    taken.add(row)
                    yield shelf.roots[row], shelf.paths[row]
            yield None


def _where(test: _Test, column: list[str], rows: list[int]) -> Iterator[int]:
    """The rows whose value in the column passes the test."""
    values = column if len(rows) == len(column) else map(column.__getitem__, rows)
    return itertools.compress(rows, map(test, values))


def _in_order(word: str) -> _Test:
    """A test of whether a text has the word's letters in order."""
    # Possessive, so the time is linear in the path's length whatever the query.
    return re.compile("".join(f"[^{each}]*+{each}" for each in map(re.escape, word))).match


def _tiers(words: list[str]) -> list[_Tier]:
    """The kinds of match for a query, from the most telling to the least."""
    longest = max(words, key=len)
    tail = words[-1].rpartition("/")[2]
    return [
        _Tier("names", tail, re.compile(rf"{re.escape(tail)}(?:\.|$)").match),
        _Tier("names", tail, lambda name: tail in name),
        _Tier("folded", longest, lambda path: longest in path),
        _Tier("initials", tail, lambda initials: tail in initials),
        _Tier("names", "", _in_order(tail)),
        _Tier("folded", "", bool),
    ]


def _walk(roots: list[str]) -> Iterator[_Entry]:
    import rignore

    for root in roots:
        base = os.path.realpath(root)
        if not os.path.isdir(base):
            continue
        prefix = len(base.rstrip("/")) + 1
        walker = iter(rignore.walk(base, ignore_hidden=False, overrides=["!.git"]))  # type: ignore[arg-type]
        while True:
            try:
                found = next(walker)
            except StopIteration:
                break
            except (OSError, ValueError):
                continue  # an unreadable directory, or a name that is not UTF-8, hides no other
            if path := str(found)[prefix:]:
                folded = fold(path)
                initials = fold("".join(WORD_START.findall(path)))
                folded = path if folded == path else folded  # one string instead of two
                name = folded.rpartition("/")[2]
                yield _Entry(root=root, path=path, folded=folded, name=name, initials=initials)


def _describe(scored: list[_Match]) -> list[FuzzyFileSearchResult]:
    return [
        FuzzyFileSearchResult(
            root=root,
            path=path,
            match_type="directory" if os.path.isdir(os.path.join(root, path)) else "file",
            file_name=os.path.basename(path),
            score=points,
            indices=indices,
        )
        for root, path, points, indices in scored
    ]
