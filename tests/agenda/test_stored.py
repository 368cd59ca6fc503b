"""Goals and queues are kept through all that happens to a store."""

import contextlib

import apsw
import pytest

from tests.agenda.support import (
    add,
    ended,
    goal_of,
    held_turn,
    is_idle,
    prompts,
    reason,
    set_goal,
    stop,
    waiting,
)
from tests.store.test_recovery import run_recovery
from turngate.limits import Limits
from turngate.store.copy import copy_thread
from turngate.testing import call, say, usage


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return request.getfixturevalue("database").url if request.param == "postgres" else None


@pytest.fixture
def start(start_app, connect, model):
    async def start_on(store=None):
        limits = Limits(turn_grace_seconds=0)
        return await connect(await start_app(store=store, config=model.config(), limits=limits))

    return start_on


async def paused_thread(user, model):
    """A thread with a goal, an entry that has run and two that wait."""
    thread = await user.start_thread()
    await add(user, thread, "ran")
    await ended(user, 1)
    turn, _ = await held_turn(user, model, thread)
    await set_goal(user, thread, objective="a secret aim")
    ids = [await add(user, thread, text) for text in ("a secret", "b\0")]
    await user.call("thread/queue/reorder", threadId=thread, queuedSubmissionIds=ids[::-1])
    await stop(user, thread, turn)
    return thread


async def assert_kept(user, thread, *later):
    assert (await goal_of(user, thread))["objective"] == "a secret aim"
    await user.call("thread/resume", threadId=thread)
    await add(user, thread, "ran")
    assert await is_idle(user, thread)
    assert await waiting(user, thread) == ["b\0", "a secret", *later]


async def test_after_a_restart_a_resume_goes_on_with_the_queue_and_the_goal(start, model, store):
    user = await start(store)
    paused = await paused_thread(user, model)
    thread = await user.start_thread()
    await set_goal(user, thread, objective="win", status="paused", tokenBudget=500)
    await held_turn(user, model, thread)
    await set_goal(user, thread, status="active")
    await add(user, thread, "a")
    await add(user, thread, "b")
    await user.app.__aexit__()

    user = await start(store)
    await add(user, paused, "c")
    assert await reason(user, "thread/queue/start", thread) == "threadNotFound"
    assert (await user.call("thread/loaded/list"))["data"] == []
    await assert_kept(user, paused, "c")
    for step in (say("A"), say("B"), call("update_goal", status="complete")):
        model.reply(step, usage(output=10))
    await user.call("thread/resume", threadId=thread)
    await ended(user, 3)
    assert (await prompts(user, thread))[:3] == ["first", "a", "b"]
    goal = await goal_of(user, thread)
    assert (goal["status"], goal["tokensUsed"], goal["tokenBudget"]) == ("complete", 30, 500)


async def test_a_prompt_for_a_thread_that_is_not_loaded_runs(start, model, home):
    user = await start()
    thread = await user.start_thread()
    await user.turn(thread, "first")
    await user.app._services.threads.unload(user.app._services.threads.get(thread))
    (home / "config.toml").write_text("broken [")
    said = {"input": [{"type": "text", "text": "next"}], "clientUserMessageId": "next"}
    assert await reason(user, "thread/queue/add", thread, **said) == "threadNotResumed"
    assert await waiting(user, thread) == ["next"]
    (home / "config.toml").unlink()
    await user.call("thread/queue/add", threadId=thread, **said)
    assert (await model.request(1)).texts("user")[-1] == "next"
    assert await waiting(user, thread) == []


async def test_a_recovery_keeps_them_and_a_deletion_erases_them(start, model, home):
    user = await start()
    thread = await paused_thread(user, model)
    await user.app.__aexit__()
    recovery = run_recovery(folder := home / "turngate")
    assert (recovery.losses.named, recovery.losses.unnamed) == ({}, [])

    user = await start()
    await assert_kept(user, thread)
    await user.call("thread/delete", threadId=thread)
    await user.app.__aexit__()
    assert b"a secret" not in (folder / "store.sqlite").read_bytes()
    with contextlib.closing(apsw.Connection(str(folder / "store.sqlite"))) as db:
        assert db.execute("SELECT count(*) FROM queue").get == 0


async def test_a_copy_brings_them_over_and_notices_a_change_to_them(start, model, database):
    user = await start()
    thread = await paused_thread(user, model)
    await user.app.__aexit__()
    old, new = await start(), await start(database.url)
    stores = old.app._services.store, new.app._services.store
    assert await copy_thread(*stores, thread) == "copied"
    assert await copy_thread(*stores, thread) == "unchanged"
    await set_goal(old, thread, tokenBudget=7)
    assert await copy_thread(*stores, thread) == "copied"
    assert (await goal_of(new, thread))["tokenBudget"] == 7
    await assert_kept(new, thread)
