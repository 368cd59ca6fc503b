"""Questions outlive their server and their thread's unloading, and each answer counts once."""

import asyncio
import json
import os
import subprocess
from unittest.mock import Mock

import pytest

from tests.agenda.support import add, is_idle, reason, waiting
from tests.mcp.conftest import Stub
from tests.restarts.conftest import APPROVAL
from tests.support.programs import TURNGATE
from turngate.agent import agent
from turngate.core.recovery import TurnRecovery
from turngate.exec.launcher import Launcher
from turngate.testing import call, say

ANSWER = "turngate/approval/answer"
PATCH_APPROVAL = "item/fileChange/requestApproval"
ELICITATION = "mcpServer/elicitation/request"
APPEND = call("exec_command", cmd="echo a >> log")


async def asked(host, model, step=APPEND, method=APPROVAL, **params):
    """A new thread, its turn, and the request for which that waits."""
    model.reply(step)
    thread = await host.client.start_thread(approvalPolicy="untrusted", **params)
    turn = await host.client.start_turn(thread, "go")
    return thread, turn, await host.client.message(method, threadId=thread)


async def test_after_a_restart_the_same_item_is_asked_about_under_a_new_id(boot, model, workspace):
    host = await boot()
    thread, turn, first = await asked(host, model)
    (listed,) = await host.waiting()
    shown = host.client.seen("item/started")[-1]["item"]
    await host.kill()

    host = await boot()
    client = host.client
    await host.services.recovery._look()
    assert (await host.waiting(), host.services.loaded_threads()) == ([listed], [])
    assert listed == {"id": listed["id"], "threadId": thread, "turnId": turn} | {
        "method": APPROVAL,
        "params": first["params"],
    }
    resumed = (await client.call("thread/resume", threadId=thread))["thread"]
    assert resumed["status"] == {"type": "active", "activeFlags": ["waitingOnApproval"]}
    assert resumed["turns"][0]["items"][-1] == shown
    again = await client.message(APPROVAL)
    assert (again["params"], again["id"] != first["id"]) == (first["params"], True)
    client.answer(first, decision="decline")
    client.answer(again, decision="accept")
    assert (await client.turn_end(turn))["status"] == "completed"
    (command,) = client.items("commandExecution")
    assert (command["processId"], command["status"]) == (shown["processId"], "completed")
    assert [each["item"]["type"] for each in client.seen("item/started")] == ["agentMessage"]
    assert ((workspace / "log").read_text(), await host.waiting()) == ("a\n", [])


async def test_an_answer_to_one_patch_approves_no_other(boot, model, workspace):
    (workspace / "notes").write_text("old\n")
    host = await boot()
    patch = call("apply_patch", input="*** Begin Patch\n*** Delete File: notes\n*** End Patch")
    thread, turn, _ = await asked(host, model, patch, PATCH_APPROVAL)
    (listed,) = await host.waiting()
    await host.kill()

    (workspace / "notes").write_text("precious\n")
    host = await boot()
    await host.client.call(ANSWER, id=listed["id"], result={"decision": "accept"})
    await host.client.call("thread/resume", threadId=thread)
    again = await host.client.message(PATCH_APPROVAL)
    assert "precious" in str((await host.read(thread))["items"][-1])
    host.client.answer(again, decision="decline")
    await host.client.turn_end(turn)
    assert (workspace / "notes").exists()


async def test_a_no_holds_even_if_the_call_needs_no_approval_after_the_restart(
    boot, model, workspace, home
):
    host = await boot()
    thread, _, _ = await asked(host, model, call("exec_command", cmd="touch made"))
    (listed,) = await host.waiting()
    await host.kill()

    (home / "rules").mkdir()
    (home / "rules" / "default.rules").write_text('prefix_rule(["touch"], decision="allow")')
    host = await boot()
    await host.client.call(ANSWER, id=listed["id"], result={"decision": "decline"})
    assert (await host.finished(thread))["status"] == "completed"
    assert "the rules have changed" in model.requests[1].outputs[0]
    assert not (workspace / "made").exists()


async def test_a_no_holds_even_if_it_comes_while_the_call_is_on_its_way_back(
    boot, model, workspace, home, monkeypatch
):
    host = await boot()
    thread, _, _ = await asked(host, model, call("exec_command", cmd="touch made"))
    await host.kill()

    async def slowly(*arguments):
        await declined.wait()
        await prepare(*arguments)

    declined, prepare = asyncio.Event(), agent.load_state
    monkeypatch.setattr(agent, "load_state", slowly)
    (home / "rules").mkdir()
    (home / "rules" / "default.rules").write_text('prefix_rule(["touch"], decision="allow")')
    host = await boot()
    await host.client.call("thread/resume", threadId=thread)
    host.client.answer(await host.client.message(APPROVAL), decision="decline")
    await host.client.call("thread/loaded/list")
    declined.set()
    assert (await host.finished(thread))["status"] == "completed"
    assert not (workspace / "made").exists()


