"""The client in the server's own process never waits for what cannot come."""

import asyncio
import contextlib

import pytest

from turngate import Call, Params


class Asker:
    async def run_turn(self, turn):
        for given in turn.take_input():
            await turn.say(f"{given.text} {await turn.confirm('go on')}")


@pytest.fixture
async def asker(start_app):
    return await start_app(backend=Asker())


async def events_of(client, thread, text="go"):
    async with asyncio.timeout(10):
        return [event async for event in client.turn(thread, text)]


async def leave_at_the_question(client, thread):
    with client.listen(thread) as events:
        async with contextlib.aclosing(client.turn(thread, "first")) as turn:
            await anext(turn)
        return await anext(event async for event in events if "id" in event)


async def test_a_turns_stream_repeats_nothing_of_earlier_turns(start_app, model):
    app = await start_app(config=model.config())
    async with app.connect() as client, app.connect() as newcomer:
        thread = await client.start_thread()
        for each in (client, client, newcomer):
            events = await events_of(each, thread)
            turn_ids = {event["params"].get("turnId") for event in events} - {None}
            assert turn_ids == {events[-1]["params"]["turn"]["id"]}
        recent = (await client.call("turngate/status"))["recent"]
        assert [each["name"] for each in recent].count("thread/resume") == 1


async def test_a_turn_loads_a_thread_again_that_was_unloaded(asker):
    async with asker.connect() as client:
        await events_of(client, thread := await client.start_thread())
        for method in ("thread/archive", "thread/unarchive"):
            await client.call(method, {"threadId": thread})
        assert (await events_of(client, thread))[-1]["params"]["turn"]["status"] == "completed"


@pytest.mark.parametrize("same_client", [True, False])
async def test_a_question_that_was_left_open_does_not_block_the_next_text(asker, same_client):
    async with asker.connect() as first, asker.connect() as second:
        left = await leave_at_the_question(first, thread := await first.start_thread())
        events = await events_of(first if same_client else second, thread, "second")
    assert left not in events
    assert events[-1]["params"]["turn"]["items"][-1]["text"] == "second False"


async def test_a_handler_whose_dialog_is_cancelled_approves_nothing(asker):
    async def show_dialog(method, params):
        (dialog := asyncio.Future()).cancel()
        return await dialog

    async with asker.connect(on_request=show_dialog) as client:
        events = await events_of(client, await client.start_thread())
    assert events[-1]["params"]["turn"]["items"][-1]["text"] == "go False"


async def test_events_end_with_the_subscription_and_with_the_client(asker):
    async def unsubscribe(method, params):
        await client.call("thread/unsubscribe", {"threadId": params["threadId"]})
        await asyncio.Event().wait()

    async with asker.connect(on_request=unsubscribe) as client:
        with pytest.raises(ConnectionError, match="unsubscribed"):
            await events_of(client, await client.start_thread())
    with client.listen() as events:
        assert await asyncio.wait_for(anext(events, None), 10) is None


async def test_only_the_status_is_given_during_shutdown(app):
    began, release = asyncio.Event(), asyncio.Event()

    @app.method("test/hold")
    async def hold(call: Call, params: Params):
        began.set()
        await release.wait()

    async def look():
        try:
            with pytest.raises(ConnectionError):
                await client.call("config/read")
            return await client.call("turngate/status")
        finally:
            release.set()

    async with app.connect() as client:
        held = asyncio.ensure_future(client.call("test/hold"))
        await began.wait()
        _, status, _ = await asyncio.gather(app.__aexit__(), look(), held)
        with pytest.raises(ConnectionError):
            await client.call("turngate/status")
    assert status["shutdown"]["waitsFor"] == ["test/hold from host #1"]
