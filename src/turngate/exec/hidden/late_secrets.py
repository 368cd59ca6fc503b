"""Secrets that a command can read, being saved since it began or outside a sandbox. It blocks."""

import contextlib
import os
import re
from collections.abc import Iterable

from turngate.exec.disk import read_settings, stamp
from turngate.exec.sandbox.layout import Layout, Secrecy
from turngate.exec.sandbox.policy import Sandbox
from turngate.regex import lazy_regex
from turngate.secrets import RANDOM_PART, removed_words

_ATTEMPTS = 30
_SHORTEST = 6
_WORD = lazy_regex(rf"""[^\s"'=:,;@<>\\]{{{_SHORTEST},}}""")


def late_secrets(then: Layout, sandbox: Sandbox) -> dict[str, bytes]:
    """What a command with an older layout can read though it is secret, and how it should look."""
    return _readable_secrets(then, _layout_now(sandbox).secrecy)


def any_late_secret(layouts: Iterable[Layout], sandbox: Sandbox) -> str | None:
    """The path of a secret that one of these layouts leaves readable, after one search for all."""
    new = _layout_now(sandbox).secrecy
    return next((path for then in layouts for path in _readable_secrets(then, new)), None)


def _readable_secrets(then: Layout, new: Secrecy) -> dict[str, bytes]:
    old = then.secrecy

    def is_readable(path: str) -> bool:
        if old.shows(path) and path not in old.scrubbed and path not in old.copies:
            return os.path.exists(path)
        # An editor saves by putting a new file in the old one's place, which lifts the mount on it.
        is_mounted_over = old.shows(os.path.dirname(path)) and os.path.isfile(path)
        return is_mounted_over and (stamp(path) or (0, 0))[1] > then.made_ns

    covered = dict.fromkeys(new.hidden, b"") | new.scrubbed
    return {path: covered[path] for path in sorted(covered) if is_readable(path)}


def without_late_secrets(output: str, then: Layout, sandbox: Sandbox, script: str) -> str:
    """A command's output without the words of `late_secrets`, but for those in its own script."""
    words: set[str] = set()
    for path, shown in late_secrets(then, sandbox).items():
        words |= {*_WORD.findall(read_settings(path))} - {*_WORD.findall(os.fsdecode(shown))}
    starts = {word[:_SHORTEST] for word in words.difference(_WORD.findall(script))}

    def masked(word: re.Match[str]) -> str:  # a secret may be cut short, or run into other text
        parts = (output[at : at + _SHORTEST] for at in range(*word.span()))
        return word[0] if starts.isdisjoint(parts) else "[hidden]"

    return _WORD.sub(masked, output) if starts else output


def without_known_secrets(output: str, sandbox: Sandbox, withheld: Iterable[str]) -> str:
    """An output without the tokens of the scrubbed files, and of the `withheld` values."""
    if not RANDOM_PART.search(output):
        return output
    words = set(removed_words(" ".join(withheld), ""))
    for path, shown in _layout_now(sandbox).secrecy.scrubbed.items():
        words |= removed_words(read_settings(path), os.fsdecode(shown))
    for word in sorted(filter(RANDOM_PART.search, words), key=len, reverse=True):
        output = output.replace(word, "[hidden]")
    return output


def _layout_now(sandbox: Sandbox) -> Layout:
    for _ in range(_ATTEMPTS - 1):
        with contextlib.suppress(OSError):  # a file changed while it was read
            return sandbox.layout()
    return sandbox.layout()
