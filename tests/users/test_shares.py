"""Each user's budget, and their share of the server."""

import asyncio
import base64
import os
import subprocess
import sys

import psutil
import pytest

from tests.subagents.crew import Crew, spawn
from tests.support.programs import unprivileged
from turngate import Call, Limits, Params, Principal, RpcError, ToolCall
from turngate.server.app import services_of
from turngate.store import users
from turngate.store.records import AuditEntry
from turngate.subagents import children
from turngate.testing import call, cut, pause, refuse, say, usage

A_DOLLAR_A_TOKEN = {"costs.prices.scripted.scripted-model": {"input": 10**6, "output": 0}}


async def test_a_budget_binds_before_each_request_over_all_threads_and_servers(
    start_team, model, connect
):
    config = A_DOLLAR_A_TOKEN | {"costs.user_budget_usd": 5}
    team, other = await start_team(config), await start_team(config)
    model.respond = lambda _: [say("ok"), usage(input=2)]
    await team.alice.turn(await team.alice.start_thread(ephemeral=True), "2")
    deleted = await other.alice.start_thread()
    await other.alice.turn(deleted, "4")
    await other.alice.call("thread/delete", threadId=deleted)
    model.reply(call("update_plan", plan=[]), usage(input=2))
    thread = await team.alice.start_thread()
    turn = await team.alice.turn(thread, "6, and no request after that")
    assert turn["error"]["message"].startswith("You have spent $6 of your budget of $5 for this")
    assert len(model.requests) == 3
    assert (await team.bob.turn(await team.bob.start_thread(), "2"))["status"] == "completed"

    async def by_user(client, **params):
        report = await client.call("turngate/cost/read", groupBy="user", **params)
        return {group["key"]: group["cost"]["usd"] for group in report["groups"]}

    assert await by_user(team.admin) == {"alice": "6", "bob": "2"}
    assert await by_user(team.bob, user="alice") == {"bob": "2"}
    await connect(other.app, user=Principal("alice", budget_usd=7))
    await services_of(team.app).team.follow()
    assert (await team.alice.turn(thread, "8"))["status"] == "completed"


async def spent(team, name):
    sql = "SELECT coalesce(sum(nano_usd), 0) FROM charges WHERE owner = ?1"
    rows = await services_of(team.app).store.database.read(lambda db: db.fetch(sql, name))
    return rows[0][0] / 10**9


async def test_a_request_costs_its_estimate_until_its_usage_arrives(start_team, model, connect):
    price = {"costs.prices.scripted.scripted-model": {"input": 10**6, "output": 10**6}}
    team = await start_team(price | {"model_providers.scripted.stream_max_retries": 0})
    alice = await connect(team.app, user=Principal("alice", budget_usd=100))
    thread = await alice.start_thread()
    model.reply(refuse(400, "Not billed."))
    await alice.turn(thread, "refused")
    assert await spent(team, "alice") == 0

    # Of three at once, the first spends the budget with its estimate.
    model.respond = lambda _: [say("four" * 500), pause(asyncio.Event())]
    threads = [thread, await alice.start_thread(), await alice.start_thread(ephemeral=True)]
    await asyncio.gather(*(alice.start_turn(each, "at once") for each in threads))
    running = await alice.notified("item/agentMessage/delta")
    for other in set(threads) - {running["threadId"]}:
        await alice.until(lambda it, id=other: id in str(it) and "You have spent" in str(it))
    sent = await spent(team, "alice")
    assert sent == pytest.approx(len(str(model.requests[1].body)) / 4, rel=0.2)
    await alice.call("turn/interrupt", threadId=running["threadId"], turnId=running["turnId"])
    await alice.turn_end(running["turnId"])
    assert "You have spent" in (await alice.turn(thread, "again"))["error"]["message"]
    assert (await spent(team, "alice"), len(model.requests)) == (sent + 500, 2)

    his = await team.bob.start_thread()
    model.reply(say("ok"), usage(input=1))
    await team.bob.turn(his, "first")
    assert await spent(team, "bob") == 1
    model.reply(say("A summary"), cut())
    since = len(team.bob.messages)
    await team.bob.call("thread/compact/start", threadId=his)
    await team.bob.notified("turn/completed", since)
    assert await spent(team, "bob") > 1000


async def test_a_sub_agent_and_a_reviewer_are_charged_to_their_user(start_team, model):
    team = await start_team(A_DOLLAR_A_TOKEN | {"approvals_reviewer": "auto_review"})

    @team.app.tool()
    async def delegate(call: ToolCall) -> str:
        """Pass the work on."""
        return await call.spawn("go on")

    model.reply(call("delegate"), usage(input=1))
    model.reply(say("the sub-agent's answer"), usage(input=10))
    escalated = call("exec_command", cmd="true", sandbox_permissions="require_escalated")
    model.reply(escalated, usage(input=1))
    model.respond = lambda _: [say("no verdict"), usage(input=100)]
    thread = await team.alice.start_thread(approvalPolicy="on-request")
    await team.alice.turn(thread, "go")
    assert team.alice.seen("item/autoApprovalReview/completed")
    assert await spent(team, "alice") == 12 + 100 * (len(model.requests) - 3)


