"""Nodes in this process, so that a test can hold a handler or a client still."""

import asyncio
import gc
import os

import pytest

from tests.support.events import assert_well_formed
from tests.support.programs import require
from turngate import Call, Limits, Params, exclusive
from turngate.cluster.connection import NodeConnection
from turngate.cluster.relay import Relay
from turngate.cluster.role import RELAY
from turngate.cluster.subscription import RemoteSubscription
from turngate.store.pool import CONNECTIONS
from turngate.testing import pause, say


class Note(Params):
    subject: str
    text: str


@pytest.fixture
async def pair(database, serve, model):
    async def start(limits=None):
        options = {"store": database.url, "config": model.config()}
        return await serve(**options), await serve(**options, limits=limits)

    return start


def add_notes(node, log, go):
    @node.app.method("acme/note", scope=lambda note: exclusive("thread", note.subject))
    async def write(call: Call, note: Note) -> str:
        if note.text == "slow":
            call.detach()
        log.append(note.text)
        if note.text in ("held", "slow"):
            await go.wait()
            log.append("went on")
        return node.url


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


@pytest.fixture
async def notes(pair, connect):
    (owner, entry), log, go = await pair(), [], asyncio.Event()
    for node in (owner, entry):
        add_notes(node, log, go)
    return owner, entry, await (await connect(owner.app)).start_thread(), log, go


async def test_a_hosts_method_runs_on_the_owner_and_a_detached_one_frees_both_queues(
    notes, connect
):
    owner, entry, thread, log, go = notes
    client = await connect(entry.app)
    slow = client.request("acme/note", subject=thread, text="slow")
    assert await client.call("acme/note", subject=thread, text="quick") == owner.url
    assert (log, slow.done()) == (["slow", "quick"], False)
    go.set()
    assert (await slow)["result"] == owner.url


async def test_a_client_that_leaves_has_its_waiting_requests_dropped_on_both_nodes(notes, connect):
    owner, entry, thread, log, go = notes
    first, second = await connect(entry.app), await connect(entry.app)
    first.request("acme/note", subject=thread, text="held")
    first.request("acme/note", subject=thread, text="waits at the entry")
    second.request("acme/note", subject=thread, text="waits at the owner")
    await until(lambda: log)
    first.close()
    await until(lambda: owner.app._services.scheduler.queued)
    second.close()
    await until(lambda: not owner.app._services.scheduler.queued)
    go.set()
    await (await connect(entry.app)).call("acme/note", subject=thread, text="last")
    assert log == ["held", "went on", "last"]


async def test_a_link_closes_when_idle_unless_it_carries_a_subscription(
    notes, connect, monkeypatch
):
    owner, entry, thread, *_ = notes
    monkeypatch.setattr("turngate.cluster.connection.IDLE_SECONDS", 0.05)
    watcher, visitor = await connect(entry.app), await connect(entry.app)
    await watcher.call("thread/resume", threadId=thread)
    await visitor.call("thread/read", threadId=thread)
    await until(
        lambda: sum(each.role is RELAY for each in owner.app._services.hub.connections) == 1
    )
    turn = await visitor.start_turn(thread, "go")
    assert (await watcher.turn_end(turn))["status"] == "completed"


async def test_a_slow_client_gets_merged_text_delays_nobody_and_is_bounded(pair, connect, model):
    owner, entry = await pair(Limits(backlog_bytes=600_000))
    thread = await (await connect(owner.app)).start_thread()
    slow, quick = await connect(entry.app), await connect(entry.app)
    for client in (slow, quick):
        await client.call("thread/resume", threadId=thread)
    slow.connection.outbox.pause()
    model.reply(say(*["word "] * 5000))
    turn = (await quick.turn(thread, "go"))["id"]
    await until(lambda: not Relay.of(slow.connection).subscriptions[thread].active)
    slow.connection.outbox.resume()
    await slow.turn_end(turn)
    assert_well_formed(slow.messages)
    assert len(slow.seen("item/agentMessage/delta")) < 2500
    slow.connection.outbox.pause()
    model.reply(say(*["x" * 1000] * 400))
    await quick.turn(thread, "more")
    await until(lambda: slow.closed)


async def test_a_broken_link_does_not_end_a_turn_that_goes_on(pair, connect, model):
    (owner, entry), go = await pair(), asyncio.Event()
    thread, client = await (await connect(owner.app)).start_thread(), await connect(entry.app)
    await client.call("thread/resume", threadId=thread)
    model.reply(say("one "), pause(go), say("two"))
    turn = await client.start_turn(thread, "go")
    await client.notified("item/agentMessage/delta")
    (link,) = [each for each in owner.app._services.hub.connections if each.role is RELAY]
    link.outbox.sink.transport.abort()
    await client.notified("warning", threadId=thread)
    await client.call("thread/read", threadId=thread)
    go.set()
    assert (await client.turn_end(turn))["status"] == "completed"
    assert [each["text"] for each in client.items("agentMessage")] == ["one two"]
    assert (len(client.seen("item/started")), len(client.seen("turn/completed"))) == (2, 1)


async def test_a_command_gets_neither_the_password_nor_its_file(
    database, postgres, start_app, connect, environ, home
):
    require("bwrap")
    (passfile := home.parent / ".pgpass").write_text(f"*:*:*:*:{postgres.password}\n")
    passfile.chmod(0o600)
    environ |= {"PGPASSWORD": postgres.password, "DATABASE_URL": database.url, "KEPT": "kept"}
    client = await connect(await start_app(store=database.bare_url))
    command = ["sh", "-c", "env; cat ~/.pgpass"]
    done = await client.call("command/exec", command=command, sandboxPolicy={"type": "readOnly"})
    assert ("KEPT=kept" in done["stdout"], postgres.password in done["stdout"]) == (True, False)


