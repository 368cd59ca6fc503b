"""Threads that the reference makes at test time, in a home that it shares with turngate."""

import asyncio
import os
from pathlib import Path

import pytest

from tests.support.events import texts
from tests.support.programs import CODEX, TURNGATE
from tests.support.reference import quiet_environment, stdio_server
from turngate.providers.history import ToolOutput
from turngate.testing import call, pause, say

PATCH = "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: {}\n+x\n*** End Patch\nEOF"
FREE = {"sandbox": "danger-full-access", "approvalPolicy": "never"}


async def make_thread(codex, model, mode):
    thread = await codex.start_thread(historyMode=mode, **FREE)
    model.reply(call("exec_command", cmd="echo hi"))
    model.reply(call("exec_command", cmd=PATCH.format(mode)))
    model.reply(say("Both done."))
    await codex.turn(thread, f"work in {mode}")
    model.reply(pause(asyncio.Event()))
    sent, turn = len(model.requests), await codex.start_turn(thread, "stop me")
    await model.request(sent)
    await codex.call("turn/interrupt", threadId=thread, turnId=turn)
    await codex.turn_end(turn)
    await codex.call("thread/name/set", threadId=thread, name=mode)
    return thread


def outline(turns):
    return [
        (turn["id"], turn["status"], *said) for turn, said in zip(turns, texts(turns), strict=True)
    ]


@pytest.mark.offline
async def test_the_references_threads_resume_here_and_it_still_starts_afterwards(
    schema, model, tmp_path, workspace
):
    env = quiet_environment(tmp_path / "shared", os.environ["PATH"])
    config = model.config() | {"web_search": "disabled", "features.multi_agent": False}
    async with stdio_server(CODEX, schema, env, config) as codex:
        legacy, paged = [await make_thread(codex, model, mode) for mode in ("legacy", "paginated")]
        fork = (await codex.call("thread/fork", threadId=paged))["thread"]["id"]
        await codex.turn(fork, "in the fork")
        undone = await codex.turn(paged, "undone")
        await codex.call("thread/revert", threadId=paged, beforeTurnId=undone["id"])
        await codex.turn(paged, "after the revert")
        theirs = {
            thread: (await codex.call("thread/read", threadId=thread, includeTurns=True))["thread"]
            for thread in (legacy, paged, fork)
        }
    files = {path: path.read_bytes() for path in Path(env["CODEX_HOME"]).rglob("*.jsonl")}

    async with stdio_server(TURNGATE, schema, env, config) as ours:
        by_path = await ours.call("thread/resume", threadId="", path=theirs[legacy]["path"])
        assert (by_path["thread"]["id"], by_path["sandbox"]["type"]) == (legacy, "readOnly")
        listed = {each["id"]: each["name"] for each in (await ours.call("thread/list"))["data"]}
        assert listed == {thread: read["name"] for thread, read in theirs.items()}
        for thread, read in theirs.items():
            turns = (await ours.call("thread/resume", threadId=thread))["thread"]["turns"]
            assert outline(turns) == outline(read["turns"])
            actions = [(item["type"], item["status"]) for item in turns[0]["items"][1:3]]
            assert actions == [("commandExecution", "completed"), ("fileChange", "completed")]
            assert (await ours.turn(thread, "go on"))["status"] == "completed"
            seen = model.requests[-1]
            assert "Both done." in seen.texts("assistant")
            assert sum(isinstance(entry, ToolOutput) for entry in seen.history) == 2
            assert "undone" not in seen.texts("user")
        await ours.call("thread/archive", threadId=paged)
        await ours.call("thread/delete", threadId=fork)

    assert {path: path.read_bytes() for path in files} == files
    async with stdio_server(CODEX, schema, env, config) as codex:
        assert {each["id"] for each in (await codex.call("thread/list"))["data"]} == set(theirs)
        await codex.call("thread/resume", threadId=fork)
        assert (await codex.turn(fork, "still mine"))["status"] == "completed"


@pytest.mark.offline
async def test_the_reference_takes_no_path_of_ours_for_a_rollout(
    schema, model, tmp_path, workspace
):
    env = quiet_environment(tmp_path / "shared", os.environ["PATH"])
    async with stdio_server(TURNGATE, schema, env, model.config()) as ours:
        thread = (await ours.call("thread/start"))["thread"]
        await ours.turn(thread["id"], "hello")
    (marker,) = Path(env["CODEX_HOME"]).glob("turngate/clients/thread-markers/*")
    written = marker.read_bytes()
    async with stdio_server(CODEX, schema, env, model.config()) as codex:
        assert (await codex.call("thread/list"))["data"] == []
        for method in ("thread/resume", "thread/fork"):
            await codex.error(method, threadId=thread["id"], path=thread["path"])
    assert (str(marker), marker.read_bytes()) == (thread["path"], written)
