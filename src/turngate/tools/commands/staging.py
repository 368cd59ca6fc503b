"""Notices a git command that would take in a hidden file, which git then prints to any command."""

import asyncio
import os

from turngate.exec.disk import is_within
from turngate.exec.git import Git
from turngate.exec.sandbox.policy import Sandbox
from turngate.regex import lazy_regex
from turngate.tools.commands.words import simple_commands

_TAKES_UNTRACKED = frozenset(["add", "stage", "stash", "update-index"])
_TAKES_IGNORED = lazy_regex(r"-\w*[fa]\w*|--f.*")


async def hidden_file_staged(script: str, cwd: str, sandbox: Sandbox, git: Git) -> str | None:
    """A hidden or scrubbed file that this script of literal words may put into the repository."""
    for words in await asyncio.to_thread(_staging_commands, script):
        paths = await git.filesystem.run(_at_risk, words, cwd, sandbox)
        options = ["--cached"]
        if not _TAKES_UNTRACKED.isdisjoint(words):
            options.append("--others")
            is_forced = any(map(_TAKES_IGNORED.fullmatch, words))
            if not (is_forced or {"stash", "--all"} <= {*words} or "update-index" in words):
                options.append("--exclude-standard")
        if paths:
            listed = await git.ask(cwd, "--literal-pathspecs", "ls-files", *options, "--", *paths)
            if listed != "":
                return paths[0] if listed is None else listed.partition("\n")[0]
    return None


def _staging_commands(script: str) -> list[list[str]]:
    git = (words for words in simple_commands(script) or [] if os.path.basename(words[0]) == "git")
    return [words for words in git if "commit" in words or _TAKES_UNTRACKED.intersection(words)]


def _at_risk(words: list[str], cwd: str, sandbox: Sandbox) -> list[str]:
    """The hidden files of the workspace that a command could reach without naming them."""
    if words[1] == "add" and all(os.path.isfile(os.path.join(cwd, word)) for word in words[2:]):
        return []
    secrecy = sandbox.layout().secrecy
    real_cwd = os.path.realpath(cwd)
    roots = [
        root
        for root in map(os.path.realpath, sandbox.workspace_roots)
        if is_within(real_cwd, [root])
    ]
    covered = (*secrecy.scrubbed, *secrecy.hidden)
    return sorted(path for path in covered if is_within(path, roots) and "/.git/" not in path)
