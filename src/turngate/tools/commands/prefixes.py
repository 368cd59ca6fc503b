"""Chooses the prefix to offer as "do not ask again": never one that allows any program."""

# ruff: noqa: SIM905

import os

from turngate.regex import lazy_regex
from turngate.tools.commands.mentions import SHELLS, WRAPPERS
from turngate.tools.commands.reading import may_reach_secrets
from turngate.tools.commands.words import simple_commands

INTERPRETER = lazy_regex(
    r"(?:python|pypy|py|node|nodejs|deno|bun|ruby|perl|php|lua|julia|Rscript|osascript|pwsh)[\d.]*"
)
_CHANGES_THE_SHELL = frozenset(
    "alias declare enable export hash let local mapfile popd printf pushd read readarray readonly"
    " set setopt shopt trap typeset umask unset".split()
)
"""With a rule for one of these, the allowed commands after it could do something else."""
_NEVER = SHELLS | WRAPPERS | _CHANGES_THE_SHELL | {".", "source", "awk", "gawk", "sed", "ssh"}
_NEEDS_AN_OPERAND = frozenset(
    "bundle bunx cargo conda docker git go npm npx pipx pnpm podman poetry rm uv uvx yarn".split()
)
_RUNS_ITS_OPERAND = frozenset(["dlx", "eval", "exec", "run", "x"])
_MOST_WORDS = 100
"""No user can check a longer prefix, and the approval request would repeat it twice."""
_MOST_PARTS = 16


def parts_of(script: str) -> list[list[str]]:
    """The commands of a script that rules could allow one by one. Empty for any other script."""
    commands = simple_commands(script) or []
    if len(commands) > 1 and (len(commands) > _MOST_PARTS or any(map(may_reach_secrets, commands))):
        return []
    return commands


def proposed_prefix(commands: list[list[str]], suggested: list[str] | None) -> list[str] | None:
    """The next rule towards allowing these commands, if each of them could get a narrow one.

    It is the model's suggestion if that covers them all, and else the whole first command.
    """
    if not commands:
        return None
    if all(_fits(suggested, argv) for argv in commands):
        return suggested
    if all(_fits(argv, argv) or _fits(suggested, argv) for argv in commands):
        return commands[0] if _fits(commands[0], commands[0]) else suggested
    return None


def _fits(prefix: list[str] | None, argv: list[str]) -> bool:
    if not prefix or len(prefix) > _MOST_WORDS:
        return False
    return argv[: len(prefix)] == prefix and _is_narrow(prefix)


def _is_narrow(prefix: list[str]) -> bool:
    program = os.path.basename(prefix[0])
    rest = prefix[1:]
    if program in _NEVER:
        return False
    interpreter = INTERPRETER.fullmatch(program)
    if interpreter and rest[:1] == ["-m"]:
        return len(rest) > 1
    if not interpreter and program not in _NEEDS_AN_OPERAND:
        return True
    if program == "rm":
        return any(not word.startswith("-") for word in rest)
    # A leading flag may take a value or hold code, so what follows it says nothing certain.
    if rest and rest[0] in _RUNS_ITS_OPERAND:
        return len(rest) > 1 and not rest[1].startswith("-") and _is_narrow(rest[1:])
    return bool(rest) and not rest[0].startswith("-")
