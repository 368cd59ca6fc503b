import asyncio
import signal

from tests.support.programs import require
from turngate.testing import pause, say


async def slow_turn(start_server, model, gate, *flags):
    model.reply(say("so far"), pause(gate))
    server = await start_server("ws", "--base-url", model.url, *flags)
    client = await server.connect()
    turn = await client.start_turn(await client.start_thread(), "hi")
    await client.notified("item/agentMessage/delta")
    return server, asyncio.ensure_future(client.turn_end(turn))


async def signal_and_see_draining(server, number):
    server.process.send_signal(number)
    while await server.status("/readyz") != 503:
        continue


async def test_a_turn_finishes_in_the_grace_period_through_two_hangups(start_server, model):
    server, ending = await slow_turn(start_server, model, gate := asyncio.Event())
    await signal_and_see_draining(server, signal.SIGHUP)
    await signal_and_see_draining(server, signal.SIGHUP)
    assert await server.status("/healthz") == 200
    gate.set()
    assert ((await ending)["status"], await server.exited()) == ("completed", 0)


async def test_a_second_signal_skips_the_grace_period(start_server, model):
    server, ending = await slow_turn(start_server, model, asyncio.Event())
    await signal_and_see_draining(server, signal.SIGTERM)
    assert await asyncio.wait_for(server.stop(signal.SIGINT), 10) == 0
    assert (await ending)["status"] == "interrupted"


async def test_the_grace_period_is_as_long_as_asked(start_server, model):
    server, ending = await slow_turn(start_server, model, asyncio.Event(), "--shutdown-grace", "0")
    assert await asyncio.wait_for(server.stop(signal.SIGINT), 10) == 0
    assert (await ending)["status"] == "interrupted"


async def test_a_sandboxed_command_cannot_read_the_token(start_server, workspace):
    require("bwrap")
    (workspace / "token").write_text("private")
    (workspace / "notes").write_text("public")
    server = await start_server("ws", "--ws-auth", "capability-token", "--ws-token-file", "token")
    client = await server.connect({"Authorization": "Bearer private"})
    ran = await client.call(
        "command/exec", command=["cat", "token", "notes"], sandboxPolicy={"type": "readOnly"}
    )
    assert ran["stdout"] == "public"
