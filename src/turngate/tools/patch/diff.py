"""Everything that a turn's patches changed, as one diff that `git apply` accepts."""

import base64
import contextlib
import hashlib
import os
import stat
import string
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from turngate.regex import lazy_regex
from turngate.tools.patch.entries import FileState
from turngate.tools.patch.pacing import paced
from turngate.tools.patch.plan import PatchPlan
from turngate.tools.patch.unified import unified_hunks

MAX_DIFF_CHARACTERS = 1 << 20
MAX_KEPT_BYTES = 64 << 20
_MAX_STORED_BYTES = 1 << 20
_NEEDS_ESCAPE = lazy_regex('[\0-\x1f\x7f"\\\\\udc80-\udcff]')


class FileDiff(NamedTuple):
    """One file's part of a turn's diff, in the form that is stored."""

    path: bytes
    original: FileState | None
    has_original: bool
    """False if that was too large to store. A further patch then leaves the file out."""
    diff: str | None


class TurnDiff:
    """The net change of a turn's patches. A file past the bounds is counted and left out whole."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._originals: dict[Path, FileState | None] = {}
        self._kept_bytes = 0
        self._diffs: dict[Path, str] = {}
        self._characters = 0
        self._left_out: set[Path] = set()

    def add(self, plan: PatchPlan) -> None:
        root = os.path.realpath(self._root)
        for path, (before, after) in plan.edits.items():
            if path not in self._originals:
                if path in self._diffs:  # from an earlier process, which did not store its original
                    self._characters -= len(self._diffs.pop(path))
                    self._left_out.add(path)
                size = _size(before)
                if path in self._left_out or self._kept_bytes + size > MAX_KEPT_BYTES:
                    self._left_out.add(path)
                    continue
                self._originals[path] = before
                self._kept_bytes += size
            self._characters -= len(self._diffs.pop(path, ""))
            original = self._originals[path]
            diff = None
            if _size(after) - _size(original) <= 4 * MAX_DIFF_CHARACTERS:  # else it cannot fit
                diff = _file_diff(os.path.relpath(path, root), original, after)
            if diff is None or self._characters + len(diff) > MAX_DIFF_CHARACTERS:
                self._left_out.add(path)
            else:
                self._left_out.discard(path)
                self._diffs[path] = diff
                self._characters += len(diff)

    def part(self, path: Path) -> FileDiff:
        original = self._originals.get(path)
        fits = path in self._originals and _size(original) <= _MAX_STORED_BYTES
        return FileDiff(os.fsencode(path), original if fits else None, fits, self._diffs.get(path))

    def restore(self, parts: Iterable[FileDiff]) -> None:
        for part in parts:
            path = Path(os.fsdecode(part.path))
            if part.has_original:
                self._originals[path] = part.original
                self._kept_bytes += _size(part.original)
            if part.diff is None:
                self._left_out.add(path)
            else:
                self._diffs[path] = part.diff
                self._characters += len(part.diff)

    def render(self) -> str:
        note = f"# Files too large to show: {len(self._left_out)}\n" if self._left_out else ""
        return note + "".join(diff for _, diff in sorted(self._diffs.items()))


def _size(entry: FileState | None) -> int:
    return len(entry.data) if entry else 0


def _file_diff(name: str, before: FileState | None, after: FileState | None) -> str:
    if before and after and before.is_link != after.is_link:
        return _file_diff(name, before, None) + _file_diff(name, None, after)
    old = before.data if before else b""
    new = after.data if after else b""
    old_mode = _git_mode(before)
    new_mode = _git_mode(after)
    if (old, old_mode) == (new, new_mode):
        return ""
    a = _quoted(f"a/{name}")
    b = _quoted(f"b/{name}")
    head = f"diff --git {a} {b}\n"
    if not before:
        head += f"new file mode {new_mode}\n"
    elif not after:
        head += f"deleted file mode {old_mode}\n"
    elif old_mode != new_mode:
        head += f"old mode {old_mode}\nnew mode {new_mode}\n"
    head += f"index {_blob_id(before)}..{_blob_id(after)}"
    head += f" {old_mode}\n" if old_mode == new_mode else "\n"
    if old == new:
        return head
    if b"\0" not in old and b"\0" not in new:
        with contextlib.suppress(UnicodeDecodeError):
            tab = "\t" if " " in name else ""
            source = a + tab if before else "/dev/null"
            target = b + tab if after else "/dev/null"
            return f"{head}--- {source}\n+++ {target}\n{unified_hunks(old, new).decode()}"
    return head + _binary(new)


def _git_mode(entry: FileState | None) -> str | None:
    if entry is None:
        return None
    if entry.is_link:
        return "120000"
    return "100755" if (entry.mode or 0) & stat.S_IXUSR else "100644"


def _blob_id(entry: FileState | None) -> str:
    if entry is None:
        return "0" * 40
    blob = b"blob %d\0%s" % (len(entry.data), entry.data)
    return hashlib.sha1(blob, usedforsecurity=False).hexdigest()


def _quoted(name: str) -> str:
    escaped = _NEEDS_ESCAPE.sub(lambda found: f"\\{ord(found[0]) & 0xFF:03o}", name)
    return name if escaped == name else f'"{escaped}"'


def _binary(data: bytes) -> str:
    """Encodes bytes that a JSON string cannot carry, in git's own form."""
    packed = zlib.compress(data)
    lengths = string.ascii_uppercase + string.ascii_lowercase
    rows = (packed[start : start + len(lengths)] for start in range(0, len(packed), len(lengths)))
    body = "".join(
        f"{lengths[len(row) - 1]}{base64.b85encode(row, True).decode()}\n" for row in paced(rows)
    )
    return f"GIT binary patch\nliteral {len(data)}\n{body}\n"
