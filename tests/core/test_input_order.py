"""At every commit, the store has the acknowledged input once and in order."""

import asyncio
import json
import random

import pytest

from turngate.store.bodies import Bodies
from turngate.store.records import SeqRange, StoreError


class Puppet:
    """A backend that does nothing, so that the test can act for it at any moment."""

    def __init__(self):
        self.turn = asyncio.get_running_loop().create_future()

    async def run_turn(self, turn):
        self.turn.set_result(turn)
        await asyncio.Event().wait()


@pytest.fixture
async def rig(start_app, connect):
    """A running turn whose first prompt is stored and not yet taken."""
    client = await connect(await start_app(backend=(backend := Puppet())))
    thread = await client.start_thread()
    await client.start_turn(thread, "0")
    return client, thread, await backend.turn


async def stored(client, thread):
    """The prompts that a restart would find: for clients, and for the model."""
    store = client.app._services.store
    found = await store.items(thread, SeqRange(), 1 << 20)
    items = [json.loads(each.body) for each in found if each.kind == "userMessage"]
    context = await Bodies(store.database, thread).context(SeqRange())
    history = [json.loads(each.body) for each in context]
    entries = [each for each in history if each["role"] == "user"]
    return [[each["content"][0]["text"] for each in messages] for messages in (items, entries)]


def steer(client, thread, text):
    return client.request("turn/start", threadId=thread, input=[{"type": "text", "text": text}])


@pytest.fixture
def in_mid_commit(rig, monkeypatch):
    """Steers, and has an action happen after the steer's commit has been sent to the store."""
    client, thread, _ = rig
    store = client.app._services.store

    async def run(text, action, fails=False):
        async def write(*arguments, write=store.write):
            monkeypatch.undo()
            if not fails:
                await write(*arguments)
            await action()
            if fails:
                raise StoreError("the disk is full")

        monkeypatch.setattr(store, "write", write)
        return "result" in await steer(client, thread, text)

    return run


async def test_input_that_is_taken_while_more_is_being_saved_stays_ahead_of_it(rig, in_mid_commit):
    client, thread, turn = rig

    async def take():
        assert [each.text for each in turn.take_input()] == ["0"]

    assert await in_mid_commit("1", take)
    await turn.save()
    assert await stored(client, thread) == [["0", "1"]] * 2


async def test_a_turns_first_prompt_is_written_once(rig, monkeypatch):
    client, _, turn = rig
    writes = []
    monkeypatch.setattr(client.app._services.store, "write", lambda *each: writes.append(each))
    turn.take_input()
    await turn.save()
    monkeypatch.undo()
    assert writes == []


@pytest.mark.parametrize("seed", range(10))
async def test_no_order_of_steers_takes_and_saves_loses_repeats_or_swaps_input(
    rig, in_mid_commit, seed
):
    client, thread, turn = rig
    chance, acknowledged, taken = random.Random(seed), ["0"], []

    async def act():
        for action in chance.choices(["take", "say", "save"], k=chance.randrange(4)):
            if action == "take":
                taken.extend(each.text for each in turn.take_input())
            else:
                await (turn.say("hm") if action == "say" else turn.save())

    for number in range(1, 12):
        if await in_mid_commit(str(number), act, fails=chance.random() < 0.2):
            acknowledged.append(str(number))
        else:
            await turn.save()
        assert await stored(client, thread) == [acknowledged] * 2
        await act()
        assert await stored(client, thread) == [acknowledged] * 2
    assert taken + [each.text for each in turn.take_input()] == acknowledged
