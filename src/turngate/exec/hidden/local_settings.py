"""Tells the files of settings whose names promise no login, though they hold one. It blocks.

There is no end to such names, so any file in a format for settings is judged by its content. Most
belong to the project and must stay as they are, so only a value that looks generated counts.
"""

from turngate.exec.disk import read_settings
from turngate.exec.hidden.stores import is_template, original_name
from turngate.regex import lazy_regex
from turngate.secrets import RANDOM_PART, removed_words, scrub

_MOST_CHARS = 64 << 10
_FORMAT = lazy_regex(r"(?:\.(?:ya?ml|toml|ini|cfg|cnf|conf|config|properties)|^\.\w+rc)$")
# These formats hold data and programs as well, so a word of the name or the folder has to tell.
_GENERAL_FORMAT = lazy_regex(r"\.(?:json[c5]?|xml|(?:ba|z)?sh|fish|local)$|^\.?[^.]+$")
_TELLING_WORD = lazy_regex(
    r"(?:^|\.)(?:config|claude\.json|opencode\.json)|settings|environ"
    r"|(?<![a-z])(?:local|private|secrets?|(?:set)?env)(?![a-z])"
)
_TELLING_FOLDER = lazy_regex(r"/(?:\.vscode|\.idea|\.auth|config|\.?env|\.env\.d|\.envs/[^/]+)$")


def may_be_settings(path: str) -> bool:
    """Whether a file's name calls for `holds_login`."""
    folder, _, name = path.rpartition("/")
    name = original_name(name)
    if _GENERAL_FORMAT.search(name) and (
        _TELLING_WORD.search(name) or _TELLING_FOLDER.search(folder[-100:])
    ):
        return not is_template(name)
    return bool(_FORMAT.search(name)) and not is_template(name)


def holds_login(path: str) -> bool:
    """Whether a file's text `has_login`."""
    return has_login(read_settings(path))


def has_login(text: str) -> bool:
    """Whether a short text gives a secret setting a value that looks generated."""
    if len(text) > _MOST_CHARS or text.startswith("\x7fELF"):
        return False
    lines = text.replace("\0", "").splitlines()  # as in UTF-16
    values = [number for number, line in enumerate(lines) if RANDOM_PART.search(line)]
    # The line before a value may hold its name, or begin a private key.
    numbers = sorted({*values, *(number - 1 for number in values if number)})
    suspect = "\n".join(lines[number] for number in numbers)
    return bool(values) and any(map(RANDOM_PART.search, removed_words(suspect, scrub(suspect))))
