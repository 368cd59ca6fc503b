"""`Client.run`: a turn of its own for each call, with a typed result."""

import asyncio
import dataclasses
import datetime
import json
import uuid
from decimal import Decimal
from functools import partial
from typing import Any, Literal

import msgspec
import pydantic
import pytest

from tests.library.test_nodes import LINK
from turngate import Limits, RpcError, RunError, ToolCall, events
from turngate.agent.schema_errors import errors_in
from turngate.protocol.wire import now_ms
from turngate.providers.model import Usage
from turngate.providers.output_schemas import is_bounded
from turngate.server.app import services_of
from turngate.server.output import OutputType
from turngate.testing import call, pause, refuse, say, usage


@dataclasses.dataclass
class Triage:
    level: Literal["low", "high"]
    due: datetime.date | None = None


class TriageStruct(msgspec.Struct):
    level: Literal["low", "high"]
    due: datetime.date | None = None


class TriageModel(pydantic.BaseModel):
    level: Literal["low", "high"]
    due: datetime.date | None = None

    @pydantic.field_validator("due")
    @classmethod
    def is_ahead(cls, due):
        assert due.year > 2000
        return due


class Topic(pydantic.BaseModel):
    name: str
    parts: list["Topic"] = pydantic.Field(description="Its parts.")


class Chain(msgspec.Struct):
    next: "Chain | None" = None


@dataclasses.dataclass
class Positive:
    number: int

    def __post_init__(self):
        assert self.number > 0


class Refund(pydantic.BaseModel):
    euros: int
    ticket: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)


@pytest.fixture
async def app(start_app, model):
    return await start_app(config=model.config())


def echo(request):
    return [say(f"re: {request.texts('user')[-1]}")]


async def failure(running):
    with pytest.raises(RunError) as raised:
        await running
    return raised.value


async def until(client, thread, kind, running):
    """Start a run, and give its task once its thread has sent such an event."""
    with client.listen(thread) as heard:
        task = asyncio.ensure_future(running)
        await anext(each async for each in heard.typed() if isinstance(each, kind))
    return task


async def queued(client, thread):
    return (await client.call("thread/queue/list", {"threadId": thread}))["data"]


async def statuses(client, thread):
    page = await client.call("thread/turns/list", {"threadId": thread, "sortDirection": "asc"})
    return [turn.get("endReason", turn["status"]) for turn in page["data"]]


async def test_the_answer_has_the_type_that_was_asked_for(app, model):
    due = datetime.date(2030, 1, 2)
    async with app.connect() as client:
        thread = await client.start_thread()
        model.reply(say('{"level": "urgent", "due": null}'))  # which is sent back
        for kind in (Triage, TriageStruct, TriageModel):
            model.reply(say('{"level": "high", "due": "2030-01-02"}'))
            result = await client.run(thread, "Triage this.", output=kind)
            assert result.output == kind(level="high", due=due)
            sent = model.requests[-1].body["text"]["format"]["schema"]
            assert (sent["required"], sent["additionalProperties"]) == (["level", "due"], False)
        assert [*map(type, result.items)] == [events.UserMessage, events.AgentMessage]
        assert (result.usage.total_tokens, result.cost_usd) == (15, None)
        model.reply(say('{"output": [1, 2]}'))
        assert (await client.run(thread, "Count.", output=list[int])).output == [1, 2]
        assert (await client.run(thread, "Anything.")).output == "ok"
        model.reply(say('{"level": "high", "due": "1999-01-02"}'))
        assert (
            await failure(client.run(thread, "go", output=TriageModel))
        ).reason == "invalidOutput"
        with pytest.raises(TypeError, match="`output` cannot be checked"):
            await client.run(thread, "go", output=asyncio.Lock)
        with pytest.raises(TypeError, match="max_step'"):
            await client.run(thread, "go", max_step=3)


@pytest.mark.parametrize("kind", [Topic, Chain, list[Chain]])
def test_a_recursive_type_is_described_to_its_full_depth(kind):
    output = OutputType(kind)
    topic = {"name": "a", "parts": [{"name": "b", "parts": [{"name": "c", "parts": []}]}]}
    chain = {"next": {"next": {"next": None}}}
    answer = {Topic: topic, Chain: chain, list[Chain]: [chain]}[kind]
    text = json.dumps({"output": answer})
    assert output.parse(text)
    assert errors_in(text, output.schema) == []
    assert errors_in(text.replace("null", "{}").replace("[]", "[{}]"), output.schema)


