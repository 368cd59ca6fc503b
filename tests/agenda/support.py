"""Steps that the tests of the queue and of goals share."""

import asyncio

from tests.support.events import texts
from turngate.testing import pause, say


def said(text):
    return [{"type": "text", "text": text}]


async def add(client, thread, text, key=None):
    """Queue a prompt, by default with its text as its client id. Gives the entry's id."""
    params = {"threadId": thread, "input": said(text), "clientUserMessageId": key or text}
    return (await client.call("thread/queue/add", **params))["queuedSubmission"]["id"]


async def waiting(client, thread):
    page = await client.call("thread/queue/list", threadId=thread, limit=100)
    return [entry["input"][0]["text"] for entry in page["data"]]


async def held_turn(client, model, thread, text="first"):
    """Start a turn whose answer waits. Gives its id, and the event that lets it end."""
    model.reply(say("Half"), pause(release := asyncio.Event()))
    since = len(client.messages)
    turn = await client.start_turn(thread, text)
    await client.notified("item/agentMessage/delta", since)
    return turn, release


async def stop(client, thread, turn):
    await client.call("turn/interrupt", threadId=thread, turnId=turn)
    await client.turn_end(turn)


async def ended(client, count):
    """The first `count` turns that the client sees end."""
    await client.until(lambda _: len(client.seen("turn/completed")) >= count)
    return [each["turn"] for each in client.seen("turn/completed")[:count]]


async def stored_turns(client, thread):
    return (await client.call("thread/read", threadId=thread, includeTurns=True))["thread"]["turns"]


async def prompts(client, thread):
    """The first words of each stored turn."""
    return [turn[0] for turn in texts(await stored_turns(client, thread))]


async def set_goal(client, thread, **fields):
    return (await client.call("thread/goal/set", threadId=thread, **fields))["goal"]


async def goal_of(client, thread):
    """It waits in the thread's queue, so behind the start of any turn that was due."""
    return (await client.call("thread/goal/get", threadId=thread))["goal"]


async def is_idle(client, thread):
    await goal_of(client, thread)
    return (await client.call("thread/read", threadId=thread))["thread"]["status"][
        "type"
    ] != "active"


async def reason(client, method, thread, **params):
    return (await client.error(method, threadId=thread, **params))["data"]["reason"]
