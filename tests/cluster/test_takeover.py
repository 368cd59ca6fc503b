import asyncio
import contextlib
import signal

import pytest

from tests.support.events import assert_well_formed, texts
from tests.support.processes import alive, ended
from turngate.testing import call, pause, say

EVERYTHING = " UNION ALL ".join(
    f"SELECT t::text FROM {table} AS t" for table in ("threads", "turns", "items", "context")
)


@pytest.fixture(autouse=True)
def turns_end_with_their_node(scripted_home, home):
    config = home / "config.toml"
    config.write_text(f"resume_turns = false\n{config.read_text()}")


async def history(client, thread):
    turns = (await client.call("thread/read", threadId=thread, includeTurns=True))["thread"][
        "turns"
    ]
    return [(turn["status"], *said[:1]) for turn, said in zip(turns, texts(turns), strict=True)]


async def test_a_killed_owners_turns_end_as_interrupted_and_its_clients_go_on(cluster, model):
    a, b, c = await cluster.clients()
    speaking, asking = await a.start_thread(), await a.start_thread(approvalPolicy="untrusted")
    unwatched = await a.start_thread()
    for thread in (speaking, asking):
        await b.call("thread/resume", threadId=thread)
    await b.turn(speaking, "first")
    model.reply(say("half"), pause(asyncio.Event()))
    cut = await b.start_turn(speaking, "second")
    await b.notified("item/agentMessage/delta", turnId=cut)
    await c.call("thread/resume", threadId=speaking)
    model.reply(call("exec_command", cmd="touch never"))
    waiting = await b.start_turn(asking, "ask")
    asked = await b.message("item/commandExecution/requestApproval")
    model.reply(cluster.long_command())
    await a.start_turn(unwatched, "run")
    pid = await cluster.command_pid()

    await cluster.nodes[0].stop(signal.SIGKILL)
    await b.notified("warning", threadId=speaking)
    resumed = c.request("thread/resume", threadId=unwatched)
    model.reply(pause(go := asyncio.Event()), say("done"))
    last = await b.start_turn(speaking, "third")
    ends = [await b.turn_end(cut), await c.turn_end(cut), await b.turn_end(waiting)]
    await c.call("thread/read", threadId=speaking)
    go.set()
    assert [each["status"] for each in ends] == ["interrupted"] * 3
    await b.notified("serverRequest/resolved", requestId=asked["id"])
    assert [(await each.turn_end(last))["status"] for each in (b, c)] == ["completed"] * 2
    expected = [("completed", "first"), ("interrupted", "second"), ("completed", "third")]
    assert await history(c, speaking) == expected
    assert (await resumed)["result"]["thread"]["turns"][0]["status"] == "interrupted"
    assert not alive(pid)
    assert_well_formed(b.messages)


async def test_a_node_that_comes_back_at_its_address_is_not_taken_for_its_old_self(cluster):
    a, b, _ = await cluster.clients()
    threads, old = [await a.start_thread(), await a.start_thread()], cluster.nodes[0]
    side = (await b.call("thread/fork", threadId=threads[1], ephemeral=True))["thread"]["id"]
    await old.stop(signal.SIGKILL)
    a = await cluster.connect(await cluster.start(url=old.url))
    await asyncio.gather(
        *(each.call("thread/resume", threadId=it) for each, it in zip((a, b), threads, strict=True))
    )
    assert (await b.turn(threads[1], "go"))["status"] == "completed"
    await b.notified("thread/closed", threadId=side)


async def test_an_owner_that_was_paused_past_its_lease_writes_nothing_more(cluster, model):
    a, b, c = await cluster.clients()
    await c.call("thread/resume", threadId=(thread := await a.start_thread()))
    model.reply(cluster.long_command())
    cut = await a.start_turn(thread, "first")
    pid = await cluster.command_pid()
    with cluster.paused(cluster.nodes[0]):
        await b.call("thread/resume", threadId=thread)
        assert (await c.turn_end(cut))["status"] == "interrupted"
        second = await b.turn(thread, "second")
        before = sorted(await cluster.database.fetch(EVERYTHING))
    assert (await a.turn_end(cut))["status"] == "interrupted"
    await ended(pid)
    await cluster.database.until("SELECT 1 FROM nodes WHERE address = $1", cluster.nodes[0].url)
    assert await history(a, thread) == [("interrupted", "first"), ("completed", "second")]
    assert sorted(await cluster.database.fetch(EVERYTHING)) == before
    assert (await a.turn_end(second["id"]))["status"] == "completed"
    assert [each["text"] for each in a.items("agentMessage")] == ["ok"]
    assert (await a.turn(thread, "third"))["status"] == "completed"
    assert await cluster.owner(thread) in cluster.nodes[1:]
    assert_well_formed(a.messages)


