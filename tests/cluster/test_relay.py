import asyncio
import json
import subprocess
import threading
import time

import jwt
import openai_codex as sdk
import pytest
from aiohttp import web
from openai_codex.client import CodexClient

from tests.cluster.conftest import TOKEN
from tests.subagents.crew import Crew, spawn, wait_for_all
from tests.support.events import assert_well_formed, outline, texts
from tests.support.programs import TURNGATE
from turngate.protocol.handshake import TERMINAL_UI
from turngate.testing import call, pause, say

APPROVAL = "item/commandExecution/requestApproval"
ASKING = {"approvalPolicy": "untrusted"}


async def test_a_relayed_client_sees_what_a_local_one_does_and_the_first_answer_wins(
    cluster, model, workspace
):
    a, b, c = await cluster.clients()
    thread = await a.start_thread(**ASKING)
    await b.call("thread/resume", threadId=thread)
    model.reply(say("I ", "will."), call("exec_command", cmd="touch made"))
    since = len(a.messages), len(b.messages)
    turn = await b.start_turn(thread, "nul\0")
    asked = await b.message(APPROVAL)
    await c.call("thread/resume", threadId=thread)
    assert asked == await a.message(APPROVAL) == await c.message(APPROVAL)
    listed = (await c.call("thread/list"))["data"][0]["status"]["type"]
    assert (listed, (await c.call("thread/loaded/list"))["data"]) == ("active", [thread])
    c.answer(asked, decision="accept")
    await b.notified("serverRequest/resolved", requestId=asked["id"])
    b.answer(asked, decision="decline")
    assert [(await each.turn_end(turn))["status"] for each in (a, b, c)] == ["completed"] * 3
    assert outline(b.messages[since[1] :]) == ["reply", *outline(a.messages[since[0] :])]
    assert_well_formed(b.messages)
    assert ((workspace / "made").exists(), await cluster.owner(thread)) == (True, cluster.nodes[0])

    crew = Crew(model)
    crew.on("go", spawn("task"), wait_for_all)
    crew.on("task", call("exec_command", cmd="touch by-child"))
    start = len(b.messages)
    turn = await b.start_turn(thread, "go")
    asked = await b.message(APPROVAL, start)
    below = (await c.call("thread/list", ancestorThreadId=thread))["data"]
    assert [each["id"] for each in below] == [asked["params"]["threadId"]]
    b.answer(asked, decision="accept")
    await b.turn_end(turn)
    assert (workspace / "by-child").exists()
    assert_well_formed(b.messages)
    cost = await c.call("turngate/cost/read", threadId=thread, groupBy="thread")
    assert [each["parentThreadId"] for each in cost["groups"]] == [None, thread]

    own = await c.start_thread(**ASKING)
    model.reply(call("exec_command", cmd="touch other"))
    await c.start_turn(own, "go")
    assert abs((await c.message(APPROVAL, threadId=own))["id"] - asked["id"]) > 1 << 31


async def test_order_news_late_joins_opt_outs_and_forks_hold_across_nodes(cluster, model):
    a, b, _ = await cluster.clients()
    thread, go = await a.start_thread(), asyncio.Event()
    names = [b.request("thread/name/set", threadId=thread, name=str(n)) for n in range(50)]
    await asyncio.gather(*names)
    await b.notified("thread/name/updated", threadName="49")
    assert [each["threadName"] for each in b.seen("thread/name/updated")] == [*map(str, range(50))]

    model.reply(say("one "), pause(go), say("two"))
    turn = await a.start_turn(thread, "go")
    await a.notified("item/agentMessage/delta")
    muted = ["item/started", "thread/tokenUsage/updated"]
    plain = await cluster.connect(
        cluster.nodes[2], experimentalApi=False, optOutNotificationMethods=muted
    )
    joined = await plain.call("thread/resume", threadId=thread)
    assert texts(joined["thread"]["turns"]) == [["go", "one "]]
    error = await plain.error("thread/backgroundTerminals/list", threadId=thread)
    assert error["data"]["reason"] == "experimentalApiRequired"
    page = await b.call("thread/items/list", threadId=thread)
    assert [each["item"]["type"] for each in page["data"]] == ["userMessage"]
    error = await b.error("turn/interrupt", threadId=thread, turnId="other")
    assert error["data"] == {"reason": "wrongTurn", "activeTurnId": turn}
    go.set()
    await plain.turn_end(turn)
    assert [each["delta"] for each in plain.seen("item/agentMessage/delta")] == ["two"]
    await plain.turn(thread, "again")
    assert [each for method in muted for each in plain.seen(method)] == []

    side = (await b.call("thread/fork", threadId=thread, ephemeral=True))["thread"]["id"]
    assert (await b.turn(side, "aside"))["status"] == "completed"
    left = [await plain.call("thread/unsubscribe", threadId=thread) for _ in range(2)]
    assert [each["status"] for each in left] == ["unsubscribed", "notSubscribed"]
    await b.call("thread/delete", threadId=thread)
    await b.notified("thread/deleted", threadId=thread)
    assert (await b.error("thread/resume", threadId=thread))["data"]["reason"] == "threadNotFound"


