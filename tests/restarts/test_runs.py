"""A run through the death of its server at each commit."""

import asyncio
import itertools

import pytest

from turngate import RpcError, RunError, ToolCall
from turngate.testing import call


@pytest.mark.logs_errors
async def test_a_key_has_one_turn_and_its_steps_hold_wherever_the_server_dies(boot, model):
    async def look(call: ToolCall, place: int) -> None:
        ran.append(place)

    def setup(app):
        app.tool()(look)

    async def run(host):
        async with host.app.connect() as client:
            return await client.run(thread, "go", key="k", max_steps=2)

    model.respond = lambda _: [call("look", place=len(model.requests))]
    host = await boot(setup)
    for commit in itertools.count(0.5, 0.5):
        thread = await host.client.start_thread()
        ran, before = [], len(model.requests)
        host.dies_at = host.commits + commit
        running = asyncio.ensure_future(run(host))
        dying = asyncio.ensure_future(host.died.wait())
        await asyncio.wait([running, dying], return_when=asyncio.FIRST_COMPLETED)
        has_died = host.died.is_set()
        dying.cancel()
        await host.kill()
        with pytest.raises((RunError, RpcError, ConnectionError)):
            await running
        if not has_died:
            break
        host = await boot(setup)
        with pytest.raises(RunError, match="maxSteps"):
            await run(host)
        turns = await host.client.call("thread/turns/list", threadId=thread)
        assert (len(turns["data"]), len(set(ran))) == (1, len(ran))
        assert len(model.requests) - before <= 2
    assert commit > 5


@pytest.mark.logs_errors
async def test_a_backends_request_counts_even_if_it_saved_nothing(boot):
    class Backend:
        resumes_turns = True

        async def run_turn(self, turn):
            turn.take_input()
            await turn.before_request()
            if not turn.is_continued:
                host.die()

    host = await boot(backend=Backend())
    thread = await host.client.start_thread()
    async with host.app.connect() as client:
        cut = asyncio.ensure_future(client.run(thread, "go", key="k", max_steps=1))
        await host.died.wait()
        await host.kill()
        await asyncio.gather(cut, return_exceptions=True)
    async with (await boot(backend=Backend())).app.connect() as client:
        with pytest.raises(RunError, match="maxSteps"):
            await client.run(thread, "go", key="k")