async def test_anthropic_gets_in_words_what_its_schemas_would_force_to_be_empty(start_app, model):
    assert not any(is_bounded(OutputType(kind).schema) for kind in (Topic, Chain, dict, list[Any]))
    assert all(is_bounded(OutputType(kind).schema) for kind in (TriageModel, list[Triage | None]))
    async with (await start_app(config=model.config("anthropic"))).connect() as client:
        model.reply(say('{"output": {"tea": 2}}'))
        result = await client.run(await client.start_thread(), "Count.", output=dict[str, int])
    (request,) = model.requests
    assert (result.output, "format" in request.body.get("output_config", {})) == ({"tea": 2}, False)
    assert '"additionalProperties":{"type":"integer"}' in request.instructions


async def test_a_validator_that_raises_anything_or_a_deleted_thread_gives_a_run_error(app, model):
    async with app.connect() as client:
        thread = await client.start_thread()
        model.reply(say('{"number": 0}'))
        error = await failure(client.run(thread, "go", output=Positive))
        assert (error.reason, type(error.__cause__)) == ("invalidOutput", AssertionError)
        model.reply(say("Hm"), pause(asyncio.Event()))
        cut = await until(client, thread, events.AgentMessageDelta, client.run(thread, "a"))
        await client.call("thread/delete", {"threadId": thread})
        assert (await failure(cut)).reason == "removed"


async def test_a_misspelt_setting_is_logged_for_a_server_and_refused_for_a_thread(
    start_app, model, workspace, caplog
):
    app = await start_app(config=model.config() | {"aproval_policy": "untrusted"})
    assert caplog.messages == ["`config` has no setting aproval_policy"]
    async with app.connect() as client:
        await client.start_thread(cwd=workspace, config={"features": {"shell_tool": False}})
        for config in ({"features.shel_tool": False}, {"features": {"shel_tool": False}}):
            with pytest.raises(TypeError, match=r"no setting features\.shel_tool"):
                await client.start_thread(config=config)


@pytest.mark.parametrize("ephemeral", [False, True])
async def test_callers_on_one_thread_get_their_own_answers_and_a_key_runs_once(
    app, model, ephemeral
):
    model.respond = echo
    async with app.connect() as one, app.connect() as other:
        thread = await one.start_thread(ephemeral=ephemeral)
        results = await asyncio.gather(
            one.run(thread, "a", key="first"),
            other.run(thread, "b"),
            other.run(thread, "a", key="first"),
            one.run(thread, "c"),
        )
        assert [each.text for each in results] == ["re: a", "re: b", "re: a", "re: c"]
        assert results[0] == results[2] == await one.run(thread, "a", key="first")
        assert {each.usage.total_tokens for each in results} == {15}
        with pytest.raises(RpcError) as raised:
            await one.run(thread, "other words", key="first")
    assert (raised.value.reason, len(model.requests)) == ("keyReused", 3)


async def test_a_run_that_fails_raises_why_and_so_does_its_repeat(app, model):
    @app.tool()
    async def look(call: ToolCall, place: int) -> None: ...

    async with app.connect() as client:
        thread = await client.start_thread()
        model.reply(refuse(401, "Wrong key."))
        for _ in range(2):
            error = await failure(client.run(thread, "go", key="k"))
            assert (error.reason, "Wrong key." in str(error)) == ("failed", True)
        model.reply(call("look", place=0))
        assert (await client.run(thread, "go", max_steps=2)).text == "ok"
        model.respond = lambda _: [call("look", place=len(model.requests))]
        assert (await failure(client.run(thread, "go", max_steps=2))).reason == "maxSteps"
    assert len(model.requests) == 5


@pytest.mark.parametrize("ephemeral", [False, True])
async def test_a_timeout_or_a_stop_ends_one_run_and_holds_up_no_other(app, model, ephemeral):
    async with app.connect() as client:
        thread = await client.start_thread(ephemeral=ephemeral)
        model.reply(say("Hm"), pause(asyncio.Event()))
        stuck = await until(client, thread, events.AgentMessageDelta, client.run(thread, "a"))
        behind = await until(client, thread, events.QueueChanged, client.run(thread, "b"))
        late = await failure(client.run(thread, "never", timeout=0.01))
        assert (late.reason, late.turn_id, len(await queued(client, thread))) == (
            "timeout",
            None,
            1,
        )
        await client.call("turn/interrupt", {"threadId": thread, "turnId": ""})
        assert ((await failure(stuck)).reason, (await behind).text) == ("stopped", "ok")

        model.reply(say("Hm"), pause(asyncio.Event()))
        slow = client.run(thread, "c", key="slow")
        slow = await until(client, thread, events.AgentMessageDelta, slow)
        behind = await until(client, thread, events.QueueChanged, client.run(thread, "d"))
        assert (await failure(client.run(thread, "c", key="slow", timeout=0.01))).turn_id
        assert ((await failure(slow)).reason, (await behind).text) == ("timeout", "ok")


