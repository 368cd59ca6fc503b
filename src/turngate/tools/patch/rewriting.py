"""Writes a placed hunk's new lines in the file's own form.

A model's copy of a line can differ from the file in indentation, trailing blanks, typographic
punctuation and bytes that are not UTF-8. The hunk does not name those differences, so a changed
line keeps them. Where it is unclear what they belong to, the hunk is refused.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from turngate.tools.patch.errors import PatchError
from turngate.tools.patch.pacing import paced
from turngate.tools.patch.placement import Placed
from turngate.tools.patch.search import BLANKS, INDENT
from turngate.tools.patch.text import as_shown
from turngate.tools.patch.unified import count_equal

_UNIT = re.compile("[\udc80-\udcff\ufffd]+|.", re.DOTALL)
_MAYBE_ONE_CHARACTER = re.compile("[\udc80-\udcff][@-~]")  # in Shift-JIS, GBK or Big5
_MOST_PAIRED = 40
_ALIKE = 0.5

_Indents = dict[str, set[str]]
"""For each indentation in a hunk, what the file has in its place."""


class _Parts(NamedTuple):
    """A line in three parts. A blank line is all `trail`."""

    indent: str
    body: str
    trail: str


class _OldLine(NamedTuple):
    """A line of the file, beside the hunk's copy of it."""

    at: int
    real: str
    copy: str


class Rewriter:
    """Gives the new lines of one file's hunks, and keeps track of the text that they bring in."""

    def __init__(self, lines: list[str], ends: list[str], name: str) -> None:
        self.typed: set[str] = set()
        """The characters that come from the patch and not from the file."""
        self._lines = lines
        self._ends = ends
        self._name = name
        self._dropped: dict[str, int] = {}
        """Characters that stood for others in text that is removed, each with its line."""

    def rewrite(self, placed: Placed) -> Iterator[str]:
        """Each line that replaces the hunk's span, and then its line end."""
        at = placed.span.start
        end = self._ends[min(at, len(self._ends) - 1)] if self._ends else "\n"
        copies = (line[1:] for line in paced(placed.lines) if line[0] != "+")
        indents = _indents(zip(copies, self._lines[at : placed.span.stop], strict=True))
        if _changes_are_indented_like_file(placed.lines, indents):
            indents = {}
        for is_context, group in itertools.groupby(paced(placed.lines), lambda x: x[0] == " "):
            signed = list(group)
            old = [line[1:] for line in paced(signed) if line[0] != "+"]
            span = range(at, at + len(old))
            if is_context:
                for kept in paced(span):
                    yield from (self._lines[kept], self._ends[kept])
            else:
                new = [line[1:] for line in paced(signed) if line[0] == "+"]
                yield from self._replace(span, old, new, indents=indents, end=end)
            if span:
                end = self._ends[span[-1]]
            at = span.stop

    def check_nothing_is_retyped(self) -> None:
        """Refuses text that was removed in the file's form and may be back in the model's."""
        for character, at in self._dropped.items():
            if character in self.typed:
                raise self._inexact(at)

    def _replace(
        self, span: range, old: list[str], new: list[str], *, indents: _Indents, end: str
    ) -> Iterator[str]:
        real = self._lines[span.start : span.stop]
        partners = {}
        if real != old or len(set(self._ends[span.start : span.stop])) > 1:
            partners = self._partners(span, old, new)
        own_indents = _indents(zip(paced(old), real, strict=True)) if indents else {}
        for index, line in enumerate(paced(new)):
            indent, body, trail = _split(line)
            if body and indents:
                choices = own_indents.get(indent) or indents.get(indent, set())
                if len(choices) != 1:
                    raise self._misindented(span, line)
                [indent] = choices
            if partner := partners.get(index):
                end = self._ends[partner.at]
                yield indent + self._merge(partner, body, trail)
            else:
                end = self._ends[span[index]] if index < len(span) else end
                self.typed.update(line)
                yield indent + body + trail
            yield end

    def _partners(self, span: range, old: list[str], new: list[str]) -> dict[int, _OldLine]:
        """For each new line that is a changed old one, that old line."""
        too_many = bool(new) and max(len(old), len(new)) > _MOST_PAIRED
        pairs = _pair_in_order(old, new) if too_many else _pair(old, new)
        partners = {}
        kept = {old[index]: self._lines[span[index]] for index in paced(pairs)}
        for index, at in enumerate(paced(span)):
            line = _OldLine(at, self._lines[at], old[index])
            if index in pairs:
                partners[pairs[index]] = line
                continue
            real = _split(line.real)
            copy = _split(line.copy)
            # A form feed is more than a blank, and only a pairing shows where blanks belong.
            if real.trail != copy.trail and (too_many or "\f" in real.trail):
                raise self._inexact(at)
            if real.body != copy.body:
                if kept.get(line.copy, line.real) != line.real:  # which of the two is to go?
                    raise self._inexact(at)
                self._drop(_units(copy.body), _units(real.body), at)
        return partners

    def _merge(self, old: _OldLine, body: str, trail: str) -> str:
        """The new text, with the file's own characters wherever the hunk changes nothing."""
        real = _split(old.real)
        copy = _split(old.copy)
        if trail == copy.trail:  # the hunk leaves the line's end alone
            trail = real.trail
        if real.body == copy.body:
            self.typed.update(body)
            return body + trail
        real_units = _units(real.body)
        old_units = _units(copy.body)
        new_units = _units(body)
        head, tail = _shared_edges(old_units, new_units)
        if _could_keep_other_bytes(real_units, old_units, new_units):
            raise self._inexact(old.at)
        changed = slice(head, len(old_units) - tail)
        for cut in (changed.start, changed.stop):
            around = "".join(real_units[max(cut - 1, 0) : cut + 1])[-2:]
            if cut and cut < len(real_units) and _MAYBE_ONE_CHARACTER.match(around):
                raise self._inexact(old.at)
        self._drop(old_units[changed], real_units[changed], old.at)
        typed = new_units[head : len(new_units) - tail]
        real_units[changed] = typed
        self.typed.update("".join(typed))
        return "".join(real_units) + trail

    def _drop(self, copied: list[str], real: list[str], at: int) -> None:
        for copy, original in zip(paced(copied), real, strict=True):
            if copy != original:
                self._dropped.setdefault(copy[0], at)

    def _inexact(self, at: int) -> PatchError:
        line = self._lines[at]
        if as_shown(line) != line:
            return PatchError(
                f"Line {at + 1} of {self._name} holds bytes that are not UTF-8, which this change"
                " would damage. Change one stretch of plain text in it at a time, or use a command."
            )
        return PatchError(
            f"Line {at + 1} of {self._name} differs from the hunk's copy in blanks or punctuation."
            f" Copy it exactly: {line[:2000]!r}"
        )

    def _misindented(self, span: range, line: str) -> PatchError:
        first = max(span.start - 3, 0)
        actual = as_shown("\n".join(self._lines[first : span.stop + 3])[:2000])
        return PatchError(
            f"The hunk is not indented like {self._name}, so the indentation of {line[:200]!r} is"
            f" unclear. Copy the file's tabs and spaces. From line {first + 1} it has:\n{actual}"
        )


