"""With `resume_turns`, a queue and a goal go on after a restart with no client's help."""

import asyncio
import os
import random
import signal
import time

import pytest

from tests.agenda.support import (
    add,
    goal_of,
    held_turn,
    is_idle,
    set_goal,
    stored_turns,
    waiting,
)
from turngate.core import recovery
from turngate.limits import Limits
from turngate.store import agendas
from turngate.testing import call, pause, say, usage

KILLS = int(os.environ.get("TURNGATE_KILLS", "2"))


@pytest.fixture
def start(start_app, connect, model, monkeypatch):
    monkeypatch.setattr(recovery, "_LOOK_SECONDS", 0.02)

    async def start_one(**options):
        config = model.config() | {"resume_turns": True}
        limits = Limits(turn_grace_seconds=10)
        return await connect(await start_app(config=config, limits=limits, **options))

    return start_one


async def due(client, server="host ours", since_ms=0):
    return await client.app._services.store.database.read(
        lambda db: agendas.due(db, server, since_ms)
    )


async def leave_between_two_turns(user, model, *, hand_over):
    """Stop a server whose last turn ends in the grace period, with an entry behind it."""
    thread = await user.start_thread()
    _, release = await held_turn(user, model, thread)
    await add(user, thread, "next")
    user.app.stop(hand_over=hand_over)
    leaving = asyncio.create_task(user.app.__aexit__())
    await asyncio.sleep(0)
    assert not user.app._services.phase.ready
    release.set()
    await leaving
    assert [each["turn"]["status"] for each in user.seen("turn/completed")] == ["completed"]
    return thread


async def test_only_a_server_of_the_same_kind_starts_the_turn_that_was_next(start, model):
    thread = await leave_between_two_turns(await start(program="ours"), model, hand_over=True)
    other = await start(program="theirs")
    assert (await due(other), await due(other, "host theirs")) == ([thread], [])
    assert await due(other, since_ms=int(time.time() + 1) * 1000) == []
    user = await start(program="ours")
    assert (await model.request(1)).texts("user")[-1] == "next"
    assert (await due(user), await waiting(user, thread)) == ([], [])


async def test_after_a_plain_stop_of_the_server_the_queue_waits_for_a_resume(start, model):
    thread = await leave_between_two_turns(await start(program="ours"), model, hand_over=False)
    user = await start(program="ours")
    assert (await due(user), await waiting(user, thread)) == ([], ["next"])
    await user.call("thread/resume", threadId=thread)
    assert (await model.request(1)).texts("user")[-1] == "next"


async def test_a_plain_stop_also_holds_a_queue_that_was_yet_to_be_recovered(
    start, model, monkeypatch
):
    thread = await leave_between_two_turns(await start(program="ours"), model, hand_over=True)
    monkeypatch.setattr(recovery.TurnRecovery, "_look", lambda _: asyncio.sleep(0))
    user = await start(program="ours")
    user.app._services.recovery.start()
    user.app.stop()
    await user.app.__aexit__()
    user = await start(program="ours")
    assert (await due(user), await waiting(user, thread)) == ([], ["next"])


async def test_a_stop_of_a_turn_that_waits_in_the_store_pauses_the_queue(start, model):
    user = await start()
    thread = await user.start_thread(approvalPolicy="untrusted", sandbox="danger-full-access")
    model.reply(call("exec_command", cmd="touch made"))
    turn = await user.start_turn(thread, "ask")
    await user.message("item/commandExecution/requestApproval")
    await set_goal(user, thread, objective="win")
    user.app.stop(hand_over=True)
    await user.app.__aexit__()

    user = await start()
    await add(user, thread, "next")
    assert (await user.call("thread/loaded/list"))["data"] == []
    await user.call("turn/interrupt", threadId=thread, turnId=turn)
    await user.call("thread/resume", threadId=thread)
    assert await is_idle(user, thread)
    assert (await waiting(user, thread), len(model.requests)) == (["next"], 1)


@pytest.mark.timeout(60 + 5 * KILLS)
async def test_through_kills_each_entry_runs_once_and_then_the_goal(
    start_server, scripted_home, model
):
    chance, keys = random.Random(0), [f"entry {n}" for n in range(min(100, 5 * KILLS))]
    may_end, won = asyncio.Event(), asyncio.Event()

    def respond(request):
        if request.outputs and '"complete"' in request.outputs[-1]:
            won.set()
        elif "update_goal" in request.texts("user")[-1]:
            return pause(may_end), call("update_goal", status="complete"), usage(output=1)
        return say("Done"), usage(output=1)

    model.respond = respond
    user = await (server := await start_server("ws")).connect()
    thread = await user.start_thread()
    _, release = await held_turn(user, model, thread)
    await set_goal(user, thread, objective="win")
    for key in keys:
        await add(user, thread, key)
    release.set()
    for _ in range(KILLS):
        await model.request(len(model.requests))
        await asyncio.sleep(chance.uniform(0, 0.015))
        await server.stop(signal.SIGKILL)
        server = await start_server("ws")
        if any("update_goal" in each.texts("user")[-1] for each in model.requests):
            break
    may_end.set()
    await won.wait()

    user = await server.connect()
    turns = await stored_turns(user, thread)
    assert [turn["items"][0].get("clientId") for turn in turns] == [None, *keys, None]
    assert {turn["status"] for turn in turns[:-1]} == {"completed"}
    assert (await goal_of(user, thread))["status"] == "complete"