async def test_a_cancelled_caller_stops_its_run_unless_a_key_can_fetch_it(app, model, monkeypatch):
    async def cancel(kind, text, **options):
        task = await until(client, thread, kind, client.run(thread, text, **options))
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    async with app.connect() as client:
        thread = await client.start_thread()
        model.reply(say("Hm"), pause(asyncio.Event()))
        await cancel(events.AgentMessageDelta, "a")
        model.reply(say("Kept."), pause(go_on := asyncio.Event()))
        await cancel(events.AgentMessageDelta, "b", key="kept")
        await cancel(events.QueueChanged, "c")
        await cancel(events.QueueChanged, "d", key="late", timeout=600)
        monkeypatch.setattr("turngate.turns.lifecycle.now_ms", lambda: now_ms() + 599_800)
        model.respond = lambda _: [pause(asyncio.Event())]
        go_on.set()
        assert (await client.run(thread, "b", key="kept")).text == "Kept."
        assert (await failure(client.run(thread, "d", key="late"))).reason == "timeout"
        assert await statuses(client, thread) == ["stopped", "completed", "timeout"]


async def test_a_run_whose_turn_ends_within_the_grace_gets_its_result(start_app, model):
    app = await start_app(config=model.config(), limits=Limits(turn_grace_seconds=20))
    model.reply(say("In time."), pause(go_on := asyncio.Event()))
    async with app.connect() as client:
        thread = await client.start_thread(ephemeral=True)
        running = await until(client, thread, events.AgentMessageDelta, client.run(thread, "a"))
        behind = await until(client, thread, events.QueueChanged, client.run(thread, "b"))
        asyncio.get_running_loop().call_soon(go_on.set)
        await app.__aexit__()
        assert (await running).text == "In time."
        with pytest.raises(ConnectionError):
            await behind


async def test_a_run_declines_only_the_questions_of_its_own_turn(app, model):
    ran = []

    @app.tool(approval=True)
    async def pay(call: ToolCall, euros: int) -> None:
        ran.append(euros)

    for step in (call("pay", euros=1), say("Paid."), call("pay", euros=2), say("Refused.")):
        model.reply(step)
    async with app.connect() as client:
        thread = await client.start_thread()
        waits = client.run(thread, "a", wait_for_approval=True)
        waits = await until(client, thread, events.Asked, waits)
        declines = await until(client, thread, events.QueueChanged, client.run(thread, "b"))
        (asked,) = (await client.call("turngate/approval/list"))["data"]
        answer = {"id": asked["id"], "result": {"decision": "accept"}}
        await client.call("turngate/approval/answer", answer)
        assert ((await waits).text, (await declines).text, ran) == ("Paid.", "Refused.", [1])


@pytest.mark.parametrize("ephemeral", [False, True])
async def test_usage_and_cost_include_the_turns_sub_agents(start_app, model, ephemeral):
    config = model.config()
    price = {"input": 1_000_000, "output": 0}
    prices = {config["model_provider"]: {config["model"]: price}}
    app = await start_app(config=config | {"costs.prices": prices})

    @app.tool()
    async def ask(call: ToolCall) -> str:
        return await call.spawn("Look.")

    async with app.connect() as client:
        thread = await client.start_thread(ephemeral=ephemeral)
        for _ in range(2):
            model.reply(call("ask"), usage(input=1))
            model.reply(say("Found."), usage(input=20))
            model.reply(say("Done."), usage(input=300))
            result = await client.run(thread, "go")
            assert (result.usage.input_tokens, result.cost_usd) == (321, Decimal(321))


async def test_a_hosts_backend_gives_typed_answers_within_its_steps(start_app):
    class Backend:
        async def run_turn(self, turn):
            (given,) = turn.take_input()
            for _ in range(2):
                await turn.before_request()
                turn.responded(Usage(input_tokens=3, output_tokens=4), cost_usd=Decimal("0.5"))
            assert "level" in turn.output_schema["properties"]
            await turn.say(given.text)

    async with (await start_app(backend=Backend())).connect() as client:
        thread = await client.start_thread()
        result = await client.run(thread, '{"level": "low"}', output=Triage, max_steps=2)
        assert (result.output, result.usage.total_tokens, result.cost_usd) == (Triage("low"), 14, 1)
        assert (await failure(client.run(thread, "words", output=Triage))).reason == "invalidOutput"
        assert (await failure(client.run(thread, "{}", max_steps=1))).reason == "maxSteps"


