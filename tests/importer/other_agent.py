"""Lays out the files of another agent, and imports them as a client does."""

import json
import re
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "samples"
DETECT, IMPORT = "externalAgentConfig/detect", "externalAgentConfig/import"
PROGRESS, COMPLETED, HISTORIES = (
    f"{IMPORT}/{name}" for name in ("progress", "completed", "readHistories")
)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = json.dumps(content) if isinstance(content, dict) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def sample(name):
    return (SAMPLES / name).read_bytes()


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def skill(name, body="Do it."):
    return f"---\nname: {name}\ndescription: About {name}\n---\n{body}\n"


def line(role, content, **fields):
    record = {"type": role, "cwd": "/", "timestamp": "2025-01-01T00:00:00Z", **fields}
    return json.dumps({**record, "message": {"content": content}}) + "\n"


def chat(user_home, content, name="chat"):
    return put(user_home / ".claude/projects/demo" / f"{name}.jsonl", content)


def sample_chat(user_home, name, cwd):
    content = sample(f"claude/histories/{name}.jsonl").replace(b"/home/user/demo", bytes(cwd))
    return chat(user_home, content, name)


def cursor_chat(user_home, cwd, content):
    project = re.sub(r"[^A-Za-z0-9]+", "-", str(cwd)).strip("-")
    return put(user_home / ".cursor/projects" / project / "agent-transcripts/a/a.jsonl", content)


def marketplace(folder, name, *plugins):
    offers = [{"name": each, "source": f"./{each}"} for each in plugins]
    put(folder / ".claude-plugin/marketplace.json", {"name": name, "plugins": offers})
    for each in plugins:
        put(folder / each / ".claude-plugin/plugin.json", {"name": each})
        put(folder / each / "skills" / each / "SKILL.md", skill(each))
    return folder


def item(kind, cwd=None, **details):
    return {
        "itemType": kind,
        "description": "",
        "cwd": cwd and str(cwd),
        "details": details or None,
    }


def chats_item(*paths):
    return item("SESSIONS", sessions=[{"path": str(path), "cwd": "/"} for path in paths])


class Results:
    def __init__(self, by_type):
        self.types = [each["itemType"] for each in by_type]
        self.successes = [success for each in by_type for success in each["successes"]]
        self.failures = [failure for each in by_type for failure in each["failures"]]
        self.sources = [each["source"] for each in self.successes]
        notes = [note for each in self.successes for note in each["leftOut"]]
        self.left_out = "\n".join([*notes, *(each["message"] for each in self.failures)])


async def detect(client, cwd=None, source=None, **limits):
    scope = {"cwds": [str(cwd)]} if cwd else {"includeHome": True}
    return (await client.call(DETECT, migrationSource=source, **scope, **limits))["items"]


async def start(client, *items, source=None, **params):
    reply = await client.call(IMPORT, migrationItems=items, migrationSource=source, **params)
    return reply["importId"]


async def completed(client, import_id):
    return Results((await client.notified(COMPLETED, importId=import_id))["itemTypeResults"])


async def run(client, *items, source=None):
    return await completed(client, await start(client, *items, source=source))


async def import_all(client, folder, cwd=None, source=None):
    """Also proves that the source stays as it was, and that a second import adds nothing."""
    before, items = files_in(folder), await detect(client, cwd, source)
    results = await run(client, *items, source=source)
    assert before.items() <= files_in(folder).items()
    assert await detect(client, cwd, source) == []
    assert (await run(client, *items, source=source)).successes == []
    return results


async def turns_of(client, thread):
    return (await client.call("thread/read", threadId=thread, includeTurns=True))["thread"]["turns"]


def told(turn):
    """Each item as its text, or as its call, status and output."""

    def brief(each):
        match each["type"]:
            case "userMessage":
                return each["content"][0]["text"]
            case "commandExecution":
                return each["command"], each["status"], each["aggregatedOutput"]
            case "dynamicToolCall":
                return each["tool"], each["status"], each["contentItems"][0]["text"]
        return each.get("text", each["type"])

    return [brief(each) for each in turn["items"]]
