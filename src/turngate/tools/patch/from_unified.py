"""Unified diffs, as git, `diff -u` or a model writes them, put into the patch format.

Models miscount, so a hunk ends at the next header and not where its line counts say.
"""

import codecs
import contextlib
import os
import re
from collections.abc import Iterator

from msgspec import Struct

from turngate.regex import lazy_regex
from turngate.tools.patch.errors import PatchError
from turngate.tools.patch.pacing import paced

_OWN_HEADER = lazy_regex(r"^\*\*\* (Add|Delete|Update) File:", re.MULTILINE)
_WRAPPING = lazy_regex(r"```\w*|\*\*\* (Begin|End) Patch|")
_COUNTS = lazy_regex(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_GIT_NAME = lazy_regex(r'diff --git "?a/.* ("?b/.*)')
_RENAME = lazy_regex(r"rename (from|to) (.*)")
_BEYOND_A_PATCH = lazy_regex(
    r"new mode |new file mode (?!100644)|copy from |Binary files |GIT binary patch|Only in "
)
_NOTHING = "/dev/null"


class _File(Struct):
    """One file of a diff: its names before and after, and the lines of its hunks."""

    old: str = ""
    new: str = ""
    is_renamed: bool = False
    lines: list[str] = []


def in_patch_format(text: str) -> str:
    """A unified diff as a patch. Any other text stays as it is."""
    if _OWN_HEADER.search(text):
        return text
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    while lines and _WRAPPING.fullmatch(lines[-1].rstrip()):
        lines.pop()
    sections = [line for file in _files(lines) for line in paced(_section(file))]
    return "\n".join(["*** Begin Patch", *sections, "*** End Patch"]) if sections else text


def _files(lines: list[str]) -> list[_File]:
    files: list[_File] = []
    old_left = 0  # how many more old and new lines the hunk's header has announced
    new_left = 0
    numbered = enumerate(paced(lines))
    for at, line in numbered:
        in_hunk = bool(files and files[-1].lines)
        if line.startswith("diff "):
            name = _name(found[1]).removeprefix("b/") if (found := _GIT_NAME.match(line)) else ""
            files.append(_File(name, name))
        elif _is_header(lines[at : at + 3]) and not (in_hunk and old_left == new_left == 1):
            if in_hunk or not files:
                files.append(_File())
            _take_names(files[-1], _name(line[4:]), _name(next(numbered)[1][4:]))
        elif _BEYOND_A_PATCH.match(line):
            raise PatchError(f"A patch cannot do this: {line[:200]!r}. Use a command for it.")
        elif files and line.startswith("@@"):
            counts = _COUNTS.match(line)
            old_left, new_left = map(int, counts.groups(default="1")) if counts else (0, 0)
            files[-1].lines.append("@@" if "".join(line.split()) == "@@...@@" else line)
        elif in_hunk or (files and line.startswith(("+", "-"))):
            old_left -= not line.startswith(("+", "\\"))
            new_left -= not line.startswith(("-", "\\"))
            files[-1].lines.append(line)
        elif files:
            _take_git_header(files[-1], line)
    return files


def _is_header(lines: list[str]) -> bool:
    return [line[:4] for line in lines[:2]] == ["--- ", "+++ "] and (
        _NOTHING in lines[1] or "".join(lines[2:]).startswith("@@")
    )


def _take_names(file: _File, old: str, new: str) -> None:
    if file.is_renamed:
        return
    if old.startswith(("a/", _NOTHING)) and new.startswith(("b/", _NOTHING)):
        old = old.removeprefix("a/")
        new = new.removeprefix("b/")
        file.is_renamed = old != new and not old.startswith(f"{new}.")  # as in `x.orig`
    file.old = old
    file.new = new


def _take_git_header(file: _File, line: str) -> None:
    if rename := _RENAME.match(line):
        file.is_renamed = True
        setattr(file, "old" if rename[1] == "from" else "new", _name(rename[2]))
    elif line.startswith("new file mode"):
        file.old = _NOTHING
    elif line.startswith("deleted file mode"):
        file.new = _NOTHING


def _name(written: str) -> str:
    """A file's name, without the date after it and without git's quoting."""
    name = written.partition("\t")[0].strip()
    if re.fullmatch(r'"([^\\"]|\\[\\"t]|\\[1-3][0-7]{2})+"', name):
        with contextlib.suppress(UnicodeError):
            return os.fsdecode(
                codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1")
            )
    return name


def _section(file: _File) -> Iterator[str]:
    if file.new == _NOTHING:
        yield f"*** Delete File: {file.old}"
    elif file.old == _NOTHING:
        yield f"*** Add File: {file.new}"
        yield from (line for line in file.lines if not line.startswith("@@"))
    else:
        yield f"*** Update File: {file.old if file.is_renamed else file.new}"
        if file.is_renamed:
            yield f"*** Move to: {file.new}"
        yield from file.lines
