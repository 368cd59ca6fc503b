"""Finds the code that the user's hooks, MCP servers and auth commands name. It blocks."""

import contextlib
import functools
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping

from turngate.exec import disk
from turngate.exec.disk import lineage
from turngate.exec.looks import look
from turngate.exec.read_only.shell_files import SCRIPT_NAME, expand, scripts_run, uses

_BEFORE_A_FOLDER = ("cd", "--directory", "--project", "--prefix")
_BEFORE_A_PROGRAM = (";", "&&", "||", "|", "(")
_PACKAGE_MARKS = (".git", "package.json", "pyproject.toml", "pyvenv.cfg")


def named_code(commands: Iterable[str], environ: Mapping[str, str], home: str) -> list[str]:
    """The programs that these shell commands name, and the folders from which those load more.

    A relative name counts only after a `cd`: otherwise the user means the workspace.
    """
    programs = []
    folders = []
    for command in commands:
        cwd = ""
        words = _words(command)
        for before, word in zip([";", *words], words, strict=False):
            is_program = before in _BEFORE_A_PROGRAM
            if is_program and "/" not in word and "$" not in word:
                found = _which(word, environ.get("PATH", os.defpath))
                programs += [disk.realpath(found)] if found and disk.islink(found) else []
                continue
            paths = (os.path.join(cwd, each) for each in expand(word, {"HOME": [home]}, environ))
            for path in filter(os.path.isabs, paths):
                if before in _BEFORE_A_FOLDER:
                    cwd = path
                    folders.append(path)
                elif is_program or SCRIPT_NAME.search(path) or _which(path, ""):
                    programs.append(path)
    programs = [path for path in programs if "*" not in path]
    used = uses([path for path in programs if path.endswith("sh")], environ, home)
    programs += [*used.sourced, *used.invoked]
    programs += scripts_run(programs, home)
    real_home = disk.realpath(home)
    for path in map(disk.realpath, programs):
        folders.append(_package_of(path, real_home))
        folders.append(os.path.dirname(path))  # since the package may be the workspace itself
    return [*programs, *(each for each in folders if disk.realpath(each) != real_home)]


@look
def _which(program: str, folders: str) -> str | None:
    return shutil.which(program, path=folders)


@functools.lru_cache(256)
def _words(command: str) -> list[str]:
    """A command's words. One that may be a command itself, as after `sh -c`, is split too."""
    joined = re.sub(r"""["'](?=/)|(?<=/)["'](?=\w)""", "", command)  # as in `"$HOME"/bin`
    words = re.findall(r"""[^\s;&|()'"]+|[;&|(]+""", joined)
    with contextlib.suppress(ValueError):  # a quote is left open
        words += [word for word in shlex.split(command) if " " in word]
    return [part for word in words for part in (word.split("=", 1) if word[0] == "-" else [word])]


def _package_of(program: str, home: str) -> str:
    """The nearest project or environment around a program, or else its folder."""
    for folder in lineage(os.path.dirname(program)):
        if folder in (home, "/tmp", "/"):
            break
        if any(disk.lexists(f"{folder}/{name}") for name in _PACKAGE_MARKS):
            return folder
    return os.path.dirname(program)
