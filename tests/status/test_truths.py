"""The status and its view in a terminal count what they leave out, and say what a figure lacks."""

import asyncio
import io

import msgspec
from rich.console import Console

from tests.restarts.conftest import boot  # noqa: F401
from tests.status.reading import STATUS, fates, said
from turngate import exclusive
from turngate.cli.status_view import overview
from turngate.protocol.status import Status
from turngate.runtime.journal import KEPT
from turngate.status import bounds, costs, findings
from turngate.status.view import StatusView
from turngate.testing import call, refuse, say, usage


def printed(status):
    console = Console(file=(out := io.StringIO()), width=1000)
    console.print(overview(msgspec.convert(status, Status), with_tasks=False))
    return out.getvalue()


async def test_all_stuck_queues_are_counted_and_long_names_differ(app, client, hold, monkeypatch):
    monkeypatch.setattr(findings, "STUCK_MS", 0)
    release = hold(app)
    keys = [f"{'k' * 300}{number}{'k' * 300}" for number in range(41)]
    held = [client.request("test/hold", key=key) for key in keys * 2]
    status = await client.call(STATUS)
    release.set()
    await asyncio.gather(*held)
    assert (len(status["findings"]), status["omitted"]["findings.stuck"]) == (8, 33)
    assert len({queue["name"] for queue in status["queues"]}) == 30
    assert "And 33 more, of 41 in all." in printed(status)
    assert "11 more queues." in printed(status)
    ids = {work["id"] for work in (await client.call(STATUS))["recent"]}
    assert (len(ids), status["queues"][0]["waiting"][0]["id"] in ids) == (82, True)


async def test_what_is_stuck_comes_before_any_number_of_notes(start_agent, model, monkeypatch):
    monkeypatch.setattr(bounds, "_LISTED", 3)
    user = await start_agent(approval_policy="untrusted", sandbox_mode="danger-full-access")
    model.respond = lambda _: [call("exec_command", cmd="touch x")]
    for _ in range(10):
        await user.start_turn(thread := await user.start_thread(), "go")
        await user.message("item/commandExecution/requestApproval", threadId=thread)
    await user.call("thread/unsubscribe", threadId=thread)
    status = await user.call(STATUS)
    first = status["findings"][0]
    assert (first["level"], thread in first["text"]) == ("stuck", True)
    assert (status["omitted"]["findings.note"], status["turns"]["waiting"]) == (2, 10)
    assert "Turns: 0 running, 10 waiting." in printed(status)
    assert "7 more threads." in printed(status)
    await user.call("thread/resume", threadId=thread)


async def test_a_turn_that_waits_in_the_store_is_not_forgotten(boot, model):  # noqa: F811
    host = await boot()
    model.reply(call("exec_command", cmd="touch x"))
    thread = await host.client.start_thread(approvalPolicy="untrusted")
    await host.client.start_turn(thread, "go")
    await host.client.message("item/commandExecution/requestApproval")
    status = await host.client.call(STATUS)
    assert (status["waitingInStore"], status["turns"]["waiting"]) == ([], 1)
    await host.kill()
    status = await (await boot()).client.call(STATUS)
    assert (status["threads"], status["turns"]["waiting"]) == ([], 1)
    assert f"stuck  Thread {thread} waits in the store for an answer" in printed(status)


async def test_the_history_says_where_it_ends(client):
    await client.error("no/such")
    status = await client.call(STATUS)
    assert status["recentSinceMs"] == status["startedMs"]
    await asyncio.gather(*(client.error("no/other") for _ in range(KEPT + 1)))
    status = await client.call(STATUS)
    assert status["startedMs"] < status["recentSinceMs"] <= status["nowMs"]
    assert f"at least {KEPT} times" in said(status)
    assert f"{KEPT - 10} more since " in printed(status)


async def test_a_failed_turn_and_a_failed_job_look_failed(user, model, workspace):
    async def fail():
        raise PermissionError

    services = user.app._services
    job = services.scheduler.run("sweep", exclusive("floor"), fail, services.background)
    await asyncio.gather(job, return_exceptions=True)
    model.reply(refuse(401, "No."))
    await user.turn(thread := await user.start_thread(), "hi")
    status = await user.call(STATUS)
    assert fates(status, "sweep") == [("failed", "PermissionError")]
    assert f"{thread} failed {workspace.name} scripted-model" in " ".join(printed(status).split())


async def test_the_cost_outlasts_a_restart_and_says_what_it_lacks(
    start_agent, start_app, connect, model, priced, home, monkeypatch
):
    user = await start_agent()
    model.reply(say("hi"), usage(2_500_000, 0))
    await user.turn(await user.start_thread(), "hi")
    await user.app.__aexit__()
    (home / "config.toml").write_text("broken = ")
    status = await (await connect(await start_app())).call(STATUS)
    assert "Cost of the last hour: $5.00." in printed(status)
    assert "The configuration does not load" in said(status)
    (home / "config.toml").unlink()
    user = await start_agent()
    await user.turn(await user.start_thread(), "hi")
    assert "at least $5.00 (requests: no price for 1 of 2)" in printed(await user.call(STATUS))
    monkeypatch.setattr(costs, "_REQUESTS", 1)
    assert "at least $5.00 (requests: only the first 1" in printed(await user.call(STATUS))


async def test_a_cost_with_no_price_is_unknown_and_not_zero(user):
    await user.turn(await user.start_thread(), "hi")
    assert "hour: unknown (requests: no price for 1 of 1)" in printed(await user.call(STATUS))


async def test_the_hour_has_the_requests_made_in_it_whenever_their_turn_began(user, model, priced):
    thread = await user.start_thread()
    for tokens in (1_000_000, 2_000_000):
        model.reply(say("hi"), usage(tokens, 0))
        await user.turn(thread, "hi")
    older = (
        "UPDATE requests SET turn_ms = turn_ms - 7200000,"
        " at_ms = at_ms - 7200000 * (at_ms = (SELECT min(at_ms) FROM requests))"
    )
    await user.app._services.store.database.write(lambda db: db.fetch(older))
    spent = await costs.costs(StatusView(user.app._services))
    assert (spent.known_usd, spent.requests) == ("4", 1)
