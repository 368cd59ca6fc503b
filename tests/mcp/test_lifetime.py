import asyncio
import json
import signal

import pytest

from tests.support.mcp_clients import (
    STATUS,
    failure,
    listed,
    live_connections,
    pid,
    ready_thread,
    request,
    said,
)
from tests.support.processes import alive, ended
from turngate.mcp import connection
from turngate.testing import say


async def test_50_threads_that_never_call_leave_no_process_and_keep_the_tools(
    user, configure, stub, monkeypatch
):
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0.2)
    configure(stub=stub())
    caller = await user.start_thread()
    called = await pid(user, caller)
    threads = [await ready_thread(user) for _ in range(50)]
    assert len(set(stub.pids)) == 51
    await ended(*stub.pids[1:])
    assert (alive(called), await live_connections(user)) == (True, 1)
    resting = await listed(user, threadId=threads[0], detail="toolsAndAuthOnly")
    assert (resting["stub"]["runtimeStatus"], len(stub.pids)) == ("notStarted", 51)
    assert "pid" in resting["stub"]["tools"]
    assert await pid(user, threads[0]) == stub.pids[51]


async def test_50_threads_share_one_process_until_the_last_unloads(user, configure, stub):
    configure(stub=stub(shared=True))
    threads = await asyncio.gather(*(user.start_thread() for _ in range(50)))
    for thread in threads:
        assert [await pid(user, thread)] == stub.pids
        await user.call("thread/delete", threadId=thread)
    assert not alive(stub.pids[0])


async def test_the_servers_of_50_used_threads_end_when_those_are_left(start_agent, configure, stub):
    configure(stub=stub())
    user = await start_agent(thread_unload_delay_secs=0)
    for _ in range(50):
        await pid(user, thread := await user.start_thread())
        await user.call("thread/unsubscribe", threadId=thread)
    await ended(*stub.pids)
    assert (len(stub.pids), await live_connections(user)) == (50, 0)


@pytest.mark.parametrize("shared", [False, True])
async def test_unloading_a_thread_ends_a_call_outside_any_turn(user, configure, stub, shared):
    configure(stub=stub(shared=shared))
    reply = request(user, thread := await user.start_thread(), "wait", path="never")
    await stub.until("tools/call")
    await user.call("thread/delete", threadId=thread)
    assert "has unloaded" in await failure(reply)
    await ended(*stub.pids)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_no_process_or_grandchild_outlives_ten_reloads_and_the_server(
    start_server, configure, stub, number
):
    configure(stub=stub("stubborn"))
    server = await start_server()
    client = await server.connect()
    thread = await ready_thread(client)
    for version in range(10):
        configure(stub=stub("stubborn", str(version)))
        await client.call("config/mcpServer/reload")
        await pid(client, thread)
    assert len(stub.pids) == 22
    await server.stop(number)
    await ended(*stub.pids)


async def test_a_silent_optional_server_costs_one_grace(user, model, configure, stub):
    configure({"mcp_optional_startup_grace_ms": 50}, stub=stub("slow"))
    model.reply(say("hello"))
    assert (await user.turn(thread := await user.start_thread(), "go"))["status"] == "completed"
    configure({"mcp_optional_startup_grace_ms": 600_000}, stub=stub("slow"))
    model.reply(say("again"))
    assert (await user.turn(thread, "go"))["status"] == "completed"
    assert [each["status"] for each in user.seen(STATUS)] == ["starting"]


async def test_a_longer_grace_brings_a_slow_servers_tools_into_the_first_turn(
    user, model, configure, stub
):
    configure({"mcp_optional_startup_grace_ms": 600_000}, stub=stub("slow"))
    model.reply(say("hello"))
    turn = await user.start_turn(await user.start_thread(), "go")
    await stub.until("start")
    stub.let_start()
    await user.turn_end(turn)
    assert "mcp__stub__pid" in model.requests[0].tools


