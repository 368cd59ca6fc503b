"""Keeps git, outside the sandbox, from obeying a repository that a command made. It blocks.

Git itself refuses every repository below a folder that commands could write, so one that is made
later is refused too. The exceptions are those that were found harmless when the program started.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from turngate.exec.disk import is_within, lineage
from turngate.exec.outside.written_folders import WrittenFolders, at, at_and_below
from turngate.exec.repositories.git_inert import runs_programs
from turngate.exec.repositories.git_settings import git_folders, safe_directories, user_git_files
from turngate.exec.tree_index import project_index
from turngate.repository import is_repository, main_checkout
from turngate.user_home import user_home

SHIMS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "shims")
# Git stops at this file, which it cannot parse. It prints the name, so that says what to do.
_STOP = f"{SHIMS}/repository-has-programs--trust-it-or-list-it-in-safe.directory"


class GitGuard:
    """Tells the repositories that git may obey from those that a command could have set up."""

    def __init__(
        self, written: WrittenFolders, environ: Mapping[str, str], is_open: Callable[[str], bool]
    ) -> None:
        self._written = written
        self._environ = environ
        self._is_open = is_open
        """Whether a command can write a git folder."""

    def with_programs(self, folder: str, trusted: Iterable[str]) -> list[str]:
        """The repositories around or below a folder that a command could have given programs."""
        own, others = self._sort(folder, trusted)
        return sorted(top for top in others if _has_programs(top, own))

    def environment(
        self, env: Mapping[str, str], cwd: str, trusted: Iterable[str]
    ) -> dict[str, str]:
        """The variables with which git runs no file monitor, and nothing that a command set up.

        It fails instead. To skip a filter could commit in clear what that encrypts.
        """
        own, others = self._sort(cwd, trusted)
        files = {condition: "allow" for folder in own for condition in at_and_below(folder)}
        for top in others:
            folders = _real_git_folders(top)
            if _has_programs(top, own):
                files[at(folders[0])] = _STOP
            elif "\n" not in folders[0] and not any(map(self._is_open, folders)):
                files.setdefault(at(folders[0]), "allow")
        includes = (f"include.path={file}" for file in self._written.git_files(cwd, files))
        # This is how `git -c` passes settings on. Unlike the numbered ones, it works before 2.31.
        quoted = ("'" + each.replace("'", r"'\''") + "'" for each in ("core.fsmonitor=", *includes))
        settings = " ".join([*quoted, env.get("GIT_CONFIG_PARAMETERS", "")])
        return {**env, "GIT_CONFIG_PARAMETERS": settings.strip()}

    def _sort(self, folder: str, trusted: Iterable[str]) -> tuple[set[str], set[str]]:
        """The git folders that are the user's own, and the other checkouts around or below."""
        folder = os.path.realpath(folder)
        home = os.path.realpath(user_home(self._environ))
        around = [each for each in lineage(folder) if is_repository(Path(each))]
        # A home that is kept in git does not make every project a nested one.
        nested = [each for each in around if each not in lineage(home)][:-1]
        own = {top for top in {*around} - {*nested} if not self._written.could_have_made(top)}
        own |= safe_directories(user_git_files(self._environ, home), home)
        own.update(map(os.path.realpath, trusted))
        # An auth command starts in the home, and must not wait for a search of all that it holds.
        below = project_index(folder).look() if around or folder not in lineage(home) else []
        others = {*around, *(os.path.dirname(each) for each in below if each.endswith("/.git"))}
        own_folders = {each for top in own for each in _real_git_folders(top)}
        return own_folders, others - own


def is_too_old(version: bytes) -> bool:
    """Whether the git that printed this version would pass over a refusal."""
    found = re.search(rb"(\d+)\.(\d+)", version)
    return bool(found and (int(found[1]), int(found[2])) < (2, 30))


def with_shims(env: Mapping[str, str], *, refuses_git: bool) -> dict[str, str]:
    """The variables with an `env` that keeps the guards and, if told to, a `git` that refuses."""
    shims = [f"{SHIMS}/bin", f"{SHIMS}/no-git"] if refuses_git else [f"{SHIMS}/bin"]
    return {**env, "PATH": os.pathsep.join([*shims, *os.get_exec_path(env)])}


def without_bare_repositories(env: Mapping[str, str]) -> dict[str, str]:
    """The variables with which git takes no folder for a repository by its `HEAD` alone."""
    given = env.get("GIT_CONFIG_COUNT", "").strip()
    count = int(given) if given.isdecimal() else 0
    keys = {value.lower() for name, value in env.items() if name.startswith("GIT_CONFIG_KEY_")}
    if "safe.barerepository" in keys:  # the user's own choice
        return dict(env)
    return {
        **env,
        f"GIT_CONFIG_KEY_{count}": "safe.bareRepository",
        f"GIT_CONFIG_VALUE_{count}": "explicit",
        "GIT_CONFIG_COUNT": f"{count + 1}",
    }


def _has_programs(top: str, own_folders: set[str]) -> bool:
    """Whether git would run something in this checkout that the user did not set up for it."""
    if os.path.lexists(f"{top}/.git/commondir"):  # its settings lie elsewhere
        return True
    folders = _real_git_folders(top)
    # A forged `.git` file would have the user's own settings run this folder's scripts.
    is_forged = folders[0] in own_folders or (len(folders) > 1 and not main_checkout(Path(top)))
    return any(
        runs_programs(each) for each in folders if is_forged or not is_within(each, own_folders)
    )


def _real_git_folders(top: str) -> list[str]:
    return [os.path.realpath(each) for each in git_folders(os.path.join(top, ".git"))]
