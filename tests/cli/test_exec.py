import asyncio
import json
import os
import pty
import re
import signal
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.subagents.crew import at_once, fan_out
from tests.support.programs import TURNGATE
from turngate.cli.exec_prompts import TerminalApprovals
from turngate.cli.text import explicit, printable
from turngate.testing import call, pause, refuse, say, think

ASK = ("-c", "approval_policy=untrusted", "-s", "danger-full-access")
PATCH = "*** Begin Patch\n*** Add File: made\n+by a patch\n*** End Patch"
WITH_TERMINAL = """
import fcntl, os, sys, termios
terminal = os.open(sys.argv[1], os.O_RDWR)
os.set_inheritable(terminal, True)
fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
os.execv(sys.argv[2], sys.argv[2:])
"""


@pytest.fixture
def command(model):
    return "exec", "--base-url", model.url, "-m", "scripted-model"


class Terminal:
    def __init__(self):
        self.keyboard, self.device = pty.openpty()
        self.program = [sys.executable, "-Sc", WITH_TERMINAL, os.ttyname(self.device), TURNGATE]

    def type(self, keys):
        os.write(self.keyboard, keys)

    async def question(self):
        shown, chunks, loop = b"", asyncio.Queue(), asyncio.get_running_loop()
        loop.add_reader(self.keyboard, lambda: chunks.put_nowait(os.read(self.keyboard, 4096)))
        while not shown.endswith(b"[q]uit: "):
            shown += await chunks.get()
        loop.remove_reader(self.keyboard)
        return shown.decode()


@pytest.fixture
def terminal():
    yield (made := Terminal())
    os.close(made.keyboard)
    os.close(made.device)


@pytest.mark.parametrize("flags", [(), ("--wire-api", "responses")])
async def test_only_the_answer_is_on_stdout_and_no_key_is_sent(turngate, command, model, flags):
    model.reply(think("Let me see."), say("Hel", "lo\x1b]0;title\x07"))
    status, out, log = await turngate(*command, *flags, "hi", env={"OPENAI_API_KEY": "private"})
    assert (status, out) == (0, "Hello\\x1b]0;title\\x07\n")
    assert re.fullmatch(r"session id: \S+\nLet me see.\nHello.*\ntokens: 10 in, 5 out\n", log)
    (request,) = model.requests
    assert request.wire_api == ("responses" if flags else "chat")
    assert "authorization" not in request.headers


async def test_it_waits_for_the_notify_program(turngate, command, tmp_path):
    program = ["sh", "-c", f'sleep 0.3; printf %s "$0" > {tmp_path}/heard']
    status, _, _ = await turngate(*command, "-c", f"notify={json.dumps(program)}", "hi")
    assert (status, json.loads((tmp_path / "heard").read_text())["input-messages"]) == (0, ["hi"])


async def test_piped_input_joins_the_prompt_and_the_named_key_is_sent(turngate, command, model):
    model.key, piped = "right", "\ufeffcafé\r\nbar\r\n".encode()
    flags = ("--api-key-env", "KEY", "Review")
    assert (await turngate(*command, *flags, stdin=piped, env={"KEY": "right"})).status == 0
    assert model.requests[0].texts("user")[-1] == "Review\n\n<stdin>\ncafé\nbar\n</stdin>"


async def test_a_command_runs_in_the_chosen_folder(turngate, command, model, tmp_path):
    model.reply(call("exec_command", cmd=r"printf 'a\033[2J'; touch made; exit 3"))
    status, out, log = await turngate(*command, "-C", tmp_path, "-s", "danger-full-access", "go")
    assert (status, out, (tmp_path / "made").exists()) == (0, "ok\n", True)
    assert "\na\\x1b[2J\n(exit status 3)\n" in log


async def test_json_has_one_turn_however_many_sub_agents_end_in_it(turngate, command, model):
    model.respond = fan_out("ab", at_once)
    status, out, _ = await turngate(*command, "--json", "go")
    events = [json.loads(line) for line in out.splitlines()]
    assert (status, sum(each["type"] == "turn.completed" for each in events)) == (0, 1)
    *calls, answer = (each["item"] for each in events if each["type"] == "item.completed")
    assert [each["tool"] for each in calls] == ["spawn_agent", "spawn_agent", "wait"]
    assert ("did a" in answer["text"], "did b" in answer["text"]) == (True, True)
    usage = events[-1]["usage"]
    assert usage["input_tokens"] + usage["output_tokens"] == 15 * len(model.requests)


async def test_protocol_json_prints_the_wire_events(turngate, command, model, schema):
    model.reply(say("a\x9b"))
    status, out, _ = await turngate(*command, "--protocol-json", "hi")
    events = [json.loads(line) for line in out.splitlines()]
    assert (status, out.isascii(), events[-1]["method"]) == (0, True, "turn/completed")
    assert [each["params"]["delta"] for each in events if "delta" in each["params"]] == ["a\x9b"]
    assert [problem for each in events for problem in schema.problems_in_message(each)] == []


async def test_a_failed_turn_gives_its_cause_and_status_1(turngate, command, model):
    model.reply(refuse(400, "no such model"))
    status, out, log = await turngate(*command, "hi")
    assert (status, out, log.count("no such model")) == (1, "", 1)


