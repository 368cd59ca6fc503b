"""What a patch would do, worked out in memory so that it can be judged before it happens."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from turngate.protocol.changes import AddKind, DeleteKind, FileUpdateChange, UpdateKind
from turngate.text import encodable
from turngate.tools.patch.disk import Edit, FileState, open_folder, read_entry
from turngate.tools.patch.hunks import apply_hunks, new_content
from turngate.tools.patch.parse import FileSection, PatchError, parse_patch
from turngate.tools.patch.unified import unified_hunks

MAX_SECTIONS = 500
MAX_TOTAL_BYTES = 64 << 20
_SHOWN_OF_DELETED_BYTES = 256 << 10
_LETTERS = {AddKind: "A", DeleteKind: "D", UpdateKind: "M"}


@dataclass(frozen=True)
class PatchPlan:
    edits: dict[Path, Edit]
    new_folders: list[Path]
    """Parents first."""
    changes: list[FileUpdateChange]
    summary: str

    @property
    def targets(self) -> list[Path]:
        """Every resolved path that applying would create, change or remove."""
        return [*self.new_folders, *self.edits]


def plan_patch(text: str, cwd: Path, may_read: Callable[[Path], bool]) -> PatchPlan:
    sections = parse_patch(text)
    if len(sections) > MAX_SECTIONS:
        raise PatchError(f"The patch names over {MAX_SECTIONS} files. Split it.")
    draft = _Draft(cwd, may_read)
    for section in sections:
        try:
            draft.take(section)
        except OSError as error:
            raise PatchError(f"Cannot patch {section.path}: {error.strerror}.") from None
    edits = {path: edit for path, edit in draft.edits.items() if edit.before != edit.after}
    if not edits:
        raise PatchError("The patch changes nothing: the files already are as it would leave them.")
    parents = {parent for path in edits for parent in path.parents}
    if clashes := parents & edits.keys():
        raise PatchError(f"The patch uses {encodable(min(clashes))} as both a file and a folder.")
    changes = _describe(edits, draft.origins)
    summary = "\n".join(_summary_line(change, os.path.realpath(cwd)) for change in changes)
    return PatchPlan(
        edits, sorted(each for each in parents if not os.path.lexists(each)), changes, summary
    )


class _Draft:
    """The files as the sections so far would leave them."""

    def __init__(self, cwd: Path, may_read: Callable[[Path], bool]) -> None:
        self.edits: dict[Path, Edit] = {}
        self.origins: dict[Path, Path] = {}
        self._cwd, self._may_read = cwd, may_read
        self._bytes_read = 0

    def take(self, section: FileSection) -> None:
        place = self._place(section.path)
        path = place if section.action == "Delete" else self._follow(place)
        entry = self._read(path)
        if section.action == "Add":
            old = entry or FileState(b"")
            self._write(path, FileState(new_content(section.content, old.data), old.mode))
        elif entry is None:
            raise PatchError(
                f"{section.path} does not exist in {encodable(self._cwd)}. Check the path."
            )
        elif section.action == "Delete":
            self._write(path, None)
        else:
            if section.hunks:
                entry = FileState(apply_hunks(entry.data, section.hunks, section.path), entry.mode)
            if section.move_to and (destination := self._place(section.move_to)) != place:
                if self._read(destination):
                    raise PatchError(f"{section.move_to} exists. To replace it, delete it first.")
                self._write(place, None)
                self.origins[destination] = self.origins.pop(place, place)
                path = destination
            self._write(path, entry)

    def _place(self, name: str) -> Path:
        """The path with its folders resolved, but not its last part."""
        if os.path.basename(name) in ("", ".", ".."):
            raise PatchError(f"{name} names a folder. Name a file.")
        if name.startswith("~/"):
            raise PatchError(f"A patch does not expand the ~ of {name}. Give the full path.")
        path = self._cwd / name
        if len(os.fsencode(path)) > 4096 or len(path.parts) > 128:
            raise PatchError(f"The path {name[:200]}... is too long or too deep.")
        if any(_resolve_folders(parent) in self.edits for parent in path.parents):
            raise PatchError(f"A folder of {name} is a file in this patch. Use two patches.")
        return _resolve_folders(path)

    def _follow(self, path: Path) -> Path:
        for _ in range(40):
            if path not in self.edits and not os.path.islink(path):
                return path
            if (entry := self._read(path)) is None or not entry.is_link:
                return path
            path = self._place(os.path.join(path.parent, os.fsdecode(entry.data)))
        raise PatchError(f"{encodable(path)} is a loop of symlinks.")

    def _read(self, path: Path) -> FileState | None:
        if path not in self.edits:
            if not self._may_read(path):
                raise PatchError(
                    f"{encodable(path)} is out of bounds: it may not be read or changed."
                )
            entry = _read_from_disk(path)
            self._bytes_read += len(entry.data) if entry else 0
            if self._bytes_read > MAX_TOTAL_BYTES:
                raise PatchError(
                    f"The files hold over {MAX_TOTAL_BYTES >> 20} MiB. Split the patch."
                )
            self.edits[path] = Edit(entry, entry)
        return self.edits[path].after

    def _write(self, path: Path, entry: FileState | None) -> None:
        self._read(path)
        before = self.edits[path].before
        if entry and entry.mode is None and before and not before.is_link:
            entry = FileState(entry.data, before.mode)  # deleted and added again is a rewrite
        self.edits[path] = Edit(before, entry)


def _resolve_folders(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name)


def _read_from_disk(path: Path) -> FileState | None:
    try:
        folder = open_folder(path.parent)
    except FileNotFoundError:
        return None
    try:
        return read_entry(folder, path)
    finally:
        os.close(folder)


def _describe(edits: dict[Path, Edit], origins: dict[Path, Path]) -> list[FileUpdateChange]:
    moves = {
        origin: path
        for path, origin in origins.items()
        if {path, origin} <= edits.keys() and not edits[path].before and not edits[origin].after
    }
    changes = []
    kind: AddKind | DeleteKind | UpdateKind
    for path, (before, after) in edits.items():
        if path in moves.values():
            continue
        if destination := moves.get(path):
            after = edits[destination].after
        if before and after:
            kind = UpdateKind(encodable(destination) if destination else None)
            diff = unified_hunks(before.data, after.data)
        elif before:
            kind, diff = DeleteKind(), before.data[:_SHOWN_OF_DELETED_BYTES]
            if diff != before.data:
                diff += b"\n[%d more bytes]\n" % (len(before.data) - len(diff))
        elif after:
            kind, diff = AddKind(), after.data
        changes.append(FileUpdateChange(encodable(path), kind, diff.decode(errors="replace")))
    return changes


def _summary_line(change: FileUpdateChange, cwd: str) -> str:
    path = getattr(change.kind, "move_path", None) or change.path
    return f"{_LETTERS[type(change.kind)]} {path.removeprefix(os.path.join(cwd, ''))}"
