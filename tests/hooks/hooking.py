"""Writing and trusting hooks."""

import json
import shlex

from turngate.providers.history import Message, ToolOutput, text_of


def group(command, matcher=None, **more):
    hooks = {"hooks": [{"type": "command", "command": command, **more}]}
    return hooks | ({"matcher": matcher} if matcher is not None else {})


def write_hooks(folder, **events):
    """Each event gets a command, a group or a list of groups."""
    groups = {name: group(each) if isinstance(each, str) else each for name, each in events.items()}
    lists = {name: each if isinstance(each, list) else [each] for name, each in groups.items()}
    folder.mkdir(exist_ok=True)
    (folder / "hooks.json").write_text(json.dumps({"hooks": lists}))


def prints(**output):
    return f"printf %s {shlex.quote(json.dumps(output))}"


async def listed(client, **params):
    return (await client.call("hooks/list", **params))["data"][0]


async def trust(client, **more):
    hooks = (await listed(client))["hooks"]
    state = {each["key"]: {"trusted_hash": each["currentHash"], **more} for each in hooks}
    await client.call(
        "config/value/write", keyPath="hooks.state", value=state, mergeStrategy="upsert"
    )


def read_by_model(request):
    said = (each for each in request.history if isinstance(each, Message | ToolOutput))
    return "\n".join(text_of(each.content) for each in said)


def runs(client):
    return [(p["run"]["eventName"], p["run"]["status"]) for p in client.seen("hook/completed")]