async def test_opening_a_waiting_thread_on_any_other_server_loses_nothing(boot, model, workspace):
    host = await boot()
    thread, turn, first = await asked(host, model)
    await host.kill()

    script = await boot(program="a script")
    assert await reason(script.client, "thread/resume", thread) == "turnWaitsElsewhere"
    for answers in (False, True):
        editor = await boot(resume_turns=False)
        await editor.client.call("thread/resume", threadId=thread)
        again = await editor.client.message(APPROVAL)
        assert again["params"] == first["params"]
        if answers:
            editor.client.answer(again, decision="accept")
            assert (await editor.client.turn_end(turn))["status"] == "completed"
        await editor.app.__aexit__()
    assert (workspace / "log").read_text() == "a\n"


@pytest.mark.parametrize("ending", ["kill", "hand over"])
async def test_under_never_a_restart_leaves_no_question_waiting_for_nobody(boot, model, ending):
    config = {"features.default_mode_request_user_input": True}
    host = await boot(**config)
    question = {"id": "q", "header": "Colour", "question": "Which?", "options": []}
    model.reply(call("request_user_input", questions=[question]))
    await host.client.start_turn(await host.client.start_thread(approvalPolicy="never"), "go")
    await host.client.message("item/tool/requestUserInput")
    await (host.kill() if ending == "kill" else host.app.__aexit__())

    await boot(**config)
    assert "gave no answer" in (await model.request(1)).outputs[0]


async def test_a_plain_stop_ends_a_turn_whose_answer_had_yet_to_wake_it(
    boot, model, workspace, monkeypatch
):
    host = await boot()
    thread, _, _ = await asked(host, model)
    await add(host.client, thread, "next")
    await host.kill()

    monkeypatch.setattr(TurnRecovery, "_look", lambda _: asyncio.sleep(0))
    host = await boot()
    (listed,) = await host.waiting()
    await host.client.call(ANSWER, id=listed["id"], result={"decision": "accept"})
    host.app.stop()
    await host.app.__aexit__()

    host = await boot()
    await host.services.recovery._recover(thread)
    assert (await host.read(thread))["endReason"] == "shutdown"
    assert (host.services.loaded_threads(), list(workspace.iterdir())) == ([], [])


@pytest.mark.parametrize("dies", [False, True])
async def test_archiving_ends_a_waiting_turn_and_pauses_its_queue(boot, model, dies):
    host = await boot()
    thread, _, _ = await asked(host, model)
    await add(host.client, thread, "next")
    if dies:
        host.dies_at = host.commits + 1
        host.client.request("thread/archive", threadId=thread)
        await host.died.wait()
    await host.kill()

    host = await boot()
    if not dies:
        await host.client.call("thread/archive", threadId=thread)
    await host.client.call("thread/unarchive", threadId=thread)
    await host.client.call("thread/resume", threadId=thread)
    assert await is_idle(host.client, thread)
    assert (await host.read(thread))["endReason"] == "stopped"
    assert (await host.waiting(), await waiting(host.client, thread)) == ([], ["next"])


