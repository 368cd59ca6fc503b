import pytest

from turngate.agent.agent import Agent
from turngate.testing import call, say, usage

KEY = "costs.thread_budget_usd"


def refusal(turn):
    assert (turn["status"], turn["error"]["codexErrorInfo"]) == ("failed", "sessionBudgetExceeded")
    return turn["error"]["message"]


@pytest.mark.parametrize("ephemeral", [False, True])
async def test_a_spent_budget_ends_the_turn_before_the_next_request(user, model, priced, ephemeral):
    model.respond = lambda _: [call("no_such_tool"), usage(1000, 100)]
    thread = await user.start_thread(config={KEY: 0.006}, ephemeral=ephemeral)
    for _ in range(2):
        assert "spent $0.006 of its budget of $0.006" in refusal(await user.turn(thread, "go"))
        assert len(model.requests) == 2
    model.reply(say("done"))
    assert (await user.turn(await user.start_thread(), "hi"))["status"] == "completed"


async def test_a_budget_outlives_a_restart_and_can_be_raised(start_agent, model, priced):
    user = await start_agent()
    await user.turn(thread := await user.start_thread(config={KEY: "0.00005"}), "hi")
    for config, status in [({}, "failed"), ({KEY: 1}, "completed")]:
        await user.app.__aexit__()
        user = await start_agent()
        await user.call("thread/resume", threadId=thread, config=config)
        assert (await user.turn(thread, "hi"))["status"] == status


async def test_a_budget_with_an_unknown_price_sends_no_request(user, model):
    said = refusal(await user.turn(await user.start_thread(config={KEY: 5}), "hi"))
    assert '[costs.prices.scripted."scripted-model"]' in said
    assert model.requests == []


async def test_a_response_without_usage_is_unpriced_and_stops_a_budget(user, priced, monkeypatch):
    async def after_a_silent_response(agent, turn, run_turn=Agent.run_turn):
        turn.responded(None)
        await run_turn(agent, turn)

    monkeypatch.setattr(Agent, "run_turn", after_a_silent_response)
    thread = await user.start_thread(config={KEY: 5})
    assert "without token counts" in refusal(await user.turn(thread, "hi"))
    summed = (await user.call("turngate/cost/read"))["total"]
    assert (summed["usd"], summed["unpricedRequests"]) == (None, 1)


@pytest.mark.parametrize(
    "line",
    [
        "thread_budget_usd = -1",
        "thread_budget_usd = nan",
        'thread_budget_usd = "$5"',
        "thread_budget = 5",
        "prices.scripted.m = { input = 1 }",
        "prices.scripted.m = { input = 1, output = -1 }",
        "prices.scripted.m = { input = 1, output = 1, cached = 1 }",
    ],
)
async def test_a_mistake_in_the_settings_is_named_and_never_means_no_limit(user, model, home, line):
    thread = await user.start_thread()
    (home / "config.toml").write_text(f"[costs]\n{line}\n")
    assert "config.toml:2" in (await user.turn(thread, "hi"))["error"]["message"]
    assert model.requests == []
