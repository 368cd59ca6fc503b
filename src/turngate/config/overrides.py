"""`-c key=value`, and the dotted key paths that overrides and writes share."""

import re
from typing import Any

from turngate.regex import lazy_regex

KeyPath = tuple[str, ...]

_SEGMENT = lazy_regex(r""""((?:[^"\\]|\\.)+)"|'([^']+)'|([^."'][^."]*)""", re.DOTALL)
_KEY = lazy_regex(r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^="'])*""", re.DOTALL)
MAX_DEPTH = 32


def parse_override(text: str) -> tuple[str, Any]:
    """Split `key=value`. The value is read as TOML, or as a plain string if it is not TOML."""
    import tomllib  # only a start with -c pays for it

    match = _KEY.match(text)
    key = match[0] if match else ""
    if not text.startswith("=", len(key)):
        raise ValueError(f"invalid override {text!r}: write key=value, such as model=my-model")
    value = text[len(key) + 1 :].strip()
    key = key.strip()
    split_key(key)
    try:
        table = tomllib.loads(f"value = {value}")
    except (ValueError, RecursionError):
        return key, value
    return key, table["value"] if len(table) == 1 else value


def split_key(key: str) -> KeyPath:
    """Split a dotted key into its segments, as `a."b.c"` into `("a", "b.c")`.

    In double quotes, a backslash escapes the next character.
    """
    segments = []
    position = 0
    while match := _SEGMENT.match(key, position):
        quoted, literal, bare = match.groups()
        segments.append(re.sub(r"(?s)\\(.)", r"\1", quoted) if quoted else literal or bare)
        if len(segments) > MAX_DEPTH:
            raise ValueError(f"a key has at most {MAX_DEPTH} segments")
        if match.end() == len(key):
            return tuple(segments)
        if key[match.end()] != ".":
            break
        position = match.end() + 1
    raise ValueError(f"invalid key {key!r}: segments must not be empty, and quotes must be closed")


def join_key(*segments: str) -> str:
    """Write segments as a dotted key, with quotes around those that need them."""
    return ".".join(
        each if re.fullmatch(r"[\w-]+", each) else '"' + re.sub(r'(["\\])', r"\\\1", each) + '"'
        for each in segments
    )
