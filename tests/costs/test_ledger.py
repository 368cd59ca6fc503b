import asyncio
import json
import signal
import subprocess

import pytest

from tests.support.programs import TURNGATE
from turngate.store import side_log
from turngate.store.records import RequestRecord, StoreError
from turngate.testing import call, cut, pause, refuse, say, usage


async def total(user, **params):
    return (await user.call("turngate/cost/read", **params))["total"]


async def test_a_turn_of_three_requests_costs_their_sum_also_after_a_restart(
    start_agent, model, priced
):
    user = await start_agent()
    model.reply(call("no_such_tool"), usage(1000, 100))  # 0.002 + 0.001
    model.reply(call("no_such_tool"), usage(2000, 200, cached=1000))  # 0.002 + 0.0005 + 0.002
    model.reply(say("done"), usage(3000, 300, cached=2000))  # 0.002 + 0.001 + 0.003
    turn = (await user.turn(thread := await user.start_thread(), "hi"))["id"]
    await user.turn(thread, "again")  # 0.00002 + 0.00005
    shown = user.seen("thread/tokenUsage/updated")[-1]["tokenUsage"]["total"]
    for reader in (user, None):
        reader = reader or await start_agent()
        of_turn = await total(reader, threadId=thread, turnId=turn)
        assert (of_turn["usd"], of_turn["requests"]) == ("0.0135", 3)
        of_thread = await total(reader, threadId=thread)
        assert (of_thread["usd"], of_thread["tokens"]) == ("0.01357", shown)
        assert of_thread["turns"] == {"estimated": 2, "pending": 0, "settled": 0, "unsettled": 0}
        await reader.app.__aexit__()


async def test_an_unknown_price_is_null_and_so_is_a_total_with_one(start_agent, priced):
    user = await start_agent()
    await user.turn(thread := await user.start_thread(), "hi")
    await user.turn(thread, "hi", model="gpt-6-luna")  # a vendor's name, but not its address
    report = await user.call("turngate/cost/read", groupBy="model")
    assert {group["key"]: group["cost"]["usd"] for group in report["groups"]} == {
        "scripted/scripted-model": "0.00007",
        "scripted/gpt-6-luna": None,
    }
    summed = report["total"]
    assert (summed["usd"], summed["knownUsd"], summed["unpricedRequests"]) == (None, "0.00007", 1)


async def test_a_later_price_fills_a_gap_but_changes_no_known_cost(user, home, priced):
    await user.turn(thread := await user.start_thread(), "hi")
    await user.turn(thread, "hi", model="other")
    price = "{ input = 1000, output = 0 }"
    text = f"[costs.prices.scripted]\nscripted-model = {price}\nother = {price}\n"
    (home / "config.toml").write_text(text)
    assert (await total(user))["usd"] == "0.01007"


async def test_a_review_is_priced_by_its_own_model(start_agent, priced):
    prices = {"costs.prices.scripted.judge": {"input": 100, "output": 0}}
    user = await start_agent(review_model="judge", **prices)
    target = {"type": "custom", "instructions": "look"}
    started = await user.call("review/start", threadId=await user.start_thread(), target=target)
    await user.turn_end(started["turn"]["id"])
    assert (await total(user))["usd"] == "0.001"


async def test_what_was_spent_outlives_revert_and_delete_and_a_fork_adds_nothing(user, priced):
    await user.turn(thread := await user.start_thread(), "hi")
    second = await user.turn(thread, "hi")
    fork = (await user.call("thread/fork", threadId=thread))["thread"]["id"]
    await user.call("thread/revert", threadId=thread, beforeTurnId=second["id"])
    assert (await total(user, threadId=fork))["usd"] == "0"
    await user.call("thread/delete", threadId=thread)
    assert (await total(user, threadId=thread))["usd"] == (await total(user))["usd"] == "0.00014"


async def test_an_ephemeral_thread_leaves_its_tokens_and_none_of_its_text(
    start_agent, home, priced
):
    user = await start_agent()
    await user.turn(await user.start_thread(ephemeral=True), "a private matter")
    await user.app.__aexit__()
    files = [path for path in home.rglob("*") if path.is_file()]
    assert not any(b"private matter" in path.read_bytes() for path in files)
    assert (await total(await start_agent()))["usd"] == "0.00007"


async def test_ephemeral_costs_wait_out_a_failing_store_up_to_a_bound(app, client, monkeypatch):
    async def fail(_, records):
        attempts.append(len(records))
        raise StoreError("disk full")

    attempts = []
    log = app._services.costs.side_log
    with monkeypatch.context() as patch:
        patch.setattr(side_log, "MAX_WAITING", 2)
        patch.setattr(app._services.store, "write", fail)
        for number in range(3):
            log.append(RequestRecord(1, "turn", number, "t", 1, "p", None, "m", None, None, None))
        await app._services.background.join()
    assert ((await total(client))["requests"], log.dropped, log.waiting) == (2, 1, 0)
    assert attempts == [2]  # one task for them all


async def test_a_read_waits_for_ephemeral_costs_that_are_being_saved(app, client, monkeypatch):
    async def slowly(*arguments, write=app._services.store.write):
        await asyncio.sleep(0.1)
        await write(*arguments)

    await total(client)
    monkeypatch.setattr(app._services.store, "write", slowly)
    request = RequestRecord(1, "turn", 0, "t", 1, "p", None, "m", None, None, None)
    app._services.costs.side_log.append(request)
    assert (await total(client))["requests"] == 1


