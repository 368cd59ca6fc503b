import importlib
import inspect
import pkgutil

import pytest

from turngate import RpcError, ToolCall, events, protocol
from turngate.protocol.threads import ThreadResumeParams, ThreadStartParams
from turngate.protocol.turns import TurnStartParams
from turngate.protocol.wire import Notification, ServerRequest
from turngate.server.options import ResumeOptions, ThreadOptions, TurnOptions, on_wire
from turngate.testing import call, say, think


async def test_keywords_are_applied_in_either_spelling_and_an_unknown_one_raises(start_app, model):
    app = await start_app(config=model.config())
    async with app.connect() as client:

        async def policy(thread):
            return (await client.call("thread/resume", {"threadId": thread}))["approvalPolicy"]

        thread = await client.start_thread(approval_policy="untrusted")
        assert await policy(thread) == "untrusted"
        assert await policy(await client.start_thread(approvalPolicy="never")) == "never"
        _ = [each async for each in client.turn(thread, "go", approval_policy="never")]
        assert await policy(thread) == "never"
        await client.resume_thread(thread, approval_policy="on-request")
        assert await policy(thread) == "on-request"
        with pytest.raises(TypeError, match=r"'aproval_policy'.*approval_policy"):
            await client.start_thread(aproval_policy="untrusted")
        with pytest.raises(TypeError, match="twice"):
            await client.start_thread(approval_policy="untrusted", approvalPolicy="never")
        with pytest.raises(TypeError, match="'sandbox'"):
            await anext(client.stream(thread, "go", sandbox="read-only"))
        loose = {"type": "workspaceWrite", "exclude_slash_tmp": True}
        with pytest.raises(TypeError, match=r"'exclude_slash_tmp' in sandbox_policy.*excludeSlash"):
            await client.run(thread, "go", sandbox_policy=loose)
        switches = dict.fromkeys(["sandbox_approval", "rules", "mcp_elicitations"], True)
        await client.start_thread(approval_policy={"granular": switches})
        with pytest.raises(TypeError, match=r"'skills' in approval_policy\.granular"):
            await client.start_thread(approvalPolicy={"granular": switches | {"skills": True}})
        tool = {"name": "t", "inputSchema": {"any": "key"}, "deferLoading": False}
        await client.start_thread(dynamic_tools=[tool])
        with pytest.raises(TypeError, match="'descripton' in dynamic_tools"):
            await client.start_thread(dynamic_tools=[tool | {"descripton": ""}])
    assert len(model.requests) == 1


def test_every_declared_keyword_and_every_name_of_the_protocol_is_taken(schema):
    for options, params in [
        (ThreadOptions, ThreadStartParams),
        (ResumeOptions, ThreadResumeParams),
        (TurnOptions, TurnStartParams),
    ]:
        official = schema.definitions["v2"][params.__name__]["properties"]
        assert on_wire(dict.fromkeys(official), params).keys() == official.keys()
        assert len(on_wire(options.__annotations__, params)) == len(options.__annotations__)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_threads_are_found_by_their_metadata_after_a_restart(
    start_app, model, postgres, kind
):
    store = (await postgres.new_database()).url if kind == "postgres" else None
    labels = {"customer": 42, "plan": "'%\0é", "trial": True}
    app = await start_app(config=model.config(), store=store)
    async with app.connect() as client:
        mine = await client.start_thread(metadata=labels)
        other = await client.start_thread(metadata={"customer": "42"})
        fork = (await client.call("thread/fork", {"threadId": mine}))["thread"]["id"]
        with pytest.raises(RpcError, match="256"):
            await client.start_thread(metadata={"note": "x" * 257})
    await app.__aexit__()
    app = await start_app(config=model.config(), store=store)

    @app.tool()
    async def whose(call: ToolCall) -> object:
        return call.metadata["customer"]

    async with app.connect() as client:

        async def found(**metadata):
            return {each.id: each.metadata for each in await client.list_threads(metadata=metadata)}

        assert await found(customer=42) == await found(**labels) == {mine: labels, fork: labels}
        assert await found(customer="42") == {other: {"customer": "42"}}
        assert await found(customer=42, trial=False) == {}
        assert len(await client.list_threads(limit=2)) == 2
        model.reply(call("whose"))
        _ = [each async for each in client.turn(fork, "go")]
        assert model.requests[1].history[-1].content[0].text == "42"
        await client.call("thread/delete", {"threadId": fork})
    sql = "SELECT DISTINCT thread_id FROM metadata"
    left = await app._services.store.database.read(lambda db: db.fetch(sql))
    assert {row[0] for row in left} == {mine, other}


async def test_every_event_of_a_turn_has_a_class_that_matches_it_alone(start_app, model):
    app = await start_app(config=model.config())
    model.reply(think("Hm."), call("exec_command", cmd="echo hi; touch x"))
    model.reply(say("Do", "ne."))
    seen = []

    async def accept(method, params):
        return {"decision": "accept"}

    async with app.connect(on_request=accept) as client:
        thread = await client.start_thread(
            sandbox="danger-full-access", approval_policy="untrusted"
        )
        async for event in client.stream(thread, "go"):
            match event:
                case events.TurnStarted():
                    seen.append("started")
                case events.Asked(request=events.CommandApproval(command=command)):
                    seen.append("touch x" in command)
                case events.ItemCompleted(item=events.CommandExecution(exit_code=code)):
                    seen.append(code)
                case events.AgentMessageDelta(delta=text):
                    seen.append(text)
                case events.TurnCompleted(turn=events.TurnView(items=[last])):
                    seen.append(last.text)
                case events.OtherEvent():
                    seen.append(event)
    assert seen == ["started", True, 0, "Do", "ne.", "Done."]
    classes = events.NOTIFICATIONS.values()
    assert [a for a in classes for b in classes if a is not b and issubclass(a, b)] == []


async def test_a_listener_hears_the_turns_of_the_threads_that_its_client_opened(start_app, model):
    app = await start_app(config=model.config())
    async with app.connect() as worker, app.connect() as watcher:
        unseen, followed = await worker.start_thread(), await worker.start_thread()
        with watcher.listen() as heard:
            await watcher.resume_thread(followed)
            for thread in (unseen, followed):
                _ = [each async for each in worker.turn(thread, "go")]
            watcher.close()
            ended = [each async for each in heard.typed() if type(each) is events.TurnCompleted]
    assert [each.thread_id for each in ended] == [followed]


def test_every_item_and_every_event_of_a_thread_is_exported():
    lacking = set()
    for module in pkgutil.iter_modules(protocol.__path__, "turngate.protocol."):
        for name, each in inspect.getmembers(importlib.import_module(module.name), inspect.isclass):
            is_sent = issubclass(each, Notification | ServerRequest) and hasattr(each, "method")
            is_event = is_sent and "thread_id" in each.__struct_fields__
            is_item = issubclass(each, events.Item) and each.__struct_config__.tag
            if (is_event or is_item) and name not in events.__all__:
                lacking.add(name)
    assert lacking == {"McpLoginCompleted", "Moved"}  # these go to one connection, not a thread
