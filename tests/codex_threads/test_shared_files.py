"""Codex goes on moving, writing and damaging its files while we use them."""

import asyncio
import json

import pytest

from tests.codex_threads.rollouts import append, exchange, history, line, listed, rescan
from turngate.protocol.wire import new_id

ONE = [["one", "re one"]]


async def test_a_thread_that_codex_moved_since_the_list_opens_with_its_history(
    user, write_rollout, home
):
    thread, path = write_rollout("one")
    assert await listed(user) == [thread]
    (home / "archived_sessions").mkdir()
    path.rename(home / "archived_sessions" / path.name)
    assert await history(user, thread) == ONE


async def test_a_thread_whose_file_is_gone_is_refused_rather_than_opened_empty(
    user, write_rollout, tmp_path
):
    thread, path = write_rollout("one")
    await listed(user)
    moved = path.rename(tmp_path / "moved.jsonl")
    error = await user.error("thread/resume", threadId=thread)
    assert (error["data"]["reason"], str(path) in error["message"]) == ("rolloutUnreadable", True)
    await user.call("thread/resume", threadId="", path=str(moved))
    assert await history(user, thread) == ONE


async def test_a_copy_outlives_its_file(user, write_rollout):
    thread, path = write_rollout("one")
    await history(user, thread)
    path.unlink()
    await rescan(user)
    assert await history(user, thread) == ONE


async def test_a_revert_in_codex_shows_without_a_new_list(user, write_rollout):
    thread, path = write_rollout("one")
    base = {"thread_id": thread, "end_byte_offset": path.stat().st_size}
    append(path, *exchange("undone"))
    assert len(await history(user, thread)) == 2
    newer = path.with_name(f"{path.stem}_{new_id()}.jsonl")
    append(newer, line("session_meta", id=thread, cwd="/", history_base=base))
    assert await history(user, thread) == ONE


async def test_a_file_with_the_id_of_our_own_thread_never_replaces_it(start_agent, tmp_path):
    user = await start_agent()
    await user.turn(thread := await user.start_thread(), "ours")
    await user.app.__aexit__()
    path, user = tmp_path / "twin.jsonl", await start_agent()
    append(path, line("session_meta", id=thread, cwd="/"), *exchange("theirs"))
    await user.call("thread/fork", threadId="", path=str(path))
    path.unlink()
    await rescan(user)
    assert await history(user, thread) == [["ours", "ok"]]


async def test_a_torn_first_line_costs_only_that_line(user, write_rollout, workspace):
    thread, path = write_rollout("one")
    first, rest = path.read_text().split("\n", 1)
    path.write_text(f"{first[:70]}\n{line('turn_context', cwd=str(workspace))}{rest}")
    assert (await listed(user), await history(user, thread)) == ([thread], ONE)


@pytest.mark.parametrize("damage", ["empty", "odd base", "own base", "odd prompt", "other id"])
async def test_a_bad_file_hides_no_other_and_says_why_when_it_is_opened(
    user, write_rollout, damage
):
    (good, _), (bad, path) = write_rollout("one"), write_rollout("two")
    meta, odd = {"id": bad, "cwd": "/"}, {"type": "UserMessage", "content": 5}
    content = {
        "empty": "",
        "odd base": line(
            "session_meta", **meta, history_base={"thread_id": good, "end_byte_offset": [1]}
        ),
        "own base": line(
            "session_meta", **meta, history_base={"thread_id": bad, "end_byte_offset": 9}
        ),
        "odd prompt": line("event_msg", type="item_completed", item=odd),
        "other id": line("session_meta", id=good, cwd="/") + "".join(exchange("twin")),
    }
    path.write_text(content[damage])
    assert (await listed(user), await history(user, good)) == ([good], ONE)
    error = await user.error("thread/read", threadId=bad)
    assert (error["data"]["reason"], str(path) in error["message"]) == ("rolloutUnreadable", True)


async def test_a_thread_can_be_read_with_no_model_and_after_its_folder_is_gone(
    client, write_rollout
):
    thread, path = write_rollout("one")
    append(path, line("turn_context", cwd="/no/such/folder"))
    assert await history(client, thread) == ONE


async def test_a_copy_that_fails_halfway_is_made_again(client, write_rollout, home):
    thread, _ = write_rollout("one")
    (home / "config.toml").write_text("model = [")
    assert "config.toml:1" in (await client.error("thread/resume", threadId=thread))["message"]
    (home / "config.toml").write_text("")
    assert await history(client, thread) == ONE


async def test_a_line_that_codex_is_still_writing_shows_once_it_is_whole(user, write_rollout):
    thread, path = write_rollout("one")
    answer = line("event_msg", type="agent_message", message="late")
    append(path, answer[:50])
    assert await history(user, thread) == ONE
    append(path, answer[50:])
    assert await history(user, thread) == [["one", "re one", "late"]]


async def test_two_servers_that_index_and_read_at_once_both_get_the_whole_thread_once(
    start_agent, write_rollout
):
    thread, _ = write_rollout(*map(str, range(300)))
    users = [await start_agent(), await start_agent()]
    reads = [history(user, thread) for user in users * 2]
    *histories, one, other = await asyncio.gather(*reads, *map(listed, users))
    assert {json.dumps(each) for each in histories} == {
        json.dumps([[str(n), f"re {n}"] for n in range(300)])
    }
    assert one == other == [thread]


async def test_a_second_server_never_copies_over_turns_that_the_first_has_added(
    start_agent, write_rollout
):
    (thread, path), first, second = write_rollout("one"), await start_agent(), await start_agent()
    await first.call("thread/resume", threadId=thread)
    await first.turn(thread, "ours")
    append(path, *exchange("theirs"))
    assert await history(second, thread) == [*ONE, ["ours", "ok"]]
    await first.app.__aexit__()
    assert await history(second, thread) == [*ONE, ["ours", "ok"]]


async def test_a_thread_resumed_while_the_index_runs_keeps_all_its_turns(user, write_rollout):
    oldest, *_ = [write_rollout("one")[0] for _ in range(300)]
    await asyncio.gather(listed(user), user.call("thread/resume", threadId=oldest))
    await user.turn(oldest, "ours")
    await rescan(user)
    assert (await listed(user, limit=1000)).count(oldest) == 1
    assert await history(user, oldest) == [*ONE, ["ours", "ok"]]
