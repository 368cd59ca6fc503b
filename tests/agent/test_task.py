"""The agent's work, on each wire API."""

import asyncio
import os
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from threading import Event, current_thread, main_thread

import pytest

from tests.support.programs import require
from tests.support.repositories import make_repository
from turngate.agent import guidance
from turngate.agent.prompts import BASE
from turngate.agent.state_notes import changes
from turngate.providers.history import Image, Reasoning, ToolOutput, text_of
from turngate.testing import ScriptedModel, call, pause, raw_call, refuse, say, think
from turngate.tools.context import StateNote

WIRES = ["responses", "chat", "anthropic"]
FREE = {"sandbox": "danger-full-access"}
PATCH = """*** Begin Patch
*** Update File: sum.sh
@@
-echo $((2 - 3))
+echo $((2 + 3))
*** End Patch"""
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def outputs(request):
    return [text_of(each.content) for each in request.history if isinstance(each, ToolOutput)]


@pytest.mark.parametrize("wire", WIRES)
async def test_a_task_of_read_patch_run_and_answer(start_agent, model, workspace, wire):
    require("bwrap")
    (workspace / "sum.sh").write_text("echo $((2 - 3))\n")
    user = await start_agent(wire)
    model.reply(
        think("look"),
        say("Reading."),
        call("exec_command", cmd="cat sum.sh"),
        call("exec_command", cmd="ls"),
    )
    model.reply(call("apply_patch", input=PATCH))
    model.reply(call("exec_command", cmd="sh sum.sh"))
    model.reply(say("It prints 5."))
    turn = await user.turn(await user.start_thread(sandbox="workspace-write"), "fix it")
    assert (turn["status"], turn["items"][0]["text"]) == ("completed", "It prints 5.")
    read, listing, patched, ran = outputs(model.requests[-1])
    assert ("2 - 3" in read, "sum.sh" in listing, "M sum.sh" in patched) == (True, True, True)
    assert ran == "Exit code: 0\nOutput:\n5\n"
    assert "+echo $((2 + 3))" in user.seen("turn/diff/updated")[-1]["diff"]
    assert user.items("fileChange")[0]["status"] == "completed"


@pytest.mark.parametrize("first", WIRES)
@pytest.mark.parametrize("second", WIRES)
async def test_a_thread_changes_provider_in_mid_life(start_agent, model, first, second):
    async with ScriptedModel() as other:
        user = await start_agent(first, **other.config(second, "other") | model.config(first))
        thread = await user.start_thread(**FREE)
        model.reply(think("leads out"), call("exec_command", cmd="true"))
        model.reply(think("more"), call("exec_command", cmd="sleep 60"))
        turn = await user.start_turn(thread, "go", effort="high")
        await model.request(1)
        await user.until(lambda _: len(user.seen("item/started")) == 5)
        await user.call("turn/interrupt", threadId=thread, turnId=turn)
        resumed = await user.call("thread/resume", threadId=thread, modelProvider="other")
        assert resumed["reasoningEffort"] is None
        assert (await user.turn(thread, "go on"))["status"] == "completed"
        assert not any(isinstance(entry, Reasoning) for entry in other.requests[0].history)
        assert len(outputs(other.requests[0])) == 2
        since = len(user.messages)
        await user.call("thread/compact/start", threadId=thread)
        assert (await user.notified("turn/completed", since))["turn"]["status"] == "completed"
        assert other.rejections == []


async def test_a_bad_call_gets_an_explanation_and_the_turn_goes_on(user, model):
    model.reply(
        call("no_such_tool"),
        raw_call("exec_command", "{not json"),
        call("exec_command", workdir="."),
        call("apply_patch", input="nonsense"),
        call("exec_command", cmd="true", workdir="/no/such/folder"),
        call("exec_command", cmd="echo fine", workdir=None, yield_time_ms="5000"),
    )
    assert (await user.turn(await user.start_thread(**FREE), "go"))["status"] == "completed"
    expected = [
        "no tool 'no_such_tool'",
        "JSON object",
        "`cmd`",
        "Begin Patch",
        "/no/such/folder",
        "fine",
    ]
    for output, cause in zip(outputs(model.requests[1]), expected, strict=True):
        assert cause in output


async def test_reads_run_side_by_side_and_a_write_runs_alone(user, model, workspace):
    model.reply(*(call("exec_command", cmd=cmd) for cmd in ("ls", "pwd", "touch a", "ls")))
    await user.turn(await user.start_thread(**FREE), "go")
    events = [
        message["method"] == "item/started"
        for message in user.messages
        if message.get("params", {}).get("item", {}).get("type") == "commandExecution"
    ]
    assert events == [True, True, False, False, True, False, True, False]
    assert [output.partition("Output:\n")[2] for output in outputs(model.requests[1])] == [
        "",
        f"{workspace}\n",
        "",
        "a\n",
    ]


