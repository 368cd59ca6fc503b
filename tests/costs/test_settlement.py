"""Whole servers, with a backend and a collector on loopback. The tests set off the ticks."""

import asyncio

import pytest

from turngate.costs.pricing_api import find_pricing_api
from turngate.testing import call, pause, say

PROVIDER = "model_providers.scripted"


@pytest.fixture
def start(backend, collector, start_agent):
    async def start_settling(**config):
        base = {f"{PROVIDER}.base_url": f"{backend.url}/v1", "otel": collector.otel("logs")}
        user = await start_agent(**base | config)
        user.settler = user.app._services.costs.settler
        await user.settler.current()
        return user

    return start_settling


@pytest.fixture
def openai(backend, model, environ):
    environ["OPENAI_API_KEY"] = "sk-first-account"
    urls = {"openai_base_url": model.url, "chatgpt_base_url": f"{backend.url}/backend-api"}
    return {"model_provider": "openai", **urls}


async def probed(user):
    await user.settler.current()
    if user.settler._prober:
        await asyncio.wait([user.settler._prober])
    return user.settler.state


async def tick(user):
    await probed(user)
    await user.settler._tick()


async def one_turn(user, **params):
    thread = await user.start_thread(**params)
    return thread, (await user.turn(thread, "hi"))["id"]


async def outcome(user, thread, turn):
    [group] = (await user.call("turngate/cost/read", threadId=thread, turnId=turn))["groups"]
    return group["status"], group["reason"] or group["cost"]["usd"]


@pytest.mark.parametrize("ephemeral", [False, True])
@pytest.mark.parametrize("servers", [1, 2])
async def test_a_turn_that_ends_just_before_a_restart_is_settled_after_it_once(
    start, backend, collector, priced, servers, ephemeral
):
    first = await start()
    thread, turn = await one_turn(first, ephemeral=ephemeral)
    await first.app.__aexit__()
    users = [await start() for _ in range(servers)]
    assert await outcome(users[0], thread, turn) == ("pending", "0.00007")
    backend.price(turn, "0.25")
    for _ in range(2):
        await asyncio.gather(*map(tick, users))
    for user in users:
        assert await outcome(user, thread, turn) == ("settled", "0.25")
        await user.app.__aexit__()
    [event] = collector.named("logs", "codex.turn_cost")
    assert (event.attributes["turn.id"], event.attributes["usage.estimated_usd"]) == (turn, "0.25")
    assert sum(turn in request.turns for request in backend.requests) == 1


async def test_the_backend_must_have_seen_every_response_and_its_amount_counts_once(
    start, backend, model
):
    user = await start()
    for _ in range(2):
        model.reply(call("no_such_tool")), model.reply(say("done"))
    (thread, whole), (other, partial) = await one_turn(user), await one_turn(user)
    backend.price(whole, "3", event_count=2), backend.price(partial, "3")
    await tick(user)
    assert await outcome(user, thread, whole) == ("settled", "3")
    assert await outcome(user, other, partial) == ("pending", None)


async def test_a_silent_backend_holds_up_no_turn(start, backend):
    backend.answering.clear()
    user = await start()
    await backend.request(0)
    assert await outcome(user, *await one_turn(user)) == ("pending", None)


async def test_only_ended_turns_are_asked_for_and_an_interrupted_one_says_so(
    start, backend, collector, model, openai
):
    user = await start(**openai)
    model.reply(say("half"), pause(asyncio.Event()))
    turn = await user.start_turn(thread := await user.start_thread(), "hi")
    await user.notified("item/agentMessage/delta")
    await tick(user)
    assert len(backend.requests) == 1
    await user.call("turn/interrupt", threadId=thread, turnId=turn)
    await user.turn_end(turn)
    backend.price(turn, "0.1")
    await tick(user)
    assert await outcome(user, thread, turn) == ("settled", "0.1")
    await user.app.__aexit__()
    assert collector.named("logs", "codex.turn_cost")[0].attributes["turn.interrupted"] is True


