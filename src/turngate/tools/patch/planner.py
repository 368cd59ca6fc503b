"""Works out in memory what a patch would do, so that it can be judged before it happens."""

import functools
import hashlib
import os
from collections.abc import Callable, Iterable
from itertools import takewhile
from pathlib import Path

from turngate.exec.files import DISK, Files, followed, is_folder, real_path
from turngate.protocol.changes import AddKind, DeleteKind, FileUpdateChange, UpdateKind
from turngate.text import encodable
from turngate.tools.patch.entries import Edit, FileState, check_editable
from turngate.tools.patch.errors import PatchError
from turngate.tools.patch.hunks import apply_hunks, check_nothing_is_garbled, new_content
from turngate.tools.patch.parse import FileSection, parse_patch
from turngate.tools.patch.plan import PatchPlan
from turngate.tools.patch.replacing import apply_replacement
from turngate.tools.patch.text import is_binary
from turngate.tools.patch.unified import unified_hunks

MAX_SECTIONS = 500
MAX_TOTAL_BYTES = 64 << 20
_SHOWN_OF_DELETED_BYTES = 256 << 10
_LETTERS = {AddKind: "A", DeleteKind: "D", UpdateKind: "M"}


def plan_patch(
    patch: str | FileSection,
    cwd: Path,
    may_read: Callable[[Path], bool],
    *,
    files: Files = DISK,
    admits_link: Callable[[Path, Path], bool] = lambda _named, _real: True,
) -> PatchPlan:
    sections = parse_patch(patch) if isinstance(patch, str) else [patch]
    if len(sections) > MAX_SECTIONS:
        raise PatchError(f"The patch names over {MAX_SECTIONS} files. Split it.")
    if not is_folder(files, cwd):
        raise PatchError(f"The folder {encodable(cwd)} does not exist. It may have been moved.")
    draft = _Draft(files, cwd, may_read=may_read, admits_link=admits_link)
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
    remarks = [
        f"{encodable(path)} had other hard links, which keep the old content."
        for path, edit in edits.items()
        if path in draft.hard_linked and (edit.after or path in draft.origins.values())
    ]
    return plan_edits(edits, draft.origins, cwd, files=files, remarks=remarks)


def plan_edits(
    edits: dict[Path, Edit],
    origins: dict[Path, Path],
    cwd: Path,
    *,
    files: Files = DISK,
    remarks: Iterable[str] = (),
) -> PatchPlan:
    """The plan for edits whose outcome is known. Their paths have no link among their folders."""
    changes = _describe(edits, origins)
    real_cwd = str(real_path(files, cwd))
    summary = [*(_summary_line(change, real_cwd) for change in changes), *remarks]
    return PatchPlan(
        edits=edits,
        new_folders=_missing_folders(files, {path.parent for path in edits}),
        origins=origins,
        changes=changes,
        summary="\n".join(summary),
    )


def _missing_folders(files: Files, folders: set[Path]) -> list[Path]:
    """Those of these folders, and of the ones above them, that must be made. Parents first."""
    missing: set[Path] = set()
    for folder in folders:
        missing.update(takewhile(lambda each: not followed(files, each), (folder, *folder.parents)))
    return sorted(missing)


