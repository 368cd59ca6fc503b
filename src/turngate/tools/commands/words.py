"""The part of the shell's language whose meaning is certain: literal words and their joints."""

# ruff: noqa: SIM905

import re
from collections.abc import Collection

from turngate.regex import lazy_regex

# A tilde expands at the start of a word, and behind = or : in what looks like an assignment.
# A leading = or ^ means something to zsh.
_TOKEN = lazy_regex(
    r"""(?:[ \t]|\\\n)*+(?:
        (?P<joint>&&|\|\||[;|\n]|\Z)
      | (?P<word>(?![~\#=^])(?:
            [\w@%+=:,./^\#\x80-\U0010ffff-] | (?<![=:\n])~ | \\. | '[^']*+'
          | "(?:[^"\\$`]|\\.|\$(?="))*+"
        )++)
    )""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = lazy_regex(r"""\\(.)|'([^']*+)'|"((?:[^"\\]|\\.)*+)["]""", re.DOTALL)
_ESCAPE_IN_QUOTES = lazy_regex(r'\\(?:\n|([$`"\\]))')
ASSIGNMENT = lazy_regex(r"\w+\+?=")
KEYWORDS = frozenset(
    "case coproc do done elif else end esac fi for foreach function if in nocorrect repeat select"
    " then time until while ! { }".split()
)


def simple_commands(
    script: str, joined_by: Collection[str] = ("&&", "||", "|", ";", "\n")
) -> list[list[str]] | None:
    """The argv of each command, or None if the script holds anything but literal words."""
    if re.search("[\0\x01\x7f\ud800-\udfff]", script):  # bash uses two of these as inner marks
        return None
    commands: list[list[str]] = []
    argv: list[str] = []
    position = 0
    needs_command = False
    while token := _TOKEN.match(script, position):
        position = token.end()
        if word := token["word"]:
            plain = word.replace("\\\n", "")
            if not argv and (plain in KEYWORDS or ASSIGNMENT.match(plain)):
                return None
            argv.append(unquote(word))
            continue
        joint = token["joint"]
        if joint and joint not in joined_by:
            return None
        if argv:
            commands.append(argv)
            argv = []
            needs_command = joint in ("&&", "||", "|")
        elif joint not in ("", "\n"):
            return None
        if not joint:
            return None if needs_command or not commands else commands
    return None


def unquote(word: str) -> str:
    def literal(found: re.Match[str]) -> str:
        escaped, single, double = found.groups()
        if escaped is not None:
            return escaped.strip("\n")
        return single if single is not None else _ESCAPE_IN_QUOTES.sub(r"\1", double)

    return _QUOTED.sub(literal, word)
