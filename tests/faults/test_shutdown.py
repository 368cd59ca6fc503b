import asyncio
import contextlib
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.processes import ended
from tests.support.programs import TURNGATE
from tests.support.servers import StdioClient
from turngate import Call, Limits, Params
from turngate.agent.agent import Agent
from turngate.testing import call, pause, say
from turngate.turns import lifecycle

OUTPUT = "item/commandExecution/outputDelta"


async def stored_status(start_app, connect, thread):
    client = await connect(await start_app())
    (turn,) = (await client.call("thread/turns/list", threadId=thread))["data"]
    assert turn["completedAt"], "it was not recorded, only found cut off"
    return turn["status"]


async def hanging_turn(client, model, until=None):
    thread, before = await client.start_thread(), len(model.requests)
    model.reply(pause(until or asyncio.Event()), say("done"))
    turn = await client.start_turn(thread, "go")
    await model.request(before)
    return thread, turn


async def test_a_slow_turn_gets_its_grace_and_an_unanswerable_approval_does_not(
    serve, model, start_app, connect
):
    server, go = (
        await serve(limits=Limits(turn_grace_seconds=100, shutdown_seconds=110)),
        asyncio.Event(),
    )
    stays, leaves = await server.connect(), await server.connect()
    slow, turn = await hanging_turn(stays, model, go)
    asking = await leaves.start_thread(approvalPolicy="untrusted")
    model.reply(call("exec_command", cmd="touch a"))
    await leaves.start_turn(asking, "go")
    await leaves.message("item/commandExecution/requestApproval")
    leaves.close()
    server.app.stop()
    assert (await server.status("/readyz"), await server.status("/healthz")) == (503, 200)
    for method, params in (("thread/start", {}), ("turn/start", {"threadId": slow, "input": []})):
        assert (await stays.error(method, **params))["data"]["reason"] == "serverShuttingDown"
    await stays.call("config/read")
    go.set()
    await asyncio.wait_for(server.serving, 20)
    assert (await stays.turn_end(turn))["status"] == "completed"
    assert await stored_status(start_app, connect, asking) == "interrupted"


async def test_a_turn_past_its_grace_is_named_interrupted_and_announced(serve, model, caplog):
    server = await serve(limits=Limits(turn_grace_seconds=0.05))
    thread, turn = await hanging_turn(client := await server.connect(), model)
    server.app.stop()
    assert (await client.turn_end(turn))["status"] == "interrupted"
    assert f"turns did not finish: {thread}" in caplog.text


async def test_a_second_signal_skips_the_waits_but_records_the_turns(
    start_server, model, start_app, connect
):
    server = await start_server("ws", "--shutdown-grace", "100")
    thread, _ = await hanging_turn(await server.connect(), model)
    server.process.send_signal(signal.SIGTERM)
    assert await asyncio.wait_for(server.stop(signal.SIGINT), 20) == 0
    assert await stored_status(start_app, connect, thread) == "interrupted"


@pytest.mark.looptime
async def test_one_deadline_caps_the_stages_and_each_names_what_remains(app, connect, caplog):
    @app.method("test/stuck")
    async def stuck(call: Call, params: Params):
        await asyncio.Event().wait()

    client, loop = await connect(app), asyncio.get_running_loop()
    reply = client.request("test/stuck")
    app._services.background.spawn("endless import", asyncio.Event().wait())
    started = loop.time()
    await app.__aexit__()
    assert 18 <= loop.time() - started <= 25
    assert ("test/stuck" in caplog.text, "endless import" in caplog.text) == (True, True)
    assert (await reply)["error"]["data"]["reason"] == "cancelled"


async def test_shutdown_waits_for_background_work_and_cancels_workers(app):
    finished = []

    async def work():
        await asyncio.wait([worker])
        finished.append("import")

    worker = app._services.workers.spawn("worker", asyncio.Event().wait())
    app._services.background.spawn("import", work())
    await app.__aexit__()
    assert (worker.cancelled(), finished) == (True, ["import"])


async def test_a_turn_that_ignores_the_stop_is_recorded_and_reported(user, monkeypatch, caplog):
    running = asyncio.Event()

    async def stubborn(agent, turn):
        running.set()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    monkeypatch.setattr(lifecycle, "STOP_SECONDS", 0.01)
    monkeypatch.setattr("turngate.core.threads.STOP_SECONDS", 0.01)
    monkeypatch.setattr(Agent, "run_turn", stubborn)
    turn = await user.start_turn(thread := await user.start_thread(), "go")
    await running.wait()
    await user.app.__aexit__()
    assert (await user.turn_end(turn))["status"] == "interrupted"
    assert (f"refused to stop: {thread}" in caplog.text, "timed out" in caplog.text) == (
        True,
        False,
    )


async def busy_tree(client, model, root):
    model.reply(call("exec_command", cmd="trap '' TERM; setsid sleep 60 & echo up; wait"))
    await client.start_turn(await client.start_thread(), "go")
    await client.notified(OUTPUT)
    return psutil.Process(root).children(recursive=True)


async def seconds_until_gone(processes):
    started = time.monotonic()
    await ended(*(process.pid for process in processes))
    return time.monotonic() - started


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL, "end of input"])
async def test_on_stdio_the_server_and_all_its_children_end_at_once(start_server, model, how):
    client = await (server := await start_server()).connect()
    tree = [*await busy_tree(client, model, server.pid), psutil.Process(server.pid)]
    client.close() if how == "end of input" else server.process.send_signal(how)
    assert await seconds_until_gone(tree) < 2


async def test_on_stdio_the_server_ends_with_the_parent_that_held_its_input(
    schema, environ, workspace, model
):
    script = f"""import os, subprocess as s
server = s.Popen([{TURNGATE!r}, 'app-server'], stdin=s.PIPE, bufsize=0)
while True: server.stdin.write(os.read(0, 65536))"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    parent = await asyncio.create_subprocess_exec(
        sys.executable, "-c", script, env=environ, **pipes
    )
    await (client := StdioClient(schema, parent)).initialize()
    tree = await busy_tree(client, model, parent.pid)
    parent.kill()
    assert await seconds_until_gone(tree) < 2
    await client.gone()
    await parent.wait()