async def test_the_context_has_agents_md_from_the_root_down_and_the_environment(
    user, model, home, workspace
):
    (deep := workspace / "pkg" / "sub").mkdir(parents=True)
    make_repository(workspace)
    (workspace.parent / "AGENTS.md").write_text("above the project")
    (home / "AGENTS.md").write_text("global rule")
    (workspace / "agents.MD").write_bytes(b"\xef\xbb\xbfroot rule\r\nsecond line\r\n")
    (deep / "AGENTS.md").write_text("hidden by the override")
    (deep / "AGENTS.override.md").write_text("deep rule")
    started = await user.call("thread/start", cwd=str(deep))
    assert len(started["instructionSources"]) == 3
    await user.turn(started["thread"]["id"], "hi")
    context = "\n".join(model.requests[0].texts("user"))
    assert (
        context.index("global rule")
        < context.index(">\nroot rule\nsecond line\n<")
        < context.index("deep rule")
    )
    assert ("above" in context, "hidden by" in context, f"<cwd>{deep}</cwd>" in context) == (
        False,
        False,
        True,
    )
    assert model.requests[0].instructions == BASE
    assert len(BASE.encode()) < 6000
    (deep / "AGENTS.override.md").write_text("edited rule")
    await user.turn(started["thread"]["id"], "again")
    assert "edited rule" in model.requests[1].texts("user")[-2]


async def test_instructions_are_read_again_only_once_something_has_changed(
    user, model, workspace, monkeypatch
):
    async def searches_of_a_turn():
        before = len(searches)
        await user.turn(thread, "hi")
        return len(searches) - before

    searches = []
    resolve = guidance.resolve_docs
    monkeypatch.setattr(guidance, "resolve_docs", lambda *a: searches.append(a) or resolve(*a))
    thread = await user.start_thread()
    for name, text in [
        ("AGENTS.md", "rule 1"),
        ("AGENTS.md", "rule 2"),
        ("AGENTS.override.md", ""),
        ("AGENTS.override.md", "rule 3"),
    ]:
        (workspace / name).write_text(text)
        assert await searches_of_a_turn() == 1
        assert text in "".join(model.requests[-1].texts("user"))
        async with asyncio.timeout(10):  # a stamp counts once the clock has moved on from it
            while await searches_of_a_turn():
                pass
    (workspace / ".agents").mkdir()  # as a sandbox's stand-in comes and goes
    (workspace / ".agents").rmdir()
    assert await searches_of_a_turn() == 0


@pytest.mark.parametrize("kind", ["secret", "utf-16", "long"])
async def test_an_agents_md_that_cannot_be_used_whole_is_explained(
    user, model, home, workspace, kind
):
    doc = workspace / "AGENTS.md"
    if kind == "secret":
        (home / "auth.json").write_text('{"OPENAI_API_KEY": "marker"}')
        doc.symlink_to(home / "auth.json")
    else:
        doc.write_text("x" * 40_000 + "marker", "utf-16" if kind == "utf-16" else "utf-8")
    await user.turn(await user.start_thread(), "hi")
    cause = {"secret": "leads out", "utf-16": "UTF-8", "long": "project_doc_max_bytes"}[kind]
    assert cause in user.seen("warning")[0]["message"]
    assert "marker" not in str(model.requests[0].body)


async def test_a_thread_with_no_environment_gets_no_tool_that_touches_the_machine(user, model):
    await user.turn(await user.start_thread(environments=[]), "hi")
    assert model.requests[0].tools == ["update_plan", "request_user_input"]


async def test_the_checklist_a_question_and_an_image(user, model, workspace):
    (workspace / "shot.png").write_bytes(PNG)
    question = {"id": "q", "header": "Tea", "question": "Which?", "options": [{"label": "green"}]}
    model.reply(
        call("update_plan", plan=[{"step": "brew", "status": "in_progress"}]),
        call("request_user_input", questions=[question]),
        call("view_image", path="shot.png"),
    )
    turn = await user.start_turn(await user.start_thread(), "go")
    asked = await user.message("item/tool/requestUserInput")
    assert user.seen("thread/status/changed")[-1]["status"]["activeFlags"] == ["waitingOnUserInput"]
    user.answer(asked, answers={"q": {"answers": ["green"]}})
    await user.turn_end(turn)
    assert user.seen("turn/plan/updated")[0]["plan"] == [{"step": "brew", "status": "inProgress"}]
    assert user.items("imageView")[0]["path"] == str(workspace / "shot.png")
    assert "green" in outputs(model.requests[1])[1]
    assert isinstance(model.requests[1].history[-1].content[-1], Image)


