"""The dotted keys by which overrides, writes and warnings name a setting."""

import re

from turngate.regex import lazy_regex

KeyPath = tuple[str, ...]
MAX_DEPTH = 32
_SEGMENT = lazy_regex(r""""((?:[^"\\]|\\.)+)"|'([^']+)'|([^."'][^."]*)""", re.DOTALL)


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