async def test_a_key_its_steps_and_what_was_shown_for_approval_outlast_a_restart(start_app, model):
    ran = []

    async def refund(call: ToolCall, refund: Refund) -> None:
        ran.append(str(refund.ticket))

    async def boot():
        app = await start_app(config=model.config() | {"resume_turns": True}, program="tests")
        app.tool(approval=True)(refund)
        return app

    app = await boot()
    async with app.connect() as client:
        thread = await client.start_thread()
        first = await client.run(thread, "first", key="done")
        model.reply(call("refund", refund={"euros": 5}))
        cut = client.run(thread, "second", key="cut", max_steps=1, wait_for_approval=True)
        cut = await until(client, thread, events.Asked, cut)
        behind = client.run(thread, "third", key="queued")
        behind = await until(client, thread, events.QueueChanged, behind)
        await app.__aexit__()
        for task in (cut, behind):
            with pytest.raises(ConnectionError):
                await task
    async with (await boot()).connect() as client:
        (asked,) = (await client.call("turngate/approval/list"))["data"]
        shown = asked["params"]["command"]
        answer = {"id": asked["id"], "result": {"decision": "accept"}}
        await client.call("turngate/approval/answer", answer)
        assert (await failure(client.run(thread, "second", key="cut"))).reason == "maxSteps"
        assert (await client.run(thread, "third", key="queued")).text == "ok"
        assert await client.run(thread, "first", key="done") == first
    assert ([ticket in shown for ticket in ran], len(model.requests)) == ([True], 3)


@pytest.mark.parametrize("is_answered", [True, False])
async def test_a_run_that_waits_in_the_store_ends_at_its_timeout_and_runs_nothing(
    start_app, model, monkeypatch, is_answered
):
    ran = []

    async def pay(call: ToolCall) -> None:
        ran.append(call)

    async def boot():
        app = await start_app(config=model.config() | {"resume_turns": True}, program="tests")
        app.tool(approval=True)(pay)
        return app

    model.reply(call("pay"))
    async with (app := await boot()).connect() as client:
        thread = await client.start_thread()
        cut = client.run(thread, "go", key="k", timeout=600, wait_for_approval=True)
        cut = await until(client, thread, events.Asked, cut)
        await app.__aexit__()
        await asyncio.gather(cut, return_exceptions=True)
    monkeypatch.setattr("turngate.turns.lifecycle.now_ms", lambda: now_ms() + 601_000)
    app, ended = await boot(), asyncio.Event()

    @app.on(events.TurnCompleted)
    async def note(_) -> None:
        ended.set()

    async with app.connect() as client:
        (asked,) = (await client.call("turngate/approval/list"))["data"]
        if is_answered:
            answer = {"id": asked["id"], "result": {"decision": "accept"}}
            await client.call("turngate/approval/answer", answer)
        else:
            monkeypatch.setattr("turngate.store.checkpoints.now_ms", lambda: now_ms() + 601_000)
            services_of(app).recovery.start().wake()
            await ended.wait()
            assert (await client.call("turngate/approval/list"))["data"] == []
        assert ((await failure(client.run(thread, "go", key="k"))).reason, ran) == ("timeout", [])
        assert (await client.run(thread, "next")).text == "ok"


async def test_a_run_on_any_node_follows_its_thread(start_app, model, database, monkeypatch):
    async def noted(calls, function, thread):
        calls.append(thread)
        await function(thread)

    config = model.config() | {"resume_turns": True}
    options = {"store": database.url, "node_link": LINK, "program": "tests"}
    owner, other = [await start_app(config=config, **options) for _ in range(2)]
    async with owner.connect() as opener, other.connect() as client:
        thread = await opener.start_thread()
        assert (await client.run(thread, "relayed", timeout=600)).usage.total_tokens == 15
        model.reply(call("exec_command", cmd="touch x"))
        calls = []
        monkeypatch.setattr(client, "resume_thread", partial(noted, calls, client.resume_thread))
        declined = await client.run(thread, "asks", approval_policy="untrusted")
        assert (declined.items[1].status, calls) == ("declined", [])
        model.reply(say("Cut"), pause(asyncio.Event()))
        model.respond = echo
        cut = await until(client, thread, events.AgentMessageDelta, client.run(thread, "a"))
        behind = await until(client, thread, events.QueueChanged, client.run(thread, "b"))
        await owner.__aexit__()
        assert ((await cut).text, (await behind).text) == ("re: a", "re: b")
