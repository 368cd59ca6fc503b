"""Hunks applied to a file's bytes. No byte changes that they do not name."""

import codecs
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from turngate.tools.patch.errors import PatchError
from turngate.tools.patch.pacing import paced
from turngate.tools.patch.parse import Hunk
from turngate.tools.patch.placement import Placed, place_hunks
from turngate.tools.patch.rewriting import Rewriter
from turngate.tools.patch.text import BOM, FileText, editable_text, is_binary, split_text

_UNREADABLE = "\ufffd"


def apply_hunks(
    data: bytes, hunks: list[Hunk], name: str, final_newline: bool | None = None
) -> bytes:
    text = editable_text(data, name)
    if text.bom and data.count(codecs.BOM_UTF8) == 1:
        hunks = [_without_bom(hunk) for hunk in hunks]
    pieces = rewritten(text, place_hunks(text.lines, hunks, name), data, name=name)
    ends_open = text.ends_open if final_newline is None else not final_newline
    if ends_open and pieces and pieces[-2]:
        pieces.pop()
    return encoded(text, pieces)


def rewritten(text: FileText, hunks: Iterable[Placed], data: bytes, *, name: str) -> list[str]:
    """Each line of the file after the hunks, and then its line end."""
    rewriter = Rewriter(text.lines, text.ends, name)
    pieces: list[str] = []
    cursor = 0
    for placed in paced(hunks):
        shared = max(cursor - placed.span.start, 0)  # context that the hunk before has written
        del pieces[len(pieces) - 2 * shared :]
        pieces += _unchanged(text, range(cursor, placed.span.start))
        pieces += rewriter.rewrite(placed)
        cursor = placed.span.stop
    pieces += _unchanged(text, range(cursor, len(text.lines)))
    rewriter.check_nothing_is_retyped()
    _check_encoding(rewriter.typed, data, name)
    return pieces


def encoded(text: FileText, pieces: list[str]) -> bytes:
    return (text.bom + "".join(pieces)).encode(errors="surrogateescape")


def new_content(content: str, replaced: bytes, name: str) -> bytes:
    """A whole file, with the BOM of the one that it replaces, and its line ends for plain ones."""
    if is_binary(replaced):
        raise PatchError(f"{name} is binary or UTF-16. To replace it with UTF-8, delete it first.")
    old = split_text(replaced)
    content = content.removeprefix(old.bom)
    if old.ends and old.ends[0] != "\n":
        content = content.replace("\r\n", "\n").replace("\n", old.ends[0])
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


def _unchanged(text: FileText, span: range) -> Iterator[str]:
    for at in paced(span):
        yield text.lines[at]
        yield text.ends[at]


def _without_bom(hunk: Hunk) -> Hunk:
    """The model may have copied the BOM along with the first line."""
    return replace(
        hunk,
        anchors=[anchor.removeprefix(BOM) for anchor in hunk.anchors],
        lines=[line[0] + line[1:].removeprefix(BOM) for line in paced(hunk.lines)],
    )
