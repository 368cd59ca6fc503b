"""One read-only page on a loopback port of its own.

The token travels in the link's fragment, which no request or referrer carries, and then in a
header. The page's own files hold no data, so they need none.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec
from aiohttp import web

from turngate.protocol.errors import RpcError
from turngate.services import Services
from turngate.status.costs import spending
from turngate.status.snapshot import snapshot, why_unreadable
from turngate.status.view import StatusView
from turngate.transports.binding import bind_tcp
from turngate.transports.tokens import CapabilityToken

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_HOSTS = ("127.0.0.1", "localhost")


@contextlib.asynccontextmanager
async def serve_console(services: Services, port: int = 0) -> AsyncIterator[str]:
    """Serve the page for the length of the block, and give its link, which holds a new token."""
    token = secrets.token_urlsafe(32)
    pages = await asyncio.to_thread(_read_pages)
    handler = _Handler(services, CapabilityToken.of(token), pages)
    runner = web.ServerRunner(web.Server(handler.answer, access_log=None), shutdown_timeout=0.1)
    with bind_tcp(_HOSTS[0], port) as bound:
        await runner.setup()
        try:
            await web.SockSite(runner, bound).start()
            yield f"http://{_HOSTS[0]}:{bound.getsockname()[1]}/#{token}"
        finally:
            await runner.cleanup()


def _read_pages() -> dict[str, tuple[bytes, str]]:
    """The content and the type of each file of the page, by its path in an address."""
    folder = Path(__file__).with_name("page")
    pages = {
        f"/{file.relative_to(folder)}": (file.read_bytes(), _TYPES[file.suffix])
        for file in folder.rglob("*")
        if file.suffix in _TYPES
    }
    pages["/"] = pages.pop("/index.html")
    return pages


class _Handler:
    """Answers the console's HTTP requests: the page for anyone, the data only for the token."""

    def __init__(
        self, services: Services, token: CapabilityToken, pages: dict[str, tuple[bytes, str]]
    ) -> None:
        self._services = services
        self._token = token
        self._pages = pages

    async def answer(self, request: web.BaseRequest) -> web.Response:
        # Any port, so that a tunnel works. A page that rebinds its own name to us has neither name.
        if request.headers.get("Host", "").lower().partition(":")[0] not in _HOSTS:
            return _reply(403, b"open the console as 127.0.0.1 or localhost")
        if request.method != "GET":
            return _reply(405, b"the console is read-only", Allow="GET")
        if page := self._pages.get(request.path):
            return _reply(200, *page)
        given = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not (given.isascii() and await self._token.identify(given)):
            challenge = {"WWW-Authenticate": "Bearer"}
            return _reply(401, b"open the link that the server printed", "text/plain", **challenge)
        if request.path == "/status":
            return _json(await snapshot(self._services))
        if request.path == "/spending":
            try:
                return _json(await spending(StatusView(self._services)))
            except RpcError as error:
                return _reply(503, why_unreadable(error).encode())
        return _reply(404, b"there is only /status and /spending")


def _json(value: object) -> web.Response:
    return _reply(200, msgspec.json.encode(value), "application/json")


def _reply(status: int, body: bytes, kind: str = "text/plain", **headers: str) -> web.Response:
    return web.Response(
        status=status, body=body, content_type=kind, charset="utf-8", headers=_HEADERS | headers
    )
