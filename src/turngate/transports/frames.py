"""WebSocket frames (RFC 6455), a server's side, without I/O.

The libraries hold a whole message in memory, and hang up on one that is too large. Here a message
passes through in pieces, so that its sender gets an error reply and keeps the connection.
"""

import struct
from collections.abc import Iterator
from typing import Protocol

CONTINUATION = 0
TEXT = 1
BINARY = 2
CLOSE = 8
PING = 9
PONG = 10
PROTOCOL_ERROR = 1002
TRY_AGAIN_LATER = 1013
# Why the server closes a connection, as a code and its words.
SHUTTING_DOWN = 1001, "the server is shutting down"
ACCESS_ENDED = 1008, "your access has changed: connect again, with a token that is valid now"
TOO_FAR_BEHIND = TRY_AGAIN_LATER, "too far behind: reconnect and resume the thread"
_FINAL = 0x80
_MASKED = 0x80
_SHORT = 125
_FRAGMENT_BYTES = 256 << 10
_EXTRA_LENGTH_BYTES = {126: 2, 127: 8}
_medium_header = struct.Struct("!BBH").pack
_long_header = struct.Struct("!BBQ").pack


class FrameError(Exception):
    """The error for bytes that break the WebSocket protocol, which ends the connection."""


class Receiver(Protocol):
    """Gets the pieces of each message, and each control frame, from a `FrameReader`."""

    def data(self, piece: bytes, last: bool) -> None: ...

    def control(self, opcode: int, payload: bytes) -> None: ...


def encode(payloads: list[bytes], opcode: int = TEXT, *, final: bool = True) -> bytes:
    first = _FINAL | opcode if final else opcode
    parts = []
    for payload in payloads:
        size = len(payload)
        if size <= _SHORT:
            parts.append(bytes((first, size)))
        elif size < 1 << 16:
            parts.append(_medium_header(first, 126, size))
        else:
            parts.append(_long_header(first, 127, size))
        parts.append(payload)
    return b"".join(parts)


def encode_in_pieces(messages: list[bytes]) -> Iterator[bytes]:
    """Encode text messages as they are asked for, a long one in fragments.

    So a client that stops reading holds no copy of its own of a long message.
    """
    if max(map(len, messages)) <= _FRAGMENT_BYTES:
        yield encode(messages)
        return
    for message in messages:
        for start in range(0, len(message), _FRAGMENT_BYTES):
            end = start + _FRAGMENT_BYTES
            opcode = CONTINUATION if start else TEXT
            yield encode([message[start:end]], opcode, final=end >= len(message))


class FrameReader:
    """Unmasks a client's frames as their bytes arrive, without holding a whole message."""

    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._unread = b""
        """An incomplete header or control frame."""
        self._remaining = 0
        self._mask = b""
        self._final = True
        """Whether the latest data frame ends its message."""

    @property
    def remaining(self) -> int:
        """How many bytes of the current frame are still to come."""
        return self._remaining

    def feed(self, data: bytes) -> None:
        data = self._unread + data
        at = 0
        while at < len(data):
            after = self._payload(data, at) if self._remaining else self._frame(data, at)
            if after == at:
                break
            at = after
        self._unread = data[at:]

    def _frame(self, data: bytes, at: int) -> int:
        if len(data) < at + 2:
            return at
        final = data[at] >= _FINAL
        opcode = data[at] & 0x7F
        size = data[at + 1] & 0x7F
        if data[at + 1] < _MASKED:
            raise FrameError("a client must mask its frames")
        start = at + 6 + _EXTRA_LENGTH_BYTES.get(size, 0)
        if len(data) < start:
            return at
        mask = data[start - 4 : start]
        if opcode in (CLOSE, PING, PONG) and final and size <= _SHORT:
            if len(data) < start + size:
                return at
            self._receiver.control(opcode, _unmask(data[start : start + size], mask))
            return start + size
        if opcode not in ((TEXT, BINARY) if self._final else (CONTINUATION,)):
            raise FrameError("unexpected frame")
        self._remaining = size if size <= _SHORT else int.from_bytes(data[at + 2 : start - 4])
        self._mask = mask
        self._final = final
        return self._payload(data, start)

    def _payload(self, data: bytes, at: int) -> int:
        piece = _unmask(data[at : at + self._remaining], self._mask)
        self._remaining -= len(piece)
        if self._remaining:
            turn = len(piece) % 4
            self._mask = self._mask[turn:] + self._mask[:turn]
        self._receiver.data(piece, self._final and not self._remaining)
        return at + len(piece)


def _unmask(data: bytes, mask: bytes) -> bytes:
    size = len(data)
    key = (mask * (size // 4 + 1))[:size]
    return (int.from_bytes(data) ^ int.from_bytes(key)).to_bytes(size)
