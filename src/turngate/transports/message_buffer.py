"""Joins the pieces of one incoming message. Of one that is refused it keeps only the two ends."""

from turngate.limits import SMALL_MESSAGE_BYTES
from turngate.protocol.errors import RpcError, overloaded
from turngate.rpc import envelope
from turngate.rpc.connection import Connection
from turngate.rpc.envelope import ID_WINDOW, FrameCheck


class MessageBuffer:
    """Holds what has arrived of a connection's next message, within the server's limits."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._limits = connection.limits
        self._held = bytearray()
        self._size = 0
        self._check: FrameCheck | None = None
        self._refusal: RpcError | None = None

    def add(self, piece: bytes) -> None:
        self._held += piece
        self._size += len(piece)
        if self._size > self._limits.message_bytes:
            self._refusal = envelope.too_large(self._limits)
        elif self._size > SMALL_MESSAGE_BYTES and not self._connection.has_room(len(piece)):
            self._refusal = overloaded("totalPendingBytes")
        elif not self._refusal:
            self._check = self._check or FrameCheck(self._limits)
            try:
                self._check.add(piece)
            except RpcError as error:
                self._refusal = error
        if self._refusal:
            del self._held[ID_WINDOW:-ID_WINDOW]
        self._connection.arriving_bytes = len(self._held)

    def finish(self, last: bytes) -> None:
        """Hand over the message that ends with this piece. A blank one is no message."""
        came_in_pieces = bool(self._held)
        if came_in_pieces:
            self.add(last)
            last = bytes(self._held)
            self._held = bytearray()
            self._size = 0
            self._check = None
            self._connection.arriving_bytes = 0
        if refusal := self._refusal:
            self._refusal = None
            self._connection.refuse(last, refusal)
        elif last and not last.isspace():
            # Windows tools put a byte order mark in front of what they pipe.
            self._connection.receive(last.removeprefix(b"\xef\xbb\xbf"), is_checked=came_in_pieces)
