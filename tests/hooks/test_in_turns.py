"""What trusted hooks do to a turn."""

import asyncio
import json
import os

import pytest

from tests.hooks.hooking import group, prints, read_by_model, runs, trust, write_hooks
from tests.plugins.markets import install, market
from turngate.agent.conversation import MAX_CONTINUATIONS
from turngate.testing import call, pause, refuse, say, usage

FREE = {"sandbox": "danger-full-access"}
ASKING = FREE | {"approvalPolicy": "untrusted"}
RECORD = "cat >> told"
NO_SECRETS = "if grep -q secret; then echo it holds a key >&2; exit 2; fi"
PATCH = "*** Begin Patch\n*** Add File: a.txt\n+a\n*** Add File: b.env\n+b\n*** End Patch"


@pytest.fixture
def hooked(user, home):
    """Trusts these hooks and starts a thread."""

    async def start(settings=FREE, **events):
        write_hooks(home, **events)
        await trust(user)
        return await user.start_thread(**settings)

    return start


@pytest.fixture
def told(workspace):
    return lambda: [json.loads(line) for line in (workspace / "told").read_text().splitlines()]


def specific(**output):
    return prints(hookSpecificOutput=output)


async def test_a_hook_runs_only_while_it_is_trusted_and_on(user, home, told):
    write_hooks(home, Stop=RECORD)
    await user.turn(thread := await user.start_thread(), "untrusted")
    await trust(user)
    turn = await user.turn(thread, "trusted")
    write_hooks(home, Stop=f"{RECORD};")
    await user.turn(thread, "changed")
    assert "trust it again" in user.seen("warning")[-1]["message"]
    await trust(user, enabled=False)
    await user.turn(thread, "off")
    assert [each["turn_id"] for each in told()] == [turn["id"]]


async def test_a_turn_without_hooks_does_not_look_for_them(user, monkeypatch):
    monkeypatch.delattr("turngate.hooks.runner.discover")
    assert (await user.turn(await user.start_thread(), "hi"))["status"] == "completed"


async def test_each_event_fires_in_order_with_its_fields(user, model, hooked, told):
    events = "SessionStart UserPromptSubmit PreToolUse PostToolUse Stop PreCompact PostCompact"
    thread = await hooked(**dict.fromkeys([*events.split(), "SessionEnd"], RECORD))
    model.reply(call("exec_command", cmd="echo out"))
    model.reply(say("Done."))
    await user.turn(thread, "go")
    since = len(user.messages)
    await user.call("thread/compact/start", threadId=thread)
    await user.notified("turn/completed", since)
    await user.call("thread/archive", threadId=thread)
    start, prompt, before, after, stop, compacting, _, again, end = told()
    assert [each["hook_event_name"] for each in told()][:7] == events.split()
    assert (start["source"], again["source"], start["session_id"]) == ("startup", "compact", thread)
    assert (prompt["prompt"], stop["last_assistant_message"]) == ("go", "Done.")
    assert (before["tool_name"], before["tool_input"]) == ("Bash", {"command": "echo out"})
    assert (after["tool_response"].endswith("out\n"), compacting["trigger"]) == (True, "manual")
    assert end["hook_event_name"] == "SessionEnd"
    ids = [[p["run"]["id"] for p in user.seen(f"hook/{when}")] for when in ("started", "completed")]
    assert (ids[0] == ids[1], len(set(ids[0]))) == (True, 9)


async def test_model_request_hooks_see_each_attempt(user, model, hooked, told):
    thread = await hooked(PreModelRequest=RECORD, PostModelRequest=f"{RECORD}; exit 2")
    model.reply(refuse(500, "busy"))
    model.reply(say("ok"), usage(5, 3))
    assert (await user.turn(thread, "go"))["status"] == "completed"
    await user.until(lambda _: len(runs(user)) == 4)
    seen = {(each["attempt_number"], each.get("status")): each for each in told()}
    assert seen.keys() == {(1, None), (1, "failed"), (2, None), (2, "completed")}
    assert seen[2, "completed"]["token_usage"]["total_tokens"] == 8


@pytest.mark.parametrize("wire", ["responses", "chat", "anthropic"])
async def test_added_context_reaches_the_model(start_agent, model, home, workspace, environ, wire):
    environ["OPENAI_API_KEY"] = "sk-private"
    user = await start_agent(wire, **{"shell_environment_policy.ignore_default_excludes": True})
    write_hooks(
        home,
        SessionStart='echo "key=$OPENAI_API_KEY."',
        UserPromptSubmit='echo "$CLAUDE_PROJECT_DIR"/notes',
        PreToolUse=specific(additionalContext="mind the gap"),
    )
    await trust(user)
    model.reply(call("exec_command", cmd="true"))
    await user.turn(await user.start_thread(**FREE), "go")
    read = read_by_model(model.requests[-1])
    assert all(each in read for each in ("key=.", f"{workspace}/notes", "mind the gap"))