@pytest.mark.parametrize(
    ("signal", "state"), [("logs", "ready"), ("metrics", "ready"), ("traces", "off"), (None, "off")]
)
async def test_it_needs_an_exporter_for_logs_or_metrics(start, backend, collector, signal, state):
    user = await start(otel=collector.otel(signal) if signal else {})
    assert (await probed(user), len(backend.requests)) == (state, state == "ready")
    status, _ = await outcome(user, *await one_turn(user))
    assert status == ("pending" if state == "ready" else "estimated")


async def test_bedrock_has_no_worker(start, backend):
    provider = {"model_providers.amazon-bedrock.base_url": f"{backend.url}/v1"}
    user = await start(model_provider="amazon-bedrock", **provider)
    assert (await probed(user), backend.requests) == ("off", [])


@pytest.mark.parametrize(("status", "state"), [(401, "probing"), (404, "disabled")])
async def test_turns_are_recorded_only_while_there_is_hope(start, backend, status, state):
    backend.status = status
    user = await start()
    assert await probed(user) == state
    status, _ = await outcome(user, *await one_turn(user))
    assert status == ("pending" if state == "probing" else "estimated")


async def test_a_provider_without_its_key_is_not_asked(start, backend):
    user = await start(**{f"{PROVIDER}.env_key": "UNSET_KEY"})
    assert (await probed(user), backend.requests) == ("disabled", [])


async def test_threads_on_another_provider_are_only_estimated(start, model):
    user = await start(**{"model_providers.other.base_url": model.url})
    moved = {f"{PROVIDER}.base_url": model.url}
    for params in ({"modelProvider": "other", "model": "scripted-model"}, {"config": moved}):
        assert await outcome(user, *await one_turn(user, **params)) == ("estimated", None)


async def test_another_provider_is_asked_with_its_own_headers_query_and_key(start, backend):
    await start(
        **{
            f"{PROVIDER}.experimental_bearer_token": "own",
            f"{PROVIDER}.http_headers": {"Authorization": "clash", "X-Team": "blue"},
            f"{PROVIDER}.query_params": {"api-version": "1"},
        }
    )
    probe = await backend.request(0)
    assert probe.headers.getall("authorization") == ["Bearer own"]
    assert (probe.headers["x-team"], dict(probe.query)) == ("blue", {"api-version": "1"})


async def test_a_redirected_openai_key_goes_only_to_a_backend_that_is_configured_too(
    app, environ, collector, model
):
    environ["OPENAI_API_KEY"] = "sk-first-account"
    services = app._services

    async def found(**keys):  # finding sends nothing
        config = await services.config.load(None, {"otel": collector.otel("logs"), **keys})
        return await find_pricing_api(config, services.providers, services.credentials)

    assert "chatgpt_base_url is not" in await found(openai_base_url=model.url)
    endpoint = (await found())._endpoint
    assert endpoint.base_url == "https://api.chatgpt.com/v1"


async def test_openai_waits_for_a_key_and_a_new_account_drops_the_old_ones_turns(
    start, backend, openai, environ
):
    del environ["OPENAI_API_KEY"]
    user = await start(**openai)
    assert (await probed(user), backend.requests) == ("waiting for sign-in", [])
    await user.call("account/login/start", type="apiKey", apiKey="sk-first-account")
    assert (await backend.request(0)).headers["authorization"] == "Bearer sk-first-account"
    thread, turn = await one_turn(user)
    assert await outcome(user, thread, turn) == ("pending", None)
    await user.call("account/login/start", type="apiKey", apiKey="sk-second-account")
    assert (await backend.request(1)).headers["authorization"] == "Bearer sk-second-account"
    await tick(user)
    assert await outcome(user, thread, turn) == ("unsettled", "accountChanged")
    assert len(backend.requests) == 2


async def test_a_turn_during_which_the_account_changes_is_unsettled(
    start, backend, model, openai, environ
):
    user = await start(**openai)
    model.reply(pause(go := asyncio.Event()), say("done"))
    turn = await user.start_turn(thread := await user.start_thread(), "hi")
    await model.request(0)
    environ["OPENAI_API_KEY"] = "sk-second-account"
    await probed(user)
    go.set()
    await user.turn_end(turn)
    assert await outcome(user, thread, turn) == ("unsettled", "accountChanged")