@contextlib.asynccontextmanager
async def line_to(port):
    """A way to the database that goes silent, with no error, once its event is cleared."""
    flowing, pipes = asyncio.Event(), []
    flowing.set()

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                await flowing.wait()
                writer.write(data)

    async def accept(reader, writer):
        pipes.append(asyncio.current_task())
        far = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pipe(reader, far[1]), pipe(far[0], writer))

    async with await asyncio.start_server(accept, "127.0.0.1", 0) as server:
        try:
            yield server.sockets[0].getsockname()[1], flowing
        finally:
            flowing.set()
            server.close()
            await asyncio.wait(pipes)


async def test_a_node_that_is_cut_off_ends_its_commands_before_another_takes_over(
    cluster, postgres, model
):
    b = await cluster.connect(await cluster.start())
    async with line_to(postgres.port) as (port, flowing):
        node = await cluster.start(
            store=cluster.database.bare_url.replace(f":{postgres.port}/", f":{port}/")
        )
        try:
            a = await cluster.connect(node)
            await b.call("thread/resume", threadId=(thread := await a.start_thread()))
            model.reply(cluster.long_command())
            cut = await a.start_turn(thread, "first")
            pid = await cluster.command_pid()
            flowing.clear()
            error = await a.error("thread/name/set", threadId=thread, name="lost")
            await cluster.database.until("SELECT 1 FROM owners WHERE address != $1", node.url)
            assert (alive(pid), error["data"]["reason"]) == (False, "storeFailed")
            assert [(await it.turn_end(cut))["status"] for it in (a, b)] == ["interrupted"] * 2
            assert (await b.turn(thread, "second"))["status"] == "completed"
        finally:
            await node.stop(signal.SIGKILL)
    assert (await b.call("thread/read", threadId=thread))["thread"]["name"] is None


async def test_nodes_stop_their_work_while_the_database_is_away_and_recover(
    cluster, postgres, model
):
    a, b, c = await cluster.clients()
    thread = await a.start_thread()
    await b.call("thread/resume", threadId=thread)
    model.reply(cluster.long_command())
    cut = await b.start_turn(thread, "first")
    pid = await cluster.command_pid()
    await asyncio.to_thread(postgres.stop)
    try:
        errors = [await b.error("thread/name/set", threadId=thread, name="lost")]
        errors.append(await c.error("thread/start"))
        assert [(await each.turn_end(cut))["status"] for each in (a, b)] == ["interrupted"] * 2
        await ended(pid)
        errors.append(await a.error("thread/name/set", threadId=thread, name="lost"))
    finally:
        await asyncio.to_thread(postgres.start)
    assert {each["data"]["reason"] for each in errors} == {"storeFailed"}
    await cluster.database.until(
        "SELECT 1 FROM nodes WHERE expires > now() + '2s' HAVING count(*) = 3"
    )
    assert await history(a, thread) == [("interrupted", "first")]
    await a.turn_end((await b.turn(thread, "second"))["id"])
    assert await history(c, thread) == [("interrupted", "first"), ("completed", "second")]
    assert (await c.call("thread/list"))["data"][0]["name"] is None
    assert postgres.password not in "".join([str(errors), *(each.log for each in cluster.nodes)])


async def test_a_turn_outlives_a_database_restart_that_is_shorter_than_the_lease(
    cluster, postgres, model
):
    cluster.lease, go = 30, asyncio.Event()
    a, b, _ = await cluster.clients()
    await b.call("thread/resume", threadId=(thread := await a.start_thread()))
    model.reply(say("one "), pause(go), say("two"))
    turn = await b.start_turn(thread, "go")
    await b.notified("item/agentMessage/delta")
    await asyncio.to_thread(postgres.stop)
    await asyncio.to_thread(postgres.start)
    go.set()
    assert (await b.turn_end(turn))["status"] == "completed"
    assert await history(b, thread) == [("completed", "go")]


async def test_on_sigterm_a_node_hands_back_idle_threads_at_once_and_the_rest_as_it_ends(
    cluster, model
):
    cluster.lease, go = 60, asyncio.Event()
    a, b, _ = await cluster.clients()
    (leaving, *_), idle, busy = cluster.nodes, await a.start_thread(), await a.start_thread()
    for thread in (idle, busy):
        await b.call("thread/resume", threadId=thread)
    model.reply(pause(go), say("done"))
    turn = await b.start_turn(busy, "go")
    await model.request(0)
    leaving.process.send_signal(signal.SIGTERM)
    async with asyncio.timeout(10):
        while await leaving.status("/readyz") != 503:
            pass
        assert (await b.turn(idle, "moved"))["status"] == "completed"
        assert [await cluster.owner(each) for each in (idle, busy)] == [cluster.nodes[1], leaving]
        go.set()
        assert ((await b.turn_end(turn))["status"], await leaving.exited()) == ("completed", 0)
        assert (await b.turn(busy, "more"))["status"] == "completed"
    assert await cluster.database.fetch("SELECT count(*) FROM nodes") == [(2,)]
    assert b.seen("warning") == []
    assert_well_formed(b.messages)