def _split(line: str) -> _Parts:
    trimmed = line.rstrip(BLANKS)
    body = trimmed.lstrip(INDENT)
    return _Parts(trimmed[: len(trimmed) - len(body)], body, line[len(trimmed) :])


def _units(text: str) -> list[str]:
    """The characters of a text, with each run of unreadable bytes as one, as in its copy."""
    return [found[0] for found in paced(_UNIT.finditer(text))]


def _could_keep_other_bytes(real: list[str], old: list[str], new: list[str]) -> bool:
    """Whether a removal fits two stretches of a line that only look alike in the model's copy."""
    head = count_equal(old, new)
    tail = count_equal(reversed(old), reversed(new))
    removed = len(old) - len(new)
    either = range(len(new) - tail, head) if removed > 0 else ()
    return any(real[at] != real[at + removed] for at in paced(either))


def _indents(lines: Iterable[tuple[str, str]]) -> _Indents:
    """Compares the indentation of each copy with that of its real line."""
    found: _Indents = {}
    for copy, real in lines:
        parts = _split(copy)
        if parts.body:
            indent = parts.indent if real == copy else _split(real).indent
            found.setdefault(parts.indent, set()).add(indent)
    return found


def _changes_are_indented_like_file(signed: list[str], indents: _Indents) -> bool:
    """Whether a hunk's new lines can be written as they are.

    That also holds if only its context is off, by the space that should have been each line's sign.
    """
    off = {copied for copied, real in indents.items() if real != {copied}}
    if not off:
        return True
    if any(indents[copied] != {f" {copied}"} for copied in off):
        return False
    changes = (_split(line[1:]) for line in paced(signed) if line[0] != " ")
    used = {parts.indent for parts in changes if parts.body}
    return used.isdisjoint(off) and any(f" {copied}" in used for copied in off)


def _pair(old: list[str], new: list[str]) -> dict[int, int]:
    """Pairs old lines with the new ones most like them. With as many of each, the rest pair too."""
    ranked = sorted(
        (-_likeness(before, after), abs(i - j), i, j)
        for (i, before), (j, after) in paced(itertools.product(enumerate(old), enumerate(new)))
    )
    pairs: dict[int, int] = {}
    for rank, _, i, j in ranked:
        in_its_place = len(old) == len(new) and bool(old[i].strip()) == bool(new[j].strip())
        if (-rank >= _ALIKE or in_its_place) and i not in pairs and j not in pairs.values():
            pairs[i] = j
    return pairs


def _pair_in_order(old: list[str], new: list[str]) -> dict[int, int]:
    """Pairs each old line with the new one in its place, if they are alike."""
    likenesses = map(_likeness, paced(old), new)
    return {index: index for index, likeness in enumerate(likenesses) if likeness >= _ALIKE}


def _likeness(old: str, new: str) -> float:
    """From 0 to 1: how much of two lines is in their common start and end."""
    old = old.strip()
    new = new.strip()
    if old == new:
        return 1
    shared = sum(_shared_edges(old, new))
    return shared / (min(len(old), len(new)) + 1)


def _shared_edges(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """How many items two sequences share at their start, and how many more at their end."""
    head = count_equal(old, new)
    tail = count_equal(reversed(old), reversed(new))
    return head, min(tail, min(len(old), len(new)) - head)
