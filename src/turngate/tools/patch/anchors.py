"""Which lines an `@@` anchor speaks for: its indented block, or else its section."""

import bisect
import re
from collections.abc import Iterable, Iterator

from turngate.tools.patch.search import BLANKS, INDENT, LineIndex

_FIRST_TOKEN = re.compile(r"\w+|[^\w\s]+|")
_BRACKETS = (")", "]", "{", "}")
_ASIDES = ("#", "//", "/*")
"""Comments and preprocessor lines, which may stand at any depth inside a block."""
_LABEL = re.compile(r"\w+:")


class Anchors:
    """Tells whether lines of a file lie under a hunk's anchors."""

    def __init__(self, index: LineIndex) -> None:
        self._index = index
        self._regions: dict[int, _Region] = {}

    def keep_under(self, anchors: list[str], starts: Iterable[int]) -> Iterator[int]:
        """Those of the rising starts that lie under the last anchor, itself under the others."""
        last = self._index.anchor_lines(anchors[-1])[-1]
        settled = None
        for start in starts:
            region = self._region_above(anchors[-1], start)
            if region is None or region is settled:
                continue
            if not region.holds(start):
                if region.head == last:
                    return
            elif self.enclose(anchors[:-1], region.head):
                yield start
                # An anchor that opens no block is as good as context for the very next line.
                if start <= region.head + 1 and not region.is_block:
                    settled = region

    def enclose(self, anchors: list[str], line: int) -> bool:
        """Whether a line lies under all of these anchors, the outermost of which comes first."""
        for anchor in reversed(anchors):
            region = self._region_above(anchor, line - 1)
            if region is None or not region.holds(line):
                return False
            line = region.head
        return True

    def _region_above(self, anchor: str, line: int) -> "_Region | None":
        self._index.spend(1)
        heads = self._index.anchor_lines(anchor)
        if not (count := bisect.bisect_right(heads, line)):
            return None
        head = heads[count - 1]
        if head not in self._regions:
            self._regions[head] = _Region(self._index, head)
        return self._regions[head]


class _Region:
    """The lines under one line of the file, read only as far as they are asked about.

    A block, such as a function, lasts while lines are indented deeper. A section, such as that of
    `[server]` or `## Usage`, lasts until a line that begins alike or is indented less.
    """

    def __init__(self, index: LineIndex, head: int) -> None:
        self.head = head
        self._index = index
        self._depth, heading = _measure(index.lines[head])
        self._token = _first_token(heading)
        self._last_inside = head + 1
        below = (_measure(index.lines[at]) for at in range(head + 1, len(index.lines)))
        depth, text = next((each for each in below if each[1]), (0, ""))
        self.is_block = depth > self._depth or text == "{"
        self._has_braces = text == "{" or heading.endswith("{")
        self._has_asides = self.is_block and not heading.startswith(_ASIDES)

    def holds(self, line: int) -> bool:
        while self._last_inside < line and not self._ends_at(self._last_inside + 1):
            self._last_inside += 1
        return line <= self._last_inside

    def _ends_at(self, line: int) -> bool:
        self._index.spend(1)
        depth, text = _measure(self._index.lines[line])
        if not text or depth > self._depth:
            return False
        if self._has_asides and text.startswith(_ASIDES):
            return False
        if self._has_braces and depth == self._depth and _LABEL.fullmatch(text):
            return False
        if depth < self._depth:
            return True
        if self.is_block:
            return not text.startswith(_BRACKETS)
        return _first_token(text) == self._token


def _measure(line: str) -> tuple[int, str]:
    """How deep a line is indented, and its text."""
    indent = line[: len(line) - len(line.lstrip(INDENT))]
    return len(indent.expandtabs()), line.strip(BLANKS)


def _first_token(text: str) -> list[str]:
    return _FIRST_TOKEN.findall(text[:40])[:1]
