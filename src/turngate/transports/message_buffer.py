"""Joins the pieces of one incoming message. Of an oversized one it keeps only the two ends."""

from turngate.rpc import envelope
from turngate.rpc.connection import Connection
from turngate.rpc.envelope import ID_WINDOW


class MessageBuffer:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._limits = connection.limits
        self._held = bytearray()
        self._oversized = False

    def add(self, piece: bytes) -> None:
        self._held += piece
        if self._oversized or len(self._held) > self._limits.message_bytes:
            self._oversized = True
            del self._held[ID_WINDOW:-ID_WINDOW]

    def finish(self, last: bytes) -> None:
        """Hand over the message that ends with this piece. A blank one is no message."""
        if self._held:
            self.add(last)
            last, self._held = bytes(self._held), bytearray()
        if self._oversized:
            self._oversized = False
            self._connection.refuse(last, envelope.too_large(self._limits))
        elif last and not last.isspace():
            # Windows tools put a byte order mark in front of what they pipe.
            self._connection.receive(last.removeprefix(b"\xef\xbb\xbf"))
