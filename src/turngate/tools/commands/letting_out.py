"""Keeps an earlier "yes" from covering more than the user meant. All of it blocks.

An allow rule and a session's approval both name a command by its words. What those words do outside
the sandbox also depends on files that sandboxed commands can write.
"""

import os
from collections.abc import Hashable, Iterator

from turngate.exec.disk import is_within, lineage
from turngate.exec.launcher import Launcher
from turngate.exec.sandbox.policy import Sandbox
from turngate.text import encodable
from turngate.tools.commands.mentions import SHELLS, mentioned_commands
from turngate.tools.commands.prefixes import INTERPRETER
from turngate.tools.commands.reach import named_paths
from turngate.tools.commands.reading import may_reach_secrets
from turngate.tools.commands.words import simple_commands

_RUNS_A_FILE = SHELLS | {".", "source"}


def doubt_about_rule(script: str, cwd: str, sandbox: Sandbox) -> str | None:
    """Why an allow rule alone does not let this script out of the sandbox, if there is a reason."""
    if secrets := _secrets_named(script, cwd, sandbox):
        return f"It names {encodable(secrets[0])}, which is or holds something hidden."
    for argv in simple_commands(script) or []:
        if may_reach_secrets(argv):
            return f"Outside the sandbox, `{argv[0]}` reaches what is hidden."
    folders = _folders_to_root(cwd, sandbox)
    if folders is None or any(os.path.lexists(f"{each}/.git") for each in folders[:-1]):
        return "Its folder is not in the workspace's own repository."
    return None


def warning_about_git(script: str, sandbox: Sandbox, launcher: Launcher) -> str | None:
    """What the user should know before this script runs git outside the sandbox, if anything."""
    programs = (os.path.basename(words[start]) for words, start in mentioned_commands(script))
    if "git" not in programs or not (nested := launcher.repositories_with_programs(sandbox)):
        return None
    return (
        f"Git may run programs that are set in {', '.join(map(encodable, nested))}:"
        " a sandboxed command could have made such a repository."
    )


def circumstances(script: str, cwd: str, sandbox: Sandbox) -> Hashable:
    """A value that changes when the same script would do something else outside the sandbox."""
    folders = _folders_to_root(cwd, sandbox)
    if folders is None:
        return object()  # anything may be planted there, so no approval lasts
    repositories = tuple(each for each in folders[:-1] if os.path.lexists(f"{each}/.git"))
    programs = tuple(map(_version, _files_run(script, cwd)))
    return folders[0], repositories, programs, tuple(_secrets_named(script, cwd, sandbox))


def _secrets_named(script: str, cwd: str, sandbox: Sandbox) -> list[str]:
    """The paths among a script's words that are hidden, or hold something hidden."""
    paths = named_paths(script, cwd)
    if not paths:
        return []
    secrecy = sandbox.layout().secrecy
    holders = {above for store in secrecy.hidden for above in lineage(store)}
    holders.update(secrecy.scrubbed)
    return sorted(path for path in paths if path in holders or not secrecy.shows(path))


def _folders_to_root(cwd: str, sandbox: Sandbox) -> list[str] | None:
    """The folders from `cwd` up to the workspace's root.

    None if `cwd` lies elsewhere, or if git could take one of them for a bare repository.
    """
    roots = {os.path.realpath(root) for root in sandbox.workspace_roots}
    folders = [each for each in lineage(os.path.realpath(cwd)) if is_within(each, roots)]
    if not folders or any(os.path.lexists(f"{each}/HEAD") for each in folders):
        return None
    return folders


def _files_run(script: str, cwd: str) -> Iterator[str]:
    """The programs that a script names by a path, and what it gives to an interpreter."""
    for words, start in mentioned_commands(script):
        program = os.path.basename(words[start])
        takes_a_file = program in _RUNS_A_FILE or INTERPRETER.fullmatch(program)
        named = words[start:] if takes_a_file else words[start : start + 1]
        yield from filter(os.path.isfile, (os.path.join(cwd, word) for word in named))


def _version(path: str) -> Hashable:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size