class _Draft:
    """The files as the sections so far would leave them."""

    def __init__(
        self,
        files: Files,
        cwd: Path,
        *,
        may_read: Callable[[Path], bool],
        admits_link: Callable[[Path, Path], bool],
    ) -> None:
        self.edits: dict[Path, Edit] = {}
        self.origins: dict[Path, Path] = {}
        self.hard_linked: set[Path] = set()
        self._files = files
        self._cwd = cwd
        self._may_read = may_read
        self._admits_link = admits_link
        self._bytes_read = 0
        self._real_folder = functools.cache(functools.partial(real_path, files))

    def take(self, section: FileSection) -> None:
        place = self._place(section.path)
        path = place if section.action == "Delete" else self._follow(place)
        self._check_link(section.path, path)
        entry = self._read(path)
        # A file counts each time that it is named, since each section goes through all of it.
        self._bytes_read += len(entry.data) if entry else 0
        if self._bytes_read > MAX_TOTAL_BYTES:
            raise PatchError(f"The files hold over {MAX_TOTAL_BYTES >> 20} MiB. Split the patch.")
        if section.action == "Add":
            old = entry or FileState(b"")
            content = new_content(section.content, old.data, section.path)
            self._write(path, FileState(content, old.mode))
        elif section.replacement and not (section.replacement.old or (entry and entry.data)):
            self._write(path, FileState(section.replacement.new.encode()))  # nothing to replace
        elif entry is None:
            raise PatchError(
                f"{section.path} does not exist in {encodable(self._cwd)}. Check the path."
            )
        elif section.action == "Delete":
            self._write(path, None)
        elif section.replacement:
            content = apply_replacement(entry.data, section.replacement, section.path)
            self._write(path, FileState(content, entry.mode))
        else:
            if section.hunks:
                content = apply_hunks(
                    entry.data, section.hunks, section.path, final_newline=section.final_newline
                )
                entry = FileState(content, entry.mode)
            if section.move_to and (destination := self._place(section.move_to)) != place:
                self._check_link(section.move_to, destination)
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
        if any(self._resolve_folders(parent) in self.edits for parent in path.parents):
            raise PatchError(f"A folder of {name} is a file in this patch. Use two patches.")
        return self._resolve_folders(path)

    def _check_link(self, name: str, real: Path) -> None:
        if not self._admits_link(self._cwd / name, real):
            raise PatchError(
                f"{name} passes a link that leads out of a project that is not trusted."
            )

    def _resolve_folders(self, path: Path) -> Path:
        return Path(self._real_folder(path.parent), path.name)

    def _follow(self, path: Path) -> Path:
        for _ in range(40):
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
            status = self._files.stat(path)
            entry = None
            if status and status.kind == "link":
                entry = FileState(os.fsencode(status.target), status.mode)
            elif status:
                check_editable(status.mode, status.size, path)
                entry = FileState(self._files.read(path, status.size + 1), status.mode)
                if status.hard_links > 1:
                    self.hard_linked.add(path)
            self.edits[path] = Edit(entry, entry)
        return self.edits[path].after

    def _write(self, path: Path, entry: FileState | None) -> None:
        self._read(path)
        before = self.edits[path].before
        if entry and entry.mode is None and before and not before.is_link:
            check_nothing_is_garbled(entry.data, before.data, encodable(path))
            entry = FileState(entry.data, before.mode)  # deleted and added again is a rewrite
        self.edits[path] = Edit(before, entry)


def _describe(edits: dict[Path, Edit], origins: dict[Path, Path]) -> list[FileUpdateChange]:
    moves = {
        origin: path
        for path, origin in origins.items()
        if {path, origin} <= edits.keys() and not edits[path].before and not edits[origin].after
    }
    destinations = set(moves.values())
    changes = []
    kind: AddKind | DeleteKind | UpdateKind
    for path, (before, after) in edits.items():
        if path in destinations:
            continue
        if destination := moves.get(path):
            after = edits[destination].after
        if before and after:
            kind = UpdateKind(encodable(destination) if destination else None)
            diff = unified_hunks(_as_text(before), _as_text(after))
        elif before:
            kind = DeleteKind()
            text = _as_text(before)
            diff = text[:_SHOWN_OF_DELETED_BYTES]
            if diff != text:
                diff += b"\n[%d more bytes]\n" % (len(text) - len(diff))
        elif after:
            kind = AddKind()
            diff = _as_text(after)
        changes.append(FileUpdateChange(encodable(path), kind, diff.decode(errors="replace")))
    return changes


def _as_text(state: FileState) -> bytes:
    """A file as a client is shown it."""
    if state.is_link:
        return b"[a link to %s]\n" % state.data
    if is_binary(state.data):
        digest = hashlib.sha256(state.data).hexdigest()
        return f"[binary: {len(state.data)} bytes, SHA-256 {digest}]\n".encode()
    return state.data


def _summary_line(change: FileUpdateChange, cwd: str) -> str:
    path = getattr(change.kind, "move_path", None) or change.path
    return f"{_LETTERS[type(change.kind)]} {path.removeprefix(os.path.join(cwd, ''))}"
