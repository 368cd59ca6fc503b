"""A tree of sub-agents on three wire APIs, in the official terminal UI."""

import asyncio

import pytest

from tests.clients.test_terminal_ui import (  # noqa: F401
    INTERRUPTED,
    answers,
    escalated,
    in_the_ui,
    serve,
    wants_a_title,
)
from tests.subagents.crew import Crew, sleepers, spawn, spawned
from tests.support.processes import ended
from turngate.testing import ScriptedModel, call, say

pytestmark = pytest.mark.timeout(300)


def wait_for_both(request):
    return call("wait_agent", targets=spawned(request)[-2:], wait_for_all=True)


def sum_up(request):
    both = all(answer in request.outputs[-1] for answer in ("Chat agrees", "Claude wrote"))
    return say("Both are done" if both else "One is missing")


@in_the_ui
@pytest.mark.parametrize("release", ["newest"], indirect=True)
async def test_a_parent_fans_out_to_two_other_apis_and_esc_ends_all(serve, model, workspace):  # noqa: F811
    async with ScriptedModel(models=["qwen"]) as chat, ScriptedModel(models=["claude"]) as claude:
        parent, reader, writer = map(Crew, (model, chat, claude))
        respond = model.respond
        model.respond = lambda each: (
            say('{"title": "A title"}') if wants_a_title(each) else respond(each)
        )

        def fan_out(first, second):
            return [
                spawn(first, model_provider="chat", model="qwen"),
                spawn(second, model_provider="claude", model="claude"),
            ]

        config = chat.config("chat", "chat") | claude.config("anthropic", "claude") | model.config()
        user = await (await serve("ws", config | {"sandbox_mode": "workspace-write"}))()
        parent.on("share it", fan_out("read it", "write it"), wait_for_both, sum_up)
        reader.on("read it", say("Chat agrees"))
        writer.on("write it", escalated("touch made"), say("Claude wrote"))
        await user.say("share it")
        await user.choose("Yes, proceed")
        await user.settles("Both are done")
        assert (workspace / "made").exists()
        apis = [each.requests[0].wire_api for each in (model, chat, claude)]
        assert apis == ["responses", "chat", "anthropic"]

        parent.on("go on", fan_out("nap", "doze"), wait_for_both)
        for crew, task in ((reader, "nap"), (writer, "doze")):
            crew.on(task, call("exec_command", cmd="sleep 603", yield_time_ms=30_000))
        await user.say("go on", until="(?s)go on.*Waiting for")
        while len(running := sleepers()) < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        await user.press("Escape")
        await user.settles(INTERRUPTED)
        await ended(*running)
        sent = (message for each in user.tap.recordings for message in each.messages)
        turns = [each["params"]["turn"] for each in sent if each.get("method") == "turn/completed"]
        assert [each["status"] for each in turns[-3:]] == ["interrupted"] * 3
        await user.assert_clean("Both are done")

        await user.say("/subagents", until=r"(?s)Alder.*Birch.*Cedar.*Elm")
        await user.choose(r"\W*Birch")
        await user.shows("(?s)write it.*touch made.*Claude wrote")
