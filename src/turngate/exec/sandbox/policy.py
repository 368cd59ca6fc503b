"""What a sandboxed command may touch: a policy, and how it applies to the disk as it is now."""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from turngate.exec import disk
from turngate.exec.disk import is_within, lineage, matching, steps
from turngate.exec.hidden.hard_links import hard_links
from turngate.exec.hidden.hiding import Grounds, Hiding
from turngate.exec.hidden.own_work import OwnWork
from turngate.exec.hidden.stores import is_login_file
from turngate.exec.looks import Remembered, look
from turngate.exec.outside.programs import Programs
from turngate.exec.read_only.named_code import named_code
from turngate.exec.read_only.own_code import install_paths, pin_imports
from turngate.exec.read_only.protected import (
    Protected,
    dotfile_repositories,
    home_paths,
    links_in,
    repository_paths,
    settings_of_installed_tools,
    start_up_paths,
    tool_settings,
)
from turngate.exec.repositories.git_settings import has_repository
from turngate.exec.sandbox.layout import Layout, Secrecy, honest_roots
from turngate.exec.sandbox.path_rules import PathRules
from turngate.exec.tree_index import PROTECTED_NAMES, project_index
from turngate.filesystem import here
from turngate.network.rules import NetworkRules
from turngate.protocol.permissions import NO_WRITES, NamedProfile, PathRule
from turngate.repository import worktrees
from turngate.user_home import user_home


class SandboxUnavailableError(Exception):
    """Bubblewrap is missing or cannot work here. The message says what to do."""


