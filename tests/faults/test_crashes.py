"""SIGKILL at any moment. TURNGATE_KILLS sets how often the loop kills the server."""

import asyncio
import os
import random
import signal

import pytest

from tests.support.events import texts
from turngate.testing import call, pause, say

KILLS = int(os.environ.get("TURNGATE_KILLS", 6))
APPROVAL = "item/commandExecution/requestApproval"


async def restart(server, start_server):
    await server.stop(signal.SIGKILL)
    await server.aclose()
    server = await start_server()
    return server, await server.connect()


async def test_a_kill_during_a_call_leaves_an_interrupted_turn_and_a_paired_history(
    start_server, model
):
    client = await (server := await start_server()).connect()
    thread = await client.start_thread()
    model.reply(say("Running it."), call("exec_command", cmd="echo up; sleep 60"))
    await client.start_turn(thread, "go")
    await client.notified("item/commandExecution/outputDelta")
    server, client = await restart(server, start_server)
    (cut,) = (await client.call("thread/read", threadId=thread, includeTurns=True))["thread"][
        "turns"
    ]
    assert (cut["status"], cut["items"][-1]["status"]) == ("interrupted", "failed")
    await client.call("thread/resume", threadId=thread)
    for prompt in ("two", "three"):  # the model rejects a call that has no output
        assert (await client.turn(thread, prompt))["status"] == "completed"
    server, client = await restart(server, start_server)
    page = await client.call("thread/turns/list", threadId=thread, sortDirection="asc")
    assert texts(page["data"]) == [["go", "Running it."], ["two", "ok"], ["three", "ok"]]


async def test_an_answer_from_before_a_crash_approves_nothing(start_server, model, workspace):
    client = await (server := await start_server()).connect()
    thread = await client.start_thread(approvalPolicy="untrusted")
    model.respond = lambda _: call("exec_command", cmd="touch ran")
    await client.start_turn(thread, "go")
    stale = await client.message(APPROVAL)
    server, client = await restart(server, start_server)
    resumed = await client.call("thread/resume", threadId=thread)
    assert resumed["thread"]["turns"][0]["status"] == "interrupted"
    turn = await client.start_turn(thread, "again")
    fresh = await client.message(APPROVAL)
    client.answer(stale, decision="accept")
    client.answer(fresh, decision="cancel")
    await client.turn_end(turn)
    assert not (workspace / "ran").exists()


@pytest.mark.timeout(60 + 5 * KILLS)
async def test_whatever_was_acknowledged_survives_a_kill_at_a_random_moment(start_server, model):
    chance, acknowledged, answered = random.Random(7), [], set()
    model.respond = lambda _: chance.choice(
        [
            say("ok"),
            say("ok"),
            call("exec_command", cmd="echo hi"),
            [say("a"), pause(asyncio.Event())],
        ]
    )

    async def talk(client, thread):
        while True:
            prompt = f"prompt {chance.random()}"
            turn = await client.start_turn(thread, prompt)  # it steers a turn that still runs
            acknowledged.append(prompt)
            await asyncio.sleep(chance.random() / 50)
            ended = (each["turn"] for each in client.seen("turn/completed"))
            answered.update(each["id"] for each in ended if each["id"] == turn)

    client = await (server := await start_server()).connect()
    thread = await client.start_thread()
    for _ in range(KILLS):
        talking = asyncio.create_task(talk(client, thread))
        await model.request(len(model.requests))
        await asyncio.sleep(chance.random() / 10)
        server, client = await restart(server, start_server)
        talking.cancel()
        await asyncio.wait([talking])
        turns = (await client.call("thread/resume", threadId=thread))["thread"]["turns"]
        stored = [text for turn in texts(turns) for text in turn if text.startswith("prompt")]
        assert len(stored) == len(set(stored))
        assert [text for text in stored if text in set(acknowledged)] == acknowledged
        assert {turn["id"] for turn in turns if turn["status"] == "completed"} >= answered
        assert "inProgress" not in str(turns)
        model.requests.clear()
    model.reply(say("done"))
    await client.turn(thread, "last")
    assert set(model.requests[-1].texts("user")) >= set(acknowledged)
    print(f"{KILLS} kills, {len(acknowledged)} acknowledged prompts, {len(turns)} turns")


async def test_a_kill_keeps_the_text_of_a_stream_that_had_stalled(start_server, model):
    client = await (server := await start_server()).connect()
    thread, reader = await client.start_thread(), await (await start_server()).connect()
    model.reply(say("so far"), pause(asyncio.Event()))
    await client.start_turn(thread, "go")

    async def stored():
        read = await reader.call("thread/read", threadId=thread, includeTurns=True)
        return read["thread"]["turns"]

    while texts(await stored()) != [["go", "so far"]]:  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    await server.stop(signal.SIGKILL)
    assert [(turn["status"], turn["items"][-1]["text"]) for turn in await stored()] == [
        ("interrupted", "so far")
    ]
