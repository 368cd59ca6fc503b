"""Merges the changes in a sub-agent's worktree with its parent's files, as one patch.

A file that cannot be merged is left out and reported. The worktree keeps it.
"""

import os
import stat
from pathlib import Path
from typing import NamedTuple

from turngate.config.worktrees import WorktreeFolder
from turngate.exec.sandbox.layout import Layout
from turngate.protocol.policy import ReadOnly
from turngate.subagents.worktree_files import read_state, record_taken
from turngate.subagents.worktrees import find_changes, is_there
from turngate.text import encodable
from turngate.threads.clipped import clip
from turngate.threads.settings import Worktree
from turngate.tools.call import ActiveCall
from turngate.tools.editing import carry_out, outside_sandbox
from turngate.tools.patch import (
    MAX_FILE_BYTES,
    MAX_SECTIONS,
    MAX_TOTAL_BYTES,
    Edit,
    FileState,
    PatchError,
    is_binary,
    name_files,
    plan_edits,
    unified_hunks,
)
from turngate.turns.errors import ToolError

_MOST_CONFLICTS = 127
"""`git merge-file` exits with their number, up to this."""
_CONFLICT_CHARS = 4000
_FILES_NAMED = 20


class _LeftOutError(Exception):
    """Says why a file cannot be taken."""


class _Versions(NamedTuple):
    """One file as it was copied, as the child has it, and as the parent has it."""

    base: FileState | None
    child: FileState | None
    parent: FileState | None


class WorktreeMerge:
    """One call of `take_changes`."""

    def __init__(self, call: ActiveCall, worktree: Worktree) -> None:
        self._call = call
        self._context = call.context
        self._run = call.context.filesystem.run
        self._git = call.context.git
        self._folder = WorktreeFolder(Path(worktree.folder))
        self._source = Path(worktree.source)
        self._edits: dict[Path, Edit] = {}
        self._taken: dict[str, FileState | None] = {}
        """The child's version of each file that the parent has, once the patch is applied."""
        self._left: list[str] = []

    async def run(self) -> str:
        """Apply what can be merged, and return what the model is told."""
        context = self._context
        await context.patch_recovery.before_work(context.thread.warn)
        if not await self._run(self._source.is_dir):
            raise ToolError(f"The folder {self._source} is gone. Tell the user.")
        if not await is_there(self._git, self._folder):
            return "It has no worktree here: nothing was left in it, or it is on another node."
        changes = await find_changes(self._git, self._folder)
        own, childs = await self._run(self._layouts)
        await self._merge_all(changes.names, own, childs)
        if changes.ignored:
            named = name_files([*map(Path, changes.ignored)], _FILES_NAMED)
            self._left.append(f"Ignored by git: {named}")
        told = ["There is nothing to apply."]
        if self._edits:
            cwd = context.path("")
            plan = await self._run(plan_edits, self._edits, _renames(self._edits), cwd)
            outside = await self._run(outside_sandbox, context, plan, own)
            told = [await carry_out(self._call, plan, outside)]
        await self._run(record_taken, self._folder, self._taken)
        if self._left:
            told += [f"NOT taken, and kept in {self._folder.tree}:", *self._left]
        return encodable("\n".join(told))

    def _layouts(self) -> tuple[Layout | None, Layout | None]:
        """The parent's rules and the child's. A patch would make a hidden file the model's own."""
        context = self._context
        if not context.sandbox:
            return None, None
        roots = [str(self._folder.tree), *context.sandbox.workspace_roots]
        revealed = context.config.settings.sandbox_reveal
        childs = context.launcher.sandbox(ReadOnly(), roots, revealed=revealed)
        assert childs
        return context.sandbox.layout(), childs.layout()

    async def _merge_all(self, names: list[str], own: Layout | None, childs: Layout | None) -> None:
        size = 0
        for done, name in enumerate(names):
            if len(self._edits) >= MAX_SECTIONS or size > MAX_TOTAL_BYTES:
                self._left.insert(0, f"{len(names) - done} more files. Call again for them.")
                return
            try:
                versions = await self._run(self._read, name, own, childs)
                merged = await self._merged(versions)
            except (_LeftOutError, PatchError, OSError) as error:
                self._left.append(f"{name}: {error}")
                continue
            self._taken[name] = versions.child
            size += sum(len(each.data) for each in versions if each)
            if merged != versions.parent:
                self._edits[self._source / name] = Edit(versions.parent, merged)

    def _read(self, name: str, own: Layout | None, childs: Layout | None) -> _Versions:
        target = self._source / name
        changed = self._folder.tree / name
        if (own and not own.may_read(target)) or (childs and not childs.may_read(changed)):
            raise _LeftOutError("the sandbox hides it.")
        child = read_state(changed)
        parent = read_state(target)
        if child and not parent and _is_blocked(target, self._source):
            raise _LeftOutError("something else is in its place, or in a folder's. Clear it first.")
        return _Versions(read_state(self._folder.base / name), child, parent)

    async def _merged(self, versions: _Versions) -> FileState | None:
        """The file that the parent is to have. Raises `_LeftOutError` for a conflict."""
        base, child, parent = versions
        if _content(parent) == _content(child):
            return parent
        if _content(parent) == _content(base) and not (base and child and parent):
            return child and FileState(child.data, _safe_mode(child))
        if base and child and parent:
            mode = parent.mode if child.mode == base.mode else _safe_mode(child)
            is_same_kind = base.is_link == child.is_link == parent.is_link
            if _content(parent) == _content(base) or (is_same_kind and parent.data == base.data):
                return FileState(child.data, mode)
            if is_same_kind and child.data in (base.data, parent.data):
                return FileState(parent.data, mode)
            is_text = all(map(_is_text, versions))
            data = await self._merged_lines(parent, base, child) if is_text else None
            if data is not None:
                return FileState(data, mode)
        raise _LeftOutError(await self._run(_conflict, versions))

    async def _merged_lines(self, *states: FileState) -> bytes | None:
        """The two sides' lines merged, or None if their changes overlap."""
        # Git gets copies of what was read and judged, where no command can change them.
        copies = [self._folder.path / name for name in ("parents", "old", "childs")]
        for copy, state in zip(copies, states, strict=True):
            await self._run(copy.write_bytes, state.data)
        words = "merge-file", "--stdout", "--quiet", *map(str, copies)
        merged = await self._git.finish(
            "/", *words, max_bytes=MAX_FILE_BYTES, highest_code=_MOST_CONFLICTS
        )
        return None if merged.exit_code or merged.truncated else merged.stdout


