"""Tasks of 30 steps on three nodes that are killed, paused and replaced.

TURNGATE_KILLS sets how often.
"""

import asyncio
import itertools
import os
import random
import signal
from collections import Counter

import pytest

from tests.support.events import assert_well_formed
from tests.support.long_task import STEPS, LongTask

FAULTS = int(os.environ.get("TURNGATE_KILLS", 3))
SEED = int(os.environ.get("TURNGATE_SEED", 0))


async def answer_all(task, client):
    for seen in itertools.count():
        task.answer(client, await client.until(lambda _: True, seen))


async def hear(client, count, turn):
    """Wait for so many more messages, or for the end of the turn."""
    heard = asyncio.create_task(client.until(lambda _: True, len(client.messages) + count))
    await asyncio.wait([heard, turn], return_when=asyncio.FIRST_COMPLETED)
    heard.cancel()


def assert_unbroken(client, turn):
    assert_well_formed(client.messages)
    assert [len(client.seen(each)) for each in ("turn/started", "turn/completed")] == [1, 1]
    started, completed = (
        Counter(each["item"]["id"] for each in client.seen(event))
        for event in ("item/started", "item/completed")
    )
    assert started == completed
    twice = {item_id for item_id, count in started.items() if count > 1}
    assert not twice, [each for each in client.messages if any(it in str(each) for it in twice)]
    assert {item["id"] for item in turn["items"]} <= started.keys()
    events = [each.get("method", "") for each in client.messages]
    assert not any(each.startswith("item/") for each in events[events.index("turn/completed") :])


@pytest.mark.timeout(120 + 20 * FAULTS)
async def test_clients_of_other_nodes_see_one_unbroken_turn(cluster, model, workspace):
    chance, faults, tasks = random.Random(SEED), Counter(), 0
    cluster.lease = 2
    kinds = itertools.cycle(["kill", "replace", "pause"])
    await asyncio.gather(*(cluster.start() for _ in range(3)))
    while faults.total() < FAULTS:
        task = LongTask(chance.random(), workspace, asks=tasks % 2 == 0)
        model.respond = task.respond
        for node in cluster.nodes:
            while await node.status("/readyz") != 200:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        clients = {node: await cluster.connect(node) for node in cluster.nodes}
        first = clients[cluster.nodes[0]]
        thread = await first.start_thread(approvalPolicy=task.policy)
        for client in clients.values():
            await client.call("thread/resume", threadId=thread)
        # The user's node may be paused, but it stays.
        home = cluster.nodes[-1]
        user = clients[home]
        answering = asyncio.create_task(answer_all(task, user))
        ending = asyncio.create_task(user.turn_end(await first.start_turn(thread, "go")))
        await user.notified("turn/started")
        while faults.total() < FAULTS and not (ending.done() or answering.done()):
            least_done = min(task.done + 3, STEPS)  # or the turn would rightly be given up
            while task.done < least_done and not (ending.done() or answering.done()):
                await hear(user, 0, ending)
            await hear(user, chance.randint(0, 20), ending)
            await asyncio.sleep(chance.random() / 50)
            if ending.done() or not (owner := await cluster.owner(thread)):
                continue
            faults[kind := "pause" if owner is home else next(kinds)] += 1
            if kind == "pause":
                with cluster.paused(owner):
                    while await cluster.owner(thread) is owner:
                        if await cluster.database.fetch(_HAS_ENDED, thread):
                            break
                        await asyncio.sleep(0.05)
                    await asyncio.sleep(chance.random() / 2)
                continue
            status = await owner.stop(signal.SIGKILL if kind == "kill" else signal.SIGTERM)
            assert status == (-signal.SIGKILL if kind == "kill" else 0)
            cluster.nodes.remove(owner)
            clients.pop(owner, None)
            await cluster.start()
        await asyncio.wait([ending, answering], return_when=asyncio.FIRST_COMPLETED)
        assert not answering.done(), answering.result()
        answering.cancel()
        (turn,) = (await user.call("thread/read", threadId=thread, includeTurns=True))["thread"][
            "turns"
        ]
        task.check(turn)
        for client in clients.values():
            assert (await client.turn_end(turn["id"]))["status"] == "completed"
            assert_unbroken(client, turn)
            client.close()
        tasks += 1
        print(f"{tasks} tasks: {dict(faults)}")


_HAS_ENDED = "SELECT 1 FROM turns WHERE thread_id = $1 AND status != 'inProgress'"
