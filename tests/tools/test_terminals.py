import asyncio
import re

import psutil
import pytest

from turngate.providers.history import text_of
from turngate.testing import call, pause, say
from turngate.tools.terminals import Terminal

FREE = {"sandbox": "danger-full-access"}
OUTPUT = "item/commandExecution/outputDelta"


def last_output(model):
    return text_of(model.requests[-1].history[-1].content)


async def leave_running(user, model, thread, **arguments):
    model.reply(call("exec_command", yield_time_ms=1, **arguments))
    await user.turn(thread, "start it")
    return int(re.search(r"session ID (\d+)", last_output(model))[1])


async def terminals(user, thread):
    return (await user.call("thread/backgroundTerminals/list", threadId=thread))["data"]


async def test_all_output_streams_and_the_model_gets_both_ends(user, model):
    model.reply(
        call("exec_command", cmd="seq 50000; printf 'é\\377' >&2; exit 3", max_output_tokens=100)
    )
    await user.turn(await user.start_thread(**FREE), "go")
    (item,) = user.items("commandExecution")
    expected = "".join(f"{n}\n" for n in range(1, 50_001)) + "é\ufffd"
    assert (
        "".join(each["delta"] for each in user.seen(OUTPUT)) == item["aggregatedOutput"] == expected
    )
    assert (item["status"], item["exitCode"]) == ("failed", 3)
    assert re.fullmatch(
        r"Exit code: 3\nOutput:\n1\n.{100,500}50000\né.", last_output(model), re.DOTALL
    )


async def test_provider_keys_never_reach_a_command(start_agent, environ, model):
    environ |= {"OPENAI_API_KEY": "secret-1", "MINE": "secret-2", "OTHER": "kept"}
    user = await start_agent(**{"model_providers.scripted.env_key": "MINE"})
    model.reply(call("exec_command", cmd="env"))
    await user.turn(await user.start_thread(**FREE), "go")
    assert ("secret" in last_output(model), "OTHER=kept" in last_output(model)) == (False, True)


async def test_an_interrupt_stops_the_command_before_the_turn_ends(user, model):
    thread = await user.start_thread(**FREE)
    model.reply(call("exec_command", cmd="trap '' TERM; echo $$; sleep 60", yield_time_ms=60_000))
    turn = await user.start_turn(thread, "go")
    pid = int((await user.notified(OUTPUT))["delta"])
    await user.call("turn/interrupt", threadId=thread, turnId=turn)
    await user.turn_end(turn)
    assert (psutil.pid_exists(pid), user.items("commandExecution")[0]["status"]) == (
        False,
        "failed",
    )
    await user.turn(thread, "next")
    assert "cut off" in str(model.requests[-1].history[-3])


async def test_a_terminal_outlives_its_turn_takes_input_and_ends_in_the_history(user, model):
    thread = await user.start_thread(**FREE)
    session = await leave_running(user, model, thread, cmd='read name; echo "hi $name"', tty=True)
    assert [each["processId"] for each in await terminals(user, thread)] == [str(session)]
    model.reply(call("write_stdin", session_id=session, chars="you\n", yield_time_ms=10_000))
    await user.turn(thread, "greet")
    assert re.match(r"Exit code: 0.*hi you", last_output(model), re.DOTALL)
    assert user.seen("item/commandExecution/terminalInteraction")[0]["stdin"] == "you\n"
    turns = (await user.call("thread/read", threadId=thread, includeTurns=True))["thread"]["turns"]
    assert turns[0]["items"][1]["status"] == "completed"


@pytest.mark.parametrize(
    "method", ["backgroundTerminals/terminate", "backgroundTerminals/clean", "archive"]
)
async def test_a_background_terminal_can_be_ended(user, model, method):
    thread = await user.start_thread(**FREE)
    session = await leave_running(user, model, thread, cmd="sleep 60")
    (terminal,) = await terminals(user, thread)
    await user.call(f"thread/{method}", threadId=thread, processId=str(session))
    await user.until(lambda _: user.items("commandExecution"))
    assert not psutil.pid_exists(terminal["osPid"])


async def test_typing_into_an_approved_shell_needs_approval_too(user, model, workspace):
    thread, approval = await user.start_thread(), "item/commandExecution/requestApproval"
    starting = asyncio.ensure_future(
        leave_running(
            user, model, thread, cmd="sh", tty=True, sandbox_permissions="require_escalated"
        )
    )
    user.answer(await user.message(approval), decision="accept")
    model.reply(call("write_stdin", session_id=await starting, chars="touch a\n"))
    turn = await user.start_turn(thread, "type")
    user.answer(await user.message(approval, kind="writeStdin"), decision="decline")
    await user.turn_end(turn)
    assert ("declined" in last_output(model), (workspace / "a").exists()) == (True, False)


async def test_a_patch_in_a_heredoc_is_a_file_change(user, model, workspace):
    patch = "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: a\n+x\n*** End Patch\nEOF"
    model.reply(call("exec_command", cmd=patch))
    await user.turn(await user.start_thread(**FREE), "go")
    assert (len(user.items("fileChange")), (workspace / "a").read_text()) == (1, "x\n")


async def test_a_users_command_is_a_turn_of_its_own_that_the_model_hears_of(user, model, workspace):
    thread = await user.start_thread()
    await user.call("thread/shellCommand", threadId=thread, command="echo marker | tee a")
    await user.notified("turn/completed")
    assert (user.items("commandExecution")[0]["source"], (workspace / "a").exists()) == (
        "userShell",
        True,
    )
    assert model.requests == []
    await user.turn(thread, "what happened?")
    assert "Output:\nmarker" in model.requests[0].texts("user")[-2]


async def test_a_users_command_runs_beside_a_turn_and_keeps_to_its_time(user, model):
    thread, go = await user.start_thread(), asyncio.Event()
    model.reply(pause(go), say("done"))
    turn = await user.start_turn(thread, "work")
    await user.call("thread/shellCommand", threadId=thread, command="sleep 60", timeoutMs=10)
    await user.until(lambda _: user.items("commandExecution"))
    assert "time limit" in user.items("commandExecution")[0]["aggregatedOutput"]
    go.set()
    assert (await user.turn_end(turn))["status"] == "completed"


async def test_a_users_command_that_cannot_start_fails_inside_its_turn(user, tmp_path):
    thread = await user.start_thread(cwd=str(tmp_path / "gone"))
    await user.call("thread/shellCommand", threadId=thread, command="true")
    await user.notified("turn/completed")
    assert "gone" in user.items("commandExecution")[0]["aggregatedOutput"]


async def test_a_wait_that_is_not_a_number_is_the_shortest(user, model, monkeypatch):
    waits = []

    async def report(self, seconds, max_chars):
        waits.append(seconds)
        return ""

    monkeypatch.setattr(Terminal, "report", report)
    model.reply(call("exec_command", cmd="true", yield_time_ms="nan"))
    await user.turn(await user.start_thread(**FREE), "go")
    assert waits == [0.05]