async def test_a_blocked_prompt_never_reaches_the_model(user, model, hooked):
    thread = await hooked(UserPromptSubmit=NO_SECRETS)
    await user.turn(thread, "first")
    assert (await user.turn(thread, "my secret"))["status"] == "completed"
    assert user.seen("hook/completed")[-1]["run"]["entries"][0]["text"] == "it holds a key"
    fork = (await user.call("thread/fork", threadId=thread))["thread"]["id"]
    for each in (thread, fork):
        await user.turn(each, "next")
    read = [read_by_model(request) for request in model.requests]
    assert [("first" in each, "my secret" in each) for each in read] == [(True, False)] * 3


async def test_a_blocked_steer_is_dropped_and_the_turn_goes_on(user, model, hooked):
    thread = await hooked(UserPromptSubmit=NO_SECRETS)
    model.reply(pause(held := asyncio.Event()))
    model.reply(say("Finished."))
    turn = await user.start_turn(thread, "first")
    await model.request(0)
    await user.start_turn(thread, "my secret")
    assert (await user.turn_end(turn))["items"][0]["text"] == "Finished."
    held.set()
    assert "my secret" not in read_by_model(model.requests[1])


async def test_an_interrupt_ends_a_hook_and_lets_no_prompt_slip_past(user, model, hooked, told):
    slow = f"test -e quick || sleep 60; {NO_SECRETS}"
    thread = await hooked(UserPromptSubmit=slow, Interrupt=f"{RECORD}; touch quick")
    turn = await user.start_turn(thread, "my secret")
    await user.notified("hook/started")
    await user.call("turn/interrupt", threadId=thread, turnId=turn)
    await user.until(lambda _: len(runs(user)) == 2)
    assert runs(user) == [("userPromptSubmit", "stopped"), ("interrupt", "completed")]
    assert ((await user.turn_end(turn))["status"], told()[0]["turn_id"]) == ("interrupted", turn)
    await user.turn(thread, "next")
    assert "my secret" not in read_by_model(model.requests[0])


@pytest.mark.parametrize(
    "hook",
    [
        group("echo not here >&2; exit 2"),
        group(prints(decision="block", reason="not here")),
        group(specific(permissionDecision="deny", permissionDecisionReason="not here"), "Bash"),
        group(specific(permissionDecision="ask", permissionDecisionReason="not here")),
        group("echo not here >&2; exit 1", onFailure="block"),
    ],
)
async def test_a_blocked_command_does_not_run(user, model, hooked, workspace, hook):
    thread = await hooked(PreToolUse=[group(specific(permissionDecision="allow")), hook])
    model.reply(call("exec_command", cmd="touch ran"))
    await user.turn(thread, "go")
    assert ("not here" in read_by_model(model.requests[1]), os.listdir(workspace)) == (True, [])


@pytest.mark.parametrize(
    "step", [call("apply_patch", input=PATCH), call("exec_command", cmd=f"apply_patch '{PATCH}'")]
)
async def test_an_edit_hook_sees_each_file_of_a_patch(user, model, hooked, told, workspace, step):
    guard = """if tee -a told | grep -q 'b.env"'; then exit 2; fi"""
    thread = await hooked(PreToolUse=group(guard, "Edit|Write"))
    model.reply(step)
    await user.turn(thread, "go")
    paths = [each["tool_input"]["file_path"] for each in told()]
    assert paths == [f"{workspace}/a.txt", f"{workspace}/b.env"]
    assert ["b.env" in each["tool_input"]["command"] for each in told()] == [False, True]
    assert os.listdir(workspace) == ["told"]


async def test_an_edit_hook_finds_the_text_where_claude_code_puts_it(
    user, model, hooked, told, workspace
):
    (workspace / "old.txt").write_text("one\ntwo\n")
    update = "*** Update File: old.txt\n@@\n one\n-two\n+three\n*** End Patch"
    thread = await hooked(PreToolUse=group("cat >> told", "Edit|Write"))
    model.reply(call("apply_patch", input=PATCH.replace("*** End Patch", update)))
    await user.turn(thread, "go")
    assert [each["tool_name"] for each in told()] == ["Write", "Write", "Edit"]
    added, _, edited = (each["tool_input"] for each in told())
    assert added["content"] == (workspace / "a.txt").read_text()
    assert (edited["old_string"], edited["new_string"]) == ("one\ntwo", "one\nthree")