async def test_two_nodes_that_race_to_resume_a_thread_have_one_winner_100_times(cluster):
    a, b, c = await cluster.clients()
    thread, epochs = await a.start_thread(), set()
    async with cluster.database.connection() as database:
        for round in range(100):
            await a.call("thread/archive", threadId=thread)
            await a.call("thread/unarchive", threadId=thread)
            racers = (b, c) if round % 2 else (c, b)
            await asyncio.gather(*(each.call("thread/resume", threadId=thread) for each in racers))
            states = [await each.call("turngate/status") for each in (b, c)]
            (winner,) = [each for each in states if each["threads"]]
            ((node, epoch),) = await database.fetch("SELECT node, epoch FROM owners")
            assert (winner["cluster"]["node"], winner["threads"][0]["subscribers"]) == (node, 2)
            epochs.add(epoch)
    assert len(epochs) == 100


@pytest.mark.filterwarnings("ignore:unclosed file:ResourceWarning")
async def test_the_official_sdk_drives_and_approves_a_turn_that_another_node_owns(
    cluster, start_server, model, environ, postgres, workspace
):
    owner = await start_server("ws", "--store", cluster.database.url)
    thread, asked = await (await owner.connect()).start_thread(**ASKING), threading.Event()
    argv = TURNGATE, "app-server", "--store", cluster.database.bare_url
    env = environ | {"PGPASSWORD": postgres.password}
    model.reply(call("exec_command", cmd="touch made"))
    model.reply(say("a", "b"))

    def approve(method, params):
        asked.set()
        return {"decision": "accept"}

    def work():
        with CodexClient(sdk.CodexConfig(launch_args_override=argv, env=env), approve) as client:
            client.initialize()
            client.thread_resume(thread)
            return "".join(each.delta for each in client.stream_text(thread, "go"))

    assert await asyncio.to_thread(work) == "ab"
    assert (asked.is_set(), (workspace / "made").exists()) == (True, True)
    assert await cluster.database.fetch("SELECT address FROM owners") == [(owner.url,)]
    assert ("move it to PGPASSWORD" in owner.log, postgres.password in owner.log) == (True, False)


async def test_nodes_relay_under_signed_tokens_but_not_with_another_secret(cluster, tmp_path):
    cluster.lease = 2

    async def signed(secret):
        (path := tmp_path / secret[0]).write_text(secret)
        flags = "--ws-auth", "signed-bearer-token", "--ws-shared-secret-file", str(path)
        node = await cluster.start(*flags, "--ws-audience", "team")
        token = jwt.encode({"exp": time.time() + 99, "aud": "team"}, secret, "HS256")
        return await cluster.connect(node, token)

    a, b, stranger = await asyncio.gather(*map(signed, ("s" * 32, "s" * 32, "t" * 32)))
    await b.call("thread/resume", threadId=(thread := await a.start_thread()))
    assert "same --ws-auth" in (await stranger.error("thread/resume", threadId=thread))["message"]


