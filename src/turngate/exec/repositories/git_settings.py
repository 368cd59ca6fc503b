"""The files that git obeys, and those that they make it run. It reads them without running git."""

import itertools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from turngate.exec import disk
from turngate.exec.disk import listing, read_settings, until_changed
from turngate.exec.looks import look
from turngate.regex import lazy_regex
from turngate.repository import find_root, first_line, is_repository, linked_git_folder
from turngate.user_home import expand_home

_LINE = lazy_regex(
    r"""[ \t\ufeff]*+(?:\[(?P<section>[\w-]+)"""
    r"""(?P<subsection>(?:"(?:[^"\\]|\\.)*+"|[^]"])*+)\])?[ \t]*+"""
    r"""(?:(?P<key>[\w-]++)[ \t]*+=(?P<value>(?:"(?:[^"\\]|\\.)*+"|\\.|[^"\\#;])*+))?"""
)
_QUOTING = lazy_regex(r'"|\\(.)')
_INCLUDES = ("include.path", "includeif.path")
_PROGRAM_KEY = lazy_regex(
    r"core\.(?:fsmonitor|sshcommand|editor|pager|askpass|gitproxy)|pager\..*"
    r"|.*\.(?:helper|clean|smudge|process|textconv|command|external|driver|program|cmd)"
)
_RELATIVE_PATH = lazy_regex(r"[\w.~/@+-]+")
_PROGRAM_PATH = lazy_regex(
    r"(?:(?:(?:ba|z)?sh|python[\d.]*|node|perl|ruby) ++)?([\w.~@+-]*+/[\w./@+-]+)"
)
_PYTHON_MODULE = lazy_regex(r"python[\d.]* -m +(\w+)")
_MOST_INCLUDES = 32
_MOST_SUBMODULES = 1000


def user_git_files(environ: Mapping[str, str], home: str) -> list[str]:
    """The files of settings that git reads in every repository. They need not exist."""
    config_home = environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
    named = [environ.get(name, "") for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")]
    files = [f"{home}/.gitconfig", f"{config_home}/git/config", "/etc/gitconfig", *named]
    return list(filter(os.path.isabs, files))


@look
def has_repository(folder: str) -> bool:
    """Whether a folder has a `.git` that leads to a repository."""
    return is_repository(Path(folder))


@look
def repository_around(folder: str) -> str:
    """The top of the repository that a folder lies in, or else the folder itself."""
    return str(find_root(Path(folder)))


@look
def git_folders(dot_git: str) -> list[str]:
    """The folders of a repository: `.git` itself, or where that file of a worktree leads."""
    own = linked_git_folder(Path(dot_git))
    if not own:
        return [dot_git]
    common = first_line(own / "commondir")
    return [str(own), str(own / common)] if common else [str(own)]


def is_git_folder(path: str) -> bool:
    """Whether git would take a folder for a bare repository, or for a `.git` of another name."""

    def has(name: str) -> bool:
        return disk.lexists(f"{path}/{name}")

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def kept_in(git_folder: str) -> list[str]:
    """The files of settings in a git folder and in its submodules', and any copies beside them."""
    folders = [git_folder]
    found = []
    for folder in itertools.islice(folders, _MOST_SUBMODULES):
        entries = listing(folder)
        found += [f"{folder}/{name}" for name in entries.files if "config" in name]
        is_repository = "HEAD" in entries.files  # or else a part of a submodule's name
        folders += [
            f"{folder}/{name}" for name in entries.folders if name == "modules" or not is_repository
        ]
    return found


def with_includes(files: Iterable[str], home: str) -> list[str]:
    """These files and all that they include, under whatever condition."""
    found = list(files)
    most = len(found) + _MOST_INCLUDES
    for file in found:
        for key, value in _settings(file):
            if key in _INCLUDES and len(found) < most:
                found.append(_from(os.path.dirname(file), value, home))
    return list(dict.fromkeys(found))


def programs(files: Iterable[str], worktree: str, home: str) -> list[str]:
    """The folders of hooks, and the programs, that these files of settings name by a path."""
    found = []
    for key, value in (setting for file in files for setting in _settings(file)):
        if path := _path_run(key, value):
            # It may be missing here, as in another branch's worktree, and git would run a new one.
            found.append(_from(worktree, path, home))
        if key == "init.templatedir":  # each new clone gets its hooks
            found.append(_from(worktree, value, home))
        elif _PROGRAM_KEY.fullmatch(key) or value.startswith("!"):
            paths = (_from(worktree, word, home) for word in _RELATIVE_PATH.findall(value))
            found += filter(disk.isfile, paths)
            modules = (f"{worktree}/{name}" for name in _PYTHON_MODULE.findall(value))
            found += filter(disk.exists, (each + end for each in modules for end in ("", ".py")))
    return found


def relative_programs(user_files: Iterable[str], home: str) -> list[str]:
    """The folders of hooks, and the programs, that the user has git seek in every repository."""
    settings = (setting for file in with_includes(user_files, home) for setting in _settings(file))
    paths = filter(None, itertools.starmap(_path_run, settings))
    return [path for path in paths if not path.startswith(("/", "~"))]


def _path_run(key: str, value: str) -> str:
    """The folder of hooks or the program that a setting names by a path, if any."""
    if key == "core.hookspath":
        # Husky's hooks in `.husky/_` only call the scripts beside that folder.
        return value.rstrip("/").removesuffix("/_")
    program = _PROGRAM_KEY.fullmatch(key) and _PROGRAM_PATH.match(value)
    return program[1] if program else ""


def safe_directories(user_files: Iterable[str], home: str) -> set[str]:
    """The repositories that the user's `safe.directory` names one by one."""
    files = with_includes(user_files, home)
    named = (value for file in files for key, value in _settings(file) if key == "safe.directory")
    return {disk.realpath(_from("/", path, home)) for path in named}


def hash_bytes(git_folder: str) -> int:
    """The length of an object's name in a repository."""
    is_long = dict(_settings(f"{git_folder}/config")).get("extensions.objectformat") == "sha256"
    return 32 if is_long else 20


def submodules(worktree: str) -> list[str]:
    """The folders that `.gitmodules` names."""
    settings = _settings(f"{worktree}/.gitmodules")
    paths = (os.path.join(worktree, value) for key, value in settings if key == "submodule.path")
    return [path for path in map(os.path.normpath, paths) if path.startswith(f"{worktree}/")]


def origin_url(file: str) -> str | None:
    """The address that one file of settings gives the remote `origin`."""
    return {name: value for key, value, name in _entries(file) if key == "remote.url"}.get("origin")


def _settings(path: str) -> list[tuple[str, str]]:
    return [(key, value) for key, value, _ in _entries(path)]


@until_changed
def _entries(path: str) -> list[tuple[str, str, str]]:
    """Each `section.key` of a file, in lower case, with its value and its subsection."""
    found = []
    section = ""
    subsection = ""
    for line in re.sub(r"\\\r?\n|\0", "", read_settings(path)).split("\n"):
        parts = _LINE.match(line)
        assert parts
        if parts["section"]:
            section = parts["section"]
            subsection = _QUOTING.sub(r"\1", parts["subsection"].strip(" \t."))
        if value := _QUOTING.sub(r"\1", (parts["value"] or "").strip()):
            found.append((f"{section}.{parts['key']}".lower(), value, subsection))
    return found


def _from(folder: str, path: str, home: str) -> str:
    return os.path.join(folder, expand_home(path, home))
