"""Works out what a sandbox hides, from the disk as it is now. It blocks.

No list names every place where a secret is kept. So the home's dot entries and the folders of
settings are closed, and only what work needs is shown of them. In the home's ordinary folders,
credentials are known by their names. Known stores are hidden wherever they lie.
"""

import functools
import os
import stat
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from turngate.exec import disk
from turngate.exec.disk import (
    is_within,
    lineage,
    listing,
    outward_links,
    read_settings,
    resolve,
    steps,
    until_changed,
)
from turngate.exec.hidden import credentials, needed
from turngate.exec.hidden.credentials import existing, named_by, places
from turngate.exec.hidden.git_copies import git_covers
from turngate.exec.hidden.hard_links import hard_links
from turngate.exec.hidden.home_files import (
    SKIPPED,
    covers_for,
    home_files,
    is_in_reach,
    is_settings,
)
from turngate.exec.hidden.key_files import is_key
from turngate.exec.hidden.local_settings import holds_login, may_be_settings
from turngate.exec.hidden.own_work import OwnWork
from turngate.exec.looks import look
from turngate.exec.read_only.shell_files import uses
from turngate.exec.repositories.git_settings import git_folders, kept_in, repository_around
from turngate.exec.sandbox.layout import Secrecy
from turngate.exec.tree_index import project_index
from turngate.user_home import user_home

_NEVER_MASKED = ("/proc", os.devnull)
_SETTINGS_HOMES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
_SHARED = ("/", "/tmp", "/usr", "/usr/bin", "/usr/sbin", "/dev")
"""Folders that an account may have for a home, though all programs need them."""
_LIBRARIES = ("lib", "lib64", "libexec")
_OF_A_PROJECT = (".git", ".agents", ".venv")
_NOTICE = b"The sandbox hides this file, which looks like a credential.\n"
"""What a project's key seems to hold. An unreadable file would stop `git diff` and `cp -r`."""
_holds_login = until_changed(holds_login)
_MOST_MOUNTED_ENTRIES = 300
"""Each costs a mount, and bubblewrap's time grows with the square of their number."""


@dataclass(frozen=True)
class Grounds:
    """The folders that the user gave to a sandbox. The first three have links resolved."""

    projects: list[str]
    """The workspace and the writable roots."""
    writable: list[str]
    exposed: set[str]
    """Where a command may have put a link, now or earlier."""
    codex_homes: Iterable[str]
    revealed: tuple[str, ...]
    own_work: OwnWork