async def test_an_image_that_the_model_refuses_does_not_spoil_the_thread(user, model, workspace):
    (workspace / "shot.png").write_bytes(PNG)
    thread = await user.start_thread()
    model.reply(call("view_image", path="shot.png"))
    model.reply(refuse(400, "this model takes no image"))
    assert (await user.turn(thread, "look"))["status"] == "completed"
    await user.turn(thread, "never mind")
    assert "data:image" not in str(model.requests[-1].body)


async def test_client_tools_get_flat_names_and_can_change_on_resume(user, model):
    def function(name):
        return {
            "type": "function",
            "name": name,
            "description": "d",
            "inputSchema": {"type": "object"},
        }

    space = {"type": "namespace", "name": "app", "description": "d", "tools": [function("open")]}
    thread = await user.start_thread(dynamicTools=[space])
    model.reply(call("app__open", door=1))
    turn = await user.start_turn(thread, "go")
    asked = await user.message(
        "item/tool/call", namespace="app", tool="open", arguments={"door": 1}
    )
    user.answer(asked, success=False, contentItems=[{"type": "inputText", "text": "locked"}])
    await user.turn_end(turn)
    assert (user.items("dynamicToolCall")[0]["status"], outputs(model.requests[1])) == (
        "failed",
        ["locked"],
    )
    await user.call("thread/resume", threadId=thread, dynamicTools=[space, function("close")])
    await user.turn(thread, "more")
    assert model.requests[-1].tools[-2:] == ["app__open", "close"]


async def test_plan_mode_edits_nothing_and_gives_its_plan_as_an_item(user, model):
    assert [mode["mode"] for mode in (await user.call("collaborationMode/list"))["data"]] == [
        "plan",
        "default",
    ]
    mode = {"mode": "plan", "settings": {"model": "scripted-model"}}
    model.reply(say("Here.\n<propo", "sed_plan>\n1. Do", " it\n</proposed_plan>"))
    await user.turn(await user.start_thread(), "plan", collaborationMode=mode)
    assert "plan mode" in model.requests[0].texts("developer")[-1]
    assert (user.items("agentMessage")[0]["text"], user.items("plan")[0]["text"]) == (
        "Here.\n",
        "1. Do it\n",
    )


async def test_a_review_is_read_only_blind_to_the_past_and_one_turn(user, model):
    thread = await user.start_thread(sandbox="workspace-write")
    await user.turn(thread, "earlier talk")
    go, since = asyncio.Event(), len(user.messages)
    model.reply(pause(go), say("[P1] off by one"))
    started = await user.call(
        "review/start", threadId=thread, target={"type": "baseBranch", "branch": "main"}
    )
    request = await model.request(1)
    error = await user.error("turn/start", threadId=thread, input=[{"type": "text", "text": "x"}])
    assert error["data"]["codexErrorInfo"] == {"activeTurnNotSteerable": {"turnKind": "review"}}
    go.set()
    await user.turn_end(started["turn"]["id"])
    assert user.seen("turn/started", since)[0]["turn"]["id"] == started["turn"]["id"]
    assert "earlier talk" not in str(request.body)
    assert ("write nothing" in request.texts("developer")[0], "apply_patch" in request.tools) == (
        True,
        False,
    )
    assert user.items("exitedReviewMode")[0]["review"] == "[P1] off by one"
    await user.turn(thread, "fix that")
    assert "[P1] off by one" in model.requests[-1].texts("assistant")


async def test_a_new_thread_names_the_instructions_that_are_there_now(user, workspace, monkeypatch):
    async def sources():
        return (await user.call("thread/start"))["instructionSources"]

    monkeypatch.setattr("turngate.exec.disk._CLOCK_TICK_NS", 0)  # so that new stamps count
    (doc := workspace / "AGENTS.md").touch()
    assert await sources() == await sources() == []
    doc.write_text("Be brief.")
    assert await sources() == await sources() == [str(doc)]
    doc.unlink()
    assert await sources() == []


async def test_a_projects_threads_hold_their_instructions_once(user, workspace):
    (workspace / "AGENTS.md").write_text("Be brief.")
    held = []
    for thread in (await user.start_thread(), await user.start_thread()):
        await user.turn(thread, "hi")
        history = user.app._services.threads.loaded[thread].history.entries
        texts = (part.text for entry in history for part in entry.content)
        held += [text for text in texts if "Be brief." in text]
    first, second = held
    assert first is second


def test_long_instructions_are_not_held_beyond_their_thread():
    text = "x" * 1_000_000
    holders = sys.getrefcount(text)
    changes({"the developer's instructions": StateNote(text)})
    assert sys.getrefcount(text) == holders


