"""Any part of the server can open a thread and run its turns, by the route that clients take."""

import asyncio
import json

import pytest

from tests.support.events import outline, texts
from turngate import ToolCall
from turngate.protocol.items import TextInput
from turngate.protocol.threads import ThreadStartParams
from turngate.protocol.turns import TurnStartParams, TurnSteerParams
from turngate.testing import call, pause, say


class Follower:
    """A subscriber that is no connection. It accepts whatever it is asked."""

    def __init__(self):
        self.messages = []

    def deliver(self, method, frame):
        self.messages.append(json.loads(frame))

    def deliver_deltas(self, deltas):
        self.messages += map(json.loads, deltas.frames)

    def ask(self, request):
        self.messages.append(json.loads(request.frame))
        request.settle(b'{"decision": "accept"}')

    async def keep_pace(self): ...

    def subscribed(self, thread_id, unsubscribe): ...

    def unsubscribed(self, thread_id): ...


@pytest.fixture
async def services(start_app, model):
    return (await start_app(config=model.config()))._services


def prompt(thread, text):
    return TurnStartParams(thread_id=thread.id, input=[TextInput(text)])


async def test_a_turn_is_started_steered_and_ended_with_no_connection(services, model):
    model.reply(say("half"), pause(asyncio.Event()))
    model.reply(pause(asyncio.Event()))
    thread, *_ = await services.opener.start(ThreadStartParams())
    turn = await services.turns.start(prompt(thread, "one"))
    await model.request(0)
    more = TurnSteerParams(thread_id=thread.id, expected_turn_id=turn.id, input=[TextInput("two")])
    assert await services.turns.steer(more) is turn
    assert (await model.request(1)).texts("user")[-2:] == ["one", "two"]
    await services.turns.interrupt(thread.id, turn.id)
    await turn.ended()
    assert (turn.record.status, thread.turn) == ("interrupted", None)
    assert services.hub.connections == set()


async def test_prompts_that_come_together_take_the_threads_queue(services, model):
    model.respond = lambda _: pause(asyncio.Event())
    thread, *_ = await services.opener.start(ThreadStartParams())
    starts = [services.turns.start(prompt(thread, text)) for text in "abc"]
    (turn,) = set(await asyncio.gather(*starts))
    await thread.stop_turn()
    snapshot = await (await services.threads.reader(thread.id)).snapshot()
    said = [json.loads(bytes(item))["content"][0]["text"] for item in snapshot[0].items]
    assert (said, turn.record.status) == (["a", "b", "c"], "interrupted")


async def test_a_turn_is_the_same_by_the_core_and_by_the_wire(user, model):
    model.respond = lambda request: (
        say("done") if request.outputs else call("exec_command", cmd="touch made")
    )
    settings = {"approvalPolicy": "untrusted", "sandbox": "danger-full-access"}
    by_wire = await user.start_thread(**settings)
    await user.notified("thread/started")
    since = len(user.messages)
    turn_id = await user.start_turn(by_wire, "go")
    user.answer(await user.message("item/commandExecution/requestApproval"), decision="accept")
    await user.turn_end(turn_id)
    heard = outline(user.messages[since:])

    services, follower = user.app._services, Follower()
    params = ThreadStartParams(approval_policy="untrusted", sandbox="danger-full-access")
    thread, *_ = await services.opener.start(params, subscriber=follower)
    await (await services.turns.start(prompt(thread, "go"))).ended()

    for_every_client = ("S:", "thread/readState/", "reply")
    assert outline(follower.messages) == [e for e in heard if not e.startswith(for_every_client)]
    assert model.requests[0].body["tools"] == model.requests[2].body["tools"]
    reads = [
        user.call("thread/read", threadId=id, includeTurns=True) for id in (by_wire, thread.id)
    ]
    assert [texts((await each)["thread"]["turns"]) for each in reads] == [[["go", "done"]]] * 2


async def test_a_turn_loads_the_configuration_once(user, model, monkeypatch):
    thread, loader = await user.start_thread(), user.app._services.config
    await user.turn(thread, "first, while the workers start")
    loads, load = [], loader.load
    monkeypatch.setattr(loader, "load", lambda *given: loads.append(given) or load(*given))
    model.reply(call("update_plan", plan=[]))
    await user.turn(thread, "go")
    assert len([each for each in loads if len(each) == 2]) == 1


async def test_a_tool_runs_a_turn_in_a_thread_of_its_own(user, model):
    services = user.app._services

    @user.app.tool()
    async def delegate(call: ToolCall) -> str:
        """Have another thread answer."""
        thread, *_ = await services.opener.start(ThreadStartParams())
        turn = await services.turns.start(prompt(thread, "inner"))
        await turn.ended()
        return turn.last_message.item.text

    model.reply(call("delegate"))
    model.reply(say("from within"))
    await user.turn(await user.start_thread(), "outer")
    assert "from within" in str(model.requests[2].history[-1])