async def test_a_stopping_node_hands_back_its_threads_before_it_waits_for_its_work(notes, connect):
    owner, entry, thread, _, go = notes
    client = await connect(entry.app)
    await client.call("thread/resume", threadId=thread)
    work = owner.app.submit("slow work", exclusive("other"), go.wait)
    owner.app.stop()
    await until(lambda: owner.app._services.phase.stage == 3)
    async with asyncio.timeout(5):
        assert (await client.turn(thread, "go"))["status"] == "completed"
    go.set()
    assert (await work, client.seen("warning")) == (True, [])


async def test_requests_that_a_stopping_owner_never_began_run_on_the_next(notes, connect):
    owner, entry, thread, log, _ = notes
    local, queued, late = [await connect(node.app) for node in (owner, entry, entry)]
    for client in (queued, late):
        await client.call("thread/resume", threadId=thread)
    local.request("acme/note", subject=thread, text="held")
    await until(lambda: log)
    replies = [queued.request("acme/note", subject=thread, text="queued")]
    await until(lambda: owner.app._services.scheduler.queued)
    owner.app.stop()
    owner.app.stop()
    replies.append(late.request("acme/note", subject=thread, text="late"))
    assert [(await each).get("result") for each in replies] == [entry.url] * 2
    assert log == ["held", "queued", "late"]


async def test_an_owner_at_its_connection_limit_is_named_as_that(database, serve, model, connect):
    options = {"store": database.url, "config": model.config()}
    owner = await serve(**options, limits=Limits(connections=1))
    client = await connect((await serve(**options, limits=Limits(lease_seconds=1))).app)
    thread = await (local := await connect(owner.app)).start_thread()
    error = await client.error("thread/resume", threadId=thread)
    assert (error["data"]["reason"], "limit" in error["message"]) == ("ownerUnreachable", True)
    local.close()
    await client.call("thread/resume", threadId=thread)


async def test_items_end_with_their_turn_if_a_node_loses_a_thread_and_takes_it_again(
    notes, connect, model
):
    owner, entry, thread, _, go = notes
    client, node = await connect(entry.app), owner.app._services.node
    await client.call("thread/resume", threadId=thread)
    model.reply(say("half"), pause(asyncio.Event()))
    turn = await client.start_turn(thread, "go")
    await client.notified("item/agentMessage/delta")
    entry.app.submit("be slower than the owner", exclusive("thread", thread), go.wait)
    (link,) = [each for each in owner.app._services.hub.connections if each.role is RELAY]
    link.outbox.sink.transport.abort()
    await client.notified("warning", threadId=thread)
    node.forfeit(thread, node.held[thread])
    await until(lambda: thread in node.held and thread in owner.app._services.threads.loaded)
    go.set()
    assert (await client.turn_end(turn))["status"] == "interrupted"
    assert [each["text"] for each in client.items("agentMessage")] == ["half"]
    assert_well_formed(client.messages)


async def test_relayed_clients_that_have_left_leave_nothing_on_either_node(notes, connect):
    owner, entry, thread, *_ = notes

    def has_link():
        return any(each.get_name().startswith("link to") for each in asyncio.all_tasks())

    async def visit(count):
        for _ in range(count):
            client = await connect(entry.app)
            await client.call("thread/resume", threadId=thread)
            assert has_link()
            client.close()
        await until(lambda: len(owner.app._services.hub.connections) == 1)
        await until(lambda: not has_link())
        # A relayed resume reads the store after its reply, and so outlasts its client.
        await until(lambda: not entry.app._services.hub.draining)
        await asyncio.sleep(0)  # for the callbacks of the last link's task

    await visit(1)
    tasks, files = len(asyncio.all_tasks()), len(os.listdir("/dev/fd"))
    await visit(50)
    await until(lambda: len(asyncio.all_tasks()) <= tasks)
    assert len(os.listdir("/dev/fd")) <= files + 2 * CONNECTIONS
    gc.collect()
    assert not any(type(each) is NodeConnection for each in gc.get_objects())


async def test_a_turn_ends_for_its_client_if_the_lease_runs_out_while_it_rejoins(
    notes, connect, model, database, monkeypatch
):
    owner, entry, thread, *_ = notes
    client, node, reconcile = (
        await connect(entry.app),
        owner.app._services.node,
        RemoteSubscription.reconcile,
    )
    await client.call("thread/resume", threadId=thread)
    model.reply(say("half"), pause(asyncio.Event()))
    turn = await client.start_turn(thread, "go")
    await client.notified("item/agentMessage/delta")

    async def reconcile_and_lapse(watch, same_owner):
        await reconcile(watch, same_owner)
        if epoch := node.held.get(thread):
            node.forfeit(thread, epoch)
            await database.fetch("DELETE FROM leases")

    monkeypatch.setattr(RemoteSubscription, "reconcile", reconcile_and_lapse)
    monkeypatch.setattr(owner.app._services.router, "_disconnected", lambda *_: None)
    (link,) = [each for each in owner.app._services.hub.connections if each.role is RELAY]
    link.outbox.sink.transport.abort()
    assert (await asyncio.wait_for(client.turn_end(turn), 5))["status"] == "interrupted"
    assert_well_formed(client.messages)
