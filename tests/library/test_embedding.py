import asyncio
import logging
import signal
from dataclasses import dataclass
from typing import Annotated

import pytest

import turngate
from turngate import AppServer, Call, Params, RpcError, ToolCall, ToolError, about, exclusive
from turngate.providers.history import text_of
from turngate.testing import call, say


@dataclass
class Address:
    town: str


async def ship(call: ToolCall, to: Address, boxes: Annotated[int, about("How many.")] = 1) -> dict:
    """Send boxes."""
    if boxes > 9:
        raise ToolError("Too many.")
    return {"to": to.town, "thread": call.thread_id}


async def run(client, thread, text="go"):
    return [event async for event in client.turn(thread, text)][-1]["params"]["turn"]


@pytest.fixture
async def host(start_app, model):
    return await start_app(config=model.config())


def test_every_public_name_loads():
    assert all(getattr(turngate, name) for name in dir(turngate))
    assert not hasattr(turngate, "nothing")
    assert sorted(turngate.__all__) == dir(turngate)


async def test_two_servers_share_a_process_and_change_nothing_in_it(
    model, environ, tmp_path, workspace
):
    def process_state():
        handlers = [signal.getsignal(number) for number in signal.Signals]
        loggers = logging.root, logging.getLogger("turngate")
        return (
            handlers,
            [[*each.handlers] for each in loggers],
            asyncio.get_running_loop().get_task_factory(),
        )

    before = process_state()
    one, two = (AppServer(tmp_path / name, config=model.config(), environ=environ) for name in "ab")
    assert not (tmp_path / "a").exists()
    async with one, two, one.connect() as first, two.connect() as second:
        await run(first, await first.start_thread())
        assert (await second.call("thread/list"))["data"] == []
        assert process_state() == before


async def test_a_hosts_tool_has_a_schema_from_its_annotations(user, model):
    user.app.tool()(ship)
    model.reply(
        call("ship", to={"town": "Ulm"}), call("ship", to={"town": "Ulm"}, boxes=10), call("ship")
    )
    await user.turn(thread := await user.start_thread(), "go")
    spec = model.requests[0].body["tools"][-1]
    assert (spec["description"], spec["parameters"]["required"]) == ("Send boxes.", ["to"])
    assert spec["parameters"]["properties"]["to"]["properties"] == {"town": {"type": "string"}}
    done, refused, invalid = (text_of(each.content) for each in model.requests[1].history[-3:])
    assert (done, refused, "`to`" in invalid) == (
        f'{{"to":"Ulm","thread":"{thread}"}}',
        "Too many.",
        True,
    )
    assert [item["success"] for item in user.items("dynamicToolCall")] == [True, False, False]


async def test_a_tool_that_cannot_work_is_refused_when_it_is_registered(app):
    app.tool()(ship)
    with pytest.raises(ValueError, match="name of its own"):
        app.tool()(ship)
    with pytest.raises(TypeError, match="async def"):
        app.tool()(lambda call: None)
    with pytest.raises(ValueError, match="no tool is registered as sink"):
        await app.set_tools("any", ["sink"])


class Receipt:
    def __str__(self):
        return "euros=5"


async def forgets_the_call(x: int, y: int): ...


async def takes_anything(call: ToolCall, **names: int): ...


async def takes_a_lock(call: ToolCall, lock: asyncio.Lock): ...


@pytest.mark.parametrize(
    ("function", "advice"),
    [(forgets_the_call, "ToolCall"), (takes_anything, "ToolCall"), (takes_a_lock, "dataclasses")],
)
async def test_parameters_that_a_model_cannot_fill_are_refused_with_advice(app, function, advice):
    with pytest.raises(TypeError, match=advice):
        app.tool()(function)


async def test_a_tool_that_had_its_effect_has_not_failed_whatever_it_returns(user, model):
    @user.app.tool()
    async def pay(call: ToolCall) -> Receipt:
        return Receipt()

    model.reply(call("pay"))
    await user.turn(await user.start_thread(), "go")
    assert text_of(model.requests[1].history[-1].content) == "euros=5"
    assert user.items("dynamicToolCall")[0]["success"]


async def test_a_threads_tools_change_between_turns_and_stay_changed(start_agent, model):
    user = await start_agent()
    user.app.tool(default=False)(ship)
    thread, other = await user.start_thread(), await user.start_thread()
    await user.turn(thread, "one")
    await user.app.set_tools(thread, ["ship"])
    await user.turn(other, "two")
    await user.app.__aexit__()
    (user := await start_agent()).app.tool(default=False)(ship)
    await user.call("thread/resume", threadId=thread)
    await user.turn(thread, "three")
    assert ["ship" in request.tools for request in model.requests] == [False, False, True]


