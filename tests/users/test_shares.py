"""Each user's budget, and their share of the server."""

import asyncio

import psutil
import pytest

from turngate import Call, Limits, Params, Principal, RpcError
from turngate.server.app import services_of
from turngate.store import users
from turngate.testing import call, pause, say, usage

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


async def test_a_users_connections_share_their_limits(start_team, connect):
    limits = Limits(user_connections=2, user_pending_requests=2, backlog_bytes=100_000)
    team = await start_team(limits=limits)
    release = asyncio.Event()

    @team.app.method("host/large", access="users")
    async def large(call: Call, params: Params) -> str:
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


def named(program):
    below = psutil.Process().children(recursive=True)
    return [
        it for it in psutil.process_iter(["name"]) if it.info["name"] == program and it in below
    ]


async def test_a_removed_users_processes_end(team, model):
    model.reply(call("exec_command", cmd="sleep 987", yield_time_ms=250))
    await team.alice.turn(await team.alice.start_thread(), "leave it running")
    folder = str(team.alice.folder)
    await team.alice.call("process/spawn", command=["sleep", "987"], processHandle="a", cwd=folder)
    while len(sleeping := named("sleep")) < 2:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    services = services_of(team.app)
    removed = users.UserRecord(Principal("alice"), removed=True)
    await services.store.database.write(lambda db: users.put(db, removed))
    await services.team.follow()
    assert (await asyncio.to_thread(psutil.wait_procs, sleeping, 5))[1] == []