async def test_instructions_follow_a_folders_link_that_is_moved(
    user, model, workspace, tmp_path, monkeypatch
):
    monkeypatch.setattr("turngate.exec.disk._CLOCK_TICK_NS", 0)  # so that new stamps count
    make_repository(workspace)
    for name in ("old", "new"):
        (workspace / name).mkdir()
        (workspace / name / "AGENTS.md").write_text(f"The {name} rule.")
    (link := tmp_path / "current").symlink_to(workspace / "old")
    thread = await user.start_thread(cwd=str(link))
    for _ in range(2):
        await user.turn(thread, "hi")
    link.unlink()
    link.symlink_to(workspace / "new")
    await user.turn(thread, "hi")
    assert "The new rule." in "".join(model.requests[-1].texts("user"))


async def test_the_event_loop_never_looks_at_the_workspace(user, model, workspace, monkeypatch):
    """A network mount that hangs would otherwise stall every other thread."""
    looks = []

    def watched(look):
        def watching(path=".", *arguments, **options):
            if current_thread() is main_thread() and str(path).startswith(str(workspace)):
                looks.append([each.name for each in traceback.extract_stack(limit=7)])
            return look(path, *arguments, **options)

        return watching

    monkeypatch.setattr("turngate.exec.disk._CLOCK_TICK_NS", 0)  # so that new stamps count
    (workspace / "AGENTS.md").write_text("Be brief.")
    (workspace / ".git").mkdir()
    (workspace / ".git" / "HEAD").write_text("ref: refs/heads/main")
    (skill := workspace / ".agents" / "skills" / "tidy").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tidy\ndescription: Tidies up.\n---\n")
    switch = {"skills.config": [{"path": str(skill), "enabled": True}]}
    (inner := workspace / "inner").mkdir()
    with monkeypatch.context() as patch:
        for name in ("stat", "lstat", "scandir", "listdir"):
            patch.setattr(os, name, watched(getattr(os, name)))
        for cwd in (workspace, inner, inner):
            thread = await user.start_thread(cwd=str(cwd), config=switch, **FREE)
            model.reply(call("exec_command", cmd="true"))
            await user.turn(thread, "go")
    assert looks == []
    assert "Tidies up." in "".join(model.requests[-1].texts("developer"))


async def test_turns_that_begin_on_a_mount_that_hangs_hold_up_no_other_workspace(
    user, tmp_path, monkeypatch
):
    def hanging(look):
        def hang(path=".", *arguments, **options):
            if str(path).startswith(str(mount)):
                loop.call_soon_threadsafe(has_hung.set)
                is_back.wait()
            return look(path, *arguments, **options)

        return hang

    loop, has_hung, is_back = asyncio.get_running_loop(), asyncio.Event(), Event()
    folders = [(mount := tmp_path / "mount") / name for name in "abc"]
    for folder in folders:
        folder.mkdir(parents=True)
    threads = [await user.start_thread(cwd=str(folder), **FREE) for folder in folders * 5]
    for name in ("stat", "lstat", "scandir", "listdir", "open"):
        monkeypatch.setattr(os, name, hanging(getattr(os, name)))
    stuck = []
    try:
        async with asyncio.timeout(20):
            for thread in threads:
                stuck.append(asyncio.create_task(user.turn(thread, "wait")))
                await has_hung.wait()
                await user.call("config/read")  # so that no two turns begin at once
            await user.turn(await user.start_thread(**FREE), "go")
        assert not any(each.done() for each in stuck)
    finally:
        is_back.set()
        await asyncio.gather(*stuck)


async def test_checks_of_an_unchanged_disk_share_trips_to_threads(
    user, model, workspace, monkeypatch
):
    """Each trip costs two wake-ups, which is far more than the checks themselves."""
    trips = []
    submit = ThreadPoolExecutor.submit

    def counting(pool, work, *arguments):
        if asyncio.current_task().get_name() != "follow skills":  # it polls by the clock
            trips.append(work)
        return submit(pool, work, *arguments)

    async def trips_of_a_turn(*replies):
        for _ in range(2):  # the first one loads what the second finds unchanged
            trips.clear()
            model.reply(*replies)
            await user.turn(thread, "go")
        return trips

    monkeypatch.setattr("turngate.exec.disk._CLOCK_TICK_NS", 0)
    monkeypatch.setattr(ThreadPoolExecutor, "submit", counting)
    (workspace / "AGENTS.md").write_text("Be brief.")
    thread = await user.start_thread(**FREE)
    # The configuration, and then the skills with the instructions.
    assert len(await trips_of_a_turn(say("Done."))) == 2
    # Also the folders with the rules, and the command's launch.
    assert len(await trips_of_a_turn(call("exec_command", cmd="true"))) == 4
