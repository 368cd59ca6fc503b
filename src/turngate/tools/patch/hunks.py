"""Hunks applied to a file's bytes. No byte changes that they do not name."""

import codecs
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from turngate.tools.patch.pacing import paced
from turngate.tools.patch.parse import Hunk, PatchError
from turngate.tools.patch.placement import place_hunks
from turngate.tools.patch.rewriting import Rewriter

_BOM = "\ufeff"
_UNREADABLE = "\ufffd"


class _Text(NamedTuple):
    """A file as lines. A byte that is not UTF-8 is held as a lone surrogate."""

    bom: str
    lines: list[str]
    ends: list[str]
    """Each line's end. A last line that has none is given the one above it."""
    ends_open: bool


def apply_hunks(data: bytes, hunks: list[Hunk], name: str) -> bytes:
    if _is_binary(data):
        raise PatchError(f"{name} is binary or UTF-16, so a patch cannot edit it. Use a command.")
    text = _split(data)
    if text.bom and data.count(codecs.BOM_UTF8) == 1:
        hunks = [_without_bom(hunk) for hunk in hunks]
    rewriter = Rewriter(text.lines, text.ends, name)
    pieces: list[str] = []
    cursor = 0
    for placed in paced(place_hunks(text.lines, hunks, name)):
        shared = max(cursor - placed.span.start, 0)  # context that the hunk before has written
        del pieces[len(pieces) - 2 * shared :]
        pieces += _unchanged(text, range(cursor, placed.span.start))
        pieces += rewriter.rewrite(placed)
        cursor = placed.span.stop
    pieces += _unchanged(text, range(cursor, len(text.lines)))
    rewriter.check_nothing_is_retyped()
    _check_encoding(rewriter.typed, data, name)
    if text.ends_open and pieces and pieces[-2]:
        pieces.pop()
    return (text.bom + "".join(pieces)).encode(errors="surrogateescape")


def new_content(lines: list[str], replaced: bytes, name: str) -> bytes:
    """A whole file, with the BOM and the line ends of the one that it replaces."""
    if _is_binary(replaced):
        raise PatchError(f"{name} is binary or UTF-16. To replace it with UTF-8, delete it first.")
    old = _split(replaced)
    content = (old.ends[0] if old.ends else "\n").join([*lines, ""]).removeprefix(old.bom)
    if replaced and not content.isascii():
        _check_encoding(set(paced(content)), replaced, name)
    return (old.bom + content).encode()


def check_nothing_is_garbled(new: bytes, old: bytes, name: str) -> None:
    """Refuses a file that is deleted and written again from the model's lossy view of it."""
    mark = _UNREADABLE.encode()
    if mark in new and mark not in old and not _is_utf8(old):
        raise PatchError(
            f"{name} is not UTF-8, and this would put U+FFFD in place of the bytes that you could"
            " not read. Update only the lines that change, or use a command."
        )


def _check_encoding(typed: set[str], data: bytes, name: str) -> None:
    foreign = {character for character in typed if not character.isascii()}
    if not foreign or _is_utf8(data):
        return
    # A file that is UTF-8 but for a few bytes can take more of what it already has.
    if foreign := foreign - (set(paced(data.decode(errors="replace"))) - {_UNREADABLE}):
        raise PatchError(
            f"{name} is not UTF-8, so a patch cannot tell which bytes to write for"
            f" {min(foreign)!r}. Add only ASCII, or use a command that writes the file's encoding."
        )


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _is_binary(data: bytes) -> bool:
    return b"\0" in data or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def _split(data: bytes) -> _Text:
    content = data.decode(errors="surrogateescape")
    bom = _BOM if content.startswith(_BOM) else ""
    newline = "\n" if "\n" in content or "\r" not in content else "\r"
    lines: list[str] = []
    ends: list[str] = []
    *closed, last = content.removeprefix(bom).split(newline)
    for line in paced(closed):
        lines.append(line.removesuffix("\r"))
        ends.append("\r\n" if line.endswith("\r") else newline)
    if last:
        lines.append(last)
        ends.append(ends[-1] if ends else newline)
    return _Text(bom, lines, ends, ends_open=bool(last))


def _unchanged(text: _Text, span: range) -> Iterator[str]:
    for at in paced(span):
        yield text.lines[at]
        yield text.ends[at]


def _without_bom(hunk: Hunk) -> Hunk:
    """The model may have copied the BOM along with the first line."""
    return dataclasses.replace(
        hunk,
        anchors=[anchor.removeprefix(_BOM) for anchor in hunk.anchors],
        lines=[line[0] + line[1:].removeprefix(_BOM) for line in paced(hunk.lines)],
    )
