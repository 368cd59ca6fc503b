import asyncio
import logging
from datetime import UTC, datetime, timedelta

import pytest

from turngate import AppServer, Limits, ToolCall, TurnFailedError, events
from turngate.server import cron
from turngate.testing import call, pause, refuse, say


async def run(client, thread):
    return [event async for event in client.stream(thread, "go")][-1].turn


async def act(call: ToolCall) -> None: ...


async def test_an_observer_sees_a_turn_that_no_client_follows_up_to_the_shutdown(start_app, model):
    app = await start_app(config=model.config())
    app.tool(approval=True)(act)
    everything, chosen, asked = [], [], asyncio.Event()

    @app.on()
    async def audit(event):
        everything.append(type(event))

    @app.on(events.TurnCompleted, "item/agentMessage/delta", events.Asked)
    async def some(event):
        chosen.append(event)
        if isinstance(event, events.Asked):
            asked.set()

    model.reply(pause(left := asyncio.Event()), say("Hm."), call("act"))
    async with app.connect() as client:
        thread = await client.start_thread()
        await anext(stream := client.stream(thread, "go"))
        await stream.aclose()
    left.set()
    await asked.wait()
    async with app.connect() as client:
        await client.call("turn/interrupt", {"threadId": thread, "turnId": ""})
    await app.__aexit__()
    delta, question, end = chosen
    assert (delta.delta, question.request.command) == ("Hm.", "act {}")
    assert (end.thread_id, end.turn.status) == (thread, "interrupted")
    assert everything[0] is events.ThreadStarted
    assert {events.StatusChanged, events.ItemCompleted, events.RequestResolved} <= {*everything}
    assert everything.count(events.TurnStarted) == 1


@pytest.mark.logs_errors
async def test_a_stuck_or_failing_observer_harms_no_turn_and_no_other(start_app, model, caplog):
    limits = Limits(backlog_bytes=20_000, background_seconds=0.05, flush_seconds=0.05)
    app = await start_app(config=model.config(), limits=limits)
    failures = []

    @app.on()
    async def stuck(event):
        await asyncio.Event().wait()

    @app.on(events.TurnCompleted)
    async def failing(event):
        failures.append(event)
        raise OSError("disk full") if len(failures) % 2 else asyncio.CancelledError

    async with app.connect() as client:
        thread = await client.start_thread()
        assert {(await run(client, thread)).status for _ in range(10)} == {"completed"}
    await app.__aexit__()
    assert len(failures) == caplog.text.count("observer failing failed on turn/completed") == 10
    assert caplog.text.count("observer stuck is too far behind") == 1
    assert "observer stuck has missed" in caplog.text


@pytest.mark.logs_errors
async def test_a_check_before_each_request_can_refuse_it_and_fails_closed(start_app, model, caplog):
    app = await start_app(config=model.config())
    app.tool()(act)

    @app.before_model_request
    async def quota(request):
        if request.usage.total_tokens >= request.metadata["quota"]:
            raise TurnFailedError("The quota is used up.", "usageLimitExceeded")

    model.reply(call("act"))
    async with app.connect() as client:
        spent = await run(client, await client.start_thread(metadata={"quota": 15}))
        broken = await run(client, await client.start_thread())
    assert (spent.status, spent.error.message) == ("failed", "The quota is used up.")
    assert (broken.status, len(model.requests)) == ("failed", 1)
    logged = [(each.levelname, each.turn_id, bool(each.exc_info)) for each in caplog.records]
    assert logged == [("WARNING", spent.id, False), ("ERROR", broken.id, True)]


async def test_a_refused_key_leaves_one_log_record_and_a_finding(start_app, model, caplog):
    app = await start_app(config=model.config())
    model.respond = lambda _: [refuse(401, "Incorrect API key provided")]
    async with app.connect() as client:
        turn = await run(client, thread := await client.start_thread())
        status = await client.call("turngate/status")
    [record] = [each for each in caplog.records if each.levelno >= logging.WARNING]
    [finding] = [each for each in status["findings"] if each["level"] == "problem"]
    assert "Incorrect API key" in record.getMessage()
    for text in (record.getMessage(), finding["text"]):
        assert (turn.id in text, thread in text, "unauthorized" in text) == (True, True, True)


async def test_leaving_the_server_lets_a_running_turn_finish(environ, workspace, model):
    model.reply(pause(stopping := asyncio.Event()), say("Done."))
    async with AppServer(config=model.config(), environ=environ) as app:
        ends = []

        @app.on(events.TurnCompleted)
        async def note(event):
            ends.append(event.turn.status)

        async with app.connect() as client:
            await anext(stream := client.stream(await client.start_thread(), "go"))
            await stream.aclose()
        assert await app.is_ready()
        asyncio.get_running_loop().call_later(0.1, stopping.set)
    assert (ends, await app.is_ready()) == (["completed"], False)


class Clock:
    """Sets the time that schedules see, and has each server's worker look at it."""

    def __init__(self, monkeypatch, now):
        self.now = now
        monkeypatch.setattr(cron, "_now", lambda: self.now)

    async def advance(self, *apps, **delta):
        self.now += timedelta(**delta)
        found = [each for app in apps for each in app._services.workers.workers]
        workers = [each for each in found if " at " in each.name]
        for worker in workers:
            worker.last_result = None
            worker.wake()
        while not all(worker.last_result for worker in workers):  # noqa: ASYNC110
            await asyncio.sleep(0.001)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_schedule_fires_once_for_a_store_and_makes_up_for_missed_times_once(
    start_app, postgres, monkeypatch, kind
):
    store = (await postgres.new_database()).url if kind == "postgres" else None
    clock = Clock(monkeypatch, datetime(2030, 1, 1, 5, tzinfo=UTC))
    days = []

    async def report(due):
        days.append(due.day)
        if due.day == 1:
            raise asyncio.CancelledError  # as if it had awaited a cancelled task
        if due.day == 2:
            raise OSError("no mail today")

    async def start():
        (app := await start_app(store=store)).cron("0 6 * * *")(report)
        return app

    nodes = [await start(), await start()]
    for hours, fired in [(0, []), (1, [1]), (1, [1]), (23, [1, 2]), (1, [1, 2])]:
        await clock.advance(*nodes, hours=hours)
        assert days == fired
    for node in nodes:
        await node.__aexit__()
    await clock.advance(days=3)
    await clock.advance(await start(), await start())
    assert days == [1, 2, 5]


@pytest.mark.parametrize("eve", [datetime(2030, 3, 30, 22), datetime(2030, 10, 26, 22)])
async def test_a_daily_time_that_the_clocks_skip_or_repeat_fires_once(app, monkeypatch, eve):
    clock = Clock(monkeypatch, eve.replace(tzinfo=UTC))
    runs = []

    @app.cron("30 2 * * *", timezone="Europe/Berlin")
    async def nightly():
        runs.append(clock.now)

    for _ in range(24):
        await clock.advance(app, minutes=15)
    assert len(runs) == 1


def test_mistakes_around_the_turns_are_named_when_they_are_made():
    app = AppServer()

    async def work(_): ...

    for expression in ("0 6 * *", "0 0 30 2 *"):
        with pytest.raises(ValueError, match="cron expression"):
            app.cron(expression)(work)
    with pytest.raises(ValueError, match="no event"):
        app.on("turn/complete")(work)
    with pytest.raises(TypeError, match=r"@app\.on\(\)"):
        app.on(work)
    with pytest.raises(TypeError, match="async function"):
        app.before_model_request(lambda request: None)
