"""The gate, the queues and a disconnect, as a client and a host's handlers meet them."""

import asyncio
from collections import defaultdict

import pytest
from openai_codex.errors import is_retryable_error, map_jsonrpc_error

from turngate import Call, Limits, Params, RpcError, exclusive, shared
from turngate.methods.request import Request

SCOPES = {
    "global": lambda params: exclusive("global", params.key),
    "read": lambda params: shared("global", params.key),
    "thread": lambda params: exclusive("thread", params.key),
    "path": lambda params: exclusive("path", params.key),
    "command": lambda params: exclusive("command", params.key, per_connection=True),
    "process": lambda params: exclusive("process", params.key, per_connection=True),
    "watch": lambda params: exclusive("watch", params.key, per_connection=True),
    "search": lambda params: exclusive("search", params.key),
    "login": lambda params: exclusive("login", params.key),
    "none": None,
}


class Step(Params):
    name: str
    key: str = "k"
    detach: bool = False


class Held:
    def __init__(self, name, released):
        self.close = lambda: released.append(name)


class Stage:
    """A method for each scope. A handler waits for its cue, then acquires something."""

    def __init__(self, app):
        self.app, self.started, self.released = app, [], []
        self.cues = defaultdict(asyncio.get_running_loop().create_future)
        for name, scope in SCOPES.items():
            app._services.registry.method(f"test/{name}", scope=scope)(self.handle)

    async def handle(self, call: Request, params: Step):
        self.started.append(params.name)
        if params.detach:
            call.detach()
        result = await self.cues[params.name]
        call.connection.resources.add(params.name, Held(params.name, self.released))
        return result

    async def finish(self, *names):
        """Lets these handlers end. Returns all that have started, once nothing more can."""
        for name in names:
            self.cues[name].set_result({})
        for _ in range(12):
            await asyncio.sleep(0)
        return "".join(self.started)


@pytest.fixture
async def stage(start_app):
    stage = Stage(await start_app(limits=Limits(pending_requests=16, reply_bytes=1000)))
    yield stage
    for connection in list(stage.app._services.hub.connections):
        connection.close()
    await stage.app._services.hub.tasks.stop()


@pytest.fixture
async def one(stage, connect):
    return await connect(stage.app)


@pytest.fixture
async def other(stage, connect):
    return await connect(stage.app)


@pytest.mark.parametrize("scope", ["none", "thread"])
async def test_draining_waits_for_what_runs_and_a_closed_gate_starts_nothing(stage, one, scope):
    running = one.request(f"test/{scope}", name="a")
    one.connection.gate.close()
    drain = asyncio.ensure_future(one.connection.gate.drain())
    late = one.request(f"test/{scope}", name="b", key="free")
    assert (await stage.finish(), drain.done()) == ("a", False)
    assert await stage.finish("a") == "a"
    await drain
    assert (one.connection.gate.running, (await running)["result"], late.done()) == (0, {}, False)


async def test_a_queued_request_counts_in_the_gauge_and_not_in_the_gate(stage, one):
    for name in "abc":
        one.request("test/thread", name=name)
    assert (one.connection.gate.running, stage.app._services.scheduler.queued) == (1, 2)
    assert await stage.finish("c", "b", "a") == "abc"
    assert (one.connection.gate.running, stage.app._services.scheduler.keys) == (0, [])


@pytest.mark.parametrize("scope", [name for name in SCOPES if name not in ("read", "none")])
async def test_one_key_runs_alone_in_order_and_holds_up_no_other(stage, one, other, scope):
    one.request(f"test/{scope}", name="a")
    one.request(f"test/{scope}", name="b")
    one.request(f"test/{scope}", name="x", key="another")
    other.request(f"test/{scope}", name="c")
    apart = scope in ("command", "process", "watch")
    assert await stage.finish() == ("axc" if apart else "ax")
    assert await stage.finish("a") == ("axcb" if apart else "axb")
    assert await stage.finish("b") == ("axcb" if apart else "axbc")


async def test_the_same_name_in_different_scopes_is_a_different_key(stage, one):
    for scope in SCOPES.keys() - {"read"}:
        one.request(f"test/{scope}", name="a")
    assert await stage.finish() == "a" * 9


async def test_reads_run_together_but_never_overtake_a_write(stage, one):
    one.request("test/read", name="a")
    await stage.finish()
    for scope, name in [("read", "b"), ("global", "W"), ("read", "c"), ("read", "d")]:
        one.request(f"test/{scope}", name=name)
    assert await stage.finish("a") == "ab"
    assert await stage.finish("b") == "abW"
    assert await stage.finish("W") == "abWcd"


async def test_a_closed_connections_request_leaves_the_queue_at_the_close(stage, one, other):
    other.request("test/read", name="a")
    one.request("test/global", name="W")
    other.request("test/read", name="b")
    one.close()
    assert stage.app._services.scheduler.queued == 0
    assert await stage.finish() == "ab"