async def test_a_wrong_address_neither_loops_nor_gets_the_clients_token(cluster):
    cluster.lease, seen = 2, []

    async def redirect(request):
        seen.append((request.path, request.headers["Authorization"]))
        raise web.HTTPFound("/elsewhere")

    await (runner := web.ServerRunner(web.Server(redirect))).setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        entry = await cluster.start()
        addresses = entry.url, f"ws://127.0.0.1:{runner.addresses[0][1]}"
        owners = await asyncio.gather(*(cluster.start("--advertise", it) for it in addresses))
        threads = [await (await cluster.connect(each)).start_thread() for each in owners]
        client = await cluster.connect(entry)
        errors = await asyncio.gather(*(client.error("thread/read", threadId=it) for it in threads))
    finally:
        await runner.cleanup()
    assert ["check its --advertise" in each["message"] for each in errors] == [True, True]
    assert {(path, TOKEN in header) for path, header in seen} == {("/", False)}


async def test_the_status_shows_nodes_and_owners_and_no_secret(cluster, environ, postgres):
    a, b, _ = await cluster.clients()
    thread = await a.start_thread()
    status = await b.call("turngate/status")
    nodes = {each["id"]: each["address"] for each in status["cluster"]["nodes"]}
    assert sorted(nodes.values()) == sorted(each.url for each in cluster.nodes)
    ((owner,),) = [status["cluster"]["owners"]]
    assert (owner["threadId"], nodes[owner["node"]]) == (thread, cluster.nodes[0].url)
    secrets = [postgres.password, *sum(await cluster.database.fetch("SELECT salt FROM nodes"), ())]
    assert [each for each in secrets if each in json.dumps(status)] == []
    argv, env = [TURNGATE, "status", cluster.nodes[1].url, "--token-env", "T"], {"T": TOKEN}
    shown = await asyncio.to_thread(subprocess.check_output, argv, env=environ | env, text=True)
    assert [thread, cluster.nodes[0].url] in [line.split()[:2] for line in shown.splitlines()]
    assert f"{cluster.nodes[1].url} (this one)" in shown


async def test_a_server_on_stdio_relays_to_nodes_that_ask_for_a_token(cluster):
    node, piped = await asyncio.gather(cluster.start(), cluster.start(url="stdio"))
    thread = await (await cluster.connect(node)).start_thread()
    client = await piped.connect()
    await client.call("thread/resume", threadId=thread)
    assert (await client.turn(thread, "go"))["status"] == "completed"
    assert await cluster.owner(thread) is node


async def test_any_node_takes_a_threads_path_and_none_keeps_a_file(cluster, home):
    a, b, c = await cluster.clients()
    await a.turn(thread := await a.start_thread(), "hello")
    (listed,) = (await b.call("thread/list"))["data"]
    elsewhere = listed["path"].replace(str(home), "/another/home")
    resumed = await b.call("thread/resume", threadId="", path=elsewhere)
    forked = await c.call("thread/fork", threadId="", path=listed["path"])
    assert resumed["thread"]["id"] == forked["thread"]["forkedFromId"] == thread
    assert await cluster.owner(thread) is cluster.nodes[0]
    assert list(home.rglob("thread-markers")) == []


async def test_an_interrupt_through_another_node_withdraws_only_that_uis_steer(cluster, model):
    owner, _, _ = await cluster.clients()
    first, second = [await cluster.connect(cluster.nodes[1], name=TERMINAL_UI) for _ in range(2)]
    thread = await owner.start_thread(**ASKING)
    model.reply(call("exec_command", cmd="touch made"))
    turn = await owner.start_turn(thread, "go")
    await owner.message(APPROVAL)
    for ui, text in (first, "withdrawn"), (second, "kept"):
        await ui.call("thread/resume", threadId=thread)
        said = [{"type": "text", "text": text}]
        await ui.call("turn/steer", threadId=thread, expectedTurnId=turn, input=said)
    await first.error("thread/goal/set", threadId=thread)
    assert (len(first.seen("warning")), first.seen("error")) == (1, [])
    await first.call("turn/interrupt", threadId=thread, turnId=turn)
    await owner.turn_end(turn)
    assert [each["content"][0]["text"] for each in owner.items("userMessage")] == ["go", "kept"]
