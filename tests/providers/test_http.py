import asyncio
import contextlib
import socket
from unittest.mock import Mock

import pytest
from aiohttp import web

from tests.providers.exchange import ask, custom, failure, request, serving, sse, streaming
from turngate.providers.model import Completed, TextDelta
from turngate.testing import pause, say

DELTA = sse({"type": "response.output_text.delta", "delta": "a"})
COMPLETED = sse({"type": "response.completed", "response": {"id": "r"}})


async def opened(http):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(http)
    return response


async def test_completion_does_not_wait_for_the_body_yet_the_connection_is_kept(open_provider):
    peers, may_end, ended = [], asyncio.Queue(), asyncio.Queue()

    async def handler(http):
        peers.append(http.transport.get_extra_info("peername"))
        await (response := await opened(http)).write(COMPLETED)
        await may_end.get()
        await response.write_eof()
        ended.put_nowait(None)
        return response

    async with serving(handler) as url:
        provider = await open_provider(custom(url))
        for _ in range(2):
            assert await ask(provider) == [Completed("r", None)]
            may_end.put_nowait(None)
            await ended.get()
            for _ in range(3):
                await asyncio.sleep(0)  # the loop reads the end
    assert peers[0] == peers[1]


async def test_leaving_a_stream_closes_its_connection(open_provider):
    left = asyncio.Event()

    async def handler(http):
        await (await opened(http)).write(DELTA)
        try:
            await asyncio.Event().wait()
        finally:
            left.set()

    async with serving(handler) as url:
        provider = await open_provider(custom(url))
        async with contextlib.aclosing(provider.stream(request())) as events:
            assert (await anext(events)).fragments == ["a"]
        await asyncio.wait_for(left.wait(), 1)


async def test_a_silent_provider_times_out_but_a_slow_consumer_does_not(open_provider, model):
    provider = await open_provider(custom(model.url, stream_idle_timeout_ms=300))
    model.reply(say("a"), pause(gate := asyncio.Event()), say("b"))
    async with contextlib.aclosing(provider.stream(request())) as events:
        await anext(events)
        await asyncio.sleep(0.4)
        gate.set()
        assert isinstance([each async for each in events][-1], Completed)
    model.reply(say("a"), pause(asyncio.Event()))
    error = await failure(provider)
    assert (error.kind, "nothing for 0.3 s" in str(error)) == ("streamCut", True)


async def test_a_delta_sets_no_timer(open_provider, model, monkeypatch):
    provider, gates = await open_provider(model.config()), [asyncio.Event() for _ in range(20)]
    model.reply(*(step for gate in gates for step in (say("a"), pause(gate))))
    loop = asyncio.get_running_loop()
    async with contextlib.aclosing(provider.stream(request())) as events:
        await anext(events)
        monkeypatch.setattr(loop, "call_at", call_at := Mock(wraps=loop.call_at))
        for gate in gates[:-1]:
            gate.set()
            while not isinstance(await anext(events), TextDelta):
                pass
    assert not call_at.called


async def test_streams_do_not_queue_for_connections(open_provider, model):
    provider, gate = await open_provider(model.config()), asyncio.Event()
    model.respond = lambda _: [pause(gate), say("ok")]
    asking = asyncio.gather(*(ask(provider) for _ in range(150)))
    await model.request(149)
    gate.set()
    assert all(isinstance(events[-1], Completed) for events in await asking)


async def test_a_refused_connection_names_the_address(open_provider):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound.getsockname()[1]}"
        error = await failure(await open_provider(custom(url)))
    assert (error.kind, url in str(error)) == ("unreachable", True)


async def test_a_redirect_is_not_followed(open_provider, model):
    async def handler(_):
        return web.Response(status=307, headers={"location": f"{model.url}/responses"})

    async with serving(handler) as url:
        error = await failure(await open_provider(custom(url, experimental_bearer_token="sk-1")))
    assert (error.kind, model.url in str(error), model.requests) == ("badRequest", True, [])


async def test_the_proxy_comes_from_the_servers_environment_and_spares_loopback(
    open_provider, model, environ
):
    asked = []

    async def proxy(http):
        asked.append(http.raw_path)
        return await streaming(COMPLETED)(http)

    async with serving(proxy) as environ["HTTP_PROXY"]:
        await ask(await open_provider(custom("http://model.invalid/v1/")))
        await ask(await open_provider(model.config()))
    assert (asked, len(model.requests)) == (["http://model.invalid/v1/responses"], 1)


@pytest.mark.parametrize("status", [401, 200])
async def test_an_error_repeats_no_credential(open_provider, environ, status):
    async def echo(http):
        said = {"error": {"message": f"{http.raw_path} {dict(http.headers)}"}}
        return web.Response(status=status, body=sse(said), content_type="text/event-stream")

    environ |= {"KEY": "hush-1", "EXTRA": "Token hush-hush-2"}
    settings = {"env_http_headers": {"X-Extra": "EXTRA"}, "query_params": {"key": "hush/hush+3="}}
    async with serving(echo) as url:
        error = await failure(await open_provider(custom(url, env_key="KEY", **settings)))
    assert ("hush" in str(error), str(error).count("[redacted]")) == (False, 3)
