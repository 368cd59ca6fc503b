"""Serves the status page, which is read-only, on a loopback port of its own.

The token travels in the link's fragment, which no request or referrer carries, and then in a
header. The page's own files hold no data, so they need none.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator

import msgspec
from aiohttp import web

from turngate.protocol.errors import RpcError
from turngate.services import Services
from turngate.status.costs import spending
from turngate.status.site import Pages, read_pages, reply, serving
from turngate.status.snapshot import snapshot, why_unreadable
from turngate.status.view import StatusView
from turngate.transports.binding import bind_tcp
from turngate.transports.tokens import CapabilityToken

_HOSTS = ("127.0.0.1", "localhost")


@contextlib.asynccontextmanager
async def serve_status_page(services: Services, port: int = 0) -> AsyncIterator[str]:
    """Serve the page for the length of the block, and give its link, which holds a new token."""
    token = secrets.token_urlsafe(32)
    pages = await asyncio.to_thread(read_pages, "index.html")
    handler = _Handler(services, CapabilityToken.of(token), pages)
    with bind_tcp(_HOSTS[0], port) as bound:
        async with serving(handler.answer, bound):
            yield f"http://{_HOSTS[0]}:{bound.getsockname()[1]}/#{token}"


class _Handler:
    """Answers HTTP requests: the page for anyone, the data only for the token."""

    def __init__(self, services: Services, token: CapabilityToken, pages: Pages) -> None:
        self._services = services
        self._token = token
        self._pages = pages

    async def answer(self, request: web.BaseRequest) -> web.Response:
        # Any port, so that a tunnel works. A page that rebinds its own name to us has neither name.
        if request.headers.get("Host", "").lower().partition(":")[0] not in _HOSTS:
            return reply(403, b"open the status page as 127.0.0.1 or localhost")
        if request.method != "GET":
            return reply(405, b"the status page is read-only", Allow="GET")
        if page := self._pages.get(request.path):
            return reply(200, *page)
        given = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not (given.isascii() and await self._token.identify(given)):
            challenge = {"WWW-Authenticate": "Bearer"}
            return reply(401, b"open the link that the server printed", "text/plain", **challenge)
        if request.path == "/status":
            return _json(await snapshot(self._services))
        if request.path == "/spending":
            try:
                return _json(await spending(StatusView(self._services)))
            except RpcError as error:
                return reply(503, why_unreadable(error).encode())
        return reply(404, b"there is only /status and /spending")


def _json(value: object) -> web.Response:
    return reply(200, msgspec.json.encode(value), "application/json")
