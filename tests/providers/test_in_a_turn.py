"""What a turn makes of an overflow in any form, a reported cost and tagged thinking."""

import pytest

from tests.providers.exchange import chunk, custom, serving, sse, streaming
from turngate.testing import refuse, rejected_call, say, usage

TOO_LARGE = "Request too large on tokens per min (TPM): Limit 30000, Requested 45000."


@pytest.mark.parametrize(
    ("refusal", "used", "config", "window"),
    [
        (refuse(400, "Your request exceeded model token limit: 65536"), 10, {}, 65536),
        (refuse(400, "Prompt exceeds max length", "1261"), 10, {}, None),
        (refuse(400, "invalid params, context window exceeds limit (2013)"), 10, {}, None),
        (refuse(429, TOO_LARGE, "rate_limit_exceeded"), 10, {}, 30000),
        (refuse(400, "Bad request."), 50_000, {}, None),
        (refuse(400, "Bad request."), 82_000, {"model_context_window": 100_000}, 100_000),
    ],
)
async def test_an_overflow_in_any_form_makes_the_request_smaller(
    start_agent, model, refusal, used, config, window
):
    user = await start_agent("chat", **config)
    thread = await user.start_thread()
    model.reply(say("a long answer"), usage(input=used, output=5))
    await user.turn(thread, "one")
    model.reply(refusal)
    assert (await user.turn(thread, "two"))["status"] == "completed"
    assert len(user.items("contextCompaction")) == 1
    assert "a long answer" not in model.requests[-1].texts("assistant")
    assert user.seen("thread/tokenUsage/updated")[-1]["tokenUsage"]["modelContextWindow"] == window


@pytest.mark.parametrize(("message", "used"), [("Bad request.", 10), ("Invalid schema.", 50_000)])
async def test_a_small_request_or_a_named_cause_is_no_overflow(user, model, message, used):
    thread = await user.start_thread()
    model.reply(say("ok"), usage(input=used, output=5))
    await user.turn(thread, "one")
    model.reply(refuse(400, message))
    assert (await user.turn(thread, "two"))["error"]["codexErrorInfo"] == "badRequest"
    assert len(model.requests) == 2


async def test_no_credit_fails_at_once(user, model):
    model.respond = lambda _: refuse(429, "Insufficient balance", "1113")
    error = (await user.turn(await user.start_thread(), "hi"))["error"]
    assert (error["codexErrorInfo"], len(model.requests)) == ("usageLimitExceeded", 1)


async def test_a_reported_cost_goes_into_the_ledger(start_app, connect):
    counts = {"usage": {"prompt_tokens": 100, "completion_tokens": 10, "cost": 0.0125}}
    async with serving(streaming(sse(chunk("stop", content="ok"), counts, "[DONE]"))) as url:
        client = await connect(await start_app(config=custom(url, "chat") | {"model": "a/new"}))
        await client.turn(await client.start_thread(), "hi")
        assert (await client.call("turngate/cost/read"))["total"]["usd"] == "0.0125"


@pytest.mark.parametrize(
    ("absurd", "tokens"), [({"prompt_tokens": 10**30, "cost": 1}, 0), ({"cost": 10**15}, 110)]
)
async def test_an_absurd_bill_counts_as_unknown(start_app, connect, absurd, tokens):
    counts = {"usage": {"prompt_tokens": 100, "completion_tokens": 10} | absurd}
    async with serving(streaming(sse(chunk("stop", content="ok"), counts, "[DONE]"))) as url:
        client = await connect(await start_app(config=custom(url, "chat") | {"model": "a/new"}))
        assert (await client.turn(await client.start_thread(), "hi"))["status"] == "completed"
        total = (await client.call("turngate/cost/read"))["total"]
    assert (total["usd"], total["tokens"]["totalTokens"]) == (None, tokens), total


async def test_a_rejected_call_leaves_a_budget_usable(start_agent, model):
    prices = {"scripted-model": {"input": 1, "output": 1}}
    user = await start_agent(**{"costs.thread_budget_usd": 5, "costs.prices.scripted": prices})
    thread = await user.start_thread()
    model.reply(rejected_call())
    await user.turn(thread, "one")
    assert (await user.turn(thread, "two"))["status"] == "completed"
