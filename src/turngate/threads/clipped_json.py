"""A JSON object of bounded size, from one of any size that is read a piece at a time."""

import json

from msgspec import Struct

from turngate.protocol.wire import Json
from turngate.regex import lazy_regex

_MARK = lazy_regex(rb'["\[\]{},]')
_UP_TO_A_BRACKET = lazy_regex(rb'(?:[^"\[\]{}]++|"[^"]*+")*+')
_UNFINISHED_ESCAPE = lazy_regex(rb"\\u[0-9a-fA-F]{0,3}\Z")
_REST_OF_ESCAPE = lazy_regex(rb'\A[\\"]*+[/bfnrtu0-9a-fA-F]{0,5}')
_SLICE_BYTES = 1 << 20
_SHORTEST_STRING = 256
# An object within these bounds may be one of the protocol's, which needs all of its fields.
_FIELDS = 16
_DEPTH = 6


def left_out(size: int) -> str:
    return f"[{size} bytes left out]"


class _Container(Struct):
    """A list or an object that has been opened and not yet closed."""

    is_list: bool
    commas: int = 0


class _String:
    """The two ends of a string, still escaped."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = b""
        self._tail = b""
        self._size = 0

    def add(self, piece: bytes) -> None:
        room = self._half - len(self._head)
        self._size += len(piece)
        self._head += piece[:room]
        self._tail = (self._tail + piece[room:])[-self._half :]

    def quoted(self, *, may_be_image: bool) -> bytes:
        if may_be_image and self._head.startswith(b"data:image/"):  # a part of one is of no use
            return b'"%b"' % left_out(self._size).encode()
        if self._size <= 2 * self._half:
            return b'"%b%b"' % (self._head, self._tail)
        head = _UNFINISHED_ESCAPE.sub(b"", self._head).rstrip(b"\\")
        tail = _REST_OF_ESCAPE.sub(b"", self._tail)
        note = left_out(self._size - len(head) - len(tail)).encode()
        return b'"%b\\n%b\\n%b"' % (head, note, tail)


class ClippedJson:
    """Keeps each member of an object to about `limit` bytes.

    A long string loses its middle and says so. A `data:` image in a list or an inner object leaves
    only that note. A long list or object loses its end, which `result` reports.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept = bytearray()
        self._member_start = 0
        self._open: list[_Container] = []
        self._string: _String | None = None
        self._skipped_depth = 0
        """While the end of a container is skipped: how many brackets are open from it inwards."""
        self._skipped_bytes = [0]
        """How many bytes have been skipped in each member so far."""
        self._half_an_escape = b""

    def add(self, piece: bytes) -> None:
        # In slices, since no other thread runs while one is searched.
        for start in range(0, len(piece), _SLICE_BYTES):
            self._add_slice(piece[start : start + _SLICE_BYTES])

    def _add_slice(self, piece: bytes) -> None:
        data = self._half_an_escape + piece
        # At the same positions, but with no quote in it that does not begin or end a string.
        masked = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._half_an_escape = b"\\" if masked.endswith(b"\\") else b""
        end = len(data) - len(self._half_an_escape)
        at = 0
        while at < end:
            start = at
            was_skipping = self._skipped_depth
            if self._string:
                quote = masked.find(b'"', at, end)
                self._string.add(data[at : end if quote < 0 else quote])
                at = end if quote < 0 else self._end_string(self._string, quote)
            elif self._skipped_depth:
                at = self._skip(masked, at, end)
            else:
                at = self._copy(masked, at, end)
            if was_skipping:
                self._skipped_bytes[-1] += at - start

    def result(self) -> tuple[Json, dict[str, int]]:
        """The object, and how many bytes each member lost from the ends of its lists."""
        kept: Json = json.loads(self._kept.decode(errors="ignore"))  # a cut may halve a character
        losses = zip(kept, self._skipped_bytes, strict=False)
        return kept, {name: size for name, size in losses if size}

    @property
    def _room(self) -> int:
        return self._limit - (len(self._kept) - self._member_start)

    def _copy(self, masked: bytes, at: int, end: int) -> int:
        found = _MARK.search(masked, at, end)
        self._kept += masked[at : found.start() if found else end]
        if not found:
            return end
        mark = found[0]
        if mark == b'"':
            # An inner string leaves room for those that follow it.
            share = self._room if len(self._open) == 1 else self._room // 2
            self._string = _String(max(share, _SHORTEST_STRING))
        elif mark == b",":
            self._next_element()
        else:
            self._kept += mark
            if mark in b"[{":
                self._open.append(_Container(is_list=mark == b"["))
            else:
                self._open.pop()
        return found.end()

    def _next_element(self) -> None:
        container = self._open[-1]
        container.commas += 1
        may_be_cut = container.is_list or container.commas >= _FIELDS or len(self._open) > _DEPTH
        if len(self._open) == 1:
            self._member_start = len(self._kept)
            self._skipped_bytes.append(0)
        elif may_be_cut and self._room <= 0:
            self._skipped_depth = 1
            return
        self._kept += b","

    def _skip(self, masked: bytes, at: int, end: int) -> int:
        passed = _UP_TO_A_BRACKET.match(masked, at, end)
        at = passed.end() if passed else at
        if at == end:
            return end
        mark = masked[at : at + 1]
        if mark == b'"':  # it ends in a later piece
            self._string = _String(_SHORTEST_STRING)
            return at + 1
        self._skipped_depth += 1 if mark in b"[{" else -1
        return at + 1 if self._skipped_depth else at

    def _end_string(self, string: _String, quote: int) -> int:
        if not self._skipped_depth:
            self._kept += string.quoted(may_be_image=len(self._open) > 1)
        self._string = None
        return quote + 1
