"""Each queued prompt gets one turn, in the order that clients have set."""

import random

import pytest

from tests.agenda.support import (
    add,
    ended,
    held_turn,
    is_idle,
    prompts,
    reason,
    said,
    stop,
    stored_turns,
    waiting,
)
from turngate.core import next_turn, queue
from turngate.protocol.items import TextInput
from turngate.protocol.turns import TurnStartParams
from turngate.store.agendas import Dequeue
from turngate.store.records import StoreError
from turngate.testing import refuse, say
from turngate.threads.images import image_url


async def test_entries_are_edited_and_then_run_in_order_even_after_a_failure(user, model):
    thread = await user.start_thread()
    _, release = await held_turn(user, model, thread)
    a, b, c, d = [await add(user, thread, text) for text in "abcd"]
    await user.call("thread/queue/update", threadId=thread, queuedSubmissionId=b, input=said("B"))
    for deleted in (True, False):
        reply = await user.call("thread/queue/delete", threadId=thread, queuedSubmissionId=c)
        assert reply == {"deleted": deleted}
    await user.call("thread/queue/reorder", threadId=thread, queuedSubmissionIds=[d, b, a])
    first = await user.call("thread/queue/list", threadId=thread, limit=2)
    last = await user.call("thread/queue/list", threadId=thread, cursor=first["nextCursor"])
    assert [each["id"] for each in first["data"] + last["data"]] == [d, b, a]
    assert last["nextCursor"] is None
    assert len(user.seen("thread/queue/changed")) == 7

    model.reply(refuse(400, "no"))
    release.set()
    statuses = [turn["status"] for turn in await ended(user, 4)]
    assert statuses == ["completed", "failed", "completed", "completed"]
    assert await prompts(user, thread) == ["first", "d", "B", "a"]
    assert [item["clientId"] for item in user.items("userMessage")] == [None, "d", "b", "a"]
    assert await waiting(user, thread) == []


async def test_a_client_id_is_queued_once_until_its_turn_is_reverted(user, model):
    thread = await user.start_thread()
    _, release = await held_turn(user, model, thread)
    entry = await add(user, thread, "once", key="nul\0")
    assert await add(user, thread, "twice", key="nul\0") == entry
    release.set()
    _, turn = await ended(user, 2)
    assert await add(user, thread, "thrice", key="nul\0") == entry
    assert await is_idle(user, thread)
    assert await prompts(user, thread) == ["first", "once"]

    await user.call("thread/revert", threadId=thread, beforeTurnId=turn["id"])
    assert await add(user, thread, "anew", key="nul\0") != entry
    await ended(user, 3)
    assert await prompts(user, thread) == ["first", "anew"]


async def test_a_stop_pauses_the_queue_until_the_user_goes_on(user, model):
    thread = await user.start_thread()
    turn, _ = await held_turn(user, model, thread)
    await add(user, thread, "a")
    assert await reason(user, "thread/queue/start", thread) == "turnActive"
    await stop(user, thread, turn)
    b = await add(user, thread, "b")
    await user.call("thread/shellCommand", threadId=thread, command="true")
    await ended(user, 2)
    assert await is_idle(user, thread)
    assert await waiting(user, thread) == ["a", "b"]

    started = await user.call("thread/queue/start", threadId=thread, queuedSubmissionId=b)
    assert (await ended(user, 4))[2]["id"] == started["turn"]["id"]
    assert [item["clientId"] for item in user.items("userMessage")] == [None, "b", "a"]
    assert await reason(user, "thread/queue/start", thread) == "queueEmpty"


async def test_neither_a_stop_of_an_empty_queue_nor_a_compaction_pauses_anything(user, model):
    thread = await user.start_thread()
    turn, _ = await held_turn(user, model, thread)
    stopping = user.request("turn/interrupt", threadId=thread, turnId=turn)
    await add(user, thread, "a")
    await stopping
    await ended(user, 2)

    await held_turn(user, model, thread)
    await add(user, thread, "b")
    await user.call("thread/compact/start", threadId=thread)
    await ended(user, 5)
    assert user.items("userMessage")[-1]["clientId"] == "b"


async def test_what_a_queue_cannot_take_is_refused_and_changes_nothing(user, model, monkeypatch):
    monkeypatch.setattr(queue, "MAX_ENTRIES", 2)
    monkeypatch.setattr(queue, "MAX_BYTES", 2000)
    thread = await user.start_thread()
    turn, _ = await held_turn(user, model, thread)
    a = await add(user, thread, "a")

    async def refusal(given, thread=thread, key="new"):
        return await reason(user, "thread/queue/add", thread, input=given, clientUserMessageId=key)

    assert await refusal([]) == "emptyInput"
    assert await refusal([{"type": "localImage", "path": "none.png"}]) == "invalidParams"
    assert await refusal(said("x"), key="k" * 257) == "invalidParams"
    assert await refusal(said("x" * 2000)) == "queueFull"
    assert await refusal(said("x"), await user.start_thread(ephemeral=True)) == "threadEphemeral"
    b = await add(user, thread, "b")
    assert await refusal(said("x")) == "queueFull"
    for ids in ([a], [a, a], [a, b, b], [a, "other"]):
        refused = await reason(user, "thread/queue/reorder", thread, queuedSubmissionIds=ids)
        assert refused == "queueChanged"
    unknown = {"queuedSubmissionId": "other", "input": said("x")}
    assert (
        await reason(user, "thread/queue/update", thread, **unknown) == "queuedSubmissionNotFound"
    )
    assert await reason(user, "thread/queue/list", thread, cursor="-1") == "invalidCursor"
    await user.call("thread/archive", threadId=thread)
    await user.turn_end(turn)
    assert await refusal(said("x")) == "threadArchived"
    assert await waiting(user, thread) == ["a", "b"]