async def test_only_a_decision_that_was_offered_counts(boot, model, workspace, home):
    host = await boot()
    _, turn, request = await asked(host, model)
    (listed,) = await host.waiting()
    anything = {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": ["bash"]}}
    for result in ({"decision": anything}, {"decision": "maybe"}, None):
        assert (await host.client.error(ANSWER, id=listed["id"], result=result))["code"] == -32602
    assert await host.waiting() == [listed]
    host.client.answer(request, decision=anything)
    await host.client.turn_end(turn)
    assert "none of those offered" in model.requests[1].outputs[0]
    assert not (workspace / "log").exists()
    assert not (home / "rules").exists()


async def test_a_thread_that_only_waits_unloads_and_the_first_answer_wakes_it(
    boot, model, workspace
):
    host = await boot(thread_unload_delay_secs=0)
    client = host.client
    threads = [(await asked(host, model))[:2] for _ in range(4)]
    for thread, _ in threads:
        await client.call("thread/unsubscribe", threadId=thread)
        await client.notified("thread/closed", threadId=thread)
    assert (host.services.loaded_threads(), client.seen("turn/completed")) == ([], [])
    page = await client.call("turngate/approval/list", limit=3)
    rest = await client.call("turngate/approval/list", cursor=page["nextCursor"])
    listed = page["data"] + rest["data"]
    assert [(each["threadId"], each["turnId"]) for each in listed] == threads
    assert rest["nextCursor"] is None

    answers = [
        client.request(ANSWER, id=listed[0]["id"], result={"decision": decision})
        for decision in ("accept", "decline")
    ]
    first, second = await asyncio.gather(*answers)
    assert (first["result"], second["error"]["data"]["reason"]) == ({}, "approvalNotFound")
    assert (await host.finished(threads[0][0]))["status"] == "completed"
    await client.call("turn/interrupt", threadId=threads[1][0], turnId=threads[1][1])
    await client.call("thread/archive", threadId=threads[2][0])
    await client.call("thread/delete", threadId=threads[3][0])
    assert [(await host.read(each))["endReason"] for each, _ in threads[1:3]] == ["stopped"] * 2
    assert ((workspace / "log").read_text(), await host.waiting()) == ("a\n", [])


async def test_threads_that_wait_in_the_store_leave_nothing_of_their_first_sandbox(
    boot, model, home, monkeypatch
):
    async def prepare_and_tell(launcher, command):
        await prepare(launcher, command)
        prepared.put_nowait(None)

    def networks():
        descriptors = (os.path.realpath(entry) for entry in os.scandir("/proc/self/fd"))
        return sum("/net:[" in each for each in descriptors)

    prepare, prepared = Launcher.prepare, asyncio.Queue()
    monkeypatch.setattr(Launcher, "prepare", prepare_and_tell)
    monkeypatch.setattr(os, "scandir", scandir := Mock(wraps=os.scandir))
    host = await boot(thread_unload_delay_secs=0, sandbox_mode="workspace-write")
    before = networks()
    for _ in range(3):
        thread, _, _ = await asked(host, model)
        await prepared.get()
        assert networks() == before + 1
        await host.client.call("thread/unsubscribe", threadId=thread)
        await host.client.notified("thread/closed", threadId=thread)
        assert networks() == before
    listed = {str(each.args[0]) for each in scandir.call_args_list}
    assert len(os.listdir(markers := home / "turngate/clients/thread-markers")) == 3
    assert (str(markers.parent) in listed, str(markers) in listed) == (True, False)


async def test_an_approval_for_the_session_holds_after_a_wait_in_the_store(boot, model, workspace):
    host = await boot(thread_unload_delay_secs=0)
    thread, _, request = await asked(host, model)
    seen = len(host.client.messages)
    model.reply(call("exec_command", cmd="echo b >> log"))
    model.reply(APPEND)
    host.client.answer(request, decision="acceptForSession")
    await host.client.message(APPROVAL, seen)
    await host.client.call("thread/unsubscribe", threadId=thread)
    await host.client.notified("thread/status/changed", seen, status={"type": "notLoaded"})
    (listed,) = await host.waiting()
    await host.client.call(ANSWER, id=listed["id"], result={"decision": "accept"})
    assert (await host.finished(thread))["status"] == "completed"
    assert (workspace / "log").read_text() == "a\nb\na\n"


async def test_a_waiting_thread_stays_while_its_command_runs_and_the_model_hears_of_its_loss(
    boot, model
):
    host = await boot(thread_unload_delay_secs=0)
    background = call("exec_command", cmd="sleep 600", yield_time_ms=50)
    thread, _, request = await asked(host, model, background)
    seen = len(host.client.messages)
    model.reply(APPEND)
    host.client.answer(request, decision="accept")
    await host.client.message(APPROVAL, seen)
    await host.client.call("thread/unsubscribe", threadId=thread)
    for _ in range(3):
        assert (await host.client.call("thread/loaded/list"))["data"] == [thread]
    (listed,) = await host.waiting()
    await host.app.__aexit__()

    host = await boot()
    await host.client.call(ANSWER, id=listed["id"], result={"decision": "accept"})
    assert (await host.finished(thread))["status"] == "completed"
    assert "in the background have been stopped" in model.requests[-1].texts("user")[-1]


async def test_another_server_on_the_home_takes_the_answer_for_a_loaded_thread(boot, model):
    owner, other = await boot(), await boot()
    _, turn, request = await asked(owner, model)
    (listed,) = await other.waiting()
    await other.client.call(ANSWER, id=listed["id"], result={"decision": "decline"})
    owner.client.answer(request, decision="accept")
    await owner.client.turn_end(turn)
    assert owner.client.items("commandExecution")[0]["status"] == "declined"


async def test_questions_client_tools_and_permissions_wait_too(boot, model, tmp_path):
    (folder := tmp_path / "outside").mkdir()
    question = {"id": "q", "header": "Colour", "question": "Which?", "options": []}
    tool = {"type": "function", "name": "look", "description": "Look.", "inputSchema": {}}
    config = {
        "features.default_mode_request_user_input": True,
        "features.request_permissions_tool": True,
        "sandbox_mode": "read-only",
    }
    wanted = {"file_system": {"write": [str(folder)]}}
    host = await boot(**config)
    model.reply(
        call("request_permissions", permissions=wanted),
        call("request_user_input", questions=[question]),
        call("look"),
        call("apply_patch", input=f"*** Begin Patch\n*** Add File: {folder}/a\n+a\n*** End Patch"),
    )
    thread = await host.client.start_thread(dynamicTools=[tool])
    await host.client.start_turn(thread, "go")
    for method, result in {
        "item/permissions/requestApproval": None,
        "item/tool/requestUserInput": {"answers": {"q": {"answers": ["blue"]}}},
        "item/tool/call": {
            "success": True,
            "contentItems": [{"type": "inputText", "text": "seen"}],
        },
    }.items():
        first = await host.client.message(method)
        await host.kill()
        host = await boot(**config)
        await host.client.call("thread/resume", threadId=thread)
        again = await host.client.message(method)
        assert again["params"] == first["params"]
        host.client.answer(again, **result or {"permissions": again["params"]["permissions"]})
    assert (await host.finished(thread))["status"] == "completed"
    granted, chosen, seen, patched = model.requests[1].outputs
    assert (granted[:7], "blue" in chosen, seen, patched[:4]) == ("Granted", True, "seen", "Done")
    assert len(host.client.seen("item/tool/call")) == 1


@pytest.mark.parametrize("ending", ["kill", "stop"])
async def test_without_the_setting_the_model_hears_that_a_waiting_call_did_not_run(
    boot, model, ending
):
    host = await boot(resume_turns=False)
    thread, _, _ = await asked(host, model)
    await (host.kill() if ending == "kill" else host.app.__aexit__())

    host = await boot(resume_turns=False)
    assert await host.waiting() == []
    (turn,) = (await host.client.call("thread/resume", threadId=thread))["thread"]["turns"]
    assert turn["endReason"] == {"kill": "crash", "stop": "shutdown"}[ending]
    await host.client.turn(thread, "again")
    assert "did not run" in model.requests[1].outputs[0]


async def test_the_command_lists_accepts_and_declines(serve, model, environ, workspace):
    async def approvals(*words):
        process = await asyncio.create_subprocess_exec(
            TURNGATE, "approvals", server.url, *words, stdout=subprocess.PIPE, env=environ
        )
        return (await process.communicate())[0].decode()

    server = await serve(config=model.config() | {"sandbox_mode": "danger-full-access"})
    client = await server.connect()
    for name in "cd":
        (workspace / name).write_text("old\n")
    edits = "*** Add File: b\n+new\n*** Delete File: c\n"
    edits += "*** Update File: d\n*** Move to: e\n-old\n+x"
    turns = []
    for step, method in (
        (call("exec_command", cmd="echo a >> log # \x1b[2J"), APPROVAL),
        (call("apply_patch", input=f"*** Begin Patch\n{edits}\n*** End Patch"), PATCH_APPROVAL),
    ):
        model.reply(step)
        thread = await client.start_thread(approvalPolicy="untrusted")
        turns.append(await client.start_turn(thread, "go"))
        await client.message(method)
    model.respond = lambda _: say("ok")
    shown, lines = await asyncio.gather(approvals(), approvals("--json"))
    command, patch = (json.loads(line)["id"] for line in lines.splitlines())
    assert all(each in shown for each in (command, patch, "echo a >> log # \\x1b[2J", "new"))
    for line in ("Add {0}/b:", "Delete {0}/c:", "Move {0}/d to {0}/e:"):
        assert line.format(workspace) in shown
    said = await asyncio.gather(approvals("--accept", command), approvals("--decline", patch))
    assert said == ["Accepted.\n", "Declined.\n"]
    assert [(await client.turn_end(each))["status"] for each in turns] == ["completed"] * 2
    assert sorted(each.name for each in workspace.iterdir()) == ["c", "d", "log"]


async def test_an_mcp_calls_approval_waits_and_its_own_question_dies_with_it(boot, model, tmp_path):
    stub = Stub(tmp_path / "stub.log")
    config = {"mcp_servers.stub": stub(required=True, default_tools_approval_mode="prompt")}
    host = await boot(**config)
    thread, _, first = await asked(host, model, call("mcp__stub__ask"), ELICITATION)
    await host.kill()

    host = await boot(**config)
    await host.client.call("thread/resume", threadId=thread)
    again = await host.client.message(ELICITATION)
    assert again["params"] == first["params"]
    seen = len(host.client.messages)
    host.client.answer(again, action="accept")
    await host.client.message(ELICITATION, seen)
    assert len(await host.waiting()) == 1
    await host.kill()

    host = await boot(**config)
    ended = await host.finished(thread)
    assert [each["type"] for each in ended["items"]].count("mcpToolCall") == 1
    assert "outcome is unknown" in model.requests[1].outputs[0]
    assert (len(stub.seen("tools/call")), await host.waiting()) == (1, [])
