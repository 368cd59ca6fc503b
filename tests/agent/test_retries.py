import asyncio
import socket
import time
from unittest.mock import Mock

import pytest

from tests.providers.exchange import chunk, custom, serving, sse, streaming
from turngate.agent import retries
from turngate.agent.item_writer import ItemWriter
from turngate.config.providers import ProviderConfig
from turngate.providers.model import ProviderError, TextDelta
from turngate.testing import call, cut, fail, pause, refuse, say, think


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_DELAY", 0.001)


@pytest.mark.parametrize("wire", ["responses", "chat", "anthropic"])
async def test_passing_failures_are_retried_with_the_providers_own_words(start_agent, model, wire):
    user = await start_agent(wire)
    for failure in (refuse(429, "slow down"), refuse(500, "disk on fire"), fail("hiccup"), cut()):
        model.reply(failure)
    assert (await user.turn(await user.start_thread(), "hi"))["status"] == "completed"
    notices = user.seen("error")
    assert [each["willRetry"] for each in notices] == [True] * 4
    assert "disk on fire" in notices[1]["error"]["additionalDetails"]


@pytest.mark.parametrize(
    ("status", "requests", "info"),
    [(400, 1, "badRequest"), (401, 1, "unauthorized"), (500, 5, "internalServerError")],
)
async def test_a_lasting_failure_ends_the_turn_with_the_providers_message(
    user, model, status, requests, info
):
    model.respond = lambda _: refuse(status, "in its own words")
    error = (await user.turn(await user.start_thread(), "hi"))["error"]
    assert (len(model.requests), error["codexErrorInfo"]) == (requests, info)
    assert "in its own words" in error["message"]


async def test_retry_after_is_honoured_unless_it_is_too_long_to_wait(user, model):
    thread, started = await user.start_thread(), time.monotonic()
    model.reply(refuse(429, "soon", retry_after=0.3))
    await user.turn(thread, "hi")
    assert time.monotonic() - started >= 0.3
    model.reply(refuse(429, "tomorrow", retry_after=86_400))
    assert "tomorrow" in (await user.turn(thread, "hi"))["error"]["message"]


def test_a_rate_limit_that_names_no_wait_gets_a_longer_one():
    limited = ProviderError("rateLimited", "slow down", 429)
    seconds = retries.announce_retry(Mock(), ProviderConfig(), limited, attempt=1)
    assert seconds >= retries.FIRST_DELAY * 16 * 0.75


async def test_refused_connections_are_bounded(start_agent):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        user = await start_agent(**{"model_providers.scripted.base_url": url})
        error = (await user.turn(await user.start_thread(), "hi"))["error"]
    assert ([*error["codexErrorInfo"]], len(user.seen("error"))) == (["httpConnectionFailed"], 5)


async def test_a_stalled_stream_ends_its_turn(start_agent, model):
    limits = {"stream_idle_timeout_ms": 100, "stream_max_retries": 0}
    user = await start_agent(**{f"model_providers.scripted.{key}": n for key, n in limits.items()})
    model.reply(say("and then"), pause(asyncio.Event()))
    turn = await user.turn(await user.start_thread(), "hi")
    assert (turn["status"], turn["items"][0]["text"]) == ("failed", "and then")


@pytest.mark.parametrize(
    ("second", "messages"),
    [
        (["He", "llo, wor", "ld"], [("Hello, world", None)]),
        (["Hello,"], [("Hello,", None)]),
        (["Hell"], [("Hello,", "commentary"), ("Hell", None)]),
        (["Hel", "p"], [("Hello,", "commentary"), ("Help", None)]),
    ],
)
async def test_a_retry_repeats_no_text(user, model, second, messages):
    thread = await user.start_thread()
    model.reply(think("hm"), say("Hel", "lo,"), cut())
    model.reply(think("hm"), say("H"), cut())
    model.reply(think("hm"), say(*second))
    await user.turn(thread, "hi")
    assert [(each["text"], each["phase"]) for each in user.items("agentMessage")] == messages
    assert len(user.items("reasoning")) == 1
    await user.turn(thread, "next")
    assert model.requests[-1].texts("assistant") == ["".join(second)]


async def test_an_unreadable_event_is_retried_and_loses_no_word(start_app, connect):
    words = [chunk(content=each) for each in ("Do ", "not ", "delete it.")]
    bodies = [sse(words[0], '{"choices": [{"del', words[2], "[DONE]"), sse(*words, "[DONE]")]

    async def answer(request):
        return await streaming(bodies.pop(0) if request.method == "POST" else b"[]")(request)

    async with serving(answer) as url:
        user = await connect(await start_app(config=custom(url, "chat") | {"model": "any"}))
        await user.turn(await user.start_thread(), "hi")
    assert [each["text"] for each in user.items("agentMessage")] == ["Do not delete it."]
    assert [each["willRetry"] for each in user.seen("error")] == [True]


def test_repeating_a_long_message_costs_no_more_than_writing_it():
    writer = ItemWriter(Mock())
    fragments = [TextDelta(["x" * 200], None)] * 20_000
    seconds = []
    for _ in range(2):
        began = time.process_time()
        for fragment in fragments:
            writer.on_event(fragment)
        seconds.append(time.process_time() - began)
        writer.reset_for_retry()
    assert seconds[1] < 2 * seconds[0]


async def test_a_retry_repeats_no_tool_and_no_finished_message(user, model, workspace):
    step = say("Counting."), call("exec_command", cmd="echo x >> count")
    model.reply(*step, cut())
    model.reply(*step)
    model.reply(refuse(500, "again"))
    await user.turn(await user.start_thread(sandbox="danger-full-access"), "go")
    assert (workspace / "count").read_text() == "x\n"
    assert [each["text"] for each in user.items("agentMessage")] == ["Counting.", "ok"]