async def test_an_entry_that_cannot_start_fails_as_a_turn_and_holds_up_no_other(user, model):
    thread = await user.start_thread()
    _, release = await held_turn(user, model, thread)
    lost = TurnStartParams(thread_id=thread, input=[TextInput("look")], permissions="no-such")
    await user.app._services.queue.add(lost)
    await add(user, thread, "next")
    release.set()
    _, failed, last = await ended(user, 3)
    assert "no-such" in failed["error"]["message"]
    assert last["status"] == "completed"
    assert await prompts(user, thread) == ["first", "look", "next"]


async def test_an_entry_keeps_its_image_though_the_file_goes(user, model, workspace):
    thread = await user.start_thread()
    _, release = await held_turn(user, model, thread)
    (file := workspace / "shot.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(20))
    url = image_url(file)
    shot = {"type": "localImage", "path": "shot.png", "detail": None}
    added = await user.call(
        "thread/queue/add", threadId=thread, input=[shot], clientUserMessageId="look"
    )
    file.unlink()
    edit = {"queuedSubmissionId": added["queuedSubmission"]["id"], "input": [*said("look"), shot]}
    await user.call("thread/queue/update", threadId=thread, **edit)
    release.set()
    assert (await ended(user, 2))[1]["status"] == "completed"
    assert model.requests[1].history[-1].content[-1].url == url
    assert user.items("userMessage")[1]["content"][1] == shot


async def test_an_entry_leaves_the_queue_in_the_commit_that_starts_its_turn(user, monkeypatch):
    monkeypatch.setattr(next_turn, "RETRY_SECONDS", 0)
    store = user.app._services.store
    write, commits, failures = store.write, [], [StoreError("the disk is full")]

    async def failing_once(thread_id, changes):
        if failures and any(isinstance(change, Dequeue) for change in changes):
            raise failures.pop()
        commits.append({type(change).__name__ for change in changes})
        await write(thread_id, changes)

    monkeypatch.setattr(store, "write", failing_once)
    thread = await user.start_thread()
    await add(user, thread, "a")
    await ended(user, 1)
    assert "the disk is full" in user.seen("warning")[0]["message"]
    assert await prompts(user, thread) == ["a"]
    assert len(commits) == 3
    assert {"Dequeue", "TurnRecord", "ItemRecord"} <= commits[1]

    commits.clear()
    await user.turn(await user.start_thread(), "plain")
    assert len(commits) == 2
    assert not any("AgendaRecord" in commit for commit in commits)


async def test_an_entry_keeps_its_own_settings_and_its_key_finds_its_turn(user, model):
    thread = await user.start_thread()
    _, release = await held_turn(user, model, thread)
    params = TurnStartParams(
        thread_id=thread,
        input=[TextInput("count")],
        client_user_message_id="key",
        effort="high",
        output_schema={"type": "object"},
    )
    assert (await user.app._services.queue.add(params)).turn_id is None
    model.reply(say("{}"))
    release.set()
    _, turn = await ended(user, 2)
    body = model.requests[-1].body
    assert (body["reasoning"]["effort"], body["text"]["format"]["type"]) == ("high", "json_schema")
    assert (await user.app._services.queue.add(params)).turn_id == turn["id"]


@pytest.mark.parametrize("seed", range(2))
async def test_whatever_clients_do_meanwhile_each_entry_runs_once_or_is_deleted(user, seed):
    chance = random.Random(seed)
    thread = await user.start_thread()
    entries, deleted = {}, set()
    for _ in range(50):
        action = chance.choices(["add", "delete", "reorder", "interrupt", "start"], [8, 1, 1, 1, 2])
        live = sorted(set(entries.values()) - deleted)
        match action[0]:
            case "add":
                key = str(chance.randrange(20))
                entries[key] = await add(user, thread, key)
            case "delete" if live:
                entry = chance.choice(live)
                params = {"threadId": thread, "queuedSubmissionId": entry}
                if (await user.call("thread/queue/delete", **params))["deleted"]:
                    deleted.add(entry)
            case "reorder":
                page = await user.call("thread/queue/list", threadId=thread, limit=100)
                ids = chance.sample([each["id"] for each in page["data"]], len(page["data"]))
                await user.request("thread/queue/reorder", threadId=thread, queuedSubmissionIds=ids)
            case "interrupt":
                await user.call("turn/interrupt", threadId=thread, turnId="")
            case "start":
                await user.request("thread/queue/start", threadId=thread)
    await user.request("thread/queue/start", threadId=thread)
    expected = sorted(key for key, entry in entries.items() if entry not in deleted)
    await ended(user, len(expected))
    assert sorted(await prompts(user, thread)) == expected
    assert "inProgress" not in [turn["status"] for turn in await stored_turns(user, thread)]
