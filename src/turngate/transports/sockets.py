"""A listener on TCP or on a unix socket. Both carry WebSocket; this decides who gets one."""

import asyncio
import contextlib
import logging
import socket
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from pathlib import Path
from typing import Self

from turngate.principal import Principal
from turngate.rpc.hub import Hub
from turngate.runtime import Supervisor
from turngate.transports import binding, frames
from turngate.transports.listener import ListenError
from turngate.transports.peers import Peers
from turngate.transports.tokens import Auth
from turngate.transports.upgrade import PlainReply, UpgradeRequest
from turngate.transports.websocket import WebSocket

_READ_BYTES = 1 << 16
_ADD_TOKEN = (
    "add --ws-auth capability-token --ws-token-file PATH"
    " (in a Python program, mount app.asgi(authenticate) instead)"
)
_STRANGER = (
    "only the server's own user may connect, and not from a sandbox, container or tunnel;"
    " for those, start the server with --ws-auth on a ws:// address"
)
log = logging.getLogger(__name__)


class SocketListener:
    """A listening socket and its clients. It answers probes and checks each handshake."""

    reconnects = True
    _server: asyncio.Server

    def __init__(self, url: str, hub: Hub, auth: Auth | None) -> None:
        self.url = url
        self.hub = hub
        self._auth = auth
        self.finished = asyncio.Event()
        # Not under the hub's: shutdown stops those tasks while probes must still be answered.
        self.tasks = Supervisor("listener")
        self.read_buffer = memoryview(bytearray(_READ_BYTES))
        """The buffer that all clients read into. It is small, to cut a flood into short steps."""
        self._peers: Peers | None = None
        self._lookups = ThreadPoolExecutor(1, "turngate-peers")
        self._file: binding.SocketFile | None = None
        self._sockets: set[WebSocket] = set()
        self._waiting: dict[WebSocket, None] = {}
        """The clients that are not admitted yet, oldest first."""
        self._all_left = asyncio.Event()

    @classmethod
    async def on_tcp(cls, url: str, hub: Hub, auth: Auth | None) -> Self:
        host, port = binding.tcp_address(url)
        if not (auth or host.is_loopback):
            raise ListenError(f"other machines could reach {url}: use 127.0.0.1, or {_ADD_TOKEN}")
        bound = binding.bind_tcp(str(host), port)
        name = f"[{host}]" if host.version == 6 else host
        self = cls(f"ws://{name}:{bound.getsockname()[1]}", hub, auth)
        if not auth:
            self._identify_peers(bound)
        await self._accept_on(bound)
        return self

    @classmethod
    async def on_unix(cls, path: Path, hub: Hub, auth: Auth | None) -> Self:
        self = cls(f"unix://{path}", hub, auth)
        self._file = await asyncio.to_thread(binding.SocketFile, path)
        self._identify_peers(self._file.socket)
        await self._accept_on(self._file.socket)
        return self

    async def admit(
        self, request: UpgradeRequest, transport: asyncio.Transport
    ) -> tuple[bytes, Principal | None]:
        """The handshake's reply and the user, for a client that may come in. Else `PlainReply`."""
        if "origin" in request.headers:
            raise PlainReply(HTTPStatus.FORBIDDEN, "web pages may not connect: send no Origin")
        if request.path == b"/readyz" and (problem := await self.hub.why_not_ready()):
            raise PlainReply(HTTPStatus.SERVICE_UNAVAILABLE, problem)
        if request.path in (b"/readyz", b"/healthz"):
            raise PlainReply(HTTPStatus.OK, "ok")
        acceptance = request.acceptance()
        if self._peers and not await self._is_trusted(self._peers, transport):
            log.warning("refused a client: %s", _STRANGER)
            raise PlainReply(HTTPStatus.FORBIDDEN, _STRANGER)
        # Last, so that a token cannot be revoked between this and the opening of its connection.
        if not (who := await self._auth.identify(request.token) if self._auth else True):
            text = "send a valid token as Authorization: Bearer TOKEN"
            raise PlainReply(HTTPStatus.UNAUTHORIZED, text, "WWW-Authenticate: Bearer")
        return acceptance, who if isinstance(who, Principal) else None

    def arrived(self, client: WebSocket) -> None:
        self._sockets.add(client)
        self._waiting[client] = None
        if len(self._waiting) > max(self.hub.limits.connections, binding.BACKLOG):
            # The oldest goes, so that idle sockets cannot keep a real client out.
            oldest = next(iter(self._waiting))
            del self._waiting[oldest]
            oldest.transport.abort()

    def admitted(self, client: WebSocket) -> None:
        self._waiting.pop(client, None)

    def left(self, client: WebSocket) -> None:
        self._waiting.pop(client, None)
        self._sockets.remove(client)
        if not self._sockets:
            self._all_left.set()

    async def close(self, timeout: float) -> None:
        if self._file:
            self._file.remove()
        self._server.close()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    for client in self._sockets:
                        self.tasks.spawn("goodbye", _see_off(client))
                    await self._until_all_left()
        finally:
            for client in list(self._sockets):
                client.transport.abort()
            await self.tasks.stop()
            await self._until_all_left()
            self._lookups.shutdown(wait=False, cancel_futures=True)
            self.finished.set()

    async def _accept_on(self, bound: socket.socket) -> None:
        self._server = await asyncio.get_running_loop().create_server(
            lambda: WebSocket(self), sock=bound, backlog=binding.BACKLOG
        )

    def _identify_peers(self, bound: socket.socket) -> None:
        peers = Peers()
        if peers.knowable(bound):
            self._peers = peers
        elif not self._auth:
            if self._file:
                self._file.remove()
            bound.close()
            raise ListenError(f"this system cannot tell who connects to {self.url}: {_ADD_TOKEN}")

    async def _is_trusted(self, peers: Peers, transport: asyncio.Transport) -> bool:
        if transport.is_closing():
            return False
        # A copy, because the loop may close its descriptor and give the number to another client.
        copy = socket.socket(fileno=socket.dup(transport.get_extra_info("socket").fileno()))
        lookup = self._lookups.submit(peers.trusts, copy)
        lookup.add_done_callback(lambda _: copy.close())
        return await asyncio.wrap_future(lookup)

    async def _until_all_left(self) -> None:
        while self._sockets:
            self._all_left.clear()
            await self._all_left.wait()


async def _see_off(client: WebSocket) -> None:
    if client.connection:
        await client.connection.outbox.flushed()
    client.say_goodbye(*frames.SHUTTING_DOWN)
