"""Which files a script of literal words names. It looks at the disk, so it blocks."""

import os
import re
from collections.abc import Collection, Iterator

from turngate.exec.disk import is_within
from turngate.exec.files import DISK, Files, followed, is_folder, real_path
from turngate.regex import lazy_regex
from turngate.tools.commands.words import simple_commands

_READS_NO_FILE = frozenset("basename dirname echo false id pwd seq tr true uname whoami".split())  # noqa: SIM905
# With these flags a program reads files that its words do not name.
_READS_FURTHER = {
    program: lazy_regex(flags)
    for programs, flags in {
        "grep egrep fgrep": r"-\w*R.*|--der.*",
        "rg": r"-[\w.]*L.*|--follow",
        "find": "-L",
        "ls stat": r"-\w*L.*|--der.*",
        "du": r"-\w*L.*|--der.*|--files0.*",
        "wc": r"--f.*",
    }.items()
    for program in programs.split()
}
_LONGEST_FLAG_CLUSTER = 32


def reads_within(script: str, cwd: str, roots: Collection[str], files: Files = DISK) -> bool:
    """Whether a script that only reads stays inside these folders, links resolved."""
    real_roots = {str(real_path(files, root)) for root in roots}
    folders = {str(real_path(files, cwd))}
    if not all(is_within(folder, real_roots) for folder in folders):
        return False
    for program, *words in simple_commands(script) or []:
        flags = _READS_FURTHER.get(program)
        if flags and any(map(flags.fullmatch, words)):
            return False
        if program in _READS_NO_FILE:
            continue
        paths = {path for folder in folders for path in _named_paths(words, folder, files)}
        if not all(is_within(path, real_roots) for path in paths):
            return False
        if program == "diff" and any(is_folder(files, path) for path in paths):  # it follows links
            return False
        if program == "cd":
            # The shell reads `link/..` as the folder that it is in, and the kernel does not.
            if len(words) != 1 or words[0].startswith("-") or ".." in words[0].split("/"):
                return False
            folders |= paths  # it may fail, or run in a pipe
    return True


def named_paths(script: str, cwd: str) -> set[str]:
    """The real paths of the existing files and folders that a script's words may name."""
    words = [word for argv in simple_commands(script) or [] for word in argv]
    return set(_named_paths(words, cwd, DISK))


def _named_paths(words: list[str], cwd: str, files: Files) -> Iterator[str]:
    for word in words:
        # A path may follow a sign, as in `--file=a` or `@a`, or a flag, as in `-nfa`.
        spellings = {word, *re.split("[=@:,]", word), word.partition("=")[2]}
        if word.startswith("-") and not word.startswith("--"):
            spellings.update(word[start:] for start in range(2, _LONGEST_FLAG_CLUSTER))
        for spelling in filter(None, spellings):
            path = str(real_path(files, os.path.join(cwd, spelling)))
            # A sandbox has a /proc of its own, with other entries than the server's.
            if followed(files, path) or is_within(path, ["/proc"]):
                yield path
