"""Isolation between connections, through real sockets."""

import asyncio
import base64
import threading
import tomllib

import psutil

from turngate import Call, Limits, Params, exclusive
from turngate.testing import pause, say

OUTPUT = "command/exec/outputDelta"


class Keyed(Params):
    key: str


def output(params):
    return base64.b64decode(params["deltaBase64"]).decode()


async def start_shell(client):
    streaming = {"processId": "same", "streamStdin": True, "streamStdoutStderr": True}
    reply = client.request("command/exec", command=["sh", "-c", "echo $$; exec cat"], **streaming)
    return reply, psutil.Process(int(output(await client.notified(OUTPUT))))


async def test_two_connections_use_the_same_ids_without_meeting(serve, workspace):
    server = await serve()
    one, two = await server.connect(), await server.connect()
    (first, _), (second, _) = await start_shell(one), await start_shell(two)
    for client, name in ((one, "a"), (two, "b")):
        (workspace / name).mkdir()
        await client.call("fs/watch", watchId="same", path=str(workspace / name))
    await one.call("command/exec/terminate", processId="same")
    await one.call("fs/unwatch", watchId="same")
    assert (await first)["result"]["exitCode"] != 0
    await two.call("command/exec/write", processId="same", closeStdin=True)
    assert (await second)["result"]["exitCode"] == 0
    (workspace / "a" / "new").touch()
    (workspace / "b" / "new").touch()
    assert (await two.notified("fs/changed"))["changedPaths"] == [str(workspace / "b" / "new")]
    assert one.seen("fs/changed") == []


async def test_a_client_that_vanishes_leaves_no_write_no_process_and_no_watch(
    serve, home, workspace
):
    server, release = await serve(), asyncio.Event()

    @server.app.method("test/hold", scope=exclusive("config"))
    async def hold(call: Call, params: Params):
        await release.wait()

    stays, doomed = await server.connect(), await server.connect()
    _, process = await start_shell(doomed)
    await doomed.call("fs/watch", watchId="w", path=str(workspace))
    stays.request("test/hold")
    await stays.call("thread/loaded/list")
    for value in range(50):
        doomed.request(
            "config/value/write",
            keyPath="model_context_window",
            value=value + 1,
            mergeStrategy="replace",
        )
    gauges = (await doomed.call("server/diagnostics"))["gauges"]
    assert {"name": "app.requests.queued", "value": 50} in gauges
    doomed.socket._response.connection.transport.abort()
    await asyncio.to_thread(process.wait, 10)
    assert (server.app._services.scheduler.queued, list(server.app._services.watcher.paths)) == (
        0,
        [],
    )
    release.set()
    await stays.call("config/read")
    assert "model_context_window" not in tomllib.loads((home / "config.toml").read_text())


async def test_stuck_handlers_delay_only_their_own_key_and_are_named(serve, model, caplog):
    server = await serve(limits=Limits(drain_seconds=0.05))

    @server.app.method("test/stuck", scope=lambda params: exclusive("test", params.key))
    async def stuck(call: Call, params: Keyed):
        if params.key != "free":
            await asyncio.Event().wait()

    client = await server.connect()
    thread = await client.start_thread()
    model.reply(pause(asyncio.Event()))
    turn = await client.start_turn(thread, "go")
    waiting = [client.request("test/stuck", key=str(n % 7)) for n in range(10)]
    await client.call("test/stuck", key="free")
    await client.call("config/read")
    await client.call("thread/list")
    await client.call("turn/interrupt", threadId=thread, turnId=turn)
    assert not any(reply.done() for reply in waiting)
    client.close()
    while "test/stuck" not in caplog.text:  # noqa: ASYNC110
        await asyncio.sleep(0.01)


async def test_an_exhausted_default_pool_stalls_no_read_and_no_interrupt(user, model):
    thread, release = await user.start_thread(), threading.Event()
    model.reply(pause(asyncio.Event()))
    turn = await user.start_turn(thread, "go")
    await model.request(0)
    blocked = asyncio.gather(*(asyncio.to_thread(release.wait) for _ in range(64)))
    try:
        await user.call("thread/read", threadId=thread, includeTurns=True)
        await user.call("turn/interrupt", threadId=thread, turnId=turn)
        assert (await user.turn_end(turn))["status"] == "interrupted"
    finally:
        release.set()
        await blocked


async def test_a_reader_that_stalls_through_100000_deltas_gets_the_whole_text(start_server, model):
    server = await start_server("ws")
    fast = await server.connect(optOutNotificationMethods=["item/agentMessage/delta"])
    thread, slow = await fast.start_thread(), await server.connect()
    await slow.call("thread/resume", threadId=thread)
    slow.reading.clear()
    model.reply(*(say(*(f"{block}.{n} " for n in range(1000))) for block in range(100)))
    turn = await fast.turn(thread, "go")
    slow.reading.set()
    await slow.turn_end(turn["id"])
    deltas = [each["delta"] for each in slow.seen("item/agentMessage/delta")]
    assert ("".join(deltas) == turn["items"][0]["text"], len(deltas) < 100_000) == (True, True)


async def test_a_client_that_reconnects_in_mid_message_goes_on_from_its_cursor(serve, model):
    server, go = await serve(), asyncio.Event()
    thread = await (client := await server.connect()).start_thread()
    model.reply(say("first "), pause(go), say("second"))
    turn = await client.start_turn(thread, "go")
    await client.notified("item/agentMessage/delta")
    anchor = {"type": "item", "itemId": client.items("userMessage")[0]["id"]}
    client.close()
    client = await server.connect()
    go.set()
    await client.notified("thread/status/changed", status={"type": "idle"})
    missed = await client.call("thread/items/list", threadId=thread, turnId=turn, cursor=anchor)
    assert [entry["item"]["text"] for entry in missed["data"]] == ["first second"]


async def test_large_replies_wait_for_the_client_instead_of_dropping_it(serve, workspace):
    (big := workspace / "big").write_bytes(bytes(2_000_000))
    client = await (await serve(limits=Limits(backlog_bytes=4_000_000))).connect()
    replies = await asyncio.gather(
        *(client.request("fs/readFile", path=str(big)) for _ in range(12))
    )
    assert {len(reply["result"]["dataBase64"]) for reply in replies} == {2_666_668}


async def test_memory_falls_while_a_client_only_watches_large_threads(start_server, model):
    server = await start_server("stdio", "-c", "thread_unload_delay_secs=3600")
    client, process = await server.connect(), psutil.Process(server.pid)
    await client.turn(await client.start_thread(), "warm up")
    level, threads = process.memory_info().rss, [await client.start_thread() for _ in range(200)]
    note = {"type": "message", "role": "user", "content": "x" * 100_000}
    for thread in threads:
        await client.call("thread/inject_items", threadId=thread, items=[note] * 3)
    assert process.memory_info().rss > level + 20e6
    at_once = {"thread_unload_delay_secs": 0}
    for thread in threads:  # only now do they count as idle, however long the above took
        await client.call("thread/unsubscribe", threadId=thread)
        await client.call("thread/resume", threadId=thread, config=at_once, excludeTurns=True)
    async with asyncio.timeout(30):
        while process.memory_info().rss > level + 12e6:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    assert not [each for each in client.messages if each.get("method") == "thread/closed"]
    assert (await client.turn(threads[0], "still there?"))["status"] == "completed"
