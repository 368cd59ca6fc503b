"""One socket, from its HTTP request to its closing frame."""

import asyncio
import logging
from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Protocol, cast

from turngate.principal import Principal
from turngate.protocol.errors import RpcError
from turngate.rpc.connection import Connection
from turngate.rpc.hub import Hub
from turngate.runtime import Supervisor
from turngate.transports import frames
from turngate.transports.listener import connect
from turngate.transports.message_buffer import MessageBuffer
from turngate.transports.upgrade import HEAD_BYTES, PlainReply, UpgradeRequest

if TYPE_CHECKING:
    from turngate.rpc.share import Share

HANDSHAKE_SECONDS = 10
GOODBYE_SECONDS = 30
"""A client that was dropped for not reading gets this long to read why."""
_USERS_READ_BYTES = 1024
"""A user's pace is kept between reads, so one read holds only a few of their messages."""
log = logging.getLogger(__name__)


class SocketOwner(Protocol):
    """The listener that accepted a socket. It decides who gets in, and hears of each step."""

    hub: Hub
    tasks: Supervisor
    read_buffer: memoryview

    async def admit(
        self, request: UpgradeRequest, transport: asyncio.Transport
    ) -> tuple[bytes, Principal | None]: ...

    def arrived(self, client: "WebSocket") -> None: ...

    def admitted(self, client: "WebSocket") -> None: ...

    def left(self, client: "WebSocket") -> None: ...


