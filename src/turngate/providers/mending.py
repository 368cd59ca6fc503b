"""Mends a stream's events that are nearly right, so that the text in them is not lost."""

import json
import re
from collections import deque

import msgspec

from turngate.regex import lazy_regex

_OF_A_CALL = lazy_regex(rb'"(tool_calls|arguments|partial_json|tool_use)"\s*:(?!\s*(null|\[]|{}))')
_HIGH = rb"\\ud[89ab][0-9a-f]{2}"
_LOW = rb"\\ud[c-f][0-9a-f]{2}"
_ESCAPES = lazy_regex(
    rb'(?P<ending>%b)(?=")|"(?P<starting>%b)|%b%b|(?P<lone>%b|%b)|\\.'
    % (_HIGH, _LOW, _HIGH, _LOW, _HIGH, _LOW),
    re.IGNORECASE,
)
_LONGEST_BYTES = 1 << 20
"""A longer event is not parsed again, which would hold up the event loop."""


class SurrogatePairs:
    """Joins the two halves of each character that one stream has split over its deltas."""

    def __init__(self) -> None:
        self._high_halves: deque[bytes] = deque()

    def joined(self, data: bytes) -> bytes:
        """An event with no half pair: a first half waits for the next delta, others are U+FFFD."""
        return _ESCAPES.sub(self._replacement, data)

    def _replacement(self, found: re.Match[bytes]) -> bytes:
        if found["ending"]:
            self._high_halves.append(found["ending"])
            return b""
        if found["starting"] and self._high_halves:
            return b'"' + self._high_halves.popleft() + found["starting"]
        half = found["starting"] or found["lone"]
        return found[0].replace(half, rb"\ufffd") if half else found[0]


def is_of_a_call(data: bytes) -> bool:
    """Whether an event may hold a piece of a tool call."""
    return bool(_OF_A_CALL.search(data))


def mended(data: bytes, error: Exception) -> bytes:
    """An event as strict JSON, without the member that a validation error names.

    Raises if it cannot be mended. Nothing that a call may need is changed or dropped.
    """
    if len(data) > _LONGEST_BYTES:
        raise error
    has_call = is_of_a_call(data)
    # Unlike msgspec, this takes NaN and raw control characters, which Python servers write.
    event = json.loads(data.decode(errors="strict" if has_call else "replace"), strict=False)
    if isinstance(error, msgspec.ValidationError):
        path = re.findall(r"\w+", str(error).partition(" - at `$")[2])
        *outer, last = (int(step) if step.isdigit() else step for step in path)
        holder = event
        for step in outer:
            holder = holder[step]
        if holder.pop(last) and has_call:
            raise error
    return msgspec.json.encode(event)
