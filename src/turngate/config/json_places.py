"""Finds where a value stands in a valid JSON text, for an error about its type."""

import bisect
import json
import re
from functools import cached_property

from turngate.regex import lazy_regex

_GAP = lazy_regex(r"[\s,:]*")
_STEP = lazy_regex(r"\.([^.\[`]+)|\[(\d+)\]")
_read_value = json.JSONDecoder(parse_int=str).raw_decode  # `int` refuses a very long number
Key = str | int


class JsonPlaces:
    """The lines and columns of one file's values. It does no work until it is asked."""

    def __init__(self, content: bytes = b"") -> None:
        self._content = content
        self._members: dict[int, dict[Key, int]] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JsonPlaces) and self._content == other._content

    def explain(self, error: Exception, *under: Key) -> str:
        """An error about the value at `under`, with the place that msgspec's path leads to."""
        if not self._content:
            return str(error)
        # The path does not name the key of a plain object, so the place is then that object's.
        path = str(error).partition(" - at `$")[2].partition("[...]")[0]
        steps = (name or int(index) for name, index in _STEP.findall(path))
        offset = self._after_gap(0)
        for key in (*under, *steps):
            if key not in (members := self._members_at(offset)):
                break
            offset = members[key]
        line = bisect.bisect(self._line_starts, offset)
        return f"line {line}, column {offset - self._line_starts[line - 1] + 1}: {error}"

    @cached_property
    def _text(self) -> str:
        return self._content.decode(json.detect_encoding(self._content))

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(each.end() for each in re.finditer("\n", self._text))]

    def _members_at(self, start: int) -> dict[Key, int]:
        """The offset of each value in the object or array at `start`. Each is read once."""
        if start not in self._members and self._text.startswith(("{", "["), start):
            members: dict[Key, int] = {}
            offset = self._after_gap(start + 1)
            while self._text[offset] not in "}]":
                key: Key = len(members)
                if self._text[start] == "{":
                    key, end = _read_value(self._text, offset)
                    offset = self._after_gap(end)
                members[key] = offset
                offset = self._after_gap(_read_value(self._text, offset)[1])
            self._members[start] = members
        return self._members.get(start, {})

    def _after_gap(self, offset: int) -> int:
        gap = _GAP.match(self._text, offset)
        assert gap
        return gap.end()
