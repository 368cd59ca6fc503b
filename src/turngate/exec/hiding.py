"""Works out what a sandbox hides, from the disk as it is now. It blocks.

No list names every place where a secret is kept. So the home and the folders of settings are
closed, and only what work needs is shown of them. Known stores are hidden wherever they lie.
"""

import functools
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from turngate.exec import credentials, dependencies, needed
from turngate.exec.credentials import existing, named_by, places
from turngate.exec.disk import (
    is_within,
    lineage,
    listing,
    outward_links,
    read_settings,
    resolve,
    steps,
)
from turngate.exec.git_settings import git_folders
from turngate.exec.layout import Secrecy
from turngate.repository import find_root, is_repository

_NEVER_MASKED = ("/proc", os.devnull)
_SETTINGS_HOMES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
_SHARED = ("/", "/tmp", "/usr", "/usr/bin", "/usr/sbin", "/dev")
"""Folders that an account may have for a home, though all programs need them."""
_CATCH_ALLS = ("Desktop", "Documents", "Downloads")
"""Folders that a stray manifest does not turn into a package."""
_LIBRARIES = ("lib", "lib64", "libexec")
_OF_A_PROJECT = (".git", ".agents", ".venv")
_MOST_MOUNTED_ENTRIES = 300
"""Each costs a mount, and bubblewrap's time grows with the square of their number."""


