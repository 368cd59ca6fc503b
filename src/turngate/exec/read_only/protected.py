"""What stays read-only inside a writable folder, because programs outside the sandbox obey it."""

# ruff: noqa: SIM905

import functools
import os
from collections.abc import Iterable, Mapping, Sequence

from turngate.exec import disk
from turngate.exec.disk import (
    FolderEntries,
    is_within,
    listing,
    matching,
    outward_links,
    until_changed,
)
from turngate.exec.environment import user_shell
from turngate.exec.hidden.credentials import places
from turngate.exec.read_only.shell_files import expand, scripts_in, scripts_run, uses
from turngate.exec.repositories import git_settings
from turngate.exec.tree_index import Sifted, TreeIndex
from turngate.user_home import user_home

_SHELL_FILES = (
    ".profile .bashrc .bash_profile .bash_login .bash_logout .zshenv .zprofile .zshrc .zlogin"
).split()
_RARER_SHELL_FILES = """
    .bash_completion .zlogout .kshrc .mkshrc .cshrc .tcshrc .login .logout
    .xprofile .xinitrc .xsession .xsessionrc
""".split()
_HOME_FOLDERS = ".ssh .config .local bin node_modules".split()
_PATH_VARIABLES = "GIT_EXEC_PATH GIT_SSH GIT_ASKPASS LD_LIBRARY_PATH LD_PRELOAD".split()
_COMMAND_VARIABLES = """
    BROWSER EDITOR GIT_EDITOR GIT_EXTERNAL_DIFF GIT_PAGER GIT_SSH_COMMAND LESSOPEN NODE_OPTIONS
    PAGER PROMPT_COMMAND PYTHONSTARTUP RUBYOPT RUSTC_WRAPPER SSH_ASKPASS SUDO_ASKPASS VISUAL
""".split()
_SETTINGS_BY_TOOLS = {
    "vscode code code-insiders codium vscodium cursor windsurf kiro": ".vscode",
    "jetbrains idea pycharm": ".idea",
    "zed": ".zed",
    "claude": ".claude .mcp.json",
    "cursor cursor-agent": ".cursor",
    "gemini": ".gemini",
    "windsurf": ".windsurf",
    "kiro": ".kiro",
    "opencode": ".opencode opencode.json opencode.jsonc",
    "aider": ".aider.conf.yml",
    "devcontainer": ".devcontainer .devcontainer.json",
    "pre-commit prek": ".pre-commit-config.yaml",
    "lefthook": "lefthook.yml .lefthook.yml",
    "mise": "mise.toml .mise.toml",
}
TOOL_SETTINGS = " ".join(_SETTINGS_BY_TOOLS.values()).split()
"""What editors, other agents and hook managers obey at the top of a project, without asking."""
_MOST_SETTINGS_FOLDERS = 500
_FOLDERS_WITH_LINKS = ("hooks", "info", "rules", "skills")

Protected = dict[str, bool]
"""Paths, each with whether a file must stand in for it while it is missing, and not a folder.

A path with `*` in a name stands for names yet to come, so no entry can be added beside it.
"""


def start_up_paths(environ: Mapping[str, str], projects: Sequence[str]) -> Protected:
    """What the shell, git and ssh read or load whenever the user or the server starts them."""
    home = user_home(environ)
    folders = [f"{home}/{name}" for name in _HOME_FOLDERS]
    named = (path for name in _PATH_VARIABLES for path in environ.get(name, "").split(":"))
    folders += [path for path in named if os.path.isabs(path) and disk.exists(path)]
    folders.append(user_shell(environ))
    files = _start_up_files(environ)
    scripts = (environ.get(name, "") for name in ("BASH_ENV", "ENV"))  # the shell expands these
    expanded = (path for each in scripts for path in expand(each, {"HOME": [home]}, environ))
    files += filter(os.path.isabs, expanded)
    used = uses(files, environ, home, projects)
    folders += used.searched
    files += used.sourced
    run = [*used.invoked, *scripts_run(files, home)]
    files += [path for path in used.invoked if not disk.exists(path)]
    run += scripts_in("\n".join(environ.get(name, "") for name in _COMMAND_VARIABLES), home)
    files += git_settings.with_includes(git_settings.user_git_files(environ, home), home)
    files.append(f"{home}/.ssh/config")
    return dict.fromkeys([*folders, *run], False) | dict.fromkeys(files, True)


def _start_up_files(environ: Mapping[str, str]) -> list[str]:
    """The files that any shell starts with. A terminal may run another than `$SHELL`."""
    files = []
    for folder in places("ZDOTDIR", environ):
        rarer = sorted(set(_RARER_SHELL_FILES).intersection(listing(folder).names))
        files += [f"{folder}/{name}" for name in (*_SHELL_FILES, *rarer)]
    for folder in places("XDG_CONFIG_HOME", environ):
        if environ.get("SHELL", "").endswith("/fish") or "fish" in listing(folder).names:
            files += [f"{folder}/fish/config.fish", f"{folder}/fish/fish_variables"]
            files += matching(f"{folder}/fish/conf.d", "*.fish")
    return files