async def test_no_disconnect_skips_a_background_job(stage, one):
    async def work():
        return await stage.finish()

    one.request("test/thread", name="a")
    services = stage.app._services
    job = asyncio.ensure_future(
        services.scheduler.run("job", exclusive("thread", "k"), work, services.background)
    )
    await stage.finish()
    one.close()
    assert services.scheduler.queued == 1
    await stage.finish("a")
    assert await job == "a"


@pytest.mark.logs_errors
async def test_a_failed_or_cancelled_handler_replies_once_and_frees_its_place(stage, one):
    replies = [one.request("test/thread", name=name) for name in "abcde"]
    stage.cues["a"].set_exception(ValueError("broken"))
    stage.cues["b"].set_exception(RpcError("no", "refused"))
    stage.cues["c"].cancel()
    stage.cues["d"].set_result(object())
    await stage.finish("e")
    *failed, last = await asyncio.gather(*replies)
    reasons = [reply["error"]["data"]["reason"] for reply in failed]
    assert reasons == ["internalError", "refused", "cancelled", "internalError"]
    assert (last["result"], stage.app._services.scheduler.keys) == ({}, [])


async def test_a_detached_handler_frees_its_places_and_belongs_to_its_connection(stage, one):
    first = one.request("test/command", name="a", detach=True)
    one.request("test/command", name="b", detach=True)
    assert (await stage.finish(), one.connection.gate.running) == ("ab", 0)
    await stage.finish("a")
    assert (await first)["result"] == {}
    one.close()
    await stage.finish()
    assert (stage.cues["b"].cancelled(), stage.app._services.hub.tasks.names()) == (True, [])


async def test_past_the_queue_limit_the_error_is_one_that_the_sdk_retries(stage, one, other):
    replies = [one.request("test/thread", name="a") for _ in range(16)]
    error = await one.error("test/thread", name="a")
    assert error["code"] == -32001
    assert is_retryable_error(map_jsonrpc_error(**error))
    replies.append(other.request("test/thread", name="a"))
    await stage.finish("a")
    assert [reply["result"] for reply in await asyncio.gather(*replies)] == [{}] * 17
    assert await one.call("test/thread", name="a") == {}


async def test_a_handler_that_waits_on_its_own_key_gets_an_error(stage, one):
    @stage.app.method("test/again", scope=exclusive("k"))
    async def again(call: Call, params: Params):
        services = stage.app._services
        await services.scheduler.run("inner", shared("k"), stage.finish, services.background)

    assert (await one.error("test/again"))["data"]["reason"] == "deadlock"


async def test_a_handler_that_never_waits_needs_no_task_but_keeps_its_place(stage, one):
    @stage.app._services.registry.method("test/plain", scope=SCOPES["thread"])
    def plain(call: Request, params: Step):
        stage.started.append(params.name)
        call.after_reply(lambda: stage.started.append("."))
        if params.name == "x":
            raise RpcError("no", "refused")

    replies = [one.request("test/plain", name=name) for name in "ax"]
    assert (stage.started, one.connection.tasks.names()) == (["a", ".", "x"], [])
    replies += [one.request("test/thread", name="b"), one.request("test/plain", name="c")]
    assert await stage.finish() == "a.xb"
    assert await stage.finish("b") == "a.xbc."
    answered = ["result" in reply for reply in await asyncio.gather(*replies)]
    assert answered == [True, False, True, True]
    assert (one.connection.pending_requests, one.connection.pending_bytes) == (0, 0)


async def test_a_reply_too_large_is_an_error_that_names_the_paging_methods(stage, one):
    stage.cues["a"].set_result({"text": "x" * 1000})
    error = await one.error("test/none", name="a")
    assert error["data"]["reason"] == "replyTooLarge"
    assert "thread/turns/list" in error["message"]


async def test_a_disconnect_releases_holdings_only_after_running_handlers_end(stage, one):
    one.request("test/none", name="a")
    one.request("test/none", name="b")
    await stage.finish("a")
    one.close()
    await stage.finish()
    assert stage.released == []
    await stage.finish("b")
    assert stage.released == ["a", "b"]


@pytest.mark.looptime
async def test_a_stuck_handler_is_named_after_30_s_and_its_late_holding_released(
    stage, one, other, caplog
):
    one.request("test/none", name="a")
    one.request("test/thread", name="b")
    await stage.finish("a")
    one.close()
    heard = len(one.messages)
    await asyncio.sleep(29)
    assert await other.call("test/none", name="a") == {}
    assert (stage.released, caplog.messages) == ([], [])
    await asyncio.sleep(2)
    assert stage.released == ["a"]
    assert caplog.messages[0].endswith(": test/thread")
    await stage.finish("b")
    assert (stage.released, len(one.messages)) == (["a", "b"], heard)