def _content(state: FileState | None) -> tuple[bytes, int] | None:
    """What two versions of a file must share to count as the same."""
    return (state.data, _safe_mode(state)) if state else None


def _safe_mode(state: FileState) -> int:
    """A mode without the bits that give a program its owner's rights."""
    return (state.mode or 0) & ~(stat.S_ISUID | stat.S_ISGID | stat.S_ISVTX)


def _is_text(state: FileState | None) -> bool:
    return not (state and (state.is_link or is_binary(state.data)))


def _is_blocked(target: Path, top: Path) -> bool:
    """Whether a new file would replace a folder, or lie below a file or a link."""
    folders = (top / each for each in target.relative_to(top).parents)
    return os.path.lexists(target) or any(
        each.is_symlink() or (each.exists() and not each.is_dir()) for each in folders
    )


def _conflict(versions: _Versions) -> str:
    base, child, parent = versions
    yours = f"CONFLICT. Your file was {'changed' if parent else 'deleted'} and stays so."
    if not child:
        return f"{yours} The sub-agent deleted it."
    if not (_is_text(base) and _is_text(child)):
        return f"{yours} The sub-agent's is binary or a link."
    hunks = unified_hunks(base.data if base else b"", child.data).decode(errors="replace")
    return f"{yours} Make the sub-agent's change yourself:\n{clip(hunks, _CONFLICT_CHARS)}"


def _renames(edits: dict[Path, Edit]) -> dict[Path, Path]:
    """Where each new file comes from that has the very content of a deleted one."""
    deleted = {edit.before: path for path, edit in edits.items() if not edit.after}
    added = ((path, edit.after) for path, edit in edits.items() if not edit.before)
    return {path: deleted.pop(state) for path, state in added if state in deleted}
