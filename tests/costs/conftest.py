import asyncio
import json

import aiohttp
import pytest
from aiohttp import web

from tests.support.collector import Collector


class CostBackend:
    """On loopback. It knows the turns in `priced`, and says that the others are pending."""

    def __init__(self):
        self.requests, self.priced, self.status = [], {}, 200
        self.answering, self._arrived = asyncio.Event(), asyncio.Event()
        self.answering.set()

    def price(self, turn, usd, **fields):
        self.priced[turn] = {"status": "priced", "total_usd": usd, "event_count": 1} | fields

    async def request(self, n):
        while len(self.requests) <= n:
            self._arrived.clear()
            await self._arrived.wait()
        return self.requests[n]

    async def answer(self, request):
        request.turns = turns = json.loads(await request.read())["turn_ids"]
        assert request.content_type == "application/json"
        assert 0 < len(turns) <= 100
        self.requests.append(request)
        self._arrived.set()
        await self.answering.wait()
        known = [{"turn_id": id, **self.priced.get(id, {"status": "pending"})} for id in turns]
        return web.json_response({"turns": known}, status=self.status)


@pytest.fixture
async def backend(model):
    """It also hands model requests on, so that it can be a provider's one address."""

    async def relay(request):
        sent = {"data": await request.read(), "headers": {"content-type": "application/json"}}
        async with aiohttp.request("POST", f"{model.url}/responses", **sent) as reply:
            return web.Response(body=await reply.read(), content_type=reply.content_type)

    app, backend = web.Application(), CostBackend()
    app.router.add_post("/v1/analytics/codex/turn-costs", backend.answer)
    app.router.add_post("/v1/responses", relay)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    backend.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    yield backend
    backend.answering.set()
    await runner.cleanup()


@pytest.fixture
async def collector():
    async with Collector() as started:
        yield started


@pytest.fixture
def priced(home):
    """A million tokens of the scripted model: $2 in, $0.50 from the cache, $10 out."""
    (home / "config.toml").write_text(
        "[costs.prices.scripted]\nscripted-model = { input = 2, cached_input = 0.5, output = 10 }\n"
    )
