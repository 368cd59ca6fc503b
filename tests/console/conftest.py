"""A server on a socket and a console in front of it, both in this process."""

import asyncio
import contextlib
from functools import partial

import pytest

from tests.cli.conftest import launch, turngate  # noqa: F401
from tests.clients.test_proxy import lookups  # noqa: F401
from tests.costs.conftest import priced  # noqa: F401
from tests.mcp.conftest import configure, stub  # noqa: F401
from tests.subagents.conftest import crew  # noqa: F401
from turngate import Limits
from turngate.cli.remote import opened
from turngate.status.gateway import Gateway
from turngate.status.site import read_pages, serving
from turngate.transports.binding import bind_tcp


class Site:
    """`app` is the server that runs now, and `client` another client of it."""

    def __init__(self, stack, start_app, connect, model, url):
        self._stack, self._start_app, self._connect, self._model = stack, start_app, connect, model
        self.url = url

    async def start(self, *, auth=None, config=(), **options):
        config = self._model.config() | {"resume_turns": True} | dict(config)
        limits = Limits(turn_grace_seconds=0)
        self.app = await self._start_app(config=config, limits=limits, program="tests", **options)
        ready = asyncio.get_running_loop().create_future()
        serve = self.app.serve(self.url, auth=auth and auth(self.app), on_ready=ready.set_result)
        self._serving = asyncio.create_task(serve)
        self._stack.push_async_callback(self.stop)
        self.url = await ready
        self.client = await self._connect(self.app)
        return self.client

    async def stop(self):
        self.app.stop(hand_over=True)
        await self._serving

    async def serve_console(self, *, sign_in=False, **options):
        headers = None if sign_in else {}
        pages = read_pages("threads.html")
        self.gateway = Gateway(partial(opened, self.url), pages, own_headers=headers, **options)
        bound = self._stack.enter_context(bind_tcp("127.0.0.1", 0))
        await self._stack.enter_async_context(serving(self.gateway.answer, bound))
        self.origin = f"http://127.0.0.1:{bound.getsockname()[1]}"

    async def show(self, page, thread=None):
        await self.serve_console()
        await page.go(f"{self.origin}/#link={self.gateway.sessions.new_link()}")
        await page.says("#freshness", "Live")
        if thread:
            await page.value(f"location.hash = 'thread/{thread}'")
            await page.until("$('#composer')")


@pytest.fixture
async def site(start_app, connect, model, socket_folder):
    async with contextlib.AsyncExitStack() as stack:
        yield Site(stack, start_app, connect, model, f"unix://{socket_folder}/server.sock")