@pytest.mark.parametrize(
    ("quirk", "keys", "cause"),
    [
        ("slow", {"startup_timeout_ms": 100}, "did not start in 0.1 s"),
        ("broken", {}, "exited with status 1\nno database"),
        ("endless", {}, "exceeds 100 pages"),
        ("", {"command": "no-such-program"}, "no-such-program"),
        ("", {"auth": "chatgpt"}, "does not support `auth"),
    ],
)
async def test_a_required_server_that_fails_fails_the_thread_with_the_cause(
    user, configure, stub, quirk, keys, cause
):
    configure(stub=stub(quirk, required=True, **keys))
    error = await user.error("thread/start")
    assert (error["code"], cause in error["message"]) == (-32603, True), error
    assert (await user.call("thread/loaded/list"))["data"] == []
    await ended(*stub.pids)


async def test_a_server_that_exits_on_an_unknown_first_request_still_works(user, configure, stub):
    configure(stub=stub("strict"))
    assert await pid(user, await ready_thread(user)) == stub.pids[1]


async def test_a_crash_is_reported_and_restarted_on_next_use_with_backoff(user, configure, stub):
    configure(stub=stub())
    thread = await ready_thread(user)
    assert "status 3\nout of luck" in await failure(request(user, thread, "crash"))
    assert await pid(user, thread) == stub.pids[1]
    assert "out of luck" in (await user.notified(STATUS, status="failed"))["error"]
    for _ in range(2):
        await request(user, thread, "crash")
    assert "started again in 1 s" in await failure(request(user, thread, "pid"))
    await user.call("config/mcpServer/reload")
    assert await pid(user, thread) == stub.pids[3]


async def test_a_hung_call_times_out_and_holds_up_nothing(user, configure, stub):
    configure(stub=stub(tool_timeout_sec=0.5))
    hung = request(user, thread := await ready_thread(user), "wait", path="never")
    await user.call("thread/read", threadId=thread)
    assert not hung.done()
    assert "did not answer in 0.5 s" in await failure(hung)
    await stub.until("notifications/cancelled")
    assert [await pid(user, thread)] == stub.pids


async def test_junk_floods_and_broken_text_lose_no_reply(user, configure, stub):
    configure(stub=stub("noisy"))
    thread = await ready_thread(user)
    for raw, mended in ((b"a\xffb", "a\ufffdb"), (rb"a\ud800b", "a?b")):
        assert await said(request(user, thread, "raw", hex=raw.hex(), times=1)) == mended


async def test_a_message_past_the_limit_ends_only_that_connection(user, configure, stub):
    configure(stub=stub(), other=stub())
    other = await pid(user, thread := await user.start_thread(), "other")
    assert "more than 16 MiB" in await failure(
        request(user, thread, "raw", hex="61", times=17 << 20)
    )
    assert await pid(user, thread) != other == await pid(user, thread, "other")


async def test_a_server_gets_basic_variables_and_those_that_it_names(
    environ, start_agent, configure, stub, workspace
):
    environ |= {"OPENAI_API_KEY": "secret", "NOTES_TOKEN": "passed", "OTHER": "x"}
    (workspace / "tools").mkdir()
    configure(stub=stub(env={"MODE": "set"}, env_vars=["NOTES_TOKEN", "UNSET"], cwd="tools"))
    user = await start_agent()
    seen = json.loads(await said(request(user, await user.start_thread(), "env")))
    expected = {name: environ[name] for name in ("HOME", "PATH", "LANG", "NOTES_TOKEN")}
    expected |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.bareRepository"}
    expected |= {"GIT_CONFIG_VALUE_0": "explicit"}
    assert seen == expected | {"MODE": "set", "cwd": str(workspace / "tools")}


async def test_with_no_server_configured_the_package_is_never_loaded(
    start_server, model, configure
):
    provider = {"model_provider": "own", "model_providers": {"own": {"base_url": model.url}}}
    configure(provider | {"model": "scripted-model"}, off={"command": "true", "enabled": False})
    server = await start_server(env={"PYTHONPROFILEIMPORTTIME": "1"})
    client = await server.connect()
    model.reply(say("hello"))
    assert (await client.turn(await client.start_thread(), "go"))["status"] == "completed"
    await client.call("config/mcpServer/reload")
    assert (list(await listed(client)), await live_connections(client)) == (["off"], 0)
    await server.stop()
    imported = {line.rpartition("|")[2].strip() for line in server.log.splitlines()}
    assert "turngate.mcp.inventory" in imported
    assert not {"mcp", "mcp_types", "httpx2"} & imported
