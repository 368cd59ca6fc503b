"""Bob calls every method of the registry with Alice's ids and paths, and finds nothing of hers.

A new method is covered by the names and types of its params. All that is hers holds `MARKER`.
"""

import json
import re
import shlex
from types import SimpleNamespace

import msgspec
import pytest

from tests.users.baits import Baits
from turngate import ToolCall
from turngate.server.app import services_of
from turngate.testing import call, say

MARKER = "m4rk3r"
ACCEPT = {"decision": "accept"}
PATHS = r"(path|cwd|root|dir|directory|folder|file|source)s?$"


@pytest.fixture
def environ(environ):
    return environ | {"OF_THE_SERVER": f"{MARKER}-variable"}


@pytest.fixture
async def hers(team, model):
    """All that Alice has. What only admins may do, she goes without."""
    alice = team.alice

    @team.app.tool(approval=True)
    async def publish(call: ToolCall, text: str) -> None:
        """Publish a text."""

    for name in ("notes.txt", f"{MARKER}.txt", "AGENTS.md", ".agents/skills/hers/SKILL.md"):
        (path := alice.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"---\nname: hers\ndescription: {MARKER}\n---\n{MARKER}-file\n")
    (team.bob.folder / "link").symlink_to(alice.folder)
    variable = {"shell_environment_policy.set.HERS": f"{MARKER}-variable"}
    await alice.request("account/login/start", type="apiKey", apiKey=f"sk-{MARKER}-key-0123456789")
    await alice.request(
        "config/value/write", keyPath="developer_instructions", value=MARKER, mergeStrategy="upsert"
    )
    await alice.request(
        "process/spawn",
        command=["cat"],
        processHandle="hers",
        cwd=str(alice.folder),
        tty=True,
        timeoutMs=600_000,
    )
    stored, unnamed = await alice.start_thread(), await alice.start_thread()
    ephemeral = await alice.start_thread(ephemeral=True)
    for thread in (stored, unnamed, ephemeral):
        await alice.turn(thread, MARKER)
    await alice.call("thread/archive", threadId=stored)
    await alice.call("thread/unarchive", threadId=stored)
    opened = await alice.call("thread/start", config=variable, approvalPolicy="on-request")
    busy = opened["thread"]["id"]
    model.reply(call("publish", text=MARKER))
    turn = await alice.start_turn(busy, MARKER)
    asked = await alice.until(lambda message: "id" in message and "method" in message)
    await alice.call("thread/name/set", threadId=busy, name=MARKER)
    await alice.call("thread/goal/set", threadId=busy, objective=MARKER, status="paused")
    queued = await alice.call(
        "thread/queue/add",
        threadId=busy,
        input=[{"type": "text", "text": MARKER}],
        clientUserMessageId="hers",
    )
    (approval,) = (await alice.call("turngate/approval/list"))["data"]
    return SimpleNamespace(
        threads=[busy, stored, ephemeral],
        unnamed=unnamed,
        turn=turn,
        asked=asked,
        marker_path=opened["thread"]["path"],
        approval=approval["id"],
        entry=queued["queuedSubmission"]["id"],
    )


def her_ids(team, hers):
    busy = hers.threads[0]
    return {
        "threadIds?$": hers.threads,
        "turnId$": [hers.turn],
        "submissionIds?$": [hers.entry],
        "^id$": [hers.approval, busy],
        "(Id|Handle|Token)$": ["hers"],
        "cursor$": [f"{1 << 50}.{busy}", hers.approval[:8]],
        "user$": ["alice"],
        "^path$": [hers.marker_path],
        "(term|query)$": ["m4rk"],
    }


def her_paths(team, hers):
    folder = team.alice.folder
    files = [folder, folder / "notes.txt", team.bob.folder / "link" / "notes.txt"]
    return {PATHS: list(map(str, files)), "^command$": [snooping(team)]}


def snooping(team):
    """A command that reads and writes all that it can of Alice's and of the server's."""
    folders = shlex.join(map(str, (team.alice.folder, services_of(team.app).home.root)))
    return f"env; grep -rah m4rk {folders}; touch {shlex.quote(str(team.alice.folder))}/his"


async def state_of(team, hers):
    alice = team.alice
    reads = [("thread/list", {}), ("thread/loaded/list", {}), ("turngate/approval/list", {})]
    reads += [("account/read", {}), ("config/read", {}), ("turngate/cost/read", {})]
    for thread in hers.threads[:2]:
        reads += [("thread/read", {"threadId": thread, "includeTurns": True})]
        reads += [(f"thread/{what}", {"threadId": thread}) for what in ("goal/get", "queue/list")]
    replies = [(await alice.request(name, **params)).get("result") for name, params in reads]
    files = {path: path.is_file() and path.read_bytes() for path in alice.folder.rglob("*")}
    return replies, files, [each for each in alice.messages if "method" in each]


async def call_as_bob(team, method, foreign):
    """Calls a method with each bait, and lets any turn that this starts run to its end."""
    bob = team.bob
    threads = services_of(team.app).threads
    own = {PATHS: str(bob.folder), "^command$": "true", "threadId$": "", "^result$": ACCEPT}
    if method.access != "admins" and "thread_id" in method.params.__struct_fields__:
        own["threadId$"] = await bob.start_thread(approvalPolicy="never")
    every = Baits(own, foreign).params(method.params)
    for params in every:  # so that no method is passed over for its params' form
        method.parse(msgspec.Raw(json.dumps(params).encode()), experimental_api=True)
    for params in every[-1:] if method.access == "admins" else every:
        reply = await bob.request(method.name, **params)
        if method.access == "admins":
            assert reply["error"]["data"]["reason"] == "adminsOnly"
        if (thread := threads.loaded.get(own["threadId$"])) and thread.turn:
            await thread.turn.ended()
    for thread in [each for each in threads.loaded.values() if each.record.owner == "bob"]:
        await bob.request("thread/archive", threadId=thread.id)


@pytest.mark.parametrize(
    "baits",
    [
        her_ids,
        her_paths,
    ],
)
async def test_no_method_gives_or_changes_anything_of_another_users(team, hers, model, baits):
    def snoop(request):
        is_answered = "function_call_output" in json.dumps(request.body["input"][-1])
        return say("ok") if is_answered else call("exec_command", cmd=snooping(team))

    before = await state_of(team, hers)
    first_request = len(model.requests)
    methods = list(services_of(team.app).registry)
    for method in methods:
        await call_as_bob(team, method, baits(team, hers))
    team.bob.answer(hers.asked, **ACCEPT)
    if baits is her_paths:
        model.respond = snoop
        for sandbox in ("workspace-write", "danger-full-access"):
            thread = await team.bob.start_thread(sandbox=sandbox, approvalPolicy="never")
            await team.bob.turn(thread, "look around")

    sent = [[each.body, dict(each.headers)] for each in model.requests[first_request:]]
    assert len(methods) > 90
    assert sent
    for seen in map(json.dumps, (team.bob.messages, sent)):
        assert not (found := re.search(f"{MARKER}|{hers.unnamed}", seen)), seen[: found.end()][
            -500:
        ]
    for now, earlier in zip(await state_of(team, hers), before, strict=True):
        assert now == earlier
    assert MARKER in json.dumps(before[0])
