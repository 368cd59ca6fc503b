"""Plan mode cannot write, by any tool."""

import re
import sys

import pytest

from tests.support import mcp_stub
from tests.support.programs import require
from turngate import AppServer, ToolCall
from turngate.providers.history import ToolOutput, text_of
from turngate.testing import call

PLAN = {"mode": "plan", "settings": {"model": "scripted-model"}}
DEFAULT = {"mode": "default", "settings": {"model": "scripted-model"}}
PATCH = "*** Begin Patch\n*** Add File: x\n+new\n*** End Patch"


def outputs(model):
    history = model.requests[-1].history
    return [text_of(each.content) for each in history if isinstance(each, ToolOutput)]


@pytest.mark.parametrize("sandbox", ["workspace-write", "danger-full-access"])
async def test_no_command_writes_whatever_the_policy_or_a_rule_allows(
    user, model, home, workspace, sandbox
):
    require("bwrap")
    (home / "rules").mkdir()
    (home / "rules/mine.rules").write_text('prefix_rule(pattern=["touch"])')
    model.reply(
        call("exec_command", cmd="touch x"),
        call("exec_command", cmd="touch x", sandbox_permissions="require_escalated"),
        call("exec_command", cmd=f"apply_patch <<'EOF'\n{PATCH}\nEOF"),
    )
    thread = await user.start_thread(sandbox=sandbox)
    await user.turn(thread, "plan", collaborationMode=PLAN)
    causes = ["Read-only file system", "While you plan", "while you plan"]
    assert all(cause in said for cause, said in zip(causes, outputs(model), strict=True))
    assert "write nothing" in model.requests[0].texts("developer")[0]
    assert list(workspace.iterdir()) == []
    model.reply(call("exec_command", cmd="touch x"))
    await user.turn(thread, "do it", collaborationMode=DEFAULT)
    assert (workspace / "x").exists()


async def test_with_no_sandbox_only_plain_reads_run(start_agent, environ, model, workspace):
    environ["PATH"] = "/nonexistent"
    user = await start_agent()
    model.reply(call("exec_command", cmd="echo read"), call("exec_command", cmd="echo >x"))
    thread = await user.start_thread(sandbox="danger-full-access", approvalPolicy="never")
    await user.turn(thread, "plan", collaborationMode=PLAN)
    assert [item["status"] for item in user.items("commandExecution")] == ["completed", "declined"]
    assert list(workspace.iterdir()) == []


async def test_an_older_terminal_that_can_write_takes_no_input(user, model, workspace):
    thread = await user.start_thread(sandbox="danger-full-access")
    model.reply(call("exec_command", cmd="sh", tty=True, yield_time_ms=50))
    await user.turn(thread, "open a shell")
    session = int(re.search(r"ID (\d+)", outputs(model)[0])[1])
    model.reply(call("write_stdin", session_id=session, chars="touch x\n"))
    await user.turn(thread, "plan", collaborationMode=PLAN)
    assert ("while you plan" in outputs(model)[1], list(workspace.iterdir())) == (True, [])


async def test_only_the_tools_of_servers_and_hosts_that_are_marked_as_reading_run(
    connect, environ, model, workspace, tmp_path
):
    stub = {"command": sys.executable, "args": ["-IS", mcp_stub.__file__, str(tmp_path / "log")]}
    stub |= {"required": True, "default_tools_approval_mode": "approve"}
    app = AppServer(environ=environ, config=model.config() | {"mcp_servers.stub": stub})

    @app.tool(read_only=True)
    async def look(call: ToolCall) -> str:
        return "looked"

    @app.tool()
    async def change(call: ToolCall) -> str:
        return "changed"

    async with app:
        user = await connect(app)
        model.reply(*map(call, ["look", "change", "mcp__stub__pid", "mcp__stub__write"]))
        await user.turn(await user.start_thread(), "plan", collaborationMode=PLAN)
    assert ["while you plan" in said for said in outputs(model)] == [False, True, False, True]
    statuses = [item["status"] for item in user.items("mcpToolCall")]
    assert (outputs(model)[0], statuses) == ("looked", ["completed", "failed"])


async def test_a_clients_tool_is_not_called(user, model):
    tool = {"type": "function", "name": "deploy", "description": "d", "inputSchema": {}}
    model.reply(call("deploy"))
    await user.turn(await user.start_thread(dynamicTools=[tool]), "plan", collaborationMode=PLAN)
    assert ("while you plan" in outputs(model)[0], user.seen("item/tool/call")) == (True, [])