async def test_a_model_with_no_price_is_refused_only_to_a_user_with_a_budget(team, model, connect):
    carol = await connect(team.app, user=Principal("carol", budget_usd=1))
    turn = await carol.turn(await carol.start_thread(), "hello")
    assert "the price of scripted-model is unknown" in turn["error"]["message"]
    assert model.requests == []
    assert (await team.bob.turn(await team.bob.start_thread(), "hello"))["status"] == "completed"


async def test_a_users_further_turns_wait_while_those_of_others_run(start_team, model):
    team = await start_team(limits=Limits(user_turns=1, user_threads=2))
    model.reply(pause(release := asyncio.Event()), say("ok"))
    threads = [await team.alice.start_thread() for _ in range(2)]
    assert (await team.alice.error("thread/start"))["data"]["limit"] == "userThreads"
    turns = [await team.alice.start_turn(threads[0], "first")]
    await model.request(0)
    turns.append(await team.alice.start_turn(threads[1], "second"))
    assert "waits" in (await team.alice.notified("warning", threadId=threads[1]))["message"]
    await team.bob.turn(await team.bob.start_thread(), "meanwhile")
    assert len(model.requests) == 2
    release.set()
    assert [(await team.alice.turn_end(each))["status"] for each in turns] == ["completed"] * 2


async def test_a_users_trees_share_their_places_and_their_room(start_team, model, monkeypatch):
    team = await start_team(limits=Limits(user_subagents=1))
    assert services_of(team.app).subagents  # first, or its tools would keep the lower bound
    monkeypatch.setattr(children, "MAX_OPEN", 2)
    crew = Crew(model)
    for client, task in zip([*[team.alice] * 3, team.bob], "abcd", strict=True):
        crew.on(f"spawn {task}", spawn(task))
        crew.on(task, crew.held())
        await client.turn(await client.start_thread(), f"spawn {task}")
    await crew.asked("a", "d")
    assert "b" not in crew.requests
    assert "2 sub-agents are open" in crew.outputs("spawn c")[0]
    crew.gate.set()
    await crew.asked("b")


async def test_a_users_connections_share_their_limits(start_team, connect):
    limits = Limits(user_connections=2, user_pending_requests=2, backlog_bytes=100_000)
    team = await start_team(limits=limits)
    release, running = asyncio.Event(), asyncio.Barrier(4)

    @team.app.method("host/large", access="users")
    async def large(call: Call, params: Params) -> str:
        await running.wait()
        await release.wait()
        return "x" * 60_000

    second = await connect(team.app, user=Principal("alice"))
    with pytest.raises(RpcError) as refusal:
        await connect(team.app, user=Principal("alice"))
    assert refusal.value.data["limit"] == "userConnections"
    for client in (team.alice, second):
        client.request("host/large")
    assert (await second.error("thread/list"))["data"]["limit"] == "userPendingRequests"
    team.bob.request("host/large")
    await running.wait()
    for client in (team.alice, second, team.bob):
        client.connection.outbox.pause()
    release.set()
    await team.admin.call("thread/list")
    assert [client.closed for client in (team.alice, second, team.bob)] == [False, True, False]


async def test_a_user_runs_only_so_many_processes_however_they_start(start_team, model):
    team = await start_team(limits=Limits(user_processes=2))

    def spawn(client, handle):
        params = {"command": ["sleep", "600"], "processHandle": handle, "cwd": str(client.folder)}
        return client.request("process/spawn", **params)

    replies = await asyncio.gather(*(spawn(team.alice, each) for each in "abc"))
    assert sorted("2 commands at once" in str(each) for each in replies) == [False, False, True]
    model.reply(call("exec_command", cmd="true"))
    await team.alice.turn(await team.alice.start_thread(), "one more")
    assert "2 commands at once" in str(model.requests[-1].body["input"][-1])
    assert "result" in await spawn(team.bob, "a")


async def test_one_users_images_leave_room_for_anothers(start_team, model):
    team = await start_team(limits=Limits(image_bytes=4000, user_image_bytes=2000))
    data = base64.b64encode(b"\x89PNG\r\n\x1a\n".ljust(900)).decode()
    model.respond = lambda _: pause(asyncio.Event())

    async def show(client):
        image = {"type": "image", "url": f"data:image/png;base64,{data}"}
        thread = await client.start_thread()
        reply = await client.request("turn/start", threadId=thread, input=[image])
        return reply["error"]["data"]["limit"] if "error" in reply else "ok"

    assert [await show(team.alice) for _ in range(3)] == ["ok", "ok", "userImageBytes"]
    assert [await show(each) for each in (team.bob, team.bob)] == ["ok", "ok"]
    assert await show(team.admin) == "imageBytes"