@dataclass(frozen=True)
class Sandbox:
    """The limits of a command. Its methods look at the disk, so they block."""

    network: bool = False
    network_rules: NetworkRules = field(default_factory=NetworkRules)
    workspace_roots: tuple[str, ...] = ()
    writable_roots: tuple[str, ...] = ()
    scratch: tuple[str, ...] = ()
    """Folders that are writable too, but have no protected names."""
    rules: tuple[PathRule, ...] = ()
    """The rules for single paths, from a permission profile, the administrator or a grant."""
    read_only: tuple[str, ...] = ()
    private: tuple[str, ...] = ()
    """The server's own secrets. The last name of a path may be a pattern that starts with `*`."""
    revealed: tuple[str, ...] = ()
    """The paths that the user lets through, although they hold credentials."""
    skill_roots: tuple[str, ...] = ()
    """The folders of skills that a client has added, which may lie in a hidden one."""
    other_projects: tuple[str, ...] = ()
    """Projects whose protected names stay read-only if they lie in a writable folder."""
    trusted_projects: tuple[str, ...] = ()
    """Projects whose settings the server loads. No command may change or create those."""
    commands: tuple[str, ...] = ()
    """The user's hooks, MCP servers and auth commands. The code that they name is read-only."""
    environ: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """The server's variables, which say where the user's files are."""
    own_work: OwnWork = field(default_factory=OwnWork, repr=False, compare=False)
    is_on_disk: bool = True
    """False if the paths are those of a host's own environment, which only their names tell of."""

    @property
    def has_hosts_network(self) -> bool:
        """Whether a command shares the host's network, with no proxy in between."""
        return self.network and not self.network_rules.filters

    def may_read(self, real_path: Path) -> bool:
        """Whether a command could read this file as it is. For many paths, ask one `layout`."""
        return self.layout().may_read(real_path)

    @property
    def has_denials(self) -> bool:
        """Whether a rule keeps a path from the model, so that no command may leave the sandbox."""
        return any(rule.access == "deny" for rule in self.rules)

    @property
    def can_write(self) -> bool:
        """Whether a command can change any of the user's folders."""
        has_roots = bool(self.writable_roots) or any(rule.access == "write" for rule in self.rules)
        return has_roots and NO_WRITES not in self.rules

    def under(self, profile: NamedProfile | None, *more: PathRule) -> "Sandbox":
        """This sandbox with more rules. Those of a profile replace its writable roots."""
        if not profile:
            return replace(self, rules=more)
        hosts = NetworkRules(
            profile.allowed_hosts, profile.denied_hosts, unix_sockets=profile.unix_sockets
        )
        return replace(self, writable_roots=(), rules=(*profile.rules, *more), network_rules=hosts)

    def layout(self) -> Layout:
        """The rules for the disk as it is now."""
        kept = _kept_layouts(self, tuple(self.environ.items()), self.own_work, here.filesystem)
        layout = kept.get(self.fresh_layout).renewed()
        if self.is_on_disk and not here.filesystem.is_enclosed:  # where no import path is writable
            pin_imports(layout.roots)
        return layout

    def fresh_layout(self) -> Layout:
        """As `layout`, but worked out anew. It may learn of the disk only through looks."""
        if not self.rules:
            return self._layout(None)
        rules = PathRules(self.rules, [*self.writable_roots, *self.scratch])
        writable = rules.paths_with("write")
        projects = {*self.writable_roots, *(rule.path for rule in self.rules)}
        return replace(
            self,
            writable_roots=tuple(path for path in writable if path in projects),
            scratch=tuple(path for path in writable if path in self.scratch),
        )._layout(rules)

    def _layout(self, rules: PathRules | None) -> Layout:
        writable = [*self.writable_roots, *self.scratch]
        if not self.is_on_disk:
            return Layout(writable, {}, Secrecy())
        roots = honest_roots(writable, writable)
        projects = honest_roots({*self.workspace_roots, *self.writable_roots}, writable)
        trusted = self._trusted_folders() if roots else []
        in_reach = [
            each for each in trusted if any(is_within(step, roots) for step, _ in steps(each))
        ]
        found = self._search_all(projects, roots, (*self.other_projects, *in_reach))
        found.update(f"{project}/.codex" for project in trusted)  # a link in it may lead here
        protected, settings, keys = self._sort_out(filter(disk.lexists, found))
        for root in projects:
            protected |= tool_settings(root)

        start_up = start_up_paths(self.environ, projects)
        outside = (self._run_outside(roots) | start_up if roots else {}) | protected
        for root in projects:
            outside |= {link: True for path in start_up for link in hard_links(path, root)}
        outside |= dict.fromkeys(links_in([*self.read_only, *protected]), False)
        # A root that something leads to is still what the user chose to have written.
        protected = {path: kind for path, kind in outside.items() if not _is_root(path, roots)}
        protected |= dict.fromkeys([*self.read_only, *dotfile_repositories(self.environ)], False)
        protected |= dict.fromkeys(Programs(self.environ).protected(roots), False)
        names = (*PROTECTED_NAMES, *settings_of_installed_tools(self.environ))
        for root in (*filter(disk.isdir, self.writable_roots), *in_reach):
            protected |= dict.fromkeys((f"{root}/{name}" for name in names), False)
        for top in filter(has_repository, self.writable_roots):
            protected[f"{top}/.gitmodules"] = False  # git minds an empty folder less than a file
        readable = rules.paths_with("read") if rules else []
        secrecy = self._secrecy(
            projects, roots, settings, keys=keys, start_up=start_up, readable=readable
        )
        if rules:
            rules.hide_denied(secrecy)
            closed = [*rules.not_writable(), *self._refused_grants([*outside, *protected])]
            protected = dict.fromkeys(closed, False) | protected
        return Layout(roots, protected, secrecy)

    def _refused_grants(self, protected: list[str]) -> Iterator[str]:
        """The granted paths that lie in what is protected. Only settings can make those roots."""
        guarded = set(map(disk.realpath, protected))
        workspace = set(map(disk.realpath, self.workspace_roots))
        dot_entry = f"{disk.realpath(user_home(self.environ))}/."
        for rule in self.rules:
            if rule.kind == "grant" and rule.access == "write":
                way_up = takewhile(lambda each: each not in workspace, lineage(rule.path))
                if any(each in guarded or each.startswith(dot_entry) for each in way_up):
                    yield rule.path

    def _search_all(self, projects: list[str], roots: list[str], others: Iterable[str]) -> set[str]:
        """What may need care in and above the projects, and in `others` that lie in a root."""
        found = {path for root in projects for path in self._search(root)}
        found.update(f"{above}/.git" for root in projects for above in lineage(root))
        for project in (each for each in others if is_within(disk.realpath(each), roots)):
            found.update(f"{project}/{name}" for name in PROTECTED_NAMES)
            if project not in roots and not is_within(project, projects):  # as in /tmp
                found.update(each for each in self._search(project) if each.endswith("/.git"))
        return found

    def _search(self, project: str) -> list[str]:
        """What needs care in a project, but for the repositories that commands have made in it."""
        is_own = self.own_work.includes_repository
        found = project_index(project).look()
        return [path for path in found if path == f"{project}/.git" or not is_own(path)]

    def _trusted_folders(self) -> list[str]:
        """The trusted projects and their worktrees, whether or not they still exist."""
        trees = (tree for each in self.trusted_projects for tree in _worktrees(each))
        return [*self.trusted_projects, *trees]

    def _sort_out(self, found: Iterable[str]) -> tuple[Protected, list[str], list[str]]:
        """Of what was found in projects: what is to be read-only, settings, and possible keys."""
        protected: Protected = {}
        settings = []
        keys = []
        for path in found:
            name = os.path.basename(path)
            if name in (".codex", ".agents"):
                protected[path] = False
                settings.append(f"{path}/config.toml")
            elif is_login_file(name):
                settings.append(path)
            elif name != ".git" and not disk.isdir(path):
                keys.append(path)
            else:
                obeyed, git_files = repository_paths(path, self.environ)
                protected |= obeyed
                settings += git_files
        return protected, settings, keys

    def _run_outside(self, roots: list[str]) -> Protected:
        """What the server and the user's own programs load, wherever the workspace is."""
        home = user_home(self.environ)
        paths = [*install_paths(), *named_code(self.commands, self.environ, home)]
        paths += home_paths(self.environ, roots, self.writable_roots)
        return dict.fromkeys(paths, False)

    def _secrecy(
        self,
        projects: list[str],
        roots: list[str],
        settings: list[str],
        *,
        keys: list[str],
        start_up: Protected,
        readable: list[str],
    ) -> Secrecy:
        """What is hidden, given the settings and possible keys that were found in the projects."""
        others = map(disk.realpath, (*self.other_projects, *self.trusted_projects))
        grounds = Grounds(
            projects=projects,
            writable=roots,
            exposed={*projects, *roots, *others} - {"/"},
            codex_homes=self.read_only,
            revealed=self.revealed,
            own_work=self.own_work,
        )
        hiding = Hiding(grounds, self.environ)
        hiding.show_toolchains(self.skill_roots)
        for path in readable:
            hiding.show(path)
        for repository in {*map(hiding.show_repository, projects)}.difference(projects):
            _, more_settings, more_keys = self._sort_out(project_index(repository).look())
            settings = settings + more_settings
            keys = keys + more_keys
        scripts = [path for path, is_file in start_up.items() if is_file]
        private = [name for path in self.private for name in _matching(path)]
        return hiding.finish(settings, keys=keys, scripts=scripts, private=private)


def _is_root(path: str, roots: list[str]) -> bool:
    """Whether a path leads to one of the roots, by whatever name."""
    return disk.exists(path) and _has_identity(path, frozenset(map(disk.identity, roots)))


@look  # so that a placeholder that is made anew, with another inode, is no change
def _has_identity(path: str, identities: frozenset[object]) -> bool:
    return disk.identity(path) in identities


def _matching(path: str) -> list[str]:
    folder, name = os.path.split(path)
    return matching(folder, name) if name.startswith("*") else [path]


@functools.lru_cache(16)
def _kept_layouts(*_all_but_the_disk: object) -> Remembered[Layout]:
    return Remembered()


@look
def _worktrees(checkout: str) -> list[str]:
    return [*map(str, worktrees(Path(checkout)))]
