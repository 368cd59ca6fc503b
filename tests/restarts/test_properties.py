"""A task through deaths before and after any commit. Set TURNGATE_SEEDS for more."""

import asyncio
import json
import os
import random

import pytest

from tests.restarts.conftest import APPROVAL
from turngate import ToolCall
from turngate.providers.history import ToolCall as Call
from turngate.testing import call, say

STEPS = 10


class Task:
    """A model that never repeats a step, tools that note their effects, and a user."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.tools = [self.chance.choice(["free", "guarded", "beside"]) for _ in range(STEPS)]
        self.sizes = [self.chance.randint(1, 3) for _ in range(STEPS)]
        self.effects, self.approved = [], set()
        self.host = None

    def respond(self, request):
        done = sum(isinstance(each, Call) for each in request.history)
        if done == STEPS:
            return say("done")
        steps = range(done, min(done + self.sizes[done], STEPS))
        return [call(self.tools[step], step=step) for step in steps]

    def setup(self, app):
        async def effect(step):
            if self.host.app is not app or self.host.died.is_set():
                await asyncio.Event().wait()
            self.effects.append(step)
            return f"did {step}"

        for name in ("free", "guarded", "beside"):

            async def tool(call: ToolCall, step: int) -> str:
                """Do a step."""
                return await effect(step)

            tool.__name__ = name
            app.tool(approval=name != "free", parallel=name == "beside")(tool)

    async def follow(self, thread, turn):
        """Answer each question, in one way or the other, until the turn ends."""
        client = self.host.client
        resumed = await client.call("thread/resume", threadId=thread)
        if resumed["thread"]["turns"][-1]["status"] != "inProgress":
            return
        seen = 0
        while True:
            message = await client.until(
                lambda m: m.get("method") in (APPROVAL, "turn/completed"), seen
            )
            seen = client.messages.index(message, seen) + 1
            if message["method"] != APPROVAL:
                return
            step = json.loads(message["params"]["command"].partition(" ")[2])["step"]
            decision = "decline" if step % 4 == 3 else "accept"
            if decision == "accept":
                self.approved.add(step)
            listed = await self.host.waiting() if self.chance.random() < 0.5 else []
            if same := [each for each in listed if each["params"] == message["params"]]:
                result = {"decision": decision}
                await client.request("turngate/approval/answer", id=same[0]["id"], result=result)
            else:
                client.answer(message, decision=decision)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TURNGATE_SEEDS", "6"))))
async def test_nothing_runs_twice_or_unapproved_and_the_turn_completes(boot, model, seed):
    task = Task(seed)
    model.respond = task.respond
    host = task.host = await boot(task.setup)
    thread = await host.client.start_thread()
    turn = await host.client.start_turn(thread, "go")
    lives = 0
    while True:
        lives += 1
        # Each third life is long enough to get somewhere, or the turn would rightly be given up.
        host.dies_at = host.commits + task.chance.randint(2 if lives % 3 else 18, 24) / 2
        following = asyncio.create_task(task.follow(thread, turn))
        dying = asyncio.create_task(host.died.wait())
        await asyncio.wait([following, dying], return_when=asyncio.FIRST_COMPLETED)
        following.cancel()
        dying.cancel()
        await asyncio.gather(following, dying, return_exceptions=True)
        if not host.died.is_set():
            following.result()
            break
        await host.kill()
        host = task.host = await boot(task.setup)

    host.dies_at = None
    ended = await host.read(thread)
    assert (ended["id"], ended["status"], lives > 1) == (turn, "completed", True)
    assert len(task.effects) == len(set(task.effects))
    assert all(step in task.approved for step in task.effects if task.tools[step] != "free")
    outputs = model.requests[-1].outputs
    assert len(outputs) == STEPS
    for step, output in enumerate(outputs):
        if "outcome is unknown" not in output:
            is_declined = task.tools[step] != "free" and step % 4 == 3
            assert ("declined" in output) if is_declined else output == f"did {step}"
            assert (step in task.effects) != is_declined
    ids = [item["id"] for item in ended["items"]]
    assert len(ids) == len(set(ids)) == STEPS + 2
    assert "inProgress" not in str(ended["items"])
    assert await host.waiting() == []
