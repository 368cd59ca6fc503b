"""Keeps git, outside the sandbox, from obeying a repository that a command made. It blocks."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from turngate.exec.credentials import user_home
from turngate.exec.disk import is_within, lineage
from turngate.exec.git_settings import git_folders, runs_programs, safe_directories
from turngate.exec.tree_index import project_index
from turngate.repository import is_repository, main_checkout

# Git stops at this file, which it cannot parse. It prints the name, so that says what to do.
_REFUSAL = os.path.join(
    os.path.dirname(os.path.abspath(__file__)),
    "shims/nested-repository-has-programs--list-it-in-safe.directory",
)


def nested_with_programs(folder: str, environ: Mapping[str, str]) -> list[str]:
    """The nested repositories around or below a folder that would make git run something.

    A command can create one, and git enters it once it has been added to the outer one.
    Those in the user's `safe.directory` are the user's own.
    """
    folder = os.path.realpath(folder)
    home = os.path.realpath(user_home(environ))
    around = [each for each in lineage(folder) if is_repository(Path(each))]
    if not around:
        return []
    # A home that is kept in git does not make every project a nested one.
    projects = [each for each in around if each not in lineage(home)]
    own = {*around}.difference(projects[:-1]) | safe_directories(environ, home)
    own_folders = {each for top in own for each in _real_git_folders(top)}
    below = (path for path in project_index(folder).look() if path.endswith("/.git"))
    nested = {*around, *map(os.path.dirname, below)} - own
    return sorted(top for top in nested if _has_programs(top, own_folders))


def without_bare_repositories(env: Mapping[str, str]) -> dict[str, str]:
    """The variables with which git takes no folder for a repository by its `HEAD` alone."""
    return _with_settings(env, {"safe.bareRepository": "explicit"})


def without_nested_programs(
    env: Mapping[str, str], cwd: str, environ: Mapping[str, str]
) -> dict[str, str]:
    """The variables with which git runs no file monitor, and refuses `nested_with_programs`.

    To skip their filters instead could commit in clear what one of them encrypts.
    """
    settings = {"core.fsmonitor": ""}
    # An auth command starts in the home, and must not wait for a search of all that it holds.
    for top in nested_with_programs(cwd, environ) if cwd != user_home(environ) else ():
        pattern = re.sub(r"[*[\\\n]", "?", _real_git_folders(top)[0])
        settings[f"includeIf.gitdir:{pattern}.path"] = _REFUSAL
    return _with_settings(env, settings)


def _with_settings(env: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, str]:
    """The variables with more of git's numbered settings. One that they have already stays."""
    given = env.get("GIT_CONFIG_COUNT", "").strip()
    count = int(given) if given.isdecimal() else 0
    keys = {value.lower() for name, value in env.items() if name.startswith("GIT_CONFIG_KEY_")}
    added: dict[str, str] = {}
    for key, value in settings.items():
        if key.lower() not in keys:
            added |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
            count += 1
    return {**env, **added, "GIT_CONFIG_COUNT": str(count)}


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
