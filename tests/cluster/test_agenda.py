"""A thread's queue and goal are changed from any node, and go on when its node is lost."""

import signal

from tests.agenda.support import add, ended, goal_of, held_turn, prompts, set_goal, waiting
from turngate.testing import call, say, usage


async def test_the_queue_and_the_goal_go_on_with_another_node(cluster, model):
    cluster.lease = 2
    owner, other = [await cluster.connect(await cluster.start()) for _ in range(2)]
    thread = await owner.start_thread()
    await other.call("thread/resume", threadId=thread)
    await held_turn(owner, model, thread)
    entry = await add(other, thread, "next")
    await set_goal(other, thread, objective="win", tokenBudget=1000)
    await other.notified("thread/goal/updated")
    assert await waiting(owner, thread) == ["next"]

    for step in (say("Half done"), say("Next"), call("update_goal", status="complete")):
        model.reply(step, usage(output=10))
    await cluster.nodes[0].stop(signal.SIGKILL)
    assert {turn["status"] for turn in await ended(other, 3)} == {"completed"}
    assert await add(other, thread, "next") == entry
    assert (await prompts(other, thread))[:2] == ["first", "next"]
    goal = await goal_of(other, thread)
    assert (goal["status"], goal["tokensUsed"]) == ("complete", 30)
