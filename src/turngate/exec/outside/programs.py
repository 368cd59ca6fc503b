"""Chooses programs for use outside the sandbox, so that a planted one stands in for no other."""

import os
import shutil
from collections.abc import Collection, Mapping
from typing import Literal

from turngate.exec import disk
from turngate.exec.disk import is_within, lineage, listing, matching, read_settings, until_changed
from turngate.exec.hidden.credentials import places
from turngate.exec.repositories.git_settings import has_repository
from turngate.regex import lazy_regex
from turngate.user_home import user_home

Search = Literal["installed", "safe", "keep python", "as given"]

_SYSTEM_FOLDERS = ("/usr/bin", "/bin")
_TEMPORARY = ("/tmp",)
_SAFE_TMP = "/var/tmp"
_PYTHON = lazy_regex(r"(?:python|pip|pydoc|activate)[\d.]*")
_PROJECT_NAMES = frozenset([".venv", "node_modules"])
_MODULE_PATHS = ("PYTHONPATH", "NODE_PATH")


class Programs:
    """Sorts the folders of a `PATH` into two kinds, by signs that no command can forge.

    An exposed folder is a project's or a temporary one, where a sandboxed command may have
    written. Every other is read-only in each sandbox.
    """

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._home = user_home(environ)

    def find(self, name: str) -> str | None:
        """A program for the server's own use: the system's first, and never an exposed one."""
        folders = os.get_exec_path(self._environ)
        for folder in sorted(folders, key=lambda each: each not in _SYSTEM_FOLDERS):
            found = shutil.which(name, path=folder)
            if found and folder in _SYSTEM_FOLDERS:
                return found
            if found and not self._is_exposed(folder):
                real = disk.realpath(found)
                # `npm install -g` links to this folder, which `protected` covers.
                packages = f"{os.path.dirname(disk.realpath(folder))}/lib/node_modules"
                if is_within(real, [packages]) or not self._is_exposed(real):
                    return found
        return None

    def protected(self, roots: Collection[str]) -> list[str]:
        """The folders that a sandbox with these roots must not write, and their libraries."""
        found = []
        for folder in filter(os.path.isabs, os.get_exec_path(self._environ)):
            real = disk.realpath(folder)
            # A command can make and remove a repository below a root, so that one proves nothing.
            root = next((each for each in lineage(real) if each in roots), None)
            if root and not self._is_exposed(folder, repository_above=root):
                prefix = os.path.dirname(real)
                found += matching(prefix, "pyvenv.cfg") + matching(f"{prefix}/lib", "python*")
                found += matching(f"{prefix}/lib", "node_modules")
                found.append(folder)
            elif real != folder and not self._is_exposed(folder):
                found.append(folder)  # a link on the way to it may lie in a root
        return found

    def safe_environment(self, env: Mapping[str, str], cwd: str, search: Search) -> dict[str, str]:
        """The variables for a command outside the sandbox. `Command.search` explains the choice."""
        safe = dict(env)
        if search == "installed":
            for name in {"PATH", *_MODULE_PATHS}.intersection(env, self._environ):
                safe[name] = self._without_exposed(name, env[name], cwd)
            if "PATH" in safe:  # an empty entry means the current folder
                entries = [*filter(None, safe["PATH"].split(os.pathsep))]
                safe["PATH"] = os.pathsep.join(entries or _SYSTEM_FOLDERS)
            # Commands can write the usual one, where tools keep caches of code and tests use git.
            if env.get("TMPDIR") == self._environ.get("TMPDIR") and disk.access(_SAFE_TMP, os.W_OK):
                safe["TMPDIR"] = _SAFE_TMP
        if "PATH" in env:
            safe["PATH"] = self._exposed_last(safe["PATH"], cwd, search == "keep python")
        if "LD_LIBRARY_PATH" in env:  # a stray `:` in it means the current folder
            folders = filter(os.path.isabs, env["LD_LIBRARY_PATH"].split(os.pathsep))
            safe["LD_LIBRARY_PATH"] = os.pathsep.join(folders)
        return safe

    def _without_exposed(self, name: str, value: str, cwd: str) -> str:
        """A list of folders, less the exposed ones that it has from the server's own variable."""
        inherited = self._environ[name].split(os.pathsep)
        unwanted = set(filter(self._is_exposed, inherited))
        if name in _MODULE_PATHS:  # the sandbox does not protect these
            workspace = [disk.realpath(cwd)]
            unwanted.update(each for each in inherited if is_within(disk.realpath(each), workspace))
        kept = [folder for folder in value.split(os.pathsep) if folder not in unwanted]
        return os.pathsep.join(kept or _SYSTEM_FOLDERS * (name == "PATH"))  # empty means `.`

    def _exposed_last(self, path: str, cwd: str, keep_python: bool) -> str:
        """The PATH with its exposed folders last.

        With `keep_python`, one keeps its place if it hides only Python and its tools, as an active
        virtual environment does. Otherwise `pip install` would change another Python.
        """
        folders = path.split(os.pathsep)
        exposed = list(filter(self._is_exposed, folders))
        others = [folder for folder in folders if folder not in exposed]
        if keep_python:
            exposed = [
                each for each in exposed if _hides_a_program(os.path.join(cwd, each), others)
            ]
        return os.pathsep.join(sorted(folders, key=exposed.__contains__))

    def _is_exposed(self, path: str, repository_above: str | None = None) -> bool:
        """Whether a path is exposed. With `repository_above`, no repository below that counts."""
        if not os.path.isabs(path):
            return True
        real = disk.realpath(path)
        home = disk.realpath(self._home)
        # Version managers keep repositories in the home's dot folders, which are no projects.
        own = (f"{self._home}/.", f"{self._home}/bin/", f"{home}/.", f"{home}/bin/")
        names = (f"{os.path.normpath(path)}/", f"{real}/")
        if path in _SYSTEM_FOLDERS or any(name.startswith(own) for name in names):
            return False
        temporary = map(disk.realpath, (*_TEMPORARY, *places("TMPDIR", self._environ)))
        if is_within(real, {*temporary}) or _PROJECT_NAMES.intersection(real.split("/")):
            return True
        above = set(lineage(repository_above or real)).difference(lineage(home))
        return any(map(has_repository, above))


def _hides_a_program(folder: str, others: list[str]) -> bool:
    names = {name for name in listing(folder).names if not _PYTHON.fullmatch(name)}
    hidden = (f"{other}/{name}" for other in others for name in names & {*listing(other).names})
    return not all(map(_is_python_tool, hidden))


@until_changed
def _is_python_tool(path: str) -> bool:
    start = read_settings(path)[:400]
    return start.startswith("#!") and ("python" in start.partition("\n")[0] or "pyenv" in start)
