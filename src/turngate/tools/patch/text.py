"""A file's bytes as lines, with all that it takes to write the same bytes again."""

import codecs
from typing import NamedTuple

from turngate.tools.patch.errors import PatchError
from turngate.tools.patch.pacing import paced

BOM = "\ufeff"


class FileText(NamedTuple):
    """A file as lines. A byte that is not UTF-8 is held as a lone surrogate."""

    bom: str
    lines: list[str]
    ends: list[str]
    """Each line's end. A last line that has none is given the one above it."""
    ends_open: bool


def is_binary(data: bytes) -> bool:
    return b"\0" in data or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def editable_text(data: bytes, name: str) -> FileText:
    if is_binary(data):
        raise PatchError(f"{name} is binary or UTF-16, so a patch cannot edit it. Use a command.")
    return split_text(data)


def split_text(data: bytes) -> FileText:
    content = data.decode(errors="surrogateescape")
    bom = BOM if content.startswith(BOM) else ""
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
    return FileText(bom, lines, ends, ends_open=bool(last))


def as_shown(line: str) -> str:
    """A line as a command shows it to the model, with U+FFFD for bytes that are not UTF-8."""
    return line.encode(errors="surrogateescape").decode(errors="replace")
