"""The project around a folder, and what the user has decided about it. It blocks.

A `.codex` loads only if its own folder is trusted, or is a worktree of one that is. Those are the
folders that the sandbox protects. But a command that is older than a worktree can write there, so a
worktree's files give rights only as git or the main checkout has them.
"""

import os
from functools import partial
from pathlib import Path

from turngate.config.document import read_file
from turngate.config.looks import Look
from turngate.config.settings import Discovery, Trust
from turngate.repository import find_root, is_repository, is_tracked, main_checkout


class Project:
    """The root and the trust that apply in `cwd`, which is a real path.

    `copy` is the top of a sub-agent's worktree, if `cwd` is the folder that it stands for.
    """

    def __init__(
        self, cwd: Path, discovery: Discovery, look: Look, copy: Path | None = None
    ) -> None:
        self.root = look(partial(find_root, markers=discovery.project_root_markers), cwd)
        self.working_root = copy or self.root
        """The root of the files that a thread works on."""
        self.is_repository = look(is_repository, self.root)
        way_down = [*reversed(cwd.parents), cwd]
        self.folders = way_down[way_down.index(self.root) :]
        """The folders from the root down to `cwd`."""
        self.enclosing: list[Path] = []
        """The trusted projects whose restrictions reach into this one, outermost first."""
        self._checkout: Path | None = None
        self._levels = _trust_levels(discovery)
        if self._levels and self.root not in self._levels:
            self._inherit(look(main_checkout, self.root))
        self.trust = self._nearest_level(self.folders)

    def is_trusted(self, folder: Path) -> bool:
        """Whether the user has agreed to this very folder's `.codex`."""
        return self._levels.get(folder) == "trusted"

    def vouches_for(self, file: Path, content: bytes) -> bool:
        """Whether a file of settings in force may give rights, with the content that was read."""
        if not (self._checkout and file.is_relative_to(self.root / ".codex")):
            return True
        original = self._checkout / file.relative_to(self.root)
        is_copy = original.is_file() and read_file(original) == content
        return is_copy or is_tracked(self._checkout, self.root, file, content=content)

    def _inherit(self, checkout: Path | None) -> None:
        """Decide for a root with no entry. `checkout` is its repository's, if it is a worktree."""
        above = list(self.root.parents[::-1])
        if checkout and checkout in self._levels:
            self._levels[self.root] = self._levels[checkout]
            self._checkout = checkout
        elif self._nearest_level(above) == "untrusted":
            self._levels[self.root] = "untrusted"
        around = dict.fromkeys([*above, checkout] if checkout else above)
        self.enclosing = list(filter(self.is_trusted, around))

    def _nearest_level(self, folders: list[Path]) -> Trust | None:
        return next(filter(None, map(self._levels.get, reversed(folders))), None)


def _trust_levels(discovery: Discovery) -> dict[Path, Trust]:
    """The user's decisions by real path. Of two for one folder, `untrusted` wins."""
    levels: dict[Path, Trust] = {}
    for path, level in discovery.trust_levels.items():
        real = Path(os.path.realpath(path))
        if levels.get(real) != "untrusted":
            levels[real] = level
    return levels
