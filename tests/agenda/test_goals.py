"""A goal gets turn after turn, until it is done, stopped, stuck or out of budget."""

import asyncio
import json

import pytest

from tests.agenda.support import (
    add,
    ended,
    goal_of,
    held_turn,
    is_idle,
    reason,
    set_goal,
    stop,
)
from turngate.store.records import StoreError
from turngate.testing import call, pause, refuse, say, usage
from turngate.turns.goal import GOAL_TOOLS

DONE = call("update_goal", status="complete")
PLAN = {"mode": "plan", "settings": {"model": "scripted-model"}}


def works(model, *steps):
    """Script a turn that calls a tool and then answers."""
    model.reply(call("update_plan", plan=[]), *steps)
    model.reply(say("So far"), *steps)


@pytest.mark.parametrize("wire_api", ["responses", "chat", "anthropic"])
async def test_a_goal_runs_until_the_model_completes_it(start_agent, model, wire_api):
    user = await start_agent(wire_api)
    thread = await user.start_thread()
    works(model, usage(input=100, cached=60, output=10))
    model.reply(call("get_goal"), usage(input=7))
    model.reply(DONE, usage(output=3))
    model.reply(say("Done"), usage(input=5000))
    goal = await set_goal(user, thread, objective=" win ", tokenBudget=1000)
    assert (goal["objective"], goal["status"], goal["tokensUsed"]) == ("win", "active", 0)
    await ended(user, 2)
    assert await is_idle(user, thread)
    goal = await goal_of(user, thread)
    assert (goal["status"], goal["tokensUsed"]) == ("complete", 110)
    assert [json.loads(each)["remainingTokens"] for each in model.requests[-1].outputs[1:]] == [
        893,
        890,
    ]
    assert "win" in model.requests[0].texts("user")[-1]
    assert user.items("userMessage") == []
    (listed,) = (await user.call("thread/list"))["data"]
    assert listed["preview"] == "win"


async def test_three_turns_in_a_row_without_a_tool_block_the_goal_and_say_why(user, model):
    thread = await user.start_thread()
    for _ in range(2):
        model.reply(say("Soon"))
    works(model)
    model.reply(call("get_goal"))  # which is no work
    await set_goal(user, thread, objective="win")
    assert {turn["status"] for turn in await ended(user, 6)} == {"completed"}
    assert await is_idle(user, thread)
    goal = await goal_of(user, thread)
    assert goal["status"] == "blocked"
    assert "no tool in 3 turns" in goal["statusReason"]
    assert goal["statusReason"] in user.seen("warning")[0]["message"]

    assert (await set_goal(user, thread, status="active"))["statusReason"] is None
    await ended(user, 9)
    assert await is_idle(user, thread)
    assert len(user.seen("turn/started")) == 9


async def test_a_budget_binds_across_turns_and_leaves_only_a_last_answer(user, model, workspace):
    thread = await user.start_thread(sandbox="danger-full-access")
    works(model, usage(output=40))
    model.reply(call("update_plan", plan=[]), usage(output=40))
    model.reply(call("write_file", path="late", content=""), usage(output=1))
    model.reply(say("Out of tokens"), usage(output=1))
    await set_goal(user, thread, objective="win", tokenBudget=100)
    assert (await ended(user, 2))[1]["status"] == "completed"
    assert await is_idle(user, thread)
    assert model.requests[3].tool_choice == "none"
    assert "budget" in model.requests[3].texts("user")[-1]
    assert not (workspace / "late").exists()
    goal = await set_goal(user, thread, status="active")
    assert (goal["status"], goal["tokensUsed"]) == ("budgetLimited", 122)

    works(model, usage(output=40))  # the user's own turn is not bound, nor counted
    await user.turn(thread, "by the way")
    assert model.requests[-1].tool_choice == "auto"
    model.reply(DONE, usage(output=1))
    await set_goal(user, thread, status="active", tokenBudget=None)
    await ended(user, 4)
    goal = await goal_of(user, thread)
    assert (goal["status"], goal["tokensUsed"], goal["tokenBudget"]) == ("complete", 123, None)


async def test_a_model_that_counts_no_tokens_cannot_outrun_a_budget(user, model):
    thread = await user.start_thread()
    works(model, usage())
    await set_goal(user, thread, objective="win", tokenBudget=100)
    await ended(user, 1)
    assert "without token counts" in (await goal_of(user, thread))["statusReason"]
    assert model.requests[-1].tool_choice == "none"
    assert await is_idle(user, thread)


@pytest.mark.parametrize(
    ("refusal", "status"),
    [
        (refuse(400, "no way"), "blocked"),
        (refuse(429, "no way", code="insufficient_quota"), "usageLimited"),
    ],
)
async def test_a_failed_turn_stops_the_goal_before_its_error_is_told(user, model, refusal, status):
    thread = await user.start_thread()
    model.reply(refusal)
    await set_goal(user, thread, objective="win")
    await ended(user, 1)
    methods = [each.get("method") for each in user.messages]
    assert "thread/goal/updated" not in methods[methods.index("error") :]
    goal = user.seen("thread/goal/updated")[-1]["goal"]
    assert (goal["status"], "no way" in goal["statusReason"]) == (status, True)
    assert await is_idle(user, thread)


