"""A thread's private loopback. Nothing here uses the proxy."""

import asyncio
import contextlib
import os
import re
import subprocess
import sys

import aiohttp
import psutil
import pytest

from tests.support.programs import TURNGATE, require
from tests.support.reference import flags
from tests.support.servers import Server
from turngate.exec.guardian_client import Guardian
from turngate.exec.launcher import Launcher
from turngate.exec.namespace import Namespace
from turngate.providers.history import text_of
from turngate.testing import call, pause, say

SANDBOXED = {"sandbox": "workspace-write", "approvalPolicy": "never"}
OUTPUT = "item/commandExecution/outputDelta"


@pytest.fixture(autouse=True)
def programs(workspace):
    require("bwrap")
    require("curl")
    (workspace / "page").write_text("<served>")


async def start_serving(user, model, thread, *then):
    """The turn that starts a web server, and the port of that."""
    cmd = f"{sys.executable} -um http.server 0 --bind 127.0.0.1"
    model.reply(call("exec_command", cmd=cmd, yield_time_ms=1))
    model.reply(*then or [say("It serves")])
    turn = await user.start_turn(thread, "serve")
    serving = await user.until(
        lambda each: each.get("method") == OUTPUT and " port " in each["params"]["delta"]
    )
    await model.request(1)
    return turn, int(re.search(r"port (\d+)", serving["params"]["delta"])[1])


async def fetch(user, model, thread, port, **turn):
    model.reply(call("exec_command", cmd=f"curl -s localhost:{port}/page"))
    await user.turn(thread, "fetch", **turn)
    return text_of(model.requests[-1].history[-1].content)


def namespaces_held(pid="self"):
    links = (f"/proc/{pid}/fd/{name}" for name in os.listdir(f"/proc/{pid}/fd"))
    return [link for link in links if os.path.exists(link) and os.readlink(link)[:4] == "net:"]


async def test_a_server_outlives_an_interrupt_and_answers_only_its_own_thread(user, model):
    thread = await user.start_thread(**SANDBOXED)
    turn, port = await start_serving(user, model, thread, pause(asyncio.Event()))
    await user.call("turn/interrupt", threadId=thread, turnId=turn)
    await user.turn_end(turn)
    assert (await fetch(user, model, thread, port)).endswith("<served>")
    assert "Exit code: 7" in await fetch(user, model, await user.start_thread(**SANDBOXED), port)
    hosts_own = re.search(r"127.0.0.1:(\d+)", str(model.config()))[1]
    assert "Exit code: 7" in await fetch(user, model, thread, hosts_own)
    plan = {"mode": "plan", "settings": {"model": "scripted"}}
    assert "Exit code: 7" in await fetch(user, model, thread, port, collaborationMode=plan)


async def test_a_server_that_can_read_a_newer_secret_answers_the_user_but_not_the_model(
    user, model, workspace
):
    thread = await user.start_thread(**SANDBOXED)
    turn, port = await start_serving(user, model, thread)
    await user.turn_end(turn)
    (workspace / ".env").write_text("API_TOKEN=q8Zr4Lm2Xv9Tb7Kd1Wn5\n")
    said = await fetch(user, model, thread, port)
    assert re.match(r"(?s)Exit code: 7.*started before .*/.env was saved", said)
    assert await fetch(user, model, thread, port) == "Exit code: 7\nOutput:\n"
    assert (await user.call("turngate/port/forward", threadId=thread, port=port))["hostPort"]


async def test_a_network_is_made_by_the_first_command_and_ends_with_its_thread(user, model):
    thread = await user.start_thread(**SANDBOXED)
    await user.turn(thread, "talk")
    assert namespaces_held() == []
    refusal = await user.error("turngate/port/forward", threadId=thread, port=8000)
    assert "no sandboxed command listens there" in refusal["message"]
    model.requests.clear()
    turn, port = await start_serving(user, model, thread)
    await user.turn_end(turn)
    assert len(namespaces_held()) == 1
    forwarded = await user.call("turngate/port/forward", threadId=thread, port=port)
    assert await user.call("turngate/port/forward", threadId=thread, port=port) == forwarded
    await user.call("thread/archive", threadId=thread)
    assert namespaces_held() == []
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection("127.0.0.1", forwarded["hostPort"])