CHILDREN = """
import asyncio, contextlib, pathlib, sys, turngate

FEW = '''
import os, signal, sys
started = 0
try:
    while started < 20:
        os.fork() or signal.pause()
        started += 1
except BlockingIOError:
    pass
os.symlink(str(started), sys.argv[1])
signal.pause()
'''

async def main():
    async with app, contextlib.AsyncExitStack() as stack:
        for name, policy in zip(sys.argv[2::2], sys.argv[3::2]):
            client = await stack.enter_async_context(app.connect(user=name))
            count = pathlib.Path(sys.argv[1], name, policy)
            command = [sys.executable, "-IS", "-c", FEW, str(count)]
            params = {"command": command, "sandboxPolicy": {"type": policy}, "processId": policy}
            running = asyncio.ensure_future(client.call("command/exec", params))
            stack.callback(running.cancel)
            while not count.is_symlink():
                assert not running.done(), running.result()
                await asyncio.sleep(0.01)
            print(count.readlink())

app = turngate.AppServer(workspaces=sys.argv[1], limits=turngate.Limits(user_tasks=45))
asyncio.run(main())
"""


def test_the_children_of_all_a_users_commands_count_together(socket_folder):
    socket_folder.chmod(0o777)
    runs = "ann", "workspaceWrite", "ann", "dangerFullAccess", "ben", "dangerFullAccess"
    argv = unprivileged(sys.executable, "-c", CHILDREN, socket_folder / "team", *runs)
    env = {"PATH": os.environ["PATH"], "HOME": str(socket_folder / "home")}
    ran = subprocess.run(argv, env=env, cwd="/", capture_output=True, text=True, check=False)
    assert ran.stderr == ""
    first, second, anothers = map(int, ran.stdout.split())
    assert (first, 0 < second < 20, anothers) == (20, True, 20)


async def test_the_trail_has_an_action_before_its_effect_and_a_bound_for_each_user(
    start_team, model
):
    team = await start_team(limits=Limits(user_audit_bytes=2000))
    services = services_of(team.app)

    async def on_disk():
        sql = "SELECT action FROM audit ORDER BY at_us"
        return [row[0] for row in await services.store.database.read(lambda db: db.fetch(sql))]

    @team.app.method("host/act", access="users")
    async def act(call: Call, params: Params) -> list[str]:
        return await on_disk()

    @team.app.tool()
    async def look(call: ToolCall) -> list[str]:
        """Look at the trail."""
        return await on_disk()

    assert await team.alice.call("host/act") == ["host/act"]
    thread = await team.alice.start_thread()
    model.reply(call("look"))
    await team.alice.turn(thread, "look")
    assert "dynamicToolCall" in model.requests[-1].outputs[-1]

    replies = [await team.alice.request("host/act") for _ in range(10)]
    assert replies[-1]["error"]["data"]["limit"] == "userAuditBytes"
    await team.alice.error("turngate/audit/list")
    await team.alice.call("thread/read", threadId=thread)
    await team.alice.call("turn/interrupt", threadId=thread, turnId="")
    kept = await team.bob.call("host/act")
    assert kept[-2:] == ["audit share filled", "host/act"]

    old = [AuditEntry(str(at), at, "bob", "old", None, "ok", b"{}") for at in range(1001)]
    await services.store.write("", old)
    await services.audit.prune()
    assert await on_disk() == kept


def named(program):
    below = psutil.Process().children(recursive=True)
    return [
        it for it in psutil.process_iter(["name"]) if it.info["name"] == program and it in below
    ]


async def test_a_removed_users_processes_end(team, model):
    model.reply(call("exec_command", cmd="sleep 987", yield_time_ms=250))
    await team.alice.turn(thread := await team.alice.start_thread(), "leave it running")
    folder = str(team.alice.folder)
    await team.alice.call("process/spawn", command=["sleep", "987"], processHandle="a", cwd=folder)
    while len(sleeping := named("sleep")) < 2:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    services = services_of(team.app)
    removed = users.UserRecord(Principal("alice"), removed=True)
    await services.store.database.write(lambda db: users.put(db, removed))
    await services.team.follow()
    assert (await asyncio.to_thread(psutil.wait_procs, sleeping, 5))[1] == []
    await team.admin.call("thread/resume", threadId=thread)
    await team.admin.start_turn(thread, "go on")
    assert "has been removed" in (await team.admin.notified("warning", threadId=thread))["message"]
