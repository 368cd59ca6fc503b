"""Serves the files of the console and the status page, under a policy that loads nothing else."""

import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from aiohttp import web

Pages = dict[str, tuple[bytes, str]]
"""The content and the type of each file, by its path in an address."""

_TYPES = {".css": "text/css", ".js": "text/javascript"}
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


def read_pages(front: str) -> Pages:
    """All scripts and styles, and the page `front` as `/`."""
    folder = Path(__file__).with_name("page")
    pages = {
        f"/{file.relative_to(folder)}": (file.read_bytes(), _TYPES[file.suffix])
        for file in folder.rglob("*")
        if file.suffix in _TYPES
    }
    return pages | {"/": ((folder / front).read_bytes(), "text/html")}


def reply(status: int, body: bytes, kind: str = "text/plain", **headers: str) -> web.Response:
    return web.Response(
        status=status, body=body, content_type=kind, charset="utf-8", headers=_HEADERS | headers
    )


@contextlib.asynccontextmanager
async def serving(
    answer: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], bound: socket.socket
) -> AsyncIterator[None]:
    """Answer HTTP requests on a socket for the length of the block, and log none of them."""
    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.SockSite(runner, bound).start()
        yield
    finally:
        await runner.cleanup()
