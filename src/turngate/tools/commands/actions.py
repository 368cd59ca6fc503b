"""A script as reads, listings and searches. Clients show these in place of the script itself."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path

from turngate.protocol.changes import (
    CommandAction,
    ListFilesAction,
    ReadAction,
    SearchAction,
    UnknownAction,
)
from turngate.protocol.encoding import encode
from turngate.tools.commands.reading import command_only_reads
from turngate.tools.commands.words import simple_commands

_SEARCH_VALUES = (
    "-A -B -C -d -e -f -m --after-context --before-context --context --max-count --regexp"
)
_FLAGS_WITH_A_VALUE = {
    program: flags.split()
    for program, flags in {
        "cat": "",
        "grep": f"{_SEARCH_VALUES} --exclude --exclude-dir --include",
        "head": "-c -n",
        "ls": "-I -w",
        "nl": "-b -i -n -s -v -w",
        "rg": f"{_SEARCH_VALUES} -g -M -t -T --color --glob --iglob --max-columns --max-depth"
        " --sort --type --type-not",
        "sed": "",
        "tail": "-c -n",
    }.items()
}
_FILTERS = frozenset(["cut", "sort", "tr", "uniq", "wc"])
_LONGEST_SCRIPT_CHARS = 8 << 10
_LONGEST_SUMMARY_BYTES = 32 << 10
"""The action for each file repeats its command and its folder, so a summary needs a bound."""


def describe(script: str, cwd: Path) -> list[CommandAction]:
    """Sum up a script, or call the whole of it unknown, so that a summary never hides a change."""
    if len(script) > _LONGEST_SCRIPT_CHARS:
        return [UnknownAction(script)]
    actions: list[CommandAction] = []
    room = _LONGEST_SUMMARY_BYTES
    for argv in simple_commands(script) or []:
        if argv[0] == "cd" and len(argv) == 2 and not argv[1].startswith("-"):
            cwd /= argv[1]
        elif command_only_reads(argv) and (found := _actions(argv, cwd)) is not None:
            for action in found:
                room -= len(encode(action))
                if room < 0:
                    return [UnknownAction(script)]
                actions.append(action)
        else:
            return [UnknownAction(script)]
    return actions or [UnknownAction(script)]


def _actions(argv: list[str], cwd: Path) -> Iterable[CommandAction] | None:
    program = argv[0]
    command = shlex.join(argv)
    if program in _FILTERS:
        return []
    if program == "find":
        path = next((word for word in argv[1:2] if not word.startswith("-")), None)
        name = _value(argv, "-name", "-iname", "-path", "-regex")
        return [SearchAction(command, name, path) if name else ListFilesAction(command, path)]
    if program not in _FLAGS_WITH_A_VALUE:
        return None
    operands = _operands(argv)
    if program == "ls" or (program == "rg" and "--files" in argv):
        return [ListFilesAction(command, next(iter(operands), None))]
    if program in ("grep", "rg"):
        query = _value(argv, "-e", "--regexp")
        if query is None and operands and "-f" not in argv:
            query = operands.pop(0)
        return [SearchAction(command, query, next(iter(operands), None))]
    return (
        ReadAction(command, os.path.basename(file), os.path.normpath(cwd / file))
        for file in (operands[1:] if program == "sed" else operands)
    )


def _value(argv: list[str], *flags: str) -> str | None:
    return next((argv[at + 1] for at, word in enumerate(argv[:-1]) if word in flags), None)


def _operands(argv: list[str]) -> list[str]:
    operands: list[str] = []
    for word in (words := iter(argv[1:])):
        if word == "--":
            operands += words
        elif word in _FLAGS_WITH_A_VALUE[argv[0]]:
            next(words, None)
        elif not word.startswith("-"):
            operands.append(word)
    return operands
