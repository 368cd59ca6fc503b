"""Whose a thread is, and what others learn of it."""

import asyncio

import pytest

from tests.store import released
from tests.support.collector import Collector
from turngate import AppServer, Call, Params, Principal, RpcError, ToolCall, exclusive
from turngate.protocol.wire import new_id
from turngate.server.app import services_of
from turngate.store import users
from turngate.store.users import UserRecord
from turngate.testing import call, pause


class Named(Params):
    name: str


class OnThread(Params):
    thread_id: str


async def listed(client, **params):
    page = await client.call("thread/list", **params)
    return {each["id"]: each.get("turngateUser") for each in page["data"]}


async def test_a_thread_exists_only_for_its_owner_and_the_admins(team):
    thread = await team.alice.start_thread()
    await team.alice.turn(thread, "hello")
    (view,) = (await team.alice.call("thread/list"))["data"]
    assert (view["id"], view["cwd"]) == (thread, str(team.alice.folder))
    assert await listed(team.bob) == await listed(team.bob, turngateUser="alice") == {}
    assert thread not in str(team.bob.messages)
    unknown = new_id()
    for method in ("thread/read", "thread/resume", "thread/unsubscribe", "turngate/cost/read"):
        hers, nobodys = [await team.bob.error(method, threadId=each) for each in (thread, unknown)]
        assert str(hers).replace(thread, unknown) == str(nobodys)
    assert await listed(team.admin) == {}
    assert await listed(team.admin, turngateUser="alice") == {thread: "alice"}
    fork = await team.admin.call("thread/fork", threadId=thread)
    assert fork["thread"]["turngateUser"] == "alice"


async def test_a_store_of_the_released_format_has_its_threads_as_the_admins(start_team, tmp_path):
    old = new_id()
    with released.sqlite_store(tmp_path / "store", released.thread_rows(old, ["long ago"])):
        pass
    team = await start_team(store=tmp_path / "store")
    assert (await listed(team.admin), await listed(team.alice)) == ({old: None}, {})
    assert "long ago" in str(await team.admin.call("thread/read", threadId=old, includeTurns=True))
    assert (await team.alice.error("thread/read", threadId=old))["data"] == {
        "reason": "threadNotFound"
    }


async def test_a_server_with_no_users_does_not_run_a_users_thread(team, start_app, connect):
    thread = await team.alice.start_thread()
    await team.alice.turn(thread, "hello")
    await team.app.__aexit__()
    app = await start_app()
    client = await connect(app)
    for method in ("thread/resume", "thread/fork"):
        assert (await client.error(method, threadId=thread))["data"]["reason"] == "noTeam"
    with pytest.raises(RpcError, match="workspaces"):
        await app.connect(user=Principal("alice")).__aenter__()


async def test_a_hosts_methods_are_closed_until_they_say_who_may_call(team):
    app = team.app

    async def who(call: Call, params: Params) -> str:
        return call.user.name

    async def whose(call: Call, params: OnThread) -> str:
        return call.user.name

    app.method("host/closed")(who)
    app.method("host/open", access="users")(who)
    app.method("host/own", access="owner")(whose)
    with pytest.raises(ValueError, match='"owner"'):
        app.method("host/unchecked", access="users")(whose)
    thread = await team.alice.start_thread()
    assert (await team.bob.error("host/closed"))["data"]["reason"] == "adminsOnly"
    assert (await team.bob.error("host/own", threadId=thread))["data"]["reason"] == "threadNotFound"
    assert await team.admin.call("host/closed") == "admin"
    assert await team.alice.call("host/own", threadId=thread) == "alice"
    async with app.connect(user="carol") as carol:
        assert await carol.call("host/open") == "carol"


async def test_queues_that_clients_name_are_each_users_own_and_a_fixed_one_is_shared(team):
    entered, release, running = [], asyncio.Event(), asyncio.Semaphore(0)

    async def hold(call: Call, params: Named) -> None:
        entered.append((params.name, call.user.name))
        running.release()
        await release.wait()

    team.app.method("host/named", access="users", scope=lambda it: exclusive(it.name))(hold)
    team.app.method("host/fixed", access="users", scope=exclusive("all"))(hold)
    replies = [
        client.request(f"host/{name}", name=name)
        for name in ("named", "fixed")
        for client in (team.alice, team.alice, team.bob)
    ]
    for _ in range(3):
        await running.acquire()
    await team.admin.call("turngate/audit/list")  # by which any other would have begun too
    assert entered == [("named", "alice"), ("named", "bob"), ("fixed", "alice")]
    release.set()
    await asyncio.gather(*replies)