async def test_ctrl_c_interrupts_a_turn_that_has_streamed_so_far(launch, command, model):
    model.reply(say("so far"), pause(asyncio.Event()))
    process = await launch(*command, "hi")
    process.stdin.close()
    await process.stderr.readuntil(b"so far")
    process.send_signal(signal.SIGINT)
    _, log = await process.communicate()
    assert (process.returncode, log) == (130, b"\nturngate: turn interrupted\n")


async def test_without_a_model_three_lines_say_how_to_get_one(turngate):
    status, out, log = await turngate("exec", "hi")
    assert (status, out, log.count("\n")) == (2, "", 3)
    assert ("OPENAI_API_KEY" in log, "--base-url" in log) == (True, True)


@pytest.mark.parametrize(("stdin", "advice"), [(b" \n", "give a prompt"), (b"\xff", "not UTF-8")])
async def test_an_unusable_prompt_is_explained(turngate, command, stdin, advice):
    status, _, log = await turngate(*command, stdin=stdin)
    assert (status, advice in log) == (2, True)


async def test_without_a_terminal_an_approval_is_declined(turngate, command, model, workspace):
    model.reply(call("exec_command", cmd="touch made"))
    status, _, log = await turngate(*command, *ASK, stdin=b"y\n")
    assert (status, "no terminal" in log, (workspace / "made").exists()) == (0, True, False)
    assert "nobody could be asked" in model.requests[-1].outputs[0]


@pytest.mark.parametrize(
    ("step", "shown", "keys", "status", "made"),
    [
        (call("exec_command", cmd="touch made #\u202e"), r"touch made #\u202e", b"Y\n", 0, True),
        (call("exec_command", cmd="touch made"), "touch made", b"\n", 0, False),
        (call("exec_command", cmd="touch made"), "touch made", b"\x03", 130, False),
        (call("apply_patch", input=PATCH), "by a patch", b"y\n", 0, True),
    ],
)
async def test_the_person_at_the_terminal_decides(
    launch, command, model, workspace, terminal, step, shown, keys, status, made
):
    model.reply(step)
    terminal.type(b"y\n")  # ahead of the question, so it must not count
    process = await launch(*command, *ASK, program=terminal.program)
    process.stdin.write(b"a prompt from stdin")
    process.stdin.close()
    assert shown in await asyncio.wait_for(terminal.question(), 30)
    terminal.type(keys)
    await process.communicate()
    assert (process.returncode, (workspace / "made").exists()) == (status, made)


@pytest.mark.parametrize(("keys", "made"), [(b"y\n", True), (b"\n", False)])
async def test_the_person_at_the_terminal_grants_a_folder(
    launch, command, model, workspace, terminal, keys, made
):
    wanted = call("request_permissions", permissions={"file_system": {"write": ["."]}})
    model.reply(wanted, call("exec_command", cmd="touch made"))
    process = await launch(*command, "-s", "read-only", "hi", program=terminal.program)
    process.stdin.close()
    assert f"write '{workspace}'" in await asyncio.wait_for(terminal.question(), 30)
    terminal.type(keys)
    await process.communicate()
    assert (process.returncode, (workspace / "made").exists()) == (0, made)


async def test_approve_for_me_keeps_a_named_profile(turngate, command, model, workspace):
    (workspace / "notes").write_text("private")
    model.reply(call("read_file", path="notes"))
    profile = '{extends = ":workspace", filesystem = {":workspace_roots" = {notes = "deny"}}}'
    chosen = "-c", f"permissions.p={profile}", "-c", "default_permissions=p"
    await turngate(*command, *chosen, "--approve-for-me", "hi")
    assert "out of bounds" in model.requests[-1].outputs[0]


async def test_a_terminal_sees_each_message_as_it_is_written(launch, command, model, terminal):
    model.reply(say("so far [q]uit: "), pause(asyncio.Event()))
    process = await launch(*command, "hi", stdout=terminal.device)
    process.stdin.close()
    assert await terminal.question() == "so far [q]uit: "


async def test_a_program_that_reads_json_is_never_held_up_by_a_question(
    turngate, command, model, terminal
):
    model.reply(call("exec_command", cmd="touch made"))
    status, out, _ = await turngate(*command, *ASK, "--json", "hi", program=terminal.program)
    assert (status, '"status":"declined"' in out) == (0, True)


async def test_a_question_that_is_no_approval_is_declined(capfd):
    answer = await TerminalApprovals().answer(
        {"method": "mcpServer/elicitation/request", "params": {}}
    )
    assert answer == {"action": "decline", "unattended": True}
    assert "declined mcpServer/elicitation/request" in capfd.readouterr().err


@given(st.text(st.characters(max_codepoint=0x2070)))
def test_no_text_can_drive_the_terminal(text):
    assert not any((c < " " or "\x7f" <= c <= "\x9f") and c not in "\n\t" for c in printable(text))
    assert explicit(text).replace("\n", "").replace("\t", "").isprintable()


@pytest.mark.parametrize("end", ["signal", "reader leaves"])
async def test_output_that_nobody_reads_does_not_hold_the_exit(launch, command, model, end):
    model.reply(say("x" * 1_000_000), pause(asyncio.Event()))
    read_end, write_end = os.pipe()
    with open(read_end, "rb", 0) as reader:
        process = await launch(*command, "--protocol-json", "hi", stdout=write_end)
        os.close(write_end)
        process.stdin.close()
        while b"xxx" not in await asyncio.to_thread(reader.read, 4096):
            pass
        process.terminate() if end == "signal" else reader.close()
        _, log = await process.communicate()
    assert (process.returncode, log) == (130, b"")
