"""Chooses the prefix to offer as "do not ask again": never one that allows any program."""

# ruff: noqa: SIM905

import os
import re

from turngate.tools.commands.mentions import SHELLS, WRAPPERS
from turngate.tools.commands.words import simple_commands

INTERPRETER = re.compile(
    r"(?:python|pypy|py|node|nodejs|deno|bun|ruby|perl|php|lua|julia|Rscript|osascript|pwsh)[\d.]*"
)
_NEVER = SHELLS | WRAPPERS | {".", "source", "awk", "gawk", "sed", "ssh", "alias", "export"}
_NEEDS_AN_OPERAND = frozenset(
    "bundle bunx cargo conda docker git go npm npx pipx pnpm podman poetry rm uv uvx yarn".split()
)
_RUNS_ITS_OPERAND = frozenset(["dlx", "eval", "exec", "run", "x"])
_MOST_WORDS = 100
"""No user can check a longer prefix, and the approval request would repeat it twice."""


def proposed_prefix(script: str, suggested: list[str] | None) -> list[str] | None:
    """The model's suggestion if it is a narrow prefix, else the whole command if that is."""
    commands = simple_commands(script)
    if commands is None or len(commands) != 1:
        return None
    for prefix in (suggested, commands[0]):
        if not prefix or len(prefix) > _MOST_WORDS:
            continue
        if commands[0][: len(prefix)] == prefix and _is_narrow(prefix):
            return prefix
    return None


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
