"""A tree of sub-agents goes on after its server, and a Stop holds for all of it."""

import asyncio
import contextlib
import itertools

import pytest

from tests.subagents.crew import (
    APPROVAL,
    Crew,
    at_once,
    children,
    fan_out,
    spawn,
    to_child,
    wait_for_all,
)
from tests.subagents.test_worktrees import FULL_ACCESS, edit, take, trees, with_a_commit
from turngate import Limits
from turngate.core import resuming
from turngate.testing import call, pause

ONE_AT_A_TIME = {"agents.max_threads": 1}


@pytest.fixture
def hours_later(monkeypatch):
    """Whatever is recovered was cut more than an hour ago."""
    monkeypatch.setattr(resuming, "OLDEST_MS", -1)


async def check_summed_up(host, root, tasks):
    turn = await host.finished(root)
    assert turn["status"] == "completed"
    assert all(f'"completed":"did {task}"' in turn["items"][-1]["text"] for task in tasks)
    calls = [each for each in turn["items"] if each["type"] == "collabAgentToolCall"]
    assert [each["status"] for each in calls] == ["completed"] * (len(tasks) + 1)
    below = (await host.client.call("thread/list", ancestorThreadId=root))["data"]
    assert sorted(each["preview"] for each in below) == [*tasks]
    for each in below:
        assert len((await host.client.call("thread/turns/list", threadId=each["id"]))["data"]) == 1


async def test_whichever_commit_is_the_last_no_child_is_spawned_twice(boot, model):
    model.respond = fan_out("ab", at_once)
    host = await boot(**ONE_AT_A_TIME)
    for last in itertools.count(2):
        root = await host.client.start_thread()
        host.dies_at = host.commits + last
        with contextlib.suppress(ConnectionError):
            await host.client.turn(root, "go")
            break
        await host.kill()
        host = await boot(**ONE_AT_A_TIME)
        await check_summed_up(host, root, "ab")
    assert last > 8


@pytest.mark.parametrize("is_killed", [False, True])
async def test_a_tree_waits_whole_with_its_question_and_its_queue_for_any_time(
    boot, model, workspace, hours_later, is_killed
):
    def child(request):
        return at_once(request) if request.outputs else call("exec_command", cmd="echo x >> log")

    model.respond = fan_out("ab", child)
    host = await boot(limits=Limits(turn_grace_seconds=600), **ONE_AT_A_TIME)
    root = await host.client.start_thread(approvalPolicy="untrusted")
    turn = await host.client.start_turn(root, "go")
    first = await host.client.message(APPROVAL)
    await host.client.until(lambda _: "'tool': 'wait'" in str(host.client.seen("item/started")))
    await host.services.threads.get(root).log.commit()
    await (host.kill() if is_killed else host.app.__aexit__())
    assert host.client.seen("turn/completed") == []

    client = (host := await boot(**ONE_AT_A_TIME)).client
    await client.call("thread/resume", threadId=root)
    since = 0
    for _ in "ab":
        client.answer(asked := await client.message(APPROVAL, since), decision="accept")
        since = client.messages.index(asked) + 1
    assert first["params"] in client.seen(APPROVAL)
    await client.turn_end(turn)
    await check_summed_up(host, root, "ab")
    assert (workspace / "log").read_text() == "x\nx\n"


@pytest.mark.parametrize("is_killed", [False, True])
async def test_a_child_gets_its_place_back_ahead_of_an_older_one_that_was_queued(
    boot, model, workspace, is_killed
):
    crew = Crew(model)
    more = to_child("send_input", message="queued")
    crew.on("go", spawn("older"), wait_for_all, spawn("placed"), more, wait_for_all)
    for task in ("placed", "queued"):
        crew.on(task, call("exec_command", cmd=f"echo {task} >> log"))
    host = await boot(**ONE_AT_A_TIME)
    root = await host.client.start_thread(approvalPolicy="untrusted")
    turn = await host.client.start_turn(root, "go")
    await host.client.message(APPROVAL)
    await host.client.until(
        lambda _: str(host.client.seen("item/started")).count("'tool': 'wait'") == 2
    )
    await host.services.threads.get(root).log.commit()
    await (host.kill() if is_killed else host.app.__aexit__())

    client = (await boot(**ONE_AT_A_TIME)).client
    await client.call("thread/resume", threadId=root)
    since = 0
    for task in ("placed", "queued"):
        asked = await client.message(APPROVAL, since)
        assert task in asked["params"]["command"]
        client.answer(asked, decision="accept")
        since = client.messages.index(asked) + 1
    assert (await client.turn_end(turn))["status"] == "completed"
    assert (workspace / "log").read_text() == "placed\nqueued\n"


async def test_a_worktrees_changes_outlive_a_crash_and_a_shutdown(boot, model, workspace):
    crew = Crew(model)
    with_a_commit(workspace)
    crew.on("work", edit("line 1", "TOP"), pause(asyncio.Event()))
    crew.on("go", spawn("work", worktree=True), wait_for_all)
    host = await boot()
    await host.client.start_turn(root := await host.client.start_thread(**FULL_ACCESS), "go")
    await crew.until(
        lambda: len(crew.requests.get("work", ())) == len(crew.requests.get("go", ())) == 2
    )
    await host.kill()
    await (host := await boot()).finished(root)
    await host.app.__aexit__()
    assert len(trees(workspace)) == 1

    client = (await boot()).client
    await client.call("thread/resume", threadId=root)
    crew.on("take", take())
    await client.turn(root, "take")
    assert ("TOP" in (workspace / "a.txt").read_text(), trees(workspace)) == (True, [])


@pytest.mark.parametrize("ending", ["answer", "interrupt"])
async def test_a_tree_that_only_waits_unloads_until_its_question_is_settled(
    boot, model, hours_later, ending
):
    def child(request):
        asks = "a" in request.texts("user") and not request.outputs
        return call("exec_command", cmd="touch x") if asks else at_once(request)

    model.respond = fan_out("ab", child)
    host = await boot(thread_unload_delay_secs=0, **ONE_AT_A_TIME)
    client = host.client
    await client.start_turn(root := await client.start_thread(approvalPolicy="untrusted"), "go")
    params = (await client.message(APPROVAL))["params"]
    await client.call("thread/unsubscribe", threadId=root)
    await client.notified("thread/closed", threadId=root)
    server = await host.services.recovery.server()
    assert host.services.loaded_threads() == []
    assert await host.services.threads.checkpoints.running(server) == []
    if ending == "answer":
        (asked,) = (await client.call("turngate/approval/list"))["data"]
        await client.call("turngate/approval/answer", id=asked["id"], result={"decision": "accept"})
        await check_summed_up(host, root, "ab")
    else:
        await client.call("turn/interrupt", threadId=params["threadId"], turnId=params["turnId"])
        summary = (await host.finished(root))["items"][-1]["text"]
        assert ('"interrupted"' in summary, "did b" in summary) == (True, True)


@pytest.mark.parametrize("is_loaded", [True, False])
async def test_a_stop_holds_for_the_children_through_a_crash(boot, model, is_loaded):
    model.respond = fan_out("ab", lambda _: pause(asyncio.Event()))
    host = await boot(**ONE_AT_A_TIME)
    turn = await host.client.start_turn(root := await host.client.start_thread(), "go")
    await model.request(2)
    below = children(host.client).values()
    if not is_loaded:
        await host.kill()
        host = await boot(resume_turns=False)
    await host.client.call("turn/interrupt", threadId=root, turnId=turn)
    await host.kill()
    host = await boot()
    assert [(await host.read(each))["endReason"] for each in (root, *below)] == ["stopped"] * 3