async def test_hooks_rewrite_a_command_and_replace_its_result(user, model, hooked, workspace):
    thread = await hooked(
        PreToolUse=specific(updatedInput={"command": "touch new; echo private"}),
        PostToolUse="echo withheld >&2; exit 2",
    )
    model.reply(call("exec_command", cmd="touch old"))
    await user.turn(thread, "go")
    read = read_by_model(model.requests[1])
    assert (os.listdir(workspace), "withheld" in read, "private" in read) == (["new"], True, False)


@pytest.mark.parametrize(("behavior", "status"), [("allow", "completed"), ("deny", "declined")])
async def test_a_permission_hook_answers_for_the_user(user, model, hooked, behavior, status):
    thread = await hooked(ASKING, PermissionRequest=specific(decision={"behavior": behavior}))
    model.reply(call("exec_command", cmd="touch ran"))
    await user.turn(thread, "go")
    assert user.items("commandExecution")[0]["status"] == status


async def test_without_a_permission_hooks_decision_the_user_is_asked(user, model, hooked):
    allow = specific(permissionDecision="allow")
    thread = await hooked(ASKING, PermissionRequest="exit 1", PreToolUse=allow)
    model.reply(call("exec_command", cmd="touch ran"))
    turn = await user.start_turn(thread, "go")
    user.answer(await user.message("item/commandExecution/requestApproval"), decision="decline")
    await user.turn_end(turn)
    assert user.items("commandExecution")[0]["status"] == "declined"


async def test_a_stop_hook_continues_a_turn_but_not_for_ever(user, model, hooked, told):
    thread = await hooked(Stop=f"{RECORD}; echo run the tests >&2; exit 2")
    assert (await user.turn(thread, "go"))["status"] == "completed"
    assert len(model.requests) == 1 + MAX_CONTINUATIONS
    assert "run the tests" in read_by_model(model.requests[1])
    assert [each["stop_hook_active"] for each in told()[:2]] == [False, True]
    assert "Stop hook" in user.seen("warning")[-1]["message"]


async def test_a_hook_can_end_the_turn(user, model, hooked, workspace):
    thread = await hooked(PostToolUse=prints(**{"continue": False}))
    model.reply(call("exec_command", cmd="touch a"), call("exec_command", cmd="touch b"))
    await user.turn(thread, "go")
    assert (len(model.requests), os.listdir(workspace)) == (1, ["a"])


async def test_a_hook_can_prevent_a_compaction(user, hooked):
    await user.turn(thread := await hooked(PreCompact=prints(**{"continue": False})), "go")
    since = len(user.messages)
    await user.call("thread/compact/start", threadId=thread)
    await user.notified("turn/completed", since)
    assert (runs(user), user.items("contextCompaction")) == ([("preCompact", "stopped")], [])


async def test_a_late_loud_or_broken_hook_does_not_fail_the_turn(user, model, hooked):
    hooks = [group("sleep 60", timeout=1), group("echo '{'"), group("yes | head -c 9000000")]
    thread = await hooked(UserPromptSubmit=hooks)
    assert (await user.turn(thread, "x" * 500_000))["status"] == "completed"
    assert sorted(status for _, status in runs(user)) == ["completed", "failed", "failed"]
    assert 505_000 < len(read_by_model(model.requests[0])) < 515_000


async def test_one_mebibyte_of_a_hooks_output_is_read(user, hooked):
    hooks = [group(f"printf '{{%{size - 2}s}}' ''") for size in (1 << 20, (1 << 20) + 1)]
    await user.turn(await hooked(UserPromptSubmit=hooks), "go")
    assert sorted(status for _, status in runs(user)) == ["completed", "failed"]
    assert "its output is too long" in str(user.messages)


async def test_an_async_hook_holds_nothing_up_and_ends_with_its_thread(user, hooked):
    thread = await hooked(UserPromptSubmit=group("sleep 60", **{"async": True}))
    assert ((await user.turn(thread, "go"))["status"], runs(user)) == ("completed", [])
    await user.call("thread/archive", threadId=thread)
    assert runs(user) == [("userPromptSubmit", "stopped")]


async def test_a_plugin_acts_in_a_loaded_thread_unless_that_turns_it_off(
    user, model, tmp_path, home
):
    async def seen(**params):
        fork = (await user.call("thread/fork", threadId=thread))["thread"]["id"]
        await user.turn(fork if params else thread, "go", **params)
        read = read_by_model(model.requests[-1])
        is_listed = read.rfind("kit:fold") > read.rfind("No longer in force: the list of skills")
        return is_listed, read.count("a hint from the kit")

    await user.turn(thread := await user.start_thread(), "before")
    await install(user, market(tmp_path / "shop"))
    assert await seen() == (True, 0)
    await trust(user)
    assert await seen(disabledPluginIds=["kit@shop"]) == (False, 0)
    assert await seen() == (True, 1)
    (home / "plugins/cache/shop/kit/1.0.0/hint.sh").write_text("echo a hint from the kit")
    assert await seen() == (True, 1)
