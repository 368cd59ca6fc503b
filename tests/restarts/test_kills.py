"""Tasks of 30 steps through SIGKILLs at random moments. TURNGATE_KILLS sets how many."""

import asyncio
import contextlib
import json
import os
import random
import signal
from collections import Counter

import apsw
import pytest

from tests.support.long_task import STEPS, LongTask

KILLS = int(os.environ.get("TURNGATE_KILLS", 4))
SEED = int(os.environ.get("TURNGATE_SEED", 0))


async def follow(server, task, thread, note):
    """Answer a thread's questions until its turn ends. `note` gets the count of messages."""
    client = await server.connect()
    (turn,) = (await client.call("thread/resume", threadId=thread))["thread"]["turns"]
    seen = 0
    while turn["status"] == "inProgress":
        message = await client.until(lambda _: True, seen)
        seen += 1
        task.answer(client, message)
        if message.get("method") == "turn/completed":
            break
        note(seen)
    assert client.seen("turn/started") == []
    return (await client.call("thread/read", threadId=thread, includeTurns=True))["thread"]["turns"]


def stage_at_the_kill(home):
    """What the store says that the turn was doing, and how often it was cut with no progress."""
    with contextlib.closing(apsw.Connection(str(home / "turngate" / "store.sqlite"))) as store:
        if not (found := store.execute("SELECT state FROM checkpoints").get):
            return "ended", 0
        answers = store.execute("SELECT answer FROM questions").fetchall()
        kinds = dict(store.execute("SELECT id, kind FROM items"))
    state = json.loads(found)
    begun = [each["id"] for each in state.get("calls", []) if each.get("stage") == "begun"]
    if begun:
        stage = f"after a {kinds[begun[0]]} began, until the next save"
    elif answers:
        stage = "waiting for an answer" if (None,) in answers else "answered, not begun"
    elif any("stage" not in each for each in state.get("calls", [])):
        stage = "proposed, not asked about"
    else:
        stage = "asking the model"
    return stage, state.get("recoveries", 0)


@pytest.mark.timeout(120 + 20 * KILLS)
async def test_a_task_completes_in_its_turn_with_nothing_run_twice_or_unapproved(
    start_server, scripted_home, model, home, workspace
):
    chance, stages, tasks, unknown = random.Random(SEED), Counter(), 0, 0
    server = await start_server("ws")
    while stages.total() < KILLS:
        task = LongTask(chance.random(), workspace, asks=tasks % 4 != 3)
        model.respond = task.respond
        client = await server.connect()
        thread = await client.start_thread(approvalPolicy=task.policy)
        turn_id = await client.start_turn(thread, "go")
        await client.notified("turn/started")
        in_vain = 0
        while True:
            # After three recoveries with no progress, the turn would rightly be given up.
            least_done = min(task.done + 3, STEPS) if in_vain >= 2 else 0
            least_seen = chance.randint(-3, 30)
            due = asyncio.Event()

            def note(seen, least_done=least_done, least_seen=least_seen, due=due):
                if seen >= least_seen and task.done >= least_done and stages.total() < KILLS:  # noqa: B023
                    due.set()

            note(0)
            following = asyncio.create_task(follow(server, task, thread, note))
            waiting = asyncio.create_task(due.wait())
            await asyncio.wait([following, waiting], return_when=asyncio.FIRST_COMPLETED)
            waiting.cancel()
            await asyncio.wait([following], timeout=chance.random() / 50)
            if following.done():
                break
            server.process.kill()
            following.cancel()
            await asyncio.wait([following])
            assert await server.exited() == -signal.SIGKILL
            await server.aclose()
            stage, in_vain = stage_at_the_kill(home)
            stages[stage] += 1
            server = await start_server("ws")
        (turn,) = following.result()
        assert turn["id"] == turn_id
        unknown += task.check(turn)
        tasks += 1
        print(f"{tasks} tasks, {unknown} unknown outcomes, {stages.total()} kills: {dict(stages)}")