class WebSocket(asyncio.BufferedProtocol):
    """One client's socket: it shakes hands, then joins the frames to a `Connection`."""

    reconnects = True
    transport: asyncio.Transport

    def __init__(self, listener: SocketOwner) -> None:
        self.connection: Connection | None = None
        self._listener = listener
        self._share: Share[Connection] | None = None
        """What paces a user's client. Another node's connection was paced there."""
        self._head = b""
        self._reader: frames.FrameReader | None = None
        self._ending = False
        self._full = False
        self._timer: asyncio.TimerHandle | None = None
        self._pong: bytes | None = None
        self._unsent: Iterator[bytes] = iter(())
        self._handshake: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._abort_in(HANDSHAKE_SECONDS)
        self._listener.arrived(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()
        self._abort_in(None)
        self._reader = None  # it refers back to this, so only a garbage collection would free them
        if self._handshake:
            self._handshake.cancel()
        self._listener.left(self)

    def get_buffer(self, sizehint: int) -> memoryview:
        if self._share and self._reader:
            return self._listener.read_buffer[: self._reader.remaining + _USERS_READ_BYTES]
        return self._listener.read_buffer

    def buffer_updated(self, nbytes: int) -> None:
        data = bytes(self._listener.read_buffer[:nbytes])
        if self._reader:
            try:
                self._reader.feed(data)
            except frames.FrameError as error:
                self._reader = None
                self.say_goodbye(frames.PROTOCOL_ERROR, str(error))
                self._finish_writing()
            # Or uvloop would read megabytes of a flood before anything else gets to run.
            is_flood = nbytes == len(self._listener.read_buffer) or self._pause_seconds()
            if is_flood and not self.transport.is_closing():
                self.transport.pause_reading()
                asyncio.get_running_loop().call_soon(self._resume_reading)
        elif not self._ending:
            self._read_head(data)

    def pause_writing(self) -> None:
        self._full = True
        if self.connection:
            self.connection.outbox.pause()

    def resume_writing(self) -> None:
        self._full = False
        self._send_pong()
        self._write_on()
        if self.connection and self._full:
            self.connection.outbox.still_full()
        elif self.connection:
            self.connection.outbox.resume()

    def write(self, payloads: list[bytes], /) -> None:
        self._unsent = frames.encode_in_pieces(payloads)
        self._write_on()

    def overflowed(self) -> None:
        log.warning("dropped a client that stopped reading")
        self.say_goodbye(*frames.TOO_FAR_BEHIND)

    def data(self, piece: bytes, last: bool) -> None:
        if self._share:
            self._share.count_message()
        if self.connection and last:
            self._message.finish(piece)
        elif self.connection:
            self._message.add(piece)

    def control(self, opcode: int, payload: bytes) -> None:
        if self._share:
            self._share.count_message()
        if opcode == frames.PING:
            self._pong = payload
            self._send_pong()
        elif opcode == frames.CLOSE:
            if not self._ending:
                self._send(frames.encode([payload[:2]], frames.CLOSE))
                self._end()
            self.transport.close()

    def say_goodbye(self, code: int, reason: str) -> None:
        """Drop the client. The socket stays open for its answer: a reset would lose our reason."""
        if self.connection:
            self._send(frames.encode([code.to_bytes(2) + reason.encode()], frames.CLOSE))
            self._end()
        else:
            self.transport.close()

    def _read_head(self, data: bytes) -> None:
        self._head += data
        head, complete, rest = self._head.partition(b"\r\n\r\n")
        if len(self._head) > HEAD_BYTES:
            self._reply(PlainReply(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "request too large"))
        elif complete:
            self.transport.pause_reading()
            self._handshake = self._listener.tasks.spawn("handshake", self._shake_hands(head, rest))

    async def _shake_hands(self, head: bytes, early_data: bytes) -> None:
        try:
            request = UpgradeRequest(head)
            acceptance, user = await self._listener.admit(request, self.transport)
            if early_data:
                raise PlainReply(HTTPStatus.BAD_REQUEST, "wait for the handshake before sending")
            if not self.transport.is_closing():
                self._open(acceptance, request.for_status, user)
        except RpcError as error:
            self._reply(PlainReply(HTTPStatus.SERVICE_UNAVAILABLE, _why_not(error)))
        except PlainReply as reply:
            self._reply(reply)
        self._resume_reading()

    def _resume_reading(self) -> None:
        if self.transport.is_closing():
            return
        if seconds := self._pause_seconds():
            asyncio.get_running_loop().call_later(min(seconds, 1), self._resume_reading)
        else:
            self.transport.resume_reading()

    def _pause_seconds(self) -> float:
        return self._share.pause_seconds() if self._share and self.connection else 0

    def _open(self, acceptance: bytes, for_status: bool, user: Principal | None) -> None:
        self.connection = connect(
            self._listener.hub, self, "websocket", for_status=for_status, user=user
        )
        self.connection.expel = partial(self.say_goodbye, *frames.ACCESS_ENDED)
        self._share = self.connection.share
        self._message = MessageBuffer(self.connection)
        self._reader = frames.FrameReader(self)
        self._head = b""
        self._abort_in(None)
        self._listener.admitted(self)
        self._send(acceptance)

    def _reply(self, reply: PlainReply) -> None:
        self._ending = True
        self._send(reply.encode(with_body=not self._head.startswith(b"HEAD ")))
        self._finish_writing()

    def _write_on(self) -> None:
        while not self._full and (piece := next(self._unsent, None)):
            self._send(piece)

    def _send_pong(self) -> None:
        # Only the latest ping needs an answer, so pings cannot grow the backlog.
        if self._pong is not None and self.connection and not self._full:
            pong = self._pong
            self._pong = None
            self._send(frames.encode([pong], frames.PONG))

    def _send(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def _finish_writing(self) -> None:
        if not self.transport.is_closing():
            try:
                self.transport.write_eof()
            except OSError:
                self.transport.abort()

    def _end(self) -> None:
        self._ending = True
        self._unsent = iter(())
        if connection := self.connection:
            self.connection = None
            del self._message
            connection.close()
            self._abort_in(GOODBYE_SECONDS)

    def _abort_in(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if seconds is not None:
            self._timer = asyncio.get_running_loop().call_later(seconds, self.transport.abort)


def _why_not(error: RpcError) -> str:
    return "too many connections: retry later" if "limit" in error.data else error.message
