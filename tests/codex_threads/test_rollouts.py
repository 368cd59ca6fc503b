import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.codex_threads.rollouts import append, exchange, history, line, listed, message, rescan
from tests.store.released import bytes_in
from tests.support.events import texts
from turngate.importer.codex.files import own_lines
from turngate.importer.codex.replay import Replay
from turngate.store.rollouts import Rollouts


@pytest.mark.parametrize("torn", ["last", "middle", "glued", "saved on Windows"])
async def test_a_torn_line_costs_only_that_line(user, write_rollout, model, torn):
    thread, path = write_rollout("one")
    stump = line("event_msg", type="agent_message", message="lost")[:60]
    before = {"middle": stump + "\n", "glued": stump}.get(torn, "")
    append(path, before, *exchange("two"), stump if torn == "last" else "")
    if torn == "saved on Windows":
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    original = path.read_bytes()
    assert await listed(user) == [thread]
    resumed = (await user.call("thread/resume", threadId=thread))["thread"]
    assert (texts(resumed["turns"]), resumed["createdAt"]) == (
        [["one", "re one"], ["two", "re two"]],
        1746093600,
    )
    await user.turn(thread, "three")
    assert (model.requests[0].texts("user")[1:], path.read_bytes()) == (
        ["one", "two", "three"],
        original,
    )


async def test_a_copy_follows_its_file_until_it_is_continued_here(start_agent, write_rollout):
    user, (thread, path) = await start_agent(), write_rollout("one")
    assert len(await history(user, thread)) == 1
    append(path, *exchange("two"))
    assert len((await user.call("thread/turns/list", threadId=thread))["data"]) == 2
    await user.call("thread/resume", threadId=thread)
    await user.turn(thread, "ours")
    await user.app.__aexit__()
    append(path, *exchange("theirs"))
    assert [said[0] for said in await history(await start_agent(), thread)] == [
        "one",
        "two",
        "ours",
    ]


async def test_every_turn_shows_even_after_our_index_is_deleted(start_agent, write_rollout, home):
    user, (thread, _) = await start_agent(), write_rollout("one", "two")
    before = await history(user, thread)
    await user.app.__aexit__()
    shutil.rmtree(home / "turngate")
    assert await history(await start_agent(), thread) == before


async def test_archiving_and_deleting_only_mark_our_store(user, write_rollout):
    (archived, one), (deleted, two), (removed, three) = (write_rollout("hi") for _ in range(3))
    await user.call("thread/archive", threadId=archived)
    await user.call("thread/delete", threadId=deleted)
    assert await listed(user) == [removed]
    append(one, *exchange("more"))
    append(two, *exchange("more"))
    three.unlink()
    await rescan(user)
    assert (await listed(user), await listed(user, archived=True), two.exists()) == (
        [],
        [archived],
        True,
    )
    await user.error("thread/resume", threadId=deleted)


async def test_a_deleted_thread_leaves_no_name_in_the_store(user, write_rollout, home):
    thread, path = write_rollout("hi")
    names = home / "session_index.jsonl"
    append(names, json.dumps({"id": thread, "thread_name": "private title"}) + "\n")
    assert (await user.call("thread/list"))["data"][0]["name"] == "private title"
    await user.call("thread/delete", threadId=thread)
    append(path, *exchange("more"))
    await rescan(user)
    await user.error("thread/read", threadId=thread, includeTurns=True)
    assert (await listed(user), b"private title" in bytes_in(home / "turngate")) == ([], False)


async def test_a_copy_that_was_cut_short_goes_with_its_file(user, write_rollout, home):
    thread, path = write_rollout("private words")
    await history(user, thread)
    await Rollouts(user.app._services.store.database).copied(thread, None, None)
    path.unlink()
    await rescan(user)
    assert (await listed(user), b"private words" in bytes_in(home / "turngate")) == ([], False)


async def test_a_fork_by_path_has_what_a_rollback_and_a_compaction_left(
    user, write_rollout, model, tmp_path
):
    _, path = write_rollout("one")
    kept = [message("user", "one"), message("developer", "old rules"), message("user", "the notes")]
    append(path, line("compacted", message="the notes", replacement_history=kept))
    append(path, line("event_msg", type="task_started", turn_id="t"), *exchange("undone"))
    append(path, line("event_msg", type="thread_rolled_back", num_turns=1))
    moved = path.rename(tmp_path / "elsewhere.jsonl")
    fork = (await user.call("thread/fork", threadId="", path=str(moved)))["thread"]
    assert texts(fork["turns"]) == [["one", "re one"]]
    await user.turn(fork["id"], "next")
    assert model.requests[0].texts("user")[1:] == ["one", "the notes", "next"]
    assert (
        "no rollout found"
        in (await user.error("thread/resume", threadId="", path=str(path)))["message"]
    )


async def test_a_list_waits_for_the_newest_page_only_and_reads_no_history(user, write_rollout):
    threads = [write_rollout(f"prompt {n}")[0] for n in range(600)]
    assert set(await listed(user, limit=20)) <= set(threads)
    assert user.app._services.codex_threads.indexer.refreshing
    await rescan(user)
    assert set(await listed(user, limit=1000)) == set(threads)
    copied = await user.app._services.store.database.read(
        lambda db: db.fetch("SELECT count(*) FROM items")
    )
    assert copied == [(0,)]


JSON = st.recursive(
    st.none()
    | st.integers(-2, 3)
    | st.sampled_from(["", "x", "FileChange", "CommandExecution", "user"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "id", "content", "text", "changes", "command", "status"]),
            inner,
        )
    ),
    max_leaves=6,
)
EVENTS = ["task_started", "task_complete", "thread_rolled_back", "item_completed", "token_count"]
EVENTS += ["user_message", "agent_message", "patch_apply_end", "function_call", "message"]
FIELDS = [
    "item",
    "info",
    "num_turns",
    "error",
    "turn_id",
    "message",
    "call_id",
    "replacement_history",
]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["event_msg", "response_item", "compacted"]),
            st.sampled_from(EVENTS),
            st.dictionaries(st.sampled_from(FIELDS), JSON),
        )
    ),
    st.binary(max_size=30),
)
def test_no_record_of_any_shape_costs_a_later_one(tmp_path_factory, records, junk):
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    odd = "".join(line(kind, type=event, **fields) for kind, event, fields in records)
    path.write_bytes(odd.encode() + junk + b"\n" + "".join(exchange("last")).encode())
    replay = Replay("/", iter(range(1, 10_000)).__next__)
    lines = own_lines(str(path))
    changes = [each for batch in iter(lambda: replay.batch(lines), None) for each in batch]
    assert sum(b"re last" in (getattr(each, "body", None) or b"") for each in changes) == 2


def test_long_lines_are_copied_a_few_at_a_time(write_rollout):
    _, path = write_rollout(*["x" * 400_000] * 10)
    replay, lines = Replay("/", iter(range(1, 10_000)).__next__), own_lines(str(path))
    batches = list(iter(lambda: replay.batch(lines), None))
    sizes = [sum(len(getattr(each, "body", None) or b"") for each in batch) for batch in batches]
    assert max(sizes) < 2_000_000 < 16_000_000 < sum(sizes)
