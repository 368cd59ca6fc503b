"""Chooses programs for use outside the sandbox, so that a planted one stands in for no other."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping

from turngate.exec.credentials import user_home
from turngate.exec.disk import is_within, lineage, listing, read_settings, until_changed
from turngate.exec.own_code import install_paths

_SYSTEM_FOLDERS = ("/usr/bin", "/bin")
_PYTHON = re.compile(r"(?:python|pip|pydoc|activate)[\d.]*")
_PROJECT_MARKS = (".git", "pyvenv.cfg", "node_modules")


class Programs:
    """Knows which folders of a `PATH` are exposed: a sandboxed command may have written there."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._written = {"/tmp", environ.get("TMPDIR") or "/tmp"}

    def note_writable(self, roots: Iterable[str]) -> None:
        """Remember that a sandbox can write in these folders, if the server's PATH leads there."""
        folders = [os.path.realpath(folder) for folder in os.get_exec_path(self._environ)]
        real = map(os.path.realpath, roots)
        self._written |= {root for root in real if any(is_within(each, [root]) for each in folders)}

    def find(self, name: str, cwd: str) -> str | None:
        """A program for the server's own use: the system's first, and never an exposed one."""
        folders = os.get_exec_path(self._environ)
        for folder in sorted(folders, key=lambda each: each not in _SYSTEM_FOLDERS):
            found = shutil.which(name, path=folder)
            if found and folder in _SYSTEM_FOLDERS:
                return found
            if found and not self._exposed([folder, os.path.dirname(os.path.realpath(found))], cwd):
                return found
        return None

    def safe_environment(
        self, env: Mapping[str, str], cwd: str, keep_python: bool
    ) -> dict[str, str]:
        """The variables, with exposed folders last on the PATH and no libraries from `cwd`."""
        safe = dict(env)
        if "PATH" in env:
            safe["PATH"] = self._safe_path(env["PATH"], cwd, keep_python)
        if "LD_LIBRARY_PATH" in env:  # a stray `:` in it means the current folder
            folders = filter(os.path.isabs, env["LD_LIBRARY_PATH"].split(os.pathsep))
            safe["LD_LIBRARY_PATH"] = os.pathsep.join(folders)
        return safe

    def _safe_path(self, path: str, cwd: str, keep_python: bool) -> str:
        """The PATH with its exposed folders last.

        With `keep_python`, one keeps its place if it hides only Python and its tools, as an active
        virtual environment does. Otherwise `pip install` would change another Python.
        """
        folders = path.split(os.pathsep)
        exposed = self._exposed(folders, cwd)
        others = [folder for folder in folders if folder not in exposed]
        if keep_python:
            exposed = [
                each for each in exposed if _hides_a_program(os.path.join(cwd, each), others)
            ]
        return os.pathsep.join(sorted(folders, key=exposed.__contains__))

    def _exposed(self, folders: list[str], cwd: str) -> list[str]:
        home = os.path.realpath(user_home(self._environ))
        roots = {*self._written, os.path.realpath(cwd)} - {"/"}
        own = {os.path.realpath(path) for path in install_paths()} - roots

        def is_exposed(path: str) -> bool:
            sheltered = path.startswith((f"{home}/.", f"{home}/bin"))  # see `Sandbox._home_paths`
            for above in lineage(path):
                if above in own or (above == home and sheltered):
                    return False
                # A project that is no workspace now may have been one under an earlier server.
                if above in roots or (not sheltered and above != home and _is_project(above)):
                    return True
            return False

        return [
            folder
            for folder in folders
            if folder not in _SYSTEM_FOLDERS
            and (not os.path.isabs(folder) or any(map(is_exposed, _both_names(folder))))
        ]


def _both_names(folder: str) -> set[str]:
    return {os.path.normpath(folder), os.path.realpath(folder)}


def _is_project(folder: str) -> bool:
    return folder != "/" and any(os.access(f"{folder}/{name}", os.F_OK) for name in _PROJECT_MARKS)


def _hides_a_program(folder: str, others: list[str]) -> bool:
    names = {name for name in listing(folder).names if not _PYTHON.fullmatch(name)}
    hidden = (f"{other}/{name}" for other in others for name in names & {*listing(other).names})
    return not all(map(_is_python_tool, hidden))


@until_changed
def _is_python_tool(path: str) -> bool:
    start = read_settings(path)[:400]
    return start.startswith("#!") and ("python" in start.partition("\n")[0] or "pyenv" in start)