@dataclass(frozen=True)
class Grounds:
    """The folders that the user gave to a sandbox. All but the last two have links resolved."""

    projects: list[str]
    """The workspace and the writable roots."""
    writable: list[str]
    exposed: set[str]
    """Where a command may have put a link, now or earlier."""
    codex_homes: Iterable[str]
    revealed: tuple[str, ...]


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

    def show(self, path: str) -> None:
        """Show what the user's own settings name, without the credentials directly in it."""
        real = self._follow(path)
        if real and real not in self._too_wide:
            is_tools = is_within(real, self._homes) and not is_within(real, self._grounds.projects)
            if is_tools or self._secrecy.hides(real):
                self._searched.append(real)
            self._secrecy.hidden.discard(real)
            self._secrecy.visible.add(real)

    def show_surroundings(self, root: str) -> list[str]:
        """Show a workspace's git folders. Returns the projects that it lies in, now shown too."""
        repository = str(find_root(Path(root)))
        if repository in self._too_wide:
            repository = root
        around = [self._show_package(root), repository]
        self._secrecy.visible.add(repository)
        # A command can write a `.git` anywhere but at the top of a root.
        if repository == root or not is_within(repository, self._grounds.writable):
            for folder in map(os.path.realpath, git_folders(f"{repository}/.git")):
                borrowed = read_settings(f"{folder}/objects/info/alternates").splitlines()
                for path in (folder, *filter(os.path.isabs, borrowed)):
                    if self._secrecy.hides(path) and _is_git_storage(path):
                        self.show(path)
        return [each for each in around if each]

    def show_dependency(self, path: str) -> str | None:
        """Show what a link or a manifest needs. If that is a package, return its folder."""
        real = self._real(path)
        if not self._secrecy.hides(real) or not os.path.exists(real):
            return None
        found = dependencies.interpreter_or_instructions(real)
        package = None if found else self._show_package(real)
        if found:
            self.show(found)
        if not self._secrecy.hides(real):
            self._keep_links(path)
        return package

    def show_toolchains(self, more: Iterable[str]) -> list[str]:
        """Show toolchains, programs and skills. Returns what those may depend on."""
        environ = self._environ
        own = [
            f"{home}/{name}" for home in self._grounds.codex_homes for name in needed.IN_CODEX_HOME
        ]
        skills = [*existing(["$HOME/.agents/skills"], environ), *own, *more]
        paths = [*existing(needed.TOOLCHAINS, environ), *skills, sys.prefix, sys.base_prefix]
        for path in (*paths, *named_by(needed.TOOLCHAIN_VARIABLES, environ)):
            self.show(path)
        linked = [link for folder in skills for link in credentials.links_inside(folder)]
        folders = [*dict.fromkeys(filter(os.path.isabs, os.get_exec_path(environ)))]
        for folder in folders:
            self._show_programs(os.path.normpath(folder))
        targets = (path for each in folders for path in outward_links(each).items())
        for link, target in targets:
            if self._secrecy.hides(target) and (real := self._follow(link)):
                in_bin = os.path.dirname(real).endswith("/bin")
                self._show_programs(os.path.dirname(real) if in_bin else real)
        prefixes = (os.path.dirname(each) for each in folders if each.endswith("/bin"))
        return linked + [path for each in prefixes for path in dependencies.editable_installs(each)]

    def finish(self, project_settings: Iterable[str], private: list[str]) -> Secrecy:
        """Hide the stores and the server's own files, and scrub the files of settings."""
        secrecy = self._secrecy
        user_settings = credentials.user_settings(self._environ)
        for file in user_settings:
            for path in credentials.needed_by(file, self._environ):
                if not self._is_exposed(self._real(file)):
                    self.show(path)
        for path in self._grounds.revealed:
            if real := self._follow(path):
                inside = {each for each in secrecy.hidden if is_within(each, [real])}
                secrecy.hidden -= inside.difference(map(self._real, self._grounds.codex_homes))
                secrecy.visible.add(real)

        found, settings = credentials.find_credentials(self._environ, self._searched, secrecy.shows)
        self._hide(found)
        real_private = set(map(self._real, private))
        secrecy.names += private
        secrecy.hidden |= real_private
        secrecy.visible = {path for path in secrecy.visible if not is_within(path, real_private)}

        for real in filter(None, map(self._follow, user_settings)):
            if secrecy.hides(real) and not is_within(real, real_private):
                self._copy(real)
        for path in {*user_settings, *settings, *project_settings}:
            self._scrub(path)
        return secrecy

    def _close_all(self) -> None:
        grounds = self._grounds
        for home in self._homes:
            if home in (*grounds.writable, *_SHARED) or is_within(home, grounds.projects):
                self._close_in_part(home)
                ordinary = (name for name in listing(home).folders if name[0] != ".")
                self._searched += [f"{home}/{name}" for name in ordinary if home not in _SHARED]
            else:
                self._secrecy.hidden.add(home)
        for variable in _SETTINGS_HOMES:
            for folder in map(self._real, places(variable, self._environ)):
                if self._is_given(folder):
                    self._searched += [f"{folder}/{name}" for name in listing(folder).folders]
                else:
                    self._close(folder)
        for folder in map(self._real, grounds.codex_homes):
            if folder in grounds.projects or is_within(folder, grounds.revealed):
                self._close_in_part(folder)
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

    def _close_in_part(self, folder: str) -> None:
        """Hide only the dot entries of a folder that is itself to be worked on."""
        secrecy = self._secrecy
        entries = listing(folder)
        names = [*entries.folders, *entries.files]
        shown = {name for name in names if name[0] != "." or name in _OF_A_PROJECT}
        if folder in _SHARED or len(shown) > _MOST_MOUNTED_ENTRIES:
            paths = {os.path.join(folder, name) for name in names if name not in shown}
            secrecy.hidden |= paths.difference(self._grounds.projects)
        else:  # it is made anew, so that what is saved there later does not show
            secrecy.hidden.add(folder)
            secrecy.visible.update(f"{folder}/{name}" for name in shown)
            for name in entries.links:
                if name[0] != ".":
                    self._keep_links(f"{folder}/{name}")

    def _show_package(self, path: str) -> str | None:
        """Show the outermost package around a path in the home, but none beyond its repository."""
        package = None
        for above in lineage(path):
            if above in self._too_wide or os.path.basename(above) in _CATCH_ALLS:
                break
            is_outside = above != path or above not in self._grounds.projects
            if is_outside and not self._secrecy.is_personal(above):
                break
            package = above if dependencies.is_package(above) else package
            if is_repository(Path(above)):
                break
        if package and self._secrecy.hides(package):
            self.show(package)
        return package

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
        if not os.path.exists(real):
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
        found += [each for each in links if os.path.isfile(each) or self._real(each) not in in_use]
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
        clean = credentials.clean_settings(real)
        if clean and clean.had_secrets and not credentials.is_in_git(real, secrecy.shows):
            secrecy.scrubbed[real] = clean.content
            secrecy.names.append(path)


def _is_git_storage(folder: str) -> bool:
    return os.path.exists(f"{folder}/HEAD") or os.path.isdir(f"{folder}/pack")