class Hiding:
    """Builds one `Secrecy`: it closes the home, is told what else to show, and then finishes."""

    def __init__(self, grounds: Grounds, environ: Mapping[str, str]) -> None:
        self._grounds = grounds
        self._environ = environ
        self._real = functools.partial(resolve, folders={})
        self._homes = [self._real(home) for home in places("HOME", environ)]
        self._secrecy = Secrecy(visible={*grounds.projects, *grounds.writable}, homes=self._homes)
        # A variable or a link may lead to a folder that holds far more than it is taken for.
        self._too_wide = {above for each in (*_SHARED, *self._homes) for above in lineage(each)}
        self._too_wide.update(f"{home}/.local" for home in self._homes)
        self._searched: list[str] = []
        """Folders that are visible, though a tool may keep a login in them."""
        self._close_all()
        self._toolchains = existing(needed.TOOLCHAINS, environ)
        skipped = frozenset([*map(self._real, self._toolchains), *self._too_wide])
        self._home_files = [home_files(home, skipped) for home in {*self._homes} - {*_SHARED}]
        self._given = set(grounds.projects) - self._too_wide
        """What the user gave to work on, which the search of the home leaves alone."""
        self._trees = set(grounds.projects)
        """The projects, their repositories and the skills, which are searched at any depth."""
        self._in_skills: list[str] = []
        self._revealed: set[str] = set()

    def show(self, path: str) -> None:
        """Show what the user's own settings name, without the credentials directly in it."""
        real = self._follow(path)
        if real and real not in self._too_wide:
            is_tools = is_within(real, self._homes) and not is_within(real, self._grounds.projects)
            if is_tools or self._secrecy.hides(real):
                self._searched.append(real)
            self._secrecy.hidden.discard(real)
            self._secrecy.visible.add(real)

    def show_repository(self, root: str) -> str:
        """Show the repository that a workspace lies in, with its git folders, and return it."""
        repository = repository_around(root)
        if repository in self._too_wide:
            repository = root
        self._secrecy.visible.add(repository)
        self._trees.add(repository)
        # A command can write a `.git` anywhere but at the top of a root.
        if repository == root or not is_within(repository, self._grounds.writable):
            for folder in map(disk.realpath, git_folders(f"{repository}/.git")):
                borrowed = read_settings(f"{folder}/objects/info/alternates").splitlines()
                for path in (folder, *filter(os.path.isabs, borrowed)):
                    if self._secrecy.hides(path) and _is_git_storage(path):
                        self.show(path)
        return repository

    def show_toolchains(self, skill_roots: Iterable[str]) -> None:
        """Show toolchains, programs and skills."""
        environ = self._environ
        own = [
            f"{home}/{name}" for home in self._grounds.codex_homes for name in needed.IN_CODEX_HOME
        ]
        skills = [*existing(["$HOME/.agents/skills"], environ), *own, *skill_roots]
        paths = [*self._toolchains, *skills, sys.prefix, sys.base_prefix]
        for path in (*paths, *named_by(needed.TOOLCHAIN_VARIABLES, environ)):
            self.show(path)
        for link in [link for folder in skills for link in credentials.links_inside(folder)]:
            if disk.isfile(f"{link}/SKILL.md") or self._real(link).endswith(".md"):
                self.show(link)
                skills.append(link)
        for folder in filter(disk.isdir, set(map(self._real, skills)) - self._too_wide):
            if self._secrecy.shows(folder):
                self._trees.add(folder)
                self._in_skills += project_index(folder).look()
        folders = [*dict.fromkeys(filter(os.path.isabs, os.get_exec_path(environ)))]
        for folder in folders:
            self._show_programs(os.path.normpath(folder))
        targets = (path for each in folders for path in outward_links(each).items())
        for link, target in targets:
            if self._secrecy.hides(target) and (real := self._follow(link)):
                in_bin = os.path.dirname(real).endswith("/bin")
                self._show_programs(os.path.dirname(real) if in_bin else real)

    def finish(
        self,
        project_settings: list[str],
        *,
        keys: list[str],
        scripts: list[str],
        private: list[str],
    ) -> Secrecy:
        """Hide the stores and the server's own files, and scrub the files of settings.

        `keys` are the projects' files that may be keys.
        `scripts` are the user's start-up files, which is where `export` lines are kept.
        """
        secrecy = self._secrecy
        user_settings = credentials.user_settings(self._environ)
        self._show_what_is_named(user_settings)
        self._reveal()

        used = uses(scripts, self._environ, user_home(self._environ))
        found, settings = credentials.find_credentials(
            self._environ, used.named, self._searched, secrecy.shows
        )
        read = map(self._real, used.read)
        self._hide([*found, *filter(disk.isfile, filter(self._is_ordinary, read))])
        real_private = set(map(self._real, private))
        secrecy.names += private
        secrecy.hidden |= real_private
        secrecy.visible = {path for path in secrecy.visible if not is_within(path, real_private)}

        for real in filter(None, map(self._follow, user_settings)):
            if secrecy.hides(real) and not is_within(real, real_private):
                self._copy(real)
        for path in scripts:
            real = self._real(path)
            if self._is_ordinary(real) or is_within(real, self._grounds.projects):
                settings.append(path)
        settings += filter(is_settings, self._in_skills)
        for path in {*user_settings, *settings, *project_settings}:
            self._scrub(path)
        git_files = [*filter(_is_git_config, project_settings), *self._cover_in_homes()]
        self._cover_in_trees(keys)
        self._cover_copies(found, [file.removesuffix("/.git/config") for file in git_files])
        secrecy.is_credential = self._is_credential
        return secrecy

    def _show_what_is_named(self, user_settings: list[str]) -> None:
        """Show the certificates and caches that the user's files of settings name."""
        for file in user_settings:
            for path in credentials.needed_by(file, self._environ):
                if not self._is_exposed(self._real(file)):
                    self.show(path)

    def _reveal(self) -> None:
        """Show the paths of `sandbox_reveal`, but for turngate's own folders within them."""
        secrecy = self._secrecy
        for path in self._grounds.revealed:
            if real := self._follow(path):
                inside = {each for each in secrecy.hidden if is_within(each, [real])}
                secrecy.hidden -= inside.difference(map(self._real, self._grounds.codex_homes))
                secrecy.visible.add(real)
                self._revealed.add(real)

    def _cover_in_homes(self) -> list[str]:
        """Cover the credentials in the ordinary folders. Gives each `.git/config` found there."""
        git_files = []
        spared = self._trees.union(self._searched, self._revealed)
        for each in self._home_files:
            candidates = [*each.index.look()]
            of_git = [*filter(_is_git_config, candidates)]
            git_files += of_git
            candidates += [file for config in of_git for file in kept_in(os.path.dirname(config))]
            unsearched = (path for path in each.index.unsearched() if not is_within(path, spared))
            self._cover(each.home, {*candidates}, unsearched)
        return git_files

    def _cover_in_trees(self, keys: list[str]) -> None:
        """Cover the keys in the projects and skills."""
        keys = [path for path in {*keys, *self._in_skills} if not is_settings(path)]
        for tree in self._trees:
            own = (path for path in keys if is_within(path, [tree]))
            left_out = project_index(tree).unsearched()
            unsearched = (path for path in left_out if not is_within(path, self._revealed))
            self._cover(tree, own, unsearched)

    def _cover_copies(self, stores: list[str], repositories: list[str]) -> None:
        """Cover the hard links to credentials in the projects, and git's objects of them."""
        secrecy = self._secrecy
        inner = (f"{store}/{name}" for store in stores for name in listing(store).files)
        hidden = (path for path in (*stores, *inner) if secrecy.hides(self._real(path)))
        covered = dict.fromkeys(hidden, _NOTICE) | secrecy.scrubbed
        found: dict[str, bytes] = {}
        inside: dict[str, list[str]] = {top: [] for top in (*repositories, *self._trees)}
        for path in covered:
            for top in inside.keys() & lineage(path):
                inside[top].append(path)
        for top, paths in inside.items():
            is_given = top in self._trees or is_within(top, self._given)
            found |= git_covers(top, paths, is_worked_on=is_given)
        for tree in self._trees:
            for path, content in covered.items():
                found |= dict.fromkeys(hard_links(path, tree), content)
        for path, content in found.items():
            if secrecy.shows(path) and not is_within(path, self._revealed):
                secrecy.scrubbed.setdefault(path, content)
                secrecy.names.append(path)

    def _is_ordinary(self, real: str) -> bool:
        """Whether a path lies in the home's ordinary folders, and the user has not given it."""
        is_held = any(files.holds(real) for files in self._home_files)
        return is_held and not is_within(real, self._given | self._revealed)

    def _is_credential(self, real: str) -> bool:
        """Whether a file is a key of the user's or holds a login, but for a project's `.env`."""
        if is_settings(real):
            return self._is_ordinary(real) and self._scrubbed(real) is not None
        if (project := self._tree_of(real)) is None:
            return False
        shows = self._secrecy.shows
        if is_key(real, project):
            return not (self._grounds.own_work.includes(real) or credentials.is_in_git(real, shows))
        return (
            may_be_settings(real)
            and _holds_login(real)
            and not credentials.is_in_git(real, shows, or_changed=True)
            and self._scrubbed(real) is not None
        )

    def _scrubbed(self, real: str) -> bytes | None:
        """A file of settings without its secrets, if it has any that are new to the model."""
        clean = credentials.clean_settings(real)
        if not (clean and clean.had_secrets) or credentials.is_in_git(real, self._secrecy.shows):
            return None
        is_own = self._grounds.own_work.includes_secrets(real, clean.secrets)
        return None if is_own else clean.content

    def _tree_of(self, real: str) -> str | None:
        """The project or folder of skills in which a file is judged, or "" for the home, if any."""
        if self._is_ordinary(real):
            return ""
        for above in lineage(real):
            if above in self._trees and above not in self._homes:
                return None if is_within(real, self._revealed) else above
            if above in self._homes or os.path.basename(above) in SKIPPED:
                break
        return None

    def _cover(self, top: str, candidates: Iterable[str], unsearched: Iterable[str]) -> None:
        """Hide or scrub the credentials among these files, and hide what was not searched."""
        secrecy = self._secrecy
        found = set(filter(secrecy.shows, unsearched))
        for path in candidates:
            real = self._real(path)
            if real != path and is_settings(path) and self._is_ordinary(path):
                self._scrub(path)  # it is known by the link's name
            elif secrecy.shows(real) and self._is_credential(real) and is_in_reach(real):
                found.add(real)
        for path in covers_for(frozenset(found), top):
            is_mixed = is_settings(path) or (
                may_be_settings(path) and not is_key(path, self._tree_of(path) or "")
            )
            if is_mixed and (clean := credentials.clean_settings(path)):
                secrecy.scrubbed[path] = clean.content
            elif disk.isfile(path) and not self._is_ordinary(path):
                secrecy.scrubbed[path] = _NOTICE
            elif is_in_reach(path):
                secrecy.hidden.add(path)
            if is_within(path, self._grounds.writable):
                secrecy.names.append(path)

    def _close_all(self) -> None:
        grounds = self._grounds
        for home in self._homes:
            is_worked_on = home in grounds.writable or is_within(home, grounds.projects)
            self._close_in_part(home, is_worked_on)
        for variable in _SETTINGS_HOMES:
            for folder in map(self._real, places(variable, self._environ)):
                if self._is_given(folder):
                    self._searched += [f"{folder}/{name}" for name in listing(folder).folders]
                else:
                    self._close(folder)
        for folder in map(self._real, grounds.codex_homes):
            if folder in grounds.projects or is_within(folder, grounds.revealed):
                self._close_in_part(folder, is_worked_on=True)
            else:
                self._close(folder)
        self._close("/run")
        for root in grounds.projects:
            parent, name = os.path.split(root)
            if parent in self._secrecy.hidden and (name[:1] == "." or parent not in self._homes):
                self._searched.append(root)  # a tool's own folder, such as `~/.cargo`

    def _is_given(self, folder: str) -> bool:
        """Whether the user chose to have this folder worked on, other than with the whole home."""
        given = {*self._grounds.projects, *self._grounds.writable}
        nearest = (each for each in lineage(folder) if each in given or each in self._homes)
        return next(nearest, self._homes[0]) not in self._homes

    def _close(self, folder: str) -> None:
        if folder not in self._too_wide:
            self._secrecy.hidden.add(folder)
            self._too_wide.add(folder)

    def _close_in_part(self, folder: str, is_worked_on: bool) -> None:
        """Hide the dot entries of a folder, and show the others."""
        secrecy = self._secrecy
        entries = listing(folder)
        paths = {name: os.path.join(folder, name) for name in (*entries.folders, *entries.files)}
        kept = _OF_A_PROJECT if is_worked_on else ()
        shown = [path for name, path in paths.items() if name[0] != "." or name in kept]
        if folder in _SHARED or (is_worked_on and len(shown) > _MOST_MOUNTED_ENTRIES):
            secrecy.hidden |= {*paths.values()}.difference(shown, self._grounds.projects)
            return
        secrecy.hidden.add(folder)  # it is made anew, so that what is saved there later is missing
        shown = [path for path in shown if disk.isdir(path) or disk.isfile(path)]  # no dead mount
        if len(shown) > _MOST_MOUNTED_ENTRIES:
            shown = sorted(shown, key=_rank, reverse=True)[:_MOST_MOUNTED_ENTRIES]
        secrecy.visible.update(shown)
        for name in entries.links:
            if name[0] != ".":
                self._keep_links(f"{folder}/{name}")

    def _show_programs(self, folder: str) -> None:
        """Show a folder of programs, and the installation that it is the `bin` of."""
        real = self._follow(folder)
        if not real or real.startswith("/usr/"):
            return
        prefix, name = os.path.split(real)
        names = listing(prefix).names if name in ("bin", "sbin", "shims") else []
        libraries = [f"{prefix}/{each}" for each in _LIBRARIES if each in names]
        # A repository with a `bin` is somebody's project or dotfiles.
        for path in (prefix, real) if libraries and ".git" not in names else (real, *libraries):
            self.show(path)

    def _follow(self, path: str) -> str | None:
        """Where a path leads. None if nowhere, or if a command could have redirected it."""
        real = self._real(path)
        if not disk.exists(real):
            return None
        if real != path:
            if any(is_link and self._is_exposed(step) for step, is_link in steps(path)):
                return None
            self._keep_links(path)
        return real

    def _is_exposed(self, link: str) -> bool:
        for above in lineage(os.path.dirname(link)):
            if above in self._homes and link.startswith(f"{above}/."):
                return False  # read-only in any sandbox
            if above in self._grounds.exposed or above in self._secrecy.hidden:
                return above in self._grounds.exposed
        return False

    def _keep_links(self, path: str) -> None:
        links = (step for step, is_link in steps(path) if is_link)
        self._secrecy.links.update(links)

    def _hide(self, found: list[str]) -> None:
        secrecy = self._secrecy
        found = [path for path in dict.fromkeys(found) if self._real(path) not in self._too_wide]
        links = [link for store in found for link in credentials.links_inside(store)]
        in_use = {above for each in secrecy.visible for above in lineage(each)} | self._too_wide
        found += [each for each in links if disk.isfile(each) or self._real(each) not in in_use]
        for path in found:
            real = self._real(path)
            if is_within(path, self._grounds.revealed) or is_within(real, _NEVER_MASKED):
                continue
            if not secrecy.hides(real):
                secrecy.names.append(path)
            secrecy.hidden.add(real)

    def _copy(self, real: str) -> None:
        """Show a file of settings in a hidden folder, as a copy that later changes do not reach."""
        secrecy = self._secrecy
        if clean := credentials.clean_settings(real):
            secrecy.hidden.discard(real)
            secrecy.visible.add(real)
            (secrecy.scrubbed if clean.had_secrets else secrecy.copies)[real] = clean.content

    def _scrub(self, path: str) -> None:
        secrecy = self._secrecy
        real = self._real(path)
        if is_within(path, self._grounds.revealed) or not secrecy.shows(real):
            return
        if (content := self._scrubbed(real)) is not None:
            secrecy.scrubbed[real] = content
            secrecy.names.append(path)
        elif stat.S_ISFIFO(disk.mode_of(real)):
            secrecy.hidden.add(real)  # a password manager may serve `.env` through a pipe


@look
def _rank(path: str) -> tuple[bool, float, str]:
    """Sorts folders above files, and new above old."""
    try:
        status = os.stat(path)
    except OSError:
        return False, 0, path
    return stat.S_ISDIR(status.st_mode), status.st_mtime, path


def _is_git_config(path: str) -> bool:
    return path.endswith("/.git/config")


def _is_git_storage(folder: str) -> bool:
    return disk.exists(f"{folder}/HEAD") or disk.isdir(f"{folder}/pack")
