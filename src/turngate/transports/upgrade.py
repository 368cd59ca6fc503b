"""The one HTTP request of a socket connection: a probe, or the WebSocket handshake."""

import base64
import hashlib
import http.client
import io
import re
from http import HTTPStatus

HEAD_BYTES = 16_384
_HANDSHAKE_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_REQUEST_LINE = re.compile(rb"([A-Z]+) ([^ ?]+)(\S*) HTTP/1\.[01]")
_FIELD = re.compile(rb"[!-9;-~]+:.*")


class PlainReply(Exception):  # noqa: N818
    """Ends the connection with a line of text instead of a WebSocket."""

    def __init__(self, status: HTTPStatus, text: str, header: str = "") -> None:
        super().__init__(text)
        self.status = status
        self._body = f"{text}\n"
        self._header = header and f"{header}\r\n"

    def encode(self, with_body: bool) -> bytes:
        return (
            f"HTTP/1.1 {self.status.value} {self.status.phrase}\r\n{self._header}"
            f"Content-Type: text/plain\r\nContent-Length: {len(self._body)}\r\n"
            f"Connection: close\r\n\r\n{self._body if with_body else ''}"
        ).encode()


class UpgradeRequest:
    """The parsed head of a client's HTTP request. A malformed one raises `PlainReply`."""

    def __init__(self, head: bytes) -> None:
        line, _, fields = head.partition(b"\r\n")
        if not (found := _REQUEST_LINE.fullmatch(line)):
            raise PlainReply(HTTPStatus.BAD_REQUEST, "this server speaks WebSocket over HTTP/1.1")
        self.method = found[1]
        self.path = found[2]
        self.for_status = bool(re.search(rb"[?&]status(=|&|$)", found[3]))
        try:
            self.headers = http.client.parse_headers(io.BytesIO(fields))
        except http.client.HTTPException:
            raise PlainReply(HTTPStatus.BAD_REQUEST, "too many headers") from None
        if not all(map(_FIELD.fullmatch, fields.splitlines())):  # it may hide a later Origin
            raise PlainReply(HTTPStatus.BAD_REQUEST, "malformed header")

    @property
    def token(self) -> str:
        scheme, _, token = self._header("authorization").partition(" ")
        return token.strip() if scheme.lower() == "bearer" else ""

    def acceptance(self) -> bytes:
        """The reply that turns the connection into a WebSocket."""
        key = self._header("sec-websocket-key")
        if self.method != b"GET" or self._header("upgrade").lower() != "websocket" or not key:
            text = "connect with a WebSocket client, or ask for /readyz or /healthz"
            raise PlainReply(HTTPStatus.BAD_REQUEST, text)
        if self._header("sec-websocket-version") != "13":
            text = "use WebSocket version 13"
            raise PlainReply(HTTPStatus.UPGRADE_REQUIRED, text, "Sec-WebSocket-Version: 13")
        proof = hashlib.sha1(key.encode() + _HANDSHAKE_GUID, usedforsecurity=False).digest()
        return (
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Accept: %s\r\n\r\n" % base64.b64encode(proof)
        )

    def _header(self, name: str) -> str:
        return self.headers.get(name, "").strip()
