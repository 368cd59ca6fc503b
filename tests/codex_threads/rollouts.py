"""Writes lines as Codex does, and reads the thread as a client does."""

import json

from tests.support.events import texts


def line(kind, **payload):
    record = {"timestamp": "2025-05-01T10:00:00.000Z", "type": kind, "payload": payload}
    return json.dumps(record, separators=(",", ":")) + "\n"


def message(role, text):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


def exchange(prompt):
    """In the oldest form, with no events for the turn itself."""
    return [
        line("response_item", **message("user", prompt)),
        line("event_msg", type="user_message", message=prompt),
        line("event_msg", type="agent_message", message=f"re {prompt}"),
        line("response_item", **message("assistant", f"re {prompt}")),
    ]


def append(path, *lines):
    with path.open("a") as file:
        file.writelines(lines)


async def turns_of(client, thread):
    return (await client.call("thread/read", threadId=thread, includeTurns=True))["thread"]["turns"]


async def history(client, thread):
    return texts(await turns_of(client, thread))


async def listed(client, **params):
    return [each["id"] for each in (await client.call("thread/list", **params))["data"]]


async def rescan(client):
    indexer = client.app._services.codex_threads.indexer
    indexer.mark()
    await indexer.ensure()
