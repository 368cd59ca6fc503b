import asyncio

import pytest

from tests.support.client import DirectClient
from turngate import Limits
from turngate.testing import call, pause, say

APPROVAL = "item/commandExecution/requestApproval"
ASKING = {"approvalPolicy": "untrusted", "sandbox": "danger-full-access"}


def streamed(client):
    return "".join(params["delta"] for params in client.seen("item/agentMessage/delta"))


@pytest.mark.parametrize(
    "how",
    [{}, {"excludeTurns": True}, {"excludeTurns": True, "initialTurnsPage": {"itemsView": "full"}}],
)
async def test_a_client_that_joins_mid_stream_gets_no_gap_and_no_repeat(user, connect, model, how):
    thread, gates = await user.start_thread(), [asyncio.Event() for _ in range(30)]
    model.reply(*(step for n, gate in enumerate(gates) for step in (say(f"{n} "), pause(gate))))
    turn, joining = await user.start_turn(thread, "count"), []
    await user.notified("item/agentMessage/delta")
    for gate in gates:
        late = await connect(user.app)
        gate.set()  # so the next delta races with the resume
        joining.append((late, await late.call("thread/resume", threadId=thread, **how)))
        if gate is gates[-2]:
            break
    gates[-1].set()
    for late, resumed in joining:
        await late.turn_end(turn)
        turns = (resumed["initialTurnsPage"] or {"data": resumed["thread"]["turns"]})["data"]
        so_far = turns[-1]["items"][-1]["text"] if turns else ""
        assert so_far + streamed(late) == "".join(f"{n} " for n in range(30))
        assert len(late.seen("item/started")) == (0 if turns else 1)


async def test_pages_leave_an_open_item_to_the_events(user, connect, model):
    thread = await user.start_thread()
    model.reply(say("so far"), pause(asyncio.Event()))
    await user.start_turn(thread, "go")
    await user.notified("item/agentMessage/delta")
    page = await user.call("thread/items/list", threadId=thread)
    assert [entry["item"]["type"] for entry in page["data"]] == ["userMessage"]


async def test_an_approval_survives_a_reconnect_and_the_first_answer_wins(
    user, connect, model, workspace
):
    thread = await user.start_thread(**ASKING)
    model.reply(call("exec_command", cmd="echo x >> ran"))
    turn = await user.start_turn(thread, "go")
    asked = await user.message(APPROVAL)
    user.close()
    first, second, stranger = [await connect(user.app) for _ in range(3)]
    for client in (first, second):
        resumed = await client.call("thread/resume", threadId=thread)
        assert resumed["thread"]["status"]["activeFlags"] == ["waitingOnApproval"]
        assert resumed["thread"]["turns"][0]["items"][-1]["status"] == "inProgress"
        assert await client.message(APPROVAL) == asked
    stranger.answer(asked, decision="cancel")
    first.answer(asked, decision="accept")
    second.answer(asked, decision="decline")
    await second.notified("serverRequest/resolved", requestId=asked["id"])
    assert (await second.turn_end(turn))["status"] == "completed"
    assert (workspace / "ran").read_text() == "x\n"


async def test_a_held_approval_delays_no_other_thread_and_no_interrupt(user, model):
    held, other = await user.start_thread(**ASKING), await user.start_thread()
    model.reply(call("exec_command", cmd="touch ran"))
    turn = await user.start_turn(held, "go")
    await user.message(APPROVAL)
    assert (await user.turn(other, "hi"))["status"] == "completed"
    await user.call("turn/interrupt", threadId=held, turnId=turn)
    await user.turn_end(turn)
    assert len(user.seen("serverRequest/resolved")) == 1
    assert user.items("commandExecution")[0]["status"] == "declined"


async def test_a_slow_client_delays_nobody_and_catches_up_with_merged_deltas(user, connect, model):
    thread, slow = await user.start_thread(), await connect(user.app)
    await slow.call("thread/resume", threadId=thread)
    slow.connection.outbox.pause()
    model.reply(say(*(f'"{n}"\n' for n in range(500))))
    turn = await user.turn(thread, "go")
    slow.connection.outbox.resume()
    await slow.turn_end(turn["id"])
    assert streamed(slow) == streamed(user) == turn["items"][0]["text"]
    assert (
        len(slow.seen("item/agentMessage/delta")),
        len(user.seen("item/agentMessage/delta")),
    ) == (1, 500)


async def test_a_socket_client_past_its_backlog_is_dropped_and_can_resume(
    start_agent, connect, model
):
    user = await start_agent(limits=Limits(backlog_bytes=50_000))
    thread, slow = await user.start_thread(), await connect(user.app)
    await slow.call("thread/resume", threadId=thread)
    slow.connection.outbox.pause()
    model.reply(say(*["x" * 1000] * 60))
    await user.turn(thread, "go")
    assert slow.closed
    resumed = await (await connect(user.app)).call("thread/resume", threadId=thread)
    assert resumed["thread"]["turns"][0]["items"][-1]["text"] == "x" * 60_000


async def test_the_producer_waits_for_a_client_that_cannot_reconnect(
    user, schema, workspace, model
):
    pipe = DirectClient(schema, user.app)
    pipe.reconnects = False
    await pipe.initialize()
    thread = await pipe.start_thread(sandbox="danger-full-access")
    model.reply(
        call("exec_command", cmd="head -c 8000000 /dev/zero | tr '\\0' x", yield_time_ms=60_000)
    )
    turn, outbox = await pipe.start_turn(thread, "go"), pipe.connection.outbox
    outbox.pause()
    while outbox.backlog < 2**20:
        await user.call("thread/read", threadId=thread)
    for _ in range(200):
        await user.call("thread/read", threadId=thread)
    assert outbox.backlog < 2 * 2**20
    outbox.resume()
    await pipe.turn_end(turn)
    assert (
        sum(len(each["delta"]) for each in pipe.seen("item/commandExecution/outputDelta"))
        == 8_000_000
    )
