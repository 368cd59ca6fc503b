"""The status answers when nothing else does, stays small, and gives nothing away."""

import asyncio
import json
import sys
import threading

import aiohttp
import pytest

from tests.status.reading import STATUS, fates, said, status_saying, status_when, worker
from turngate.limits import Limits
from turngate.methods.status import STATUS_REQUESTS
from turngate.rpc.hub import RESERVED_CONNECTIONS
from turngate.status import snapshot
from turngate.testing import call, say


async def test_it_answers_past_the_request_limit_and_a_closed_gate(start_app, connect, hold):
    app = await start_app(limits=Limits(pending_requests=2))
    release, client = hold(app), await connect(app)
    running, _ = client.request("test/hold"), client.request("test/hold")
    await client.error("test/hold")
    assert "was refused (serverOverloaded)" in said(await client.call(STATUS))
    client.connection.gate.close()
    unanswered = client.request("config/read")
    status = await client.call(STATUS)
    assert (fates(status, "config/read"), unanswered.done()) == ([("dropped", None)], False)
    assert (status["connections"][0]["gate"], fates(status, STATUS)) == ("closed", [])
    release.set()
    await running


async def test_what_the_terminal_ui_always_asks_in_vain_is_no_finding(start_app, connect):
    client = await connect(await start_app())
    await client.error(method := "account/bedrock/checkGovCloudRequirements")
    status = await client.call(STATUS)
    assert fates(status, method) == [("refused", "methodNotFound")]
    assert method not in said(status)


async def test_its_own_requests_and_connections_are_bounded(serve):
    endpoint = await serve(limits=Limits(connections=1))
    await endpoint.connect()
    with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
        await endpoint.open()
    endpoint.url += "/?status"
    status_connections = [await endpoint.connect() for _ in range(RESERVED_CONNECTIONS)]
    with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
        await endpoint.open()
    assert len((await status_connections[-1].call(STATUS))["connections"]) == 1


async def test_a_flood_of_status_requests_is_refused(client):
    replies = await asyncio.gather(*(client.request(STATUS) for _ in range(50)))
    assert sum("result" in each for each in replies) == STATUS_REQUESTS
    assert await client.call(STATUS)


async def test_it_stays_small_with_1000_threads_and_8000_requests(start_app, model, hold):
    app = await start_app(config=model.config(), store=":memory:")
    release = hold(app)
    async with app.connect("n" * 100_000) as client:
        for _ in range(1000):
            await client.start_thread(ephemeral=True)
        keys = [f"{n % 500} {'k' * 1000}" for n in range(8000)]
        flood = asyncio.gather(*(client.call("test/hold", {"key": key}) for key in keys))
        await asyncio.sleep(0)
        status = await client.call(STATUS)
        release.set()
        await flood
    assert len(json.dumps(status)) < 300_000
    assert (status["omitted"]["threads"], status["omitted"]["queues"]) == (950, 470)
    assert (status["queues"][0]["waitingCount"], status["connections"][0]["pending"]) == (15, 8000)


async def test_it_makes_and_imports_no_unused_part(launch, home):
    script = (
        "import asyncio, sys, turngate\n"
        "async def main():\n"
        "    async with turngate.AppServer() as app:\n"
        "        from turngate.status.snapshot import snapshot\n"
        "        before = set(vars(app._services))\n"
        "        await snapshot(app._services)\n"
        "        print(*set(vars(app._services)) - before, *sys.modules)\n"
        "asyncio.run(main())"
    )
    process = await launch("-c", script, program=[sys.executable])
    names = (await process.communicate())[0].decode().split()
    assert (process.returncode, names[0]) == (0, "sys")
    parts = "store", "costs", "mcp", "skills", "telemetry", "threads", "providers", "importer"
    assert {f"turngate.{part}" for part in parts} & set(names) == set()
    assert list(home.iterdir()) == []


async def test_it_answers_while_the_store_does_not(user, monkeypatch):
    monkeypatch.setattr(snapshot, "STORE_SECONDS", 0.02)
    await user.start_thread()
    free = threading.Event()

    async def block(_):
        free.wait(20)

    stuck = user.app._services.store.database.read(block)
    status = await user.call(STATUS)
    free.set()
    await stuck
    assert (status["unavailable"], len(status["threads"])) == (["waitingInStore", "costs"], 1)


async def test_a_hosts_workers_show_without_their_secrets(start_app, connect, environ):
    environ["ACME_API_KEY"] = key = "hunter2-of-the-environment"
    app = await start_app()

    @app.every(60)
    async def sync():
        return f"3 rows from https://me:hunter2@db.example/hunter2?k=hunter2 as {key}"

    @app.every(60)
    async def prune():
        raise PermissionError("wrong password hunter2")

    status = await status_saying(await connect(app), "Worker `prune` failed: PermissionError")
    assert worker(status, "sync")["detail"] == "3 rows from https://db.example as [redacted]"
    assert 50_000 < worker(status, "sync")["nextRunMs"] <= 60_000
    assert "hunter2" not in json.dumps(status)


async def test_it_holds_no_prompt_command_or_error_text(start_agent, model, configure):
    noisy = {"command": "/bin/sh", "args": ["-c", "echo hunter2 >&2"], "env": {"K": "hunter2"}}
    configure(noisy=noisy)
    user = await start_agent(sandbox_mode="danger-full-access", approval_policy="never")
    model.reply(call("exec_command", cmd="sleep 60 # hunter2", yield_time_ms=10))
    model.reply(say("hunter2"))
    thread = await user.start_thread()
    await user.call("thread/name/set", threadId=thread, name="hunter2")
    await user.turn(thread, "hunter2")
    await user.error("fs/readFile", path="/hunter2")
    await user.error("command/exec", command=["login --password hunter2"])
    status = await status_when(user, lambda now: "MCP server `noisy` is down" in said(now))
    assert any(task["owner"] == "server/processes" for task in status["tasks"])
    assert "hunter2" not in json.dumps(status)


async def test_shutdown_waits_for_the_handler_of_a_client_that_has_left(serve, hold):
    endpoint = await serve()
    release, stays, leaves = hold(endpoint.app), await endpoint.connect(), await endpoint.connect()
    leaves.request("test/hold")
    leaves.close()
    await status_saying(stays, "tests #2 has left")
    endpoint.app.stop()
    await status_saying(stays, "It waits for test/hold from tests #2")
    release.set()
    await endpoint.serving
    [entry] = endpoint.app._services.scheduler.journal.entries()
    assert (entry.outcome, entry.reason) == ("unheard", None)