async def test_a_sub_agent_and_its_tools_work_for_the_owner_whoever_asks(team, model):
    callers = []

    @team.app.tool()
    async def delegate(call: ToolCall) -> str:
        """Pass the work on."""
        callers.append(call.user)
        return await call.spawn("go on") if len(callers) == 1 else "done"

    model.reply(call("delegate"))
    model.reply(call("delegate"))
    thread = await team.alice.start_thread()
    await team.admin.call("thread/resume", threadId=thread)
    await team.admin.turn(thread, "go")
    assert callers == [Principal("alice")] * 2
    assert list((await listed(team.alice, parentThreadId=thread)).values()) == ["alice"]
    assert await listed(team.bob, parentThreadId=thread) == {}


async def test_the_owner_or_an_admin_answers_and_the_trail_tells_who_did_what(team, model):
    @team.app.tool(approval=True)
    async def publish(call: ToolCall, text: str) -> None:
        """Publish a text."""

    thread = await team.alice.start_thread(approvalPolicy="on-request")
    for answerer in (team.alice, team.admin):
        since = len(team.alice.messages)
        model.reply(call("publish", text="news"))
        turn = await team.alice.start_turn(thread, "a private prompt")
        asked = await team.alice.message("item/commandExecution/requestApproval", since)
        (waiting,) = (await answerer.call("turngate/approval/list"))["data"]
        assert waiting["user"] == "alice"
        assert (await team.bob.call("turngate/approval/list"))["data"] == []
        answer = {"id": waiting["id"], "result": {"decision": "accept"}}
        refusal = await team.bob.error("turngate/approval/answer", **answer)
        assert refusal["data"]["reason"] == "approvalNotFound"
        if answerer is team.alice:
            team.alice.answer(asked, decision="decline")
        else:
            await team.admin.call("turngate/approval/answer", **answer)
        await team.alice.turn_end(turn)
    await team.admin.call("thread/read", threadId=thread)
    await team.bob.error("thread/delete", threadId=thread)

    trail, cursor = [], None
    while cursor or not trail:
        page = await team.admin.call("turngate/audit/list", threadId=thread, limit=4, cursor=cursor)
        trail, cursor = trail + page["data"], page["nextCursor"]
    approval = asked["method"]
    assert [(each["user"], each["action"], each["outcome"]) for each in reversed(trail)] == [
        ("alice", "thread/start", "ok"),
        ("alice", "turn/start", "ok"),
        ("alice", "dynamicToolCall", "failed"),
        ("alice", approval, "ok"),
        ("alice", "turn/start", "ok"),
        ("alice", "dynamicToolCall", "completed"),
        ("admin", approval, "ok"),
        ("admin", "thread/read", "ok"),
        ("bob", "thread/delete", "refused"),
    ]
    assert trail[2]["detail"]["result"] == {"decision": "accept"}
    assert "publish" in trail[2]["detail"]["command"]
    assert "private" not in str(trail)


@pytest.mark.parametrize("is_removed", [False, True])
async def test_a_cut_turn_goes_on_as_its_owner_unless_they_were_removed(
    start_team, start_app, model, connect, tmp_path, is_removed
):
    config = {"resume_turns": True}
    team = await start_team(config)
    model.reply(pause(asyncio.Event()))
    thread = await team.alice.start_thread()
    turn = await team.alice.start_turn(thread, "long")
    await model.request(0)
    await team.alice.call("thread/goal/set", threadId=thread, objective="never end")
    await team.app.__aexit__()
    async with AppServer(services_of(team.app).home.root, environ={}) as app:
        record = UserRecord(Principal("alice"), removed=is_removed)
        await services_of(app).store.database.write(lambda db: users.put(db, record))

    app = await start_app(config=model.config() | config, workspaces=tmp_path / "team")
    asking = asyncio.Queue()

    @app.before_model_request
    async def note(request):
        asking.put_nowait((request.turn_id, request.user))
        return False

    admin = await connect(app, user=Principal("admin", admin=True))
    await admin.call("thread/resume", threadId=thread)
    if is_removed:
        await services_of(app).team.follow()
        await admin.notified("thread/closed", threadId=thread)
        page = await admin.call("thread/turns/list", threadId=thread)
        assert [each["status"] for each in page["data"]] == ["interrupted"]
        assert asking.empty()
    else:
        assert await asking.get() == (turn, Principal("alice"))


async def test_every_event_and_span_of_a_turn_names_its_user(start_team):
    async with Collector() as collector:
        team = await start_team({"otel": collector.otel("logs", "traces")})
        await team.alice.turn(await team.alice.start_thread(), "hello")
        await team.app.__aexit__()
    records = [each for each in collector.logs + collector.traces if each.name != "initialize"]
    assert {"turn/start", "turn", "codex.api_request"} <= {each.name for each in records}
    assert {each.attributes.get("user.name") for each in records} == {"alice"}
