"""The filtering proxy: one HTTP request or one tunnel on each connection.

Nothing is looked up or dialled before `ProxyClient.admit` has allowed the destination.
"""

import asyncio
import contextlib
import os
import socket
from http import HTTPStatus
from urllib.parse import urlsplit

import h11

from turngate.network.dialling import Upstream, dial, upstream_for
from turngate.network.proxy_client import HostRefusedError, ProxyClient, Scheme
from turngate.network.relay import CHUNK_BYTES, Stream, relay
from turngate.network.rules import Destination, destination_of, parse_destination

_HEAD_SECONDS = 30
_LARGEST_HEAD_BYTES = 1 << 16
_NOT_PASSED_ON = (b"connection", b"keep-alive", b"upgrade", b"host")
_CLOSE = (b"Connection", b"close")


class _Peer:
    """One side of an exchange, read and written as HTTP."""

    def __init__(self, stream: Stream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(role, max_incomplete_event_size=_LARGEST_HEAD_BYTES)

    async def receive(self) -> h11.Event:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.stream.reader.read(CHUNK_BYTES))
        if not isinstance(event, h11.Event) or isinstance(event, h11.ConnectionClosed):
            raise ConnectionResetError
        return event

    async def send(self, event: h11.Event) -> None:
        await self.stream.send(self.http.send(event))

    async def refuse(self, status: HTTPStatus, text: str) -> None:
        """Answer with an error, unless an answer has begun."""
        if self.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            body = f"turngate's sandbox: {text}\n".encode()
            headers = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % len(body))]
            reason = status.phrase.encode()
            await self.send(
                h11.Response(status_code=status, reason=reason, headers=[*headers, _CLOSE])
            )
            await self.stream.send(body)


async def attend(stream: Stream, client: ProxyClient, lookups: asyncio.Semaphore) -> None:
    """Serve one connection of a command."""
    command = _Peer(stream, h11.SERVER)
    try:
        async with asyncio.timeout(_HEAD_SECONDS):
            request = await command.receive()
        assert isinstance(request, h11.Request)
        destination, scheme = _destination(request)
    except (h11.ProtocolError, ValueError) as error:
        await command.refuse(HTTPStatus.BAD_REQUEST, str(error))
        return
    try:
        rules = await client.admit(destination, scheme)
        if stream.has_hung_up():  # it gave up while the user was asked, and may have tried again
            return
        upstream = upstream_for(destination, scheme, client.environ)
        async with dial(destination, upstream, rules, lookups) as far:
            server = _Peer(far, h11.CLIENT)
            if scheme == "https":
                await _tunnel(command, server, destination, upstream)
            else:
                await _exchange(command, server, _passed_on(request, destination, upstream))
    except HostRefusedError as error:
        client.note_failure(destination, str(error))
        await command.refuse(HTTPStatus.FORBIDDEN, f"{destination} is refused: {error}")
    except (OSError, h11.ProtocolError) as error:
        if command.http.our_state is h11.SEND_RESPONSE:
            why = f"it is allowed, but the connection failed: {_cause(error)}"
            client.note_failure(destination, why)
            await command.refuse(HTTPStatus.BAD_GATEWAY, f"{destination}: {why}")


def _destination(request: h11.Request) -> tuple[Destination, Scheme]:
    target = request.target.decode()
    if request.method == b"CONNECT":
        return parse_destination(target), "https"
    if request.method.upper() == b"TRACE":  # the user's proxy would echo its login
        raise ValueError("TRACE is not passed on")
    if urlsplit(target).scheme != "http":
        raise ValueError("this is a proxy, which takes CONNECT or a whole http:// address")
    return destination_of(target), "http"


def _passed_on(
    request: h11.Request, destination: Destination, upstream: Upstream | None
) -> h11.Request:
    """A request that names only the host that was checked, in the spelling that was checked."""
    host = str(destination).removesuffix(":80")
    url = urlsplit(request.target.decode())
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    headers = [(b"Host", host.encode()), *_headers(request), _CLOSE]
    if not upstream:
        return h11.Request(method=request.method, target=path, headers=headers)
    headers += upstream.headers
    return h11.Request(method=request.method, target=f"http://{host}{path}", headers=headers)


def _headers(message: h11.Request | h11.Response) -> list[tuple[bytes, bytes]]:
    """The headers that are not just for one hop."""
    dropped = [*_NOT_PASSED_ON]
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.append(b"content-length")  # with both, the next reader might see a second request
    return [
        (name, value)
        for name, value in message.headers.raw_items()
        if name.lower() not in dropped and not name.lower().startswith(b"proxy-")
    ]


async def _tunnel(
    command: _Peer, server: _Peer, destination: Destination, upstream: Upstream | None
) -> None:
    if not isinstance(await command.receive(), h11.EndOfMessage):
        raise HostRefusedError("a CONNECT request cannot have a body")
    if upstream:
        headers = [(b"Host", str(destination).encode()), *upstream.headers]
        await server.send(h11.Request(method="CONNECT", target=str(destination), headers=headers))
        await server.send(h11.EndOfMessage())
        async with asyncio.timeout(_HEAD_SECONDS):
            while not isinstance(answer := await server.receive(), h11.Response):
                pass
        if server.http.our_state is not h11.SWITCHED_PROTOCOL:
            raise HostRefusedError(f"the user's own proxy answered {answer.status_code}")
    await command.send(h11.Response(status_code=200, reason=b"Connected", headers=[]))
    await command.stream.send(server.http.trailing_data[0])
    await server.stream.send(command.http.trailing_data[0])
    await relay(command.stream, server.stream)


async def _exchange(command: _Peer, server: _Peer, request: h11.Request) -> None:
    """Pass one request on, and its response back. The response may begin first."""

    async def upload_and_watch() -> None:
        with contextlib.suppress(OSError):  # a server may refuse a body, and still answer
            while isinstance(event := await command.receive(), h11.Data):
                await server.send(event)
            await server.send(h11.EndOfMessage())
        while await command.stream.reader.read(CHUNK_BYTES):  # no second request is passed on
            pass
        raise ConnectionResetError

    await server.send(request)
    try:
        async with asyncio.TaskGroup() as both:
            uploading = both.create_task(upload_and_watch())
            await _download(server, command)
            uploading.cancel()
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


async def _download(server: _Peer, command: _Peer) -> None:
    while not isinstance(event := await server.receive(), h11.EndOfMessage):
        if isinstance(event, h11.Response):
            headers = [*_headers(event), _CLOSE]
            event = h11.Response(
                status_code=event.status_code, reason=event.reason, headers=headers
            )
        await command.send(event)
    await command.send(h11.EndOfMessage())


def _cause(error: Exception) -> str:
    if isinstance(error, socket.gaierror):
        return f"the name was not found ({error.strerror})"
    if isinstance(error, TimeoutError):
        return "it gave no answer in time"
    if isinstance(error, ConnectionError):
        return os.strerror(error.errno) if error.errno else "it hung up"
    return str(error)[:200]