async def test_a_handler_that_waits_for_a_person_stalls_nothing_else(host, model):
    host.tool(approval=True)(ship)
    asked, cancelled = asyncio.Event(), asyncio.Event()

    async def wait_for_a_person(method, params):
        asked.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async with host.connect(on_request=wait_for_a_person) as client:
        held, other = await client.start_thread(), await client.start_thread()
        model.reply(call("ship", to={"town": "Ulm"}))
        waiting = asyncio.ensure_future(run(client, held))
        await asked.wait()
        assert (await run(client, other))["items"][0]["text"] == "ok"
        await client.call("turn/interrupt", {"threadId": held, "turnId": ""})
        assert (await waiting)["status"] == "interrupted"
        await cancelled.wait()


async def accept(method, params):
    return {"decision": "accept"}


async def crash(method, params):
    raise ValueError("boom")


@pytest.mark.logs_errors
@pytest.mark.parametrize(("handler", "runs"), [(accept, True), (crash, False), (None, False)])
async def test_a_tool_that_needs_approval_runs_only_with_it(host, model, handler, runs):
    host.tool(approval=True)(ship)
    model.reply(call("ship", to={"town": "Ulm"}))
    async with host.connect(on_request=handler) as client:
        assert (await run(client, await client.start_thread()))["status"] == "completed"
    assert ("Ulm" in text_of(model.requests[1].history[-1].content)) == runs


@pytest.mark.logs_errors
async def test_the_exception_of_a_tool_reaches_the_model_without_secrets(start_app, model, environ):
    environ["SHOP_TOKEN"] = "first-hush"
    app = await start_app(config=model.config())

    @app.tool()
    async def stock(call: ToolCall) -> str:
        """Count the stock."""
        raise OSError("first-hush is refused at pg://me:second-hush@db/shop?api_key=third-hush")

    model.reply(call("stock"))
    async with app.connect() as client:
        await run(client, await client.start_thread())
    read = text_of(model.requests[1].history[-1].content)
    assert ("is refused at" in read, "db/shop" in read, "hush" in read) == (True, True, False)


async def test_a_handler_that_calls_into_its_own_queue_gets_an_error(app):
    @app.method("test/again", scope=exclusive("config"))
    async def again(call: Call, params: Params):
        await client.call("config/read")

    async with app.connect() as client:
        with pytest.raises(RpcError, match="cannot wait"):
            await client.call("test/again")


async def test_a_job_outlives_its_client_and_shutdown_waits_for_it(app):
    release, jobs = asyncio.Event(), []

    @app.method("test/later", scope=exclusive("mine"))
    async def later(call: Call, params: Params):
        jobs.append(app.submit("later", exclusive("mine"), release.wait))

    async with app.connect() as client:
        await client.call("test/later")
    asyncio.get_running_loop().call_later(0.01, release.set)
    await app.__aexit__()
    assert jobs[0].result() is True
    with pytest.raises(RpcError, match="shutting down"):
        app.submit("too late", exclusive("mine"), release.wait)


@pytest.mark.looptime
async def test_a_periodic_worker_runs_with_the_server_and_ends_with_it(environ):
    app, runs = AppServer(environ=environ), []

    @app.every(60)
    async def tick():
        runs.append(asyncio.get_running_loop().time())

    async with app:
        await asyncio.sleep(130)
    await asyncio.sleep(600)
    assert [round(at - runs[0]) for at in runs] == [0, 60, 120]


async def test_a_backend_needs_no_sign_in_asks_for_approval_and_keeps_its_history(
    start_app, connect, model
):
    class Counter:
        async def run_turn(self, turn):
            turn.take_input()
            await turn.say(f"{len(turn.history)} {await turn.confirm('count')}")

    client = await connect(await start_app(backend=Counter()))
    assert not (await client.call("account/read"))["requiresOpenaiAuth"]
    assert [each["id"] for each in (await client.call("model/list"))["data"]] == ["host"]
    turn = await client.start_turn(thread := await client.start_thread(), "one")
    client.answer(await client.message("item/commandExecution/requestApproval"), decision="accept")
    assert (await client.turn_end(turn))["items"][0]["text"] == "1 True"
    assert (await client.turn(thread, "two", approvalPolicy="never"))["items"][0][
        "text"
    ] == "3 False"
    await client.call("thread/compact/start", threadId=thread)
    assert "does not offer" in (await client.notified("error"))["error"]["message"]


@pytest.mark.parametrize("store", [":memory:", "elsewhere"])
async def test_the_store_can_be_elsewhere(start_app, model, home, workspace, store):
    model.reply(say("kept"))
    async with (await start_app(config=model.config(), store=store)).connect() as client:
        await run(client, await client.start_thread())
        assert len((await client.call("thread/list"))["data"]) == 1
    assert list(home.rglob("*.sqlite")) == []
    assert len(list(workspace.rglob("*.sqlite"))) == (store != ":memory:")


async def test_mistakes_of_a_host_are_named_when_they_are_made(environ):
    app = AppServer(environ=environ)

    def blocking(call: Call, params: Params): ...

    async def unresolved(call: Call, params: "Nowhere"): ...  # noqa: F821

    for handler, advice in ((blocking, "async def"), (unresolved, "top of a module")):
        with pytest.raises(TypeError, match=advice):
            app.method("test/wrong")(handler)
    with pytest.raises(RuntimeError, match="enter the server first"):
        await app.connect().__aenter__()