async def test_the_ledger_costs_a_turn_no_commit(user, model, monkeypatch):
    database, writes = user.app._services.store.database, []
    thread, write = await user.start_thread(), database.write
    monkeypatch.setattr(database, "write", lambda *job: writes.append(job) or write(*job))
    await user.turn(thread, "hi")
    assert len(writes) == 2  # its start and its end
    assert (await total(user))["requests"] == 1


async def test_a_stopped_request_is_counted_as_cut_and_a_refused_one_not_at_all(
    user, model, priced
):
    model.reply(refuse(400, "no"))
    await user.turn(thread := await user.start_thread(), "hi")
    model.reply(say("half"), pause(asyncio.Event()))
    turn = await user.start_turn(thread, "hi")
    await user.notified("item/agentMessage/delta")
    await user.call("turn/interrupt", threadId=thread, turnId=turn)
    await user.turn_end(turn)
    summed = await total(user)
    assert (summed["usd"], summed["requests"], summed["cutRequests"]) == (None, 1, 1)


async def test_a_broken_stream_that_is_retried_is_counted_as_cut(user, model, priced):
    model.reply(say("half"), cut())
    model.reply(refuse(500, "not now"))
    await user.turn(await user.start_thread(), "hi")
    assert (await total(user))["cutRequests"] == 1


async def test_saved_usage_survives_sigkill_and_turns_never_load_the_price_list(
    start_server, model, priced
):
    flags = [part for item in model.config().items() for part in ("-c", "=".join(item))]
    server = await start_server("stdio", *flags, env={"PYTHONPROFILEIMPORTTIME": "1"})
    user = await server.connect()
    model.reply(call("no_such_tool"), usage(1000, 100))
    model.reply(pause(asyncio.Event()))
    await user.start_turn(await user.start_thread(), "hi")
    await model.request(1)
    await server.stop(signal.SIGKILL)
    assert "turngate.costs.costs" in server.log
    assert "genai_prices" not in server.log
    assert (await total(await (await start_server("stdio", *flags)).connect()))["usd"] == "0.003"


async def test_days_and_periods_follow_the_time_zone(app, client):
    late = 1_774_740_600_000  # 2026-03-28 23:30 UTC; in Paris the next day has 23 hours
    for turn, at in enumerate([late, late + 22 * 3_600_000, late + 23 * 3_600_000]):
        record = RequestRecord(at, str(turn), 0, "t", at, "p", None, "m", None, None, None)
        await app._services.store.write("t", [record])

    async def days(**params):
        report = await client.call("turngate/cost/read", groupBy="day", **params)
        assert report["timeZone"] == params["timeZone"]
        return {group["key"]: group["cost"]["requests"] for group in report["groups"]}

    assert await days(timeZone="UTC") == {"2026-03-28": 1, "2026-03-29": 2}
    assert await days(timeZone="Europe/Paris") == {"2026-03-29": 2, "2026-03-30": 1}
    one_day = {"since": "2026-03-29", "until": "2026-03-29"}
    assert await days(timeZone="Europe/Paris", **one_day) == {"2026-03-29": 2}
    assert len(await days(timeZone="UTC", since="0001-01-01", until="9999-12-31")) == 2


async def test_a_long_ledger_is_summed_whole_and_too_many_groups_are_refused(app, client):
    records = [
        RequestRecord(5, str(n // 3 * 3 if n < 3000 else n), n, "t", 5, "p", None, "m", *[None] * 3)
        for n in range(12_001)
    ]
    await app._services.store.write("t", records)
    summed = await total(client)
    assert (summed["requests"], summed["turns"]["estimated"]) == (12_001, 10_001)
    error = await client.error("turngate/cost/read", groupBy="turn")
    assert error["data"]["reason"] == "tooManyGroups"


async def test_a_mistake_in_the_question_is_an_error_and_not_a_zero(user):
    thread, nobody = await user.start_thread(), "01900000-0000-7000-8000-000000000000"
    for params, said in [
        ({"threadId": nobody}, "thread not found"),
        ({"threadId": thread, "turnId": nobody}, "has no turn"),
        ({"turnId": nobody}, "needs its threadId"),
        ({"timeZone": "Mars/Olympus"}, "unknown time zone"),
        ({"timeZone": ""}, "unknown time zone"),
        ({"since": "yesterday"}, "since"),
        ({"since": "2026-02-01", "until": "2026-01-01"}, "before it starts"),
    ]:
        assert said in (await user.error("turngate/cost/read", **params))["message"]


@pytest.mark.parametrize("by", ["day", "model", "thread"])
async def test_the_command_shows_a_table_or_json_and_names_stay_text(user, environ, priced, by):
    await user.turn(thread := await user.start_thread(), "hi")
    await user.turn(thread, "hi", model="[red]x\x1b[2J")
    await user.call("thread/name/set", threadId=thread, name="[/bold] :smile: \x1b[2J")

    def run(*more):
        command = [TURNGATE, "cost", "--by", by, "--time-zone", "UTC", *more]
        return subprocess.run(command, env=environ, check=True, capture_output=True, text=True)

    table = run().stdout
    assert "\x1b" not in table
    assert "<0.0001 + ?" in table.partition("Total")[2]
    assert {"day": "UTC", "model": r"[red]x\x1b[2J", "thread": "[/bold] :smile:"}[by] in table
    expected = await user.call("turngate/cost/read", groupBy=by, timeZone="UTC")
    assert json.loads(run("--json").stdout) == expected
