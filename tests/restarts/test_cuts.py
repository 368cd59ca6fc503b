"""Cuts at awkward moments: between parallel calls, while input is screened, and in a goal."""

import asyncio

import pytest

from tests.agenda.support import goal_of, said, set_goal
from tests.hooks.hooking import read_by_model, trust, write_hooks
from tests.restarts.test_going_on import forever
from turngate import ToolCall
from turngate.protocol.wire import now_ms
from turngate.testing import call, usage
from turngate.threads import progress
from turngate.turns import goal, lifecycle


async def test_a_call_that_has_ended_keeps_its_result_though_its_neighbour_is_cut(
    boot, model, monkeypatch
):
    monkeypatch.setattr(lifecycle, "SAVE_SECONDS", 600)
    runs = []

    def setup(app):
        @app.tool(parallel=True)
        async def look(call: ToolCall, at: str) -> str:
            """Look."""
            runs.append(at)
            if at == "slow":
                await asyncio.Event().wait()
            return f"saw {at}"

    host = await boot(setup)
    model.reply(call("look", at="slow"), call("look", at="quick"))
    await host.client.start_turn(await host.client.start_thread(), "go")
    await host.client.until(lambda _: host.client.items("dynamicToolCall"))
    await host.waiting()  # a read of the store, which comes after the writes before it
    await host.kill()

    await boot(setup)
    cut, ended = (await model.request(1)).outputs
    assert ("outcome is unknown" in cut, ended, runs) == (True, "saw quick", ["slow", "quick"])


@pytest.mark.parametrize("steers", [False, True])
async def test_a_prompt_that_is_cut_in_its_hook_gets_its_skills_once(
    boot, model, home, workspace, steers
):
    for name in "named", "chosen":
        (folder := home / "skills" / name).mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\ndescription: A skill.\n---\nText of {name}.")
    chosen = {"type": "skill", "name": "chosen", "path": str(folder / "SKILL.md")}
    given = [*said("use $named"), chosen]
    write_hooks(home, UserPromptSubmit="if grep -q named && [ ! -e again ]; then sleep 600; fi")
    host = await boot()
    await trust(host.client)
    thread = await host.client.start_thread()
    if steers:
        model.reply(forever())
        await host.client.start_turn(thread, "go")
        await model.request(0)
    since = len(host.client.messages)
    await host.client.call("turn/start", threadId=thread, input=given)
    await host.client.notified("hook/started", since)
    await host.services.threads.get(thread).log.commit()
    await host.kill()

    (workspace / "again").touch()
    model.reply(forever())
    host = await boot()
    await model.request(int(steers))
    await host.services.threads.get(thread).log.commit()
    await host.kill()

    assert (await (await boot()).finished(thread))["status"] == "completed"
    read = read_by_model(model.requests[-1])
    assert [read.count(each) for each in ("$named", "of named.", "of chosen.")] == [1, 1, 1]


async def test_a_goals_time_counts_the_work_before_a_cut_and_none_of_the_downtime(
    boot, model, monkeypatch
):
    def let_pass(seconds):
        for module in goal, progress:
            monkeypatch.setattr(module, "now_ms", lambda: now_ms() + seconds * 1000)

    host = await boot()
    model.reply(forever())
    await set_goal(host.client, thread := await host.client.start_thread(), objective="win")
    await model.request(0)
    let_pass(100)
    host.services.threads.get(thread).turn.progress.show_life()
    await host.services.threads.get(thread).log.commit()
    await host.kill()

    let_pass(1000)
    model.reply(call("update_goal", status="complete"), usage(output=1))
    host = await boot()
    await host.finished(thread)
    assert 100 <= (await goal_of(host.client, thread))["timeUsedSeconds"] < 160