async def test_a_stop_holds_a_goal_and_a_pause_lets_its_turn_end(user, model):
    thread = await user.start_thread()
    turn, _ = await held_turn(user, model, thread)
    await set_goal(user, thread, objective="win")
    await stop(user, thread, turn)
    await user.call("thread/resume", threadId=thread)
    assert await is_idle(user, thread)
    assert (await goal_of(user, thread))["status"] == "active"

    model.reply(say("On"), pause(release := asyncio.Event()))
    await set_goal(user, thread, status="active")
    await model.request(1)
    await set_goal(user, thread, status="paused")
    release.set()
    assert (await ended(user, 2))[1]["status"] == "completed"
    assert await is_idle(user, thread)
    for cleared in (True, False):
        assert await user.call("thread/goal/clear", threadId=thread) == {"cleared": cleared}
    assert (await goal_of(user, thread), len(user.seen("thread/goal/cleared"))) == (None, 1)


async def test_queued_prompts_go_ahead_of_the_goal_and_see_its_newest_objective(user, model):
    thread = await user.start_thread()
    _, release = await held_turn(user, model, thread)
    await set_goal(user, thread, objective="win")
    await add(user, thread, "a question")
    await set_goal(user, thread, objective="draw")
    model.reply(say("An answer"))
    model.reply(DONE)
    release.set()
    await ended(user, 3)
    note, prompt = model.requests[1].texts("user")[-2:]
    assert (note.endswith("draw"), prompt) == (True, "a question")
    assert "draw" in model.requests[2].texts("user")[-1]


async def test_a_goal_waits_while_the_thread_plans(user, model):
    thread = await user.start_thread()
    await user.turn(thread, "plan it", collaborationMode=PLAN)
    await set_goal(user, thread, objective="win")
    assert await is_idle(user, thread)
    model.reply(say("Begun"))
    model.reply(DONE)
    await user.turn(thread, "do it", collaborationMode=PLAN | {"mode": "default"})
    await ended(user, 3)
    assert (await goal_of(user, thread))["status"] == "complete"


async def test_the_switch_decides_who_may_set_a_goal(user, model):
    async def tools(**config):
        thread = await user.start_thread(config=config)
        await user.turn(thread, "hello")
        return thread, [name for name in model.requests[-1].tools if name in GOAL_TOOLS]

    assert (await tools())[1] == []
    thread, offered = await tools(**{"features.goals": False})
    assert offered == []
    assert await reason(user, "thread/goal/set", thread, objective="win") == "goalsDisabled"

    model.reply(call("create_goal", objective="win", token_budget=99_000))
    model.reply(call("create_goal", objective="lose"))
    model.reply(say("Set"))
    model.reply(call("update_goal", status="blocked"))
    thread, offered = await tools(**{"features.goals": True})
    await ended(user, 4)
    assert offered == [*GOAL_TOOLS]
    assert "Only the user replaces it" in model.requests[-1].outputs[1]
    goal = await goal_of(user, thread)
    assert (goal["objective"], goal["status"], goal["tokenBudget"]) == ("win", "blocked", 99_000)


async def test_a_goal_that_is_refused_or_not_saved_changes_nothing(user, monkeypatch):
    thread = await user.start_thread()
    assert await reason(user, "thread/goal/set", thread, status="active") == "goalNotFound"
    before = await set_goal(user, thread, objective="win", status="paused")
    for bad in ({"objective": " "}, {"objective": "x" * 4001}, {"tokenBudget": 0}):
        assert await reason(user, "thread/goal/set", thread, **bad) == "invalidParams"
    side = await user.start_thread(ephemeral=True)
    assert await reason(user, "thread/goal/set", side, objective="win") == "threadEphemeral"

    async def fail(*_):
        raise StoreError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(user.app._services.store, "write", fail)
        assert await reason(user, "thread/goal/set", thread, status="active") == "storeFailed"
        assert await reason(user, "thread/goal/clear", thread) == "storeFailed"
    assert await goal_of(user, thread) == before
    assert user.seen("turn/started") == []


async def test_only_a_fork_that_asks_gets_the_goal_and_it_waits_for_a_prompt(user, model):
    thread = await user.start_thread()
    turn, _ = await held_turn(user, model, thread)
    await set_goal(user, thread, objective="win")
    await add(user, thread, "later")
    await stop(user, thread, turn)
    plain = (await user.call("thread/fork", threadId=thread))["thread"]["id"]
    assert await goal_of(user, plain) is None
    fork = await user.call("thread/fork", threadId=thread, deferGoalContinuation=True)
    fork = fork["thread"]["id"]
    assert (await user.notified("thread/goal/updated", threadId=fork))["goal"]["status"] == "active"
    assert await is_idle(user, fork)
    model.reply(say("Here"))
    model.reply(DONE)
    await user.turn(fork, "go on here")
    await ended(user, 3)
    statuses = [(await goal_of(user, each))["status"] for each in (thread, fork)]
    assert statuses == ["active", "complete"]


async def test_under_never_a_question_waits_only_while_a_client_watches(user, model):
    question = {"id": "q", "header": "Hm", "question": "Which?", "options": []}
    for _ in range(2):
        model.reply(call("request_user_input", questions=[question]))
    thread = await user.start_thread(approvalPolicy="never")
    turn = await user.start_turn(thread, "go")
    await user.message("item/tool/requestUserInput")
    assert not await is_idle(user, thread)
    model.reply(pause(release := asyncio.Event()), say("Guessed"))
    await user.call("thread/unsubscribe", threadId=thread)
    outputs = (await model.request(2)).outputs
    assert ["gave no answer" in each for each in outputs] == [True, True]
    await user.call("thread/resume", threadId=thread)
    release.set()
    assert (await user.turn_end(turn))["status"] == "completed"
