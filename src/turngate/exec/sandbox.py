"""What a sandboxed command may touch: a policy, and how it applies to the disk as it is now."""

import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from turngate.exec.credentials import (
    find_credentials,
    links_inside,
    matching,
    scrubbed,
    user_home,
)
from turngate.exec.disk import in_real_folder, is_within, lineage, resolve, steps
from turngate.exec.git_settings import git_folders, runs_programs
from turngate.exec.layout import Layout, Secrecy, honest_roots
from turngate.exec.named_code import named_code
from turngate.exec.own_code import install_paths, pin_imports
from turngate.exec.programs import Programs
from turngate.exec.protected import (
    Protected,
    home_paths,
    links_in,
    repository_paths,
    start_up_paths,
)
from turngate.exec.stores import PROJECT_SETTINGS
from turngate.exec.tree_index import PROTECTED_NAMES, TreeIndex
from turngate.repository import is_repository, worktrees

_NEVER_MASKED = ("/proc", os.devnull)
_index_of = functools.lru_cache(32)(TreeIndex)


class SandboxUnavailableError(Exception):
    """Bubblewrap is missing or cannot work here. The message says what to do."""


@dataclass(frozen=True)
class Sandbox:
    """The limits of a command. Its methods look at the disk, so they block."""

    network: bool = False
    workspace_roots: tuple[str, ...] = ()
    writable_roots: tuple[str, ...] = ()
    scratch: tuple[str, ...] = ()
    """Folders that are writable too, but have no protected names."""
    read_only: tuple[str, ...] = ()
    private: tuple[str, ...] = ()
    """The server's own secrets. The last name of a path may be a pattern that starts with `*`."""
    revealed: tuple[str, ...] = ()
    """The paths that the user lets through, although they hold credentials."""
    other_projects: tuple[str, ...] = ()
    """Projects whose protected names stay read-only if they lie in a writable folder."""
    trusted_projects: tuple[str, ...] = ()
    """Projects whose settings the server loads. No command may change or create those."""
    commands: tuple[str, ...] = ()
    """The user's hooks, MCP servers and auth commands. The code that they name is read-only."""
    environ: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """The server's variables, which say where the user's files are."""

    def may_read(self, real_path: Path) -> bool:
        """Whether a command could read this file as it is. For many paths, ask one `layout`."""
        return self._secrecy(self._settings_near(str(real_path))).may_read(real_path)

    def layout(self) -> Layout:
        """The rules for the disk as it is now."""
        writable = [*self.writable_roots, *self.scratch]
        roots = honest_roots(writable, writable)
        pin_imports(roots)
        projects = honest_roots({*self.workspace_roots, *self.writable_roots}, writable)
        found = {path for root in projects for path in _index_of(root).look()}
        found.update(f"{above}/.git" for root in projects for above in lineage(root))
        trusted = self._trusted_folders() if roots else []
        found.update(f"{project}/.codex" for project in trusted)  # a link in it may lead here
        in_reach = [
            each for each in trusted if any(is_within(step, roots) for step, _ in steps(each))
        ]
        others = (*self.other_projects, *in_reach)
        exposed = (each for each in others if is_within(os.path.realpath(each), roots))
        found.update(f"{project}/{name}" for project in exposed for name in PROTECTED_NAMES)
        protected, settings = self._sort_out(filter(os.path.lexists, found))

        outside = (self._run_outside(roots) if roots else {}) | protected
        outside |= dict.fromkeys(links_in([*self.read_only, *protected]), False)
        # A root that something leads to is still what the user chose to have written.
        root_ids = set(map(_identity, roots))
        protected = {
            path: kind for path, kind in outside.items() if _identity(path) not in root_ids
        }
        protected |= dict.fromkeys(self.read_only, False)
        protected |= dict.fromkeys(Programs(self.environ).protected(roots), False)
        for root in (*filter(os.path.isdir, self.writable_roots), *in_reach):
            protected |= dict.fromkeys((f"{root}/{name}" for name in PROTECTED_NAMES), False)
        for top in filter(is_repository, map(Path, self.writable_roots)):
            protected[f"{top}/.gitmodules"] = False  # git minds an empty folder less than a file
        return Layout(roots, protected, self._secrecy(settings))

    def repositories_with_programs(self) -> list[str]:
        """The nested repositories whose own settings or hooks would make git run something.

        A command can create one, and git enters it once it has been added to the outer one.
        """
        found = []
        for root in map(os.path.realpath, self.workspace_roots):
            outer = [f"{above.rstrip('/')}/.git" for above in lineage(root)]
            if not any(is_repository(Path(each).parent) for each in outer):
                continue
            for path in _index_of(root).look():
                if path.endswith("/.git") and path not in outer:
                    folders = map(os.path.realpath, git_folders(path))
                    if any(not is_within(each, outer) and runs_programs(each) for each in folders):
                        found.append(os.path.dirname(path))
        return sorted(found)

    def _trusted_folders(self) -> list[str]:
        """The trusted projects and their worktrees, whether or not they still exist."""
        trees = (str(tree) for each in self.trusted_projects for tree in worktrees(Path(each)))
        return [*self.trusted_projects, *trees]

    def _sort_out(self, found: Iterable[str]) -> tuple[Protected, list[str]]:
        """Of what was found in projects: all that is to be read-only, and the files of settings."""
        protected: Protected = {}
        settings = []
        for path in found:
            name = os.path.basename(path)
            if name in PROJECT_SETTINGS:
                settings.append(path)
            elif name in (".codex", ".agents"):
                protected[path] = False
                settings.append(f"{path}/config.toml")
            else:
                obeyed, git_files = repository_paths(path, self.environ)
                protected |= obeyed
                settings += git_files
        return protected, settings

    def _settings_near(self, path: str) -> list[str]:
        """The projects' files of settings that could be this one, found without a walk."""
        above = [*lineage(path), *(each for root in self.workspace_roots for each in lineage(root))]
        found = {f"{folder}/{name}" for folder in above for name in (".git", ".codex")}
        if os.path.basename(path) in PROJECT_SETTINGS:
            found.add(path)
        return self._sort_out(filter(os.path.lexists, found))[1]

    def _run_outside(self, roots: list[str]) -> Protected:
        """What the server and the user's own programs load, wherever the workspace is."""
        home = user_home(self.environ)
        paths = [*install_paths(), *named_code(self.commands, self.environ, home)]
        paths += home_paths(self.environ, roots, self.writable_roots)
        return dict.fromkeys(paths, False) | start_up_paths(self.environ)

    def _secrecy(self, project_settings: list[str]) -> Secrecy:
        stores, settings = find_credentials(self.environ)
        writable = [*self.writable_roots, *self.scratch]
        roots = honest_roots({*self.workspace_roots, *writable}, writable)
        # A variable or a link may lead to a folder that holds far more than credentials.
        homes = [os.path.realpath(user_home(self.environ)), *self.scratch, "/tmp", "/usr/bin"]
        too_wide = {above for folder in homes for above in lineage(folder)}

        real = functools.partial(resolve, folders={})
        secrecy = Secrecy(visible=set(roots))
        stores = [path for path in dict.fromkeys(stores) if real(path) not in too_wide]
        links = [link for store in stores for link in links_inside(store)]
        programs = [
            os.path.normpath(each) for each in os.get_exec_path(self.environ) if each[:1] == "/"
        ]
        too_wide.update(above for each in (*roots, *programs) for above in lineage(real(each)))
        stores += [link for link in links if real(link) not in too_wide]
        for path in stores:
            if not is_within(path, self.revealed) and not is_within(real(path), _NEVER_MASKED):
                secrecy.hidden.add(real(path))
                secrecy.names.append(path)
        secrecy.visible.update(map(in_real_folder, self.revealed))
        # Such as `~/.docker/bin`, or a version manager's folder in `$XDG_RUNTIME_DIR`.
        secrecy.visible.update(each for each in programs if secrecy.hides(os.path.dirname(each)))

        private = [name for path in self.private for name in _matching(path)]
        secrecy.names += private
        real_private = set(map(real, private))
        secrecy.hidden |= real_private
        secrecy.visible = {path for path in secrecy.visible if not is_within(path, real_private)}

        for path in {*settings, *project_settings}:
            if is_within(path, self.revealed) or not secrecy.shows(target := real(path)):
                continue
            if (content := scrubbed(target)) is not None:
                secrecy.scrubbed[target] = content
                secrecy.names.append(path)
        return secrecy


def _matching(path: str) -> list[str]:
    folder, name = os.path.split(path)
    return matching(folder, name) if name.startswith("*") else [path]


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
