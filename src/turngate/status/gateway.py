"""Serves the threads page, and passes its WebSocket on to a server as an ordinary client.

A credential travels only in a socket's first message. There is no cookie, which a browser would
also send to other ports of the host, and no credential in an address, which a proxy would log.
"""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Annotated, Literal

import aiohttp
import msgspec
from aiohttp import web
from yarl import URL

from turngate.runtime import Supervisor
from turngate.status.sessions import Session, Sessions
from turngate.status.site import Pages, reply
from turngate.version import RELEASE

Socket = aiohttp.ClientWebSocketResponse | web.WebSocketResponse
Connect = Callable[[dict[str, str]], AbstractAsyncContextManager[aiohttp.ClientWebSocketResponse]]
"""Opens a WebSocket to the server, with these headers."""

_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|\[::1]|(\w+\.)?localhost)(:\d+)?")
# The codes with which a socket is closed. page/threads/connection.js knows them too.
NEEDS_LINK = 4001
NEEDS_TOKEN = 4002
UNREACHABLE = 4003
_GREETING_SECONDS = 10
_MOST_STRANGERS = 64
_MESSAGE_BYTES = 1 << 20


class _Greeting(msgspec.Struct):
    """A page's first message."""

    kind: Literal["link", "token", "session", "signOut"]
    secret: Annotated[str, msgspec.Meta(pattern=r"\A[ -~]*\Z", max_length=8192)]


class _ShutOut(Exception):  # noqa: N818
    """The page must come back with a new link or a token."""


class Gateway:
    """Answers a browser. A link leads in with `own_headers`; if those are None, users sign in."""

    def __init__(
        self,
        connect: Connect,
        pages: Pages,
        *,
        own_headers: dict[str, str] | None,
        public_url: URL | None = None,
        folder: str = "",
    ) -> None:
        self.sessions = Sessions()
        self._connect = connect
        self._pages = pages
        self._own_headers = own_headers
        self._public_origin = public_url and str(public_url.origin())
        self._prefix = public_url.path.rstrip("/") if public_url else ""
        self._folder = folder
        """Where a new thread works, unless the user names another folder."""
        self._strangers: dict[asyncio.Transport, None] = {}
        """The sockets that have yet to greet, oldest first."""

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method != "GET":
            return reply(405, b"the console takes only GET", Allow="GET")
        if request.path == self._prefix:
            return reply(308, b"", Location=f"{self._prefix}/")
        # A proxy may or may not have taken the prefix off.
        for path in (request.path.removeprefix(self._prefix), request.path):
            if page := self._pages.get(path):
                return reply(200, *page)
            if path == "/socket":
                return await self._serve_socket(request)
        return reply(404, b"there is no such page: does --public-url have the right path?")

    async def _asks_for_token(self) -> bool:
        """Whether the server does. One that goes by who connects would take any word from us."""
        try:
            async with self._connect({}):
                return False
        except aiohttp.WSServerHandshakeError as error:
            if error.status in (401, 403):
                return True
            raise

    def _is_own_page(self, request: web.BaseRequest) -> bool:
        """Any port will do, for a tunnel. A page that rebinds its name to us has another name."""
        origin = request.headers.get("Origin", "")
        host = request.headers.get("Host", "")
        is_local = bool(_LOCAL_HOST.fullmatch(host))
        return origin == self._public_origin or (is_local and origin == f"http://{host}")

    async def _serve_socket(self, request: web.BaseRequest) -> web.StreamResponse:
        if not self._is_own_page(request):
            return reply(403, b"only the console's own page may connect: see --public-url")
        page = web.WebSocketResponse(max_msg_size=_MESSAGE_BYTES, heartbeat=30, compress=False)
        await page.prepare(request)
        code = UNREACHABLE
        try:
            await self._admit(page, await self._greeting(page, request))
        except _ShutOut:
            code = self._shut_out_code
        except (aiohttp.ClientError, OSError):  # the page tries again
            pass
        await page.close(code=code)
        return page

    @property
    def _shut_out_code(self) -> int:
        return NEEDS_TOKEN if self._own_headers is None else NEEDS_LINK

    async def _greeting(self, page: web.WebSocketResponse, request: web.BaseRequest) -> _Greeting:
        if not (transport := request.transport):
            raise ConnectionResetError
        if len(self._strangers) >= _MOST_STRANGERS:
            oldest = next(iter(self._strangers))
            del self._strangers[oldest]
            oldest.abort()
        self._strangers[transport] = None
        try:
            async with asyncio.timeout(_GREETING_SECONDS):
                return msgspec.json.decode(await page.receive_str(), type=_Greeting)
        except (TypeError, msgspec.DecodeError):
            raise _ShutOut from None
        finally:
            self._strangers.pop(transport, None)

    async def _admit(self, page: web.WebSocketResponse, greeting: _Greeting) -> None:
        secret = greeting.secret
        session = None
        if greeting.kind == "session":
            session = self.sessions.find(secret)
        elif greeting.kind == "signOut":
            if ended := self.sessions.remove(secret):
                for socket in list(ended.sockets):
                    await socket.close(code=self._shut_out_code)
        elif self._own_headers is None:
            if greeting.kind == "token":
                session = Session({"Authorization": f"Bearer {secret}"})
        elif greeting.kind == "link" and self.sessions.spend_link(secret):
            session = Session(self._own_headers)
            # Before the server is tried, so that the link is not lost while that restarts.
            await page.send_json({"session": self.sessions.add(session)})
        if not session:
            raise _ShutOut
        session.sockets.add(page)
        try:
            await self._join(page, session, is_new_user=greeting.kind == "token")
        finally:
            session.sockets.remove(page)
            session.used_at = time.time()

    async def _join(
        self, page: web.WebSocketResponse, session: Session, *, is_new_user: bool
    ) -> None:
        if self._own_headers is None and not await self._asks_for_token():
            raise _ShutOut
        try:
            async with self._connect(session.headers) as server:
                if is_new_user:
                    await page.send_json({"session": self.sessions.add(session)})
                await page.send_json({"release": RELEASE, "folder": self._folder})
                await _pass_both_ways(page, server)
        except aiohttp.WSServerHandshakeError as error:
            if error.status in (401, 403):
                raise _ShutOut from None
            raise


async def _pass_both_ways(page: Socket, server: Socket) -> None:
    tasks = Supervisor("console")
    try:
        ways = tasks.spawn("up", _pass(page, server)), tasks.spawn("down", _pass(server, page))
        await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await tasks.stop()


async def _pass(source: Socket, sink: Socket) -> None:
    with contextlib.suppress(ConnectionError):
        async for message in source:
            if message.type is aiohttp.WSMsgType.TEXT:
                await sink.send_str(message.data)
