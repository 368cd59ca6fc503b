"""Where the worktrees of sub-agents lie, and which folders they were copied from."""

import os
from pathlib import Path
from typing import NamedTuple


class WorktreeFolder(NamedTuple):
    """The folder of one worktree. A sandbox shows only `tree` of it, and only to its sub-agent."""

    path: Path

    @property
    def tree(self) -> Path:
        return self.path / "tree"

    @property
    def base(self) -> Path:
        """Each file as it was copied, or last taken. What differs from it is the child's work."""
        return self.path / "base"

    @property
    def source(self) -> Path:
        """A link to the top of the folder that was copied. It is made last."""
        return self.path / "source"


def worktree_around(worktrees: Path, folder: Path) -> WorktreeFolder | None:
    """The worktree that holds a real folder, if one does. It blocks."""
    if worktrees.name not in folder.parts:
        return None
    real = Path(os.path.realpath(worktrees))
    found = next((WorktreeFolder(each) for each in folder.parents if each.parent == real), None)
    is_inside = found and folder.is_relative_to(found.tree) and found.source.is_symlink()
    return found if is_inside else None


def original_folder(worktrees: Path, folder: Path) -> Path:
    """The user's folder that a real one stands for, through any worktrees. It blocks."""
    seen = set()
    while (copy := worktree_around(worktrees, folder)) and copy not in seen:
        seen.add(copy)
        folder = copy.source.readlink() / folder.relative_to(copy.tree)
    return folder
