"""In the official terminal UI, nothing is a dead end, and each refusal says why."""

import asyncio
import contextlib

import pytest

from tests.clients import test_terminal_ui as sittings
from tests.clients.test_terminal_ui import POINTER, THREAD_IS_OPEN, escalated, in_the_ui, latest
from tests.support.reference import quiet_environment
from tests.support.servers import Endpoint
from turngate.agent.prompts import JUDGE_APPROVED_RETRY
from turngate.testing import call, pause, say

pytestmark = pytest.mark.timeout(300)
answers, serve = sittings.answers, sittings.serve


@in_the_ui
async def test_the_ui_corrects_approves_a_denial_and_pursues_a_goal(
    serve, answers, release, model, workspace, home, environ, tmp_path
):
    user = await (await serve("ws", model.config()))("--approve-for-me")
    waiting = call("exec_command", cmd="sleep 600", yield_time_ms=30_000)
    await user.say("wait", waiting, until="1 background terminal running")
    await user.say("no, hurry", say("Hurrying"), until="↳ no, hurry")
    await user.press("Escape")
    await user.settles("Hurrying")
    assert latest(model).texts("user").count("no, hurry") == 1
    await user.assert_clean(f"{POINTER} no, hurry")

    denial = say('{"outcome": "deny", "rationale": "Too risky"}')
    await user.ask("make it", escalated("touch made"), denial, say("Denied"), until="• Denied")
    await user.say("/approve", until="touch made.* Too risky")
    async with user.tap.until_called("thread/approveGuardianDeniedAction"):
        await user.press("Enter")
    assert not (workspace / "made").exists()
    retry = escalated("touch made"), say('{"outcome": "allow"}'), say("It is made")
    await user.ask("again", *retry, until="It is made")
    assert JUDGE_APPROVED_RETRY in model.requests[-2].texts("user")[0]
    assert (workspace / "made").exists()

    (home / "config.toml").write_text("[[")
    await user.say("mended", say("All is well"), until=r"failed to load\s+configuration")
    (home / "config.toml").unlink()
    await user.shows(rf"(?s)invalidConfig.*{POINTER} mended")
    await user.press("Enter")
    await user.settles("All is well")

    await user.say("/subagents", until=r"Main \[default\]")
    await user.press("Escape")
    await user.ui.hides(r"Main \[default\]")
    await user.say("/goal", until="No goal is currently set")
    await user.say("/goal win", *[say("Soon")] * 3, until="Goal stalled")
    await user.say(
        "/goal resume", [say("On it\n\n"), pause(asyncio.Event())], until="Pursuing goal"
    )
    await user.shows("On it")
    await user.press("Escape")
    await user.shows("Goal paused")
    done = call("update_goal", status="complete"), say("It is won")
    await user.say("/goal resume", *done, until="(?s)It is won.*Goal achieved")
    await user.say("/goal clear", until="Goal cleared")

    thread = user.tap.called("turn/start")[0]["threadId"]
    answers.append(say("Dequeued"))
    env = quiet_environment(tmp_path / "cli", environ["PATH"])
    queueing = "queue", "--remote", user.tap.url, "--thread", thread, "--message", "from afar"
    process = await asyncio.create_subprocess_exec(release[0], *queueing, env=env)
    assert await process.wait() == 0
    await user.settles(f"(?s){POINTER} from afar.*Dequeued")


@in_the_ui
async def test_the_ui_outlives_the_archiving_and_deletion_of_its_thread(serve, model, schema):
    user = await (await serve("ws", model.config()))()
    await user.ask("hello", say("Good day"), until="· A title")
    async with contextlib.aclosing(Endpoint(schema, user.tap.url)) as endpoint:
        other = await endpoint.connect()
        thread = user.tap.called("turn/start")[0]["threadId"]
        await other.call("thread/archive", threadId=thread)
        await user.shows("This thread was archived")
        async with user.tap.until_called(THREAD_IS_OPEN):
            await user.press("u")
        await user.ask("still there?", say("Still here"), until="Still here")
        await other.call("thread/delete", threadId=thread)
    for count, command in enumerate(["!true", "/compact", "/review all", "/stop"], 1):
        await user.ask(command, until=f"(?s)(■ Nothing was done: thread not found.*?){{{count}}}")
    async with user.tap.until_called(THREAD_IS_OPEN):
        await user.say("/new")
    await user.ask("and now?", say("A new start"), until="A new start")