def dotfile_repositories(environ: Mapping[str, str]) -> list[str]:
    """The repositories into which the shell's start-up files are links.

    Such files reach the rest of their repository in more ways than can be read from them.
    """
    links = (file for file in _start_up_files(environ) if disk.islink(file) and disk.exists(file))
    kept = (os.path.dirname(disk.realpath(link)) for link in links)
    home = disk.realpath(user_home(environ))
    tops = filter(git_settings.has_repository, map(git_settings.repository_around, kept))
    return [top for top in tops if not is_within(home, [top])]


def home_paths(environ: Mapping[str, str], roots: list[str], chosen: Iterable[str]) -> list[str]:
    """What the user's programs obey in the home, or reach from it by a link.

    Of the writable `roots`, the user has named those in `chosen`, and the others are temporary.
    """
    home = disk.realpath(user_home(environ))
    links = [link for each in places("XDG_CONFIG_HOME", environ) for link in _links(each).look()]
    for folder in ("bin", ".local/bin", ".ssh"):
        for link in outward_links(f"{home}/{folder}"):  # whose targets may be out of date
            if any(is_within(step, roots) for step, _ in disk.steps(link)):
                links.append(link)
    links += [f"{home}/{name}" for name in listing(home).links if name[0] == "."]
    links = [link for link in links if disk.isfile(link) or disk.isdir(link)]
    if not is_within(home, roots):
        return links
    if home in roots or is_within(home, {*map(disk.realpath, chosen)}):
        return [*links, f"{home}/.*", *matching(home, ".*")]
    return [*links, home]


@functools.lru_cache(8)
def _links(settings: str) -> TreeIndex:
    """The index of the links in a folder of settings, as near its top as there is room for."""

    def sift(folder: str, entries: FolderEntries) -> Sifted:
        inner = [name for name in entries.folders if name not in (".git", "node_modules", "nvm")]
        return Sifted([f"{folder}/{name}" for name in entries.links], inner)

    return TreeIndex(settings, sift, _MOST_SETTINGS_FOLDERS)


def tool_settings(project: str) -> Protected:
    """Those of `TOOL_SETTINGS` that a project has."""
    names = set(listing(project).names).intersection(TOOL_SETTINGS)
    return {f"{project}/{name}": False for name in names}


def settings_of_installed_tools(environ: Mapping[str, str]) -> list[str]:
    """The names that are worth a stand-in in a project, since the user has their tool."""
    homes = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME")
    folders = [folder for variable in homes for folder in places(variable, environ)]
    folders += filter(os.path.isabs, os.get_exec_path(environ))
    dot_names = (name[1:] for name in listing(user_home(environ)).names if name[0] == ".")
    found = {name.removesuffix("-server") for name in dot_names}.union(*map(_tools_in, folders))
    return [
        name
        for tools, names in _SETTINGS_BY_TOOLS.items()
        if found.intersection(tools.split())
        for name in names.split()
    ]


@until_changed
def _tools_in(folder: str) -> set[str]:
    tools = " ".join(_SETTINGS_BY_TOOLS).split()
    return {name.lower() for name in listing(folder).names}.intersection(tools)


def repository_paths(git_path: str, environ: Mapping[str, str]) -> tuple[Protected, list[str]]:
    """What git obeys in one repository, and which of that is a file of settings.

    `git_path` is a `.git` or a bare repository.
    """
    home = user_home(environ)
    worktree = os.path.dirname(git_path) if git_path.endswith("/.git") else git_path
    folders = git_settings.git_folders(git_path)
    own = [f"{folder}/{name}" for folder in folders for name in ("config", "config.worktree")]
    files = git_settings.with_includes(filter(disk.exists, own), home)
    shared = git_settings.with_includes(git_settings.user_git_files(environ, home), home)
    paths = [git_path, *folders, *tool_settings(worktree)]
    if files:
        paths += git_settings.programs([*files, *shared], worktree, home)
        # Git would enter a repository that a command made where a submodule is not checked out.
        for submodule in git_settings.submodules(worktree):
            paths.append(f"{worktree}/.gitmodules")
            if disk.lexists(f"{submodule}/.git"):
                paths.append(f"{submodule}/.git")
            elif not listing(submodule).names:
                paths.append(submodule)
    settings = [*files, *(file for folder in folders for file in git_settings.kept_in(folder))]
    return dict.fromkeys(paths, False) | dict.fromkeys(files, True), settings


def links_in(folders: Iterable[str]) -> list[str]:
    """The links in protected folders, such as a hook that is kept among the project's scripts."""
    found = []
    for folder in folders:
        entries = listing(folder)
        found += [f"{folder}/{name}" for name in entries.links]
        for inner in set(_FOLDERS_WITH_LINKS).intersection(entries.names):
            found += [f"{folder}/{inner}/{name}" for name in listing(f"{folder}/{inner}").links]
    return found
