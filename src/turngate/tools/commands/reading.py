"""Commands known to only read. Where a flag can write or run a program, safe ones are listed."""

# ruff: noqa: SIM905

import re

from turngate.regex import lazy_regex
from turngate.tools.commands.words import simple_commands

_WITH_ANY_FLAGS = frozenset(
    "basename cat cd cmp comm cut df diff dirname du echo egrep false fgrep grep head id ls nl"
    " paste pwd readlink realpath rev seq stat tac tail tr true uname wc which whoami".split()
)


def _flags(short: str, long: str) -> re.Pattern[str]:
    return lazy_regex(rf"--?|-(?:{short})|--(?:{'|'.join(long.split())})(?:=.*)?", re.DOTALL)


_SAFE_FLAGS = {
    "rg": _flags(
        r"[0-9acFHhIiLlNnoPpqSsUuvwx.]*(?:[ABCdefgMmTt].*)?",
        "after-context before-context case-sensitive color column context count count-matches files"
        " files-with-matches files-without-match fixed-strings follow glob heading hidden iglob"
        " ignore-case invert-match json line-number max-columns max-count max-depth multiline"
        " no-filename no-heading no-ignore no-ignore-vcs no-messages only-matching pcre2 regexp"
        " smart-case sort stats type type-not version vimgrep with-filename word-regexp",
    ),
    "sort": _flags(r"[bdfghnrsuV]*(?:[kt].*)?", "key numeric-sort reverse unique"),
    "find": _flags(
        "[HLP]|a|and|o|or|not|i?name|i?path|i?regex|type|m(?:in|ax)depth|[acm](?:time|min)|newer"
        r"|size|empty|perm|user|group|executable|readable|xdev|prune|print[0f]?|ls|quit|\d+\w?",
        "version",
    ),
}
_GIT_READERS = frozenset("blame diff log ls-files ls-tree merge-base rev-parse show status".split())
_GIT_FLAGS = _flags(
    r"[0-9bpqrstuwz]*(?:[GLMnSU].*)?|uno|uall",
    "abbrev-commit abbrev-ref after all author before branch cached check color date decorate"
    " diff-filter exclude-standard first-parent follow format git-dir graph grep ignored"
    " is-inside-work-tree max-count merges name-only name-status no-color no-ext-diff no-merges"
    " no-patch numstat oneline others patch porcelain pretty reverse short shortstat show-toplevel"
    " since staged stat summary unified until untracked-files verify",
)
_BRANCH_LISTING = frozenset("-a -r -v -vv --all --list --remotes --show-current".split())
_PRINTS_NO_FILE = ("echo", "git", "pwd", "true")
PRINT_LINES = lazy_regex(r"(?:\d+|\$)(?:,(?:\+?\d+|\$))?p(?:; ?\d+(?:,\d+)?p)*", re.ASCII)


def only_reads(script: str) -> bool:
    if (commands := simple_commands(script)) is None:
        return False
    # In another folder git may find a planted repository, whose config names programs to run.
    if {"cd", "git"} <= {argv[0] for argv in commands}:
        return False
    return all(map(command_only_reads, commands))


def command_only_reads(argv: list[str]) -> bool:
    match argv:
        case ["git", "--no-pager", *rest] if rest[:1] != ["--no-pager"]:
            return command_only_reads(["git", *rest])
        case ["git", "branch", *rest]:
            return _BRANCH_LISTING.issuperset(rest)
        case ["git", action, *rest]:
            return action in _GIT_READERS and _all_safe(rest, _GIT_FLAGS)
        case ["sed", "-n", script, *files]:
            return bool(PRINT_LINES.fullmatch(script)) and not any(f.startswith("-") for f in files)
        case ["uniq", *rest]:  # a second operand is written to
            return all(re.fullmatch("-[cdiu]+", word) for word in rest[:-1]) and (
                len(rest) < 2 or not rest[-1].startswith("--")
            )
        case [program, *rest] if program in _SAFE_FLAGS:
            return _all_safe(rest, _SAFE_FLAGS[program])
    return argv[0] in _WITH_ANY_FLAGS


def may_reach_secrets(argv: list[str]) -> bool:
    """Whether a command is a read, which would leave the sandbox only to reach what that hides."""
    return command_only_reads(argv) and argv[0] not in _PRINTS_NO_FILE


def _all_safe(words: list[str], flags: re.Pattern[str]) -> bool:
    return all(flags.fullmatch(word) for word in words if word.startswith("-"))
