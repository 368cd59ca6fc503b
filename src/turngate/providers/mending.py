"""Mends a stream's events that are nearly right, so that the text in them is not lost."""

import json
import re
from collections import deque
from typing import Any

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
_TEXTS = ("content", "delta", "text")
_HOLD_TEXT = (*_TEXTS, "choices", "content_block", "item", "output", "response")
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


def mended(data: bytes, error: Exception) -> bytes:
    """An event as strict JSON, without the member that a validation error names.

    Raises if it cannot be mended. Nothing that the answer or a call may need is dropped.
    """
    if len(data) > _LONGEST_BYTES:
        raise ValueError("too long to mend")
    has_call = bool(_OF_A_CALL.search(data))
    # Unlike msgspec, this takes NaN and raw control characters, which Python servers write.
    event = json.loads(data.decode(errors="strict" if has_call else "replace"), strict=False)
    if isinstance(error, msgspec.ValidationError):
        path = re.findall(r"\w+", str(error).partition(" - at `$")[2])
        _mend_member(event, path, has_call=has_call)
    return msgspec.json.encode(event)


def _mend_member(event: Any, path: list[str], *, has_call: bool) -> None:
    *outer, last = (int(step) if step.isdigit() else step for step in path)
    holder = event
    for step in outer:
        holder = holder[step]
    value = holder.pop(last)
    name = next(step for step in reversed(path) if not step.isdigit())
    is_number = isinstance(value, int | float)
    if is_number and last in _TEXTS:  # a gateway has parsed a token such as `42` as JSON
        holder[last] = json.dumps(value)
    elif value and (has_call or (name in _HOLD_TEXT and not is_number)):
        raise ValueError("the answer may need it")
