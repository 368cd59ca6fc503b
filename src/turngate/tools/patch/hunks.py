"""Hunks applied to a file's bytes. A line that no hunk adds or removes keeps its bytes."""

import bisect
import itertools
import re
from collections.abc import Callable, Iterator

from turngate.tools.patch.parse import Hunk, PatchError

_BOM = "\ufeff"
_PLAIN_PUNCTUATION = {
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys([0xA0, *range(0x2002, 0x200B), 0x202F, 0x205F, 0x3000], " "),
    0xFEFF: "",
}


def _as_a_model_sees(line: str) -> str:
    shown = line.encode(errors="surrogateescape").decode(errors="replace")
    return shown.translate(_PLAIN_PUNCTUATION).strip()


_STRICTEST_FIRST: list[Callable[[str], str]] = [str, str.rstrip, str.strip, _as_a_model_sees]


class _Finder:
    """Finds runs of lines by substring search, which stays quick on a repetitive file."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self._views: dict[Callable[[str], str], tuple[str, list[int]]] = {}

    def find(self, wanted: list[str], start: int) -> int | None:
        return next(self.matches(wanted, start), None)

    def matches(self, wanted: list[str], start: int) -> Iterator[int]:
        """Each place from `start` on, by the strictest comparison that finds any."""
        for view in _STRICTEST_FIRST:
            if view not in self._views:
                keys = [f"\n{view(line)}" for line in self.lines]
                offsets = list(itertools.accumulate(map(len, keys), initial=0))
                self._views[view] = "".join(keys) + "\n", offsets
            text, offsets = self._views[view]
            needle = "".join(f"\n{view(line)}" for line in wanted) + "\n"
            if (at := text.find(needle, offsets[start])) >= 0:
                while at >= 0:
                    yield bisect.bisect_left(offsets, at)
                    at = text.find(needle, at + 1)
                return

    def anchor(self, anchor: str, start: int) -> int | None:
        if (at := self.find([anchor], start)) is not None:
            return at
        begins = re.compile(rf"\s*{re.escape(anchor.strip())}(?!\w)").match
        return next((at for at in range(start, len(self.lines)) if begins(self.lines[at])), None)


def apply_hunks(data: bytes, hunks: list[Hunk], name: str) -> bytes:
    if b"\0" in data:
        raise PatchError(f"{name} is binary or UTF-16, so a patch cannot edit it. Use a command.")
    bom, lines, ends = _split(data)
    finder, usual = _Finder(lines), ends[0] or "\n" if ends else "\n"
    result: list[tuple[str, str]] = []
    cursor = 0
    appended: list[str] = []
    inside: list[str] = []
    for hunk in hunks:
        below_anchors = _pass_anchors(finder, hunk, cursor, inside, name)
        start, signed = _locate(finder, hunk, cursor, below_anchors, name)
        inside = hunk.anchors or inside
        if start == len(lines):
            appended += [text for _, text in signed]  # later hunks may still match above
            continue
        result += zip(lines[cursor:start], ends[cursor:start], strict=True)
        cursor, end = start, ends[start]
        for sign, text in signed:
            if sign == "+":
                result.append((text, end))
                continue
            end = ends[cursor]
            if sign == " ":
                result.append((lines[cursor], end))
            cursor += 1
    result += zip(lines[cursor:], ends[cursor:], strict=True)
    result += [(text, ends[-1] if ends else usual) for text in appended]
    pieces = [piece for text, end in result for piece in (text, end or usual)]
    if ends and not ends[-1] and result and result[-1][0]:
        pieces.pop()
    text = "".join(pieces)
    return (bom + text.removeprefix(bom)).encode(errors="surrogateescape")


def new_content(lines: list[str], replaced: bytes) -> bytes:
    """A whole file, with the BOM and the line ends of the one that it replaces."""
    bom, _, ends = _split(b"" if b"\0" in replaced else replaced)
    end = ends[0] or "\n" if ends else "\n"
    return (bom + "".join(line + end for line in lines).removeprefix(bom)).encode()


def _split(data: bytes) -> tuple[str, list[str], list[str]]:
    text = data.decode(errors="surrogateescape")
    bom = _BOM if text.startswith(_BOM) else ""
    pieces = re.split(r"(\r?\n)" if "\n" in text else r"(\r)", text.removeprefix(bom))
    lines, ends = pieces[::2], pieces[1::2]
    return (bom, lines, [*ends, ""]) if lines[-1] else (bom, lines[:-1], ends)


def _locate(
    finder: _Finder, hunk: Hunk, cursor: int, start: int, name: str
) -> tuple[int, list[tuple[str, str]]]:
    """Where the hunk starts, and its lines less any blank ones that only spaced out the patch."""
    signed, size = hunk.lines, len(finder.lines)
    old = [text for sign, text in signed if sign != "+"]
    if not old and (size == 0 or not hunk.numbered):
        return (start if hunk.anchors and not hunk.at_end else size), signed
    if not old:
        raise PatchError(f"Line numbers do not place a hunk in {name}. Add context lines.")
    tries = [(start, signed), (start, _without_blank_edges(signed))]
    if start > cursor:  # the hunk may repeat its anchor as its first line
        tries += [(start - 1, lines) for _, lines in tries]
    for first, lines in tries:
        if not (wanted := [text for sign, text in lines if sign != "+"]):
            continue
        places = finder.matches(wanted, max(first, size - len(wanted)) if hunk.at_end else first)
        if (found := next(places, None)) is None:
            continue
        if hunk.numbered and next(places, None) is not None:
            raise PatchError(f"These lines occur twice in {name}. Add context:\n{_quote(old)}")
        return found, lines
    if finder.find(old, 0) is None:
        advice = "Read the file again and copy its lines exactly"
    elif hunk.at_end:
        advice = "They are not its last lines, so leave out '*** End of File'"
    else:
        advice = "They come earlier: put hunks in file order, without overlap, below their @@ line"
    raise PatchError(f"Could not find these lines in {name}. {advice}:\n{_quote(old)}")


def _pass_anchors(finder: _Finder, hunk: Hunk, cursor: int, inside: list[str], name: str) -> int:
    has_context = any(sign != "+" for sign, _ in hunk.lines)
    for anchor in hunk.anchors:
        if (found := finder.anchor(anchor, cursor)) is not None:
            cursor = found + 1
        # Two hunks in one function may both name it. Any other line above would misplace it.
        elif not has_context or anchor not in inside:
            raise PatchError(
                f"Could not find the line {anchor[:200]!r} in {name}. After @@ put a line of the"
                " file that comes above the change and below the previous hunk, or nothing."
            )
    return cursor


def _without_blank_edges(signed: list[tuple[str, str]]) -> list[tuple[str, str]]:
    kept = [index for index, line in enumerate(signed) if line != (" ", "")]
    return signed[kept[0] : kept[-1] + 1] if kept else []


def _quote(lines: list[str]) -> str:
    return "\n".join(lines)[:2000]
