"""Guesses the commands that any script runs. A guess may restrict, but never allow."""

# ruff: noqa: SIM905

import os
import re
from collections.abc import Iterator

from turngate.regex import lazy_regex
from turngate.tools.commands.words import ASSIGNMENT, KEYWORDS, unquote

SHELLS = frozenset("ash bash csh dash eval fish ksh sh su tcsh trap watch zsh".split())
WRAPPERS = frozenset(
    "builtin busybox chroot command doas env exec find flock ionice nice noglob nohup nsenter"
    " pkexec setsid stdbuf strace sudo time timeout unshare xargs".split()
)
_TOKEN = lazy_regex(
    r"""(?P<redirection>(?:(?<!\d)\d++|&)?[<>]++[&|]?)
      | (?P<joint>[;&|()`\n])
      | \#[^\n]*
      | (?P<word>(?:[^\s;&|()`<>'"\\] | \\. | '[^']*+' | "(?:[^"\\]|\\.)*+")++)""",
    re.VERBOSE | re.DOTALL,
)
_SUBSTITUTION = lazy_regex(r"\$\(|`")
_DEPTH = 4


def mentioned_commands(script: str, depth: int = _DEPTH) -> Iterator[tuple[list[str], int]]:
    """The script's lists of words, each with an index at which a command may start."""
    # A stray quote in a here-document would hide the lines below it.
    parts = [script, *script.split("\n")] if "<<" in script and "\n" in script else [script]
    for raw in (words for part in parts for words in _segments(part)):
        words = [unquote(word) for word in raw]
        inner = [
            text[found.start() :]
            for word, text in zip(raw, words, strict=True)
            if word[0] != "'" and (found := _SUBSTITUTION.search(text))
        ]
        starts = _starts(words)
        yield from ((words, start) for start in starts)
        if any(os.path.basename(words[start]) in SHELLS for start in starts):
            inner += [word for word in words if len(word.split()) > 1]
        if depth:
            for text in dict.fromkeys(inner):
                yield from mentioned_commands(text, depth - 1)


def _segments(script: str) -> Iterator[list[str]]:
    words: list[str] = []
    redirected = False
    for token in _TOKEN.finditer(script):
        if token["joint"]:
            yield words
            words = []
        elif token["word"] and not redirected and token["word"] != "\\\n":
            words.append(token["word"])
        redirected = bool(token["redirection"]) and "<<<" not in token[0]
    yield words


def _starts(words: list[str]) -> range:
    for index, word in enumerate(words):
        if (name := os.path.basename(word)) in WRAPPERS or name in SHELLS or word == "function":
            return range(index, len(words))  # which of its words are its own flags is not known
        if word not in KEYWORDS and not ASSIGNMENT.match(word):
            return range(index, index + 1)
    return range(0)