async def test_the_first_sandbox_is_built_while_the_model_still_answers(
    user, model, workspace, monkeypatch
):
    built = asyncio.Queue()
    start_template = Guardian.start_template

    async def noted(guardian, line, bubblewrap, loopback):
        await start_template(guardian, line, bubblewrap, loopback)
        if loopback:
            built.put_nowait(bubblewrap)

    monkeypatch.setattr(Guardian, "start_template", noted)
    answer_ends = asyncio.Event()
    model.reply(call("exec_command", cmd="touch made"), pause(answer_ends))
    before = {*workspace.iterdir()}
    turn = await user.start_turn(await user.start_thread(**SANDBOXED), "go")
    await built.get()
    assert {*workspace.iterdir()} == before
    answer_ends.set()
    await user.turn_end(turn)
    assert ((workspace / "made").exists(), built.empty()) == (True, True)


async def test_a_forwarded_port_serves_the_host_until_the_server_is_killed(start_server, model):
    server = await start_server("unix", *flags(model.config()))
    user = await server.connect()
    turn, port = await start_serving(user, model, await user.start_thread(**SANDBOXED))
    await user.turn_end(turn)
    argv = [TURNGATE, "forward", str(port), server.url]
    said = await asyncio.to_thread(subprocess.check_output, argv, text=True)
    async with aiohttp.ClientSession() as browser:

        async def load():
            async with browser.get(said.split()[0] + "page") as response:
                return await response.text()

        assert await asyncio.gather(*(load() for _ in range(4))) == ["<served>"] * 4
    family = psutil.Process(server.pid).children(recursive=True)
    await server.stop(9)
    _, alive = await asyncio.to_thread(psutil.wait_procs, family, 10)
    assert alive == []


async def test_a_server_without_privileges_shares_a_loopback_too(schema, model, environ):
    plain_user = [require("unshare"), "--user", "--map-user=1000", "--map-group=1000"]
    process = await asyncio.create_subprocess_exec(
        *(*plain_user, TURNGATE, "app-server", *flags(model.config())),
        **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        env=environ,
    )
    async with contextlib.aclosing(Server(schema, process)) as server:
        user = await server.connect()
        thread = await user.start_thread(**SANDBOXED)
        turn, port = await start_serving(user, model, thread)
        await user.turn_end(turn)
        assert (await fetch(user, model, thread, port)).endswith("<served>")


async def test_where_only_bubblewrap_may_make_a_namespace_it_makes_the_loopback(
    user, model, monkeypatch
):
    async def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Namespace, "make", refuse)
    thread = await user.start_thread(**SANDBOXED)
    turn, port = await start_serving(user, model, thread)
    await user.turn_end(turn)
    assert (await fetch(user, model, thread, port)).endswith("<served>")


async def test_where_none_can_be_made_a_command_has_no_network_and_the_user_is_told(
    user, model, monkeypatch
):
    async def fail(_):
        raise OSError("no more namespaces")

    monkeypatch.setattr(Launcher, "new_loopback", fail)
    hosts_own = re.search(r"127.0.0.1:(\d+)", str(model.config()))[1]
    thread = await user.start_thread(**SANDBOXED)
    assert "Exit code: 7" in await fetch(user, model, thread, hosts_own)
    assert "no more namespaces" in user.seen("warning")[0]["message"]


async def test_a_narrower_sandbox_does_not_reach_the_servers_of_a_wider_one(user, model):
    thread = await user.start_thread(**SANDBOXED)
    turn, port = await start_serving(user, model, thread)
    await user.turn_end(turn)
    said = await fetch(user, model, thread, port, sandboxPolicy={"type": "readOnly"})
    assert ("<served>" in said, "started in a wider sandbox" in said) == (False, True)


async def test_only_a_command_that_failed_in_a_sandbox_hears_it_may_be_the_cause(user, model):
    scripts = "echo Permission denied", "echo Permission denied; false", "echo not resolve; false"
    for sandbox, told in (("read-only", [0, 1, 1]), ("danger-full-access", [0, 0, 0])):
        model.reply(*(call("exec_command", cmd=script) for script in scripts))
        await user.turn(await user.start_thread(sandbox=sandbox), "go")
        assert [each.count("[sandbox] It may") for each in model.requests[-1].outputs] == told
