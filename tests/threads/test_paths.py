"""`thread.path`: a name that clients accept, for a thread that only the store holds."""

import os
import shutil

import pytest

from turngate.protocol.wire import new_id


async def saved(user):
    """The id and the path of a thread with one turn."""
    thread = (await user.call("thread/start"))["thread"]
    await user.turn(thread["id"], "a private matter")
    return thread["id"], thread["path"]


def content(path):
    with open(path) as file:
        return file.read()


def exists(path):
    return os.path.exists(path)


async def test_a_thread_has_a_path_at_once_and_a_file_from_its_first_turn_to_its_deletion(user):
    thread = (await user.call("thread/start"))["thread"]
    assert not exists(os.path.dirname(thread["path"]))
    await user.turn(thread["id"], "a private matter")
    assert "private" not in content(thread["path"]) != ""
    await user.call("thread/delete", threadId=thread["id"])
    assert not exists(thread["path"])
    error = await user.error("thread/resume", threadId="", path=thread["path"])
    assert error["message"] == f"no rollout found for thread id {thread['id']}"


async def test_an_ephemeral_thread_has_no_path_and_no_file(user, home):
    thread = (await user.call("thread/start", ephemeral=True))["thread"]
    await user.turn(thread["id"], "hello")
    views = [thread]
    for method, more in ("read", {}), ("resume", {}), ("fork", {"ephemeral": True}):
        views.append((await user.call(f"thread/{method}", threadId=thread["id"], **more))["thread"])
    assert [view["path"] for view in views] == [None] * 4
    assert not (home / "turngate" / "clients").exists()


@pytest.mark.parametrize("given_id", ["", "ignored"])
async def test_resume_and_fork_take_the_path_whatever_its_file_holds(start_agent, given_id):
    thread, path = await saved(first := await start_agent())
    await first.app.__aexit__()
    os.truncate(path, 0)
    user = await start_agent()
    fork = (await user.call("thread/fork", threadId=given_id, path=path))["thread"]
    resumed = (await user.call("thread/resume", threadId=given_id, path=path))["thread"]
    assert (resumed["id"], resumed["path"], fork["forkedFromId"]) == (thread, path, thread)
    assert len(resumed["turns"]) == len(fork["turns"]) == 1
    assert fork["path"] != path
    assert content(fork["path"]) == content(path) != ""


@pytest.mark.parametrize("method", ["thread/list", "thread/read", "thread/resume"])
async def test_a_thread_stored_without_its_file_gets_one_when_it_is_shown(start_agent, method):
    thread, path = await saved(first := await start_agent())
    await first.app.__aexit__()
    shutil.rmtree(os.path.dirname(path))
    await (await start_agent()).call(method, threadId=thread)
    assert content(path)


async def test_a_file_that_cannot_be_written_stops_nothing(user, home):
    (home / "turngate").mkdir(exist_ok=True)
    (home / "turngate" / "clients").touch()
    thread, path = await saved(user)
    resumed = (await user.call("thread/resume", threadId="", path=path))["thread"]
    assert [turn["status"] for turn in resumed["turns"]] == ["completed"]
    await user.call("thread/delete", threadId=thread)


@pytest.mark.parametrize(
    ("name", "more", "provider"),
    [
        ("codex-tui", {"deferGoalContinuation": True}, "scripted"),
        ("codex-tui", {}, "openai"),
        ("another", {"deferGoalContinuation": True}, "openai"),
    ],
)
async def test_only_the_uis_cd_cannot_change_the_provider(user, connect, name, more, provider):
    thread, _ = await saved(user)
    client = await connect(user.app, name=name)
    fork = await client.call("thread/fork", threadId=thread, modelProvider="openai", **more)
    assert fork["modelProvider"] == provider


async def test_a_file_that_has_lost_its_thread_goes_at_the_next_runs_first_list(start_agent):
    first = await start_agent()
    archived, kept = await saved(first)
    await first.call("thread/archive", threadId=archived)
    await first.app.__aexit__()
    shutil.copy(kept, stray := kept.replace(archived, new_id()))
    await (await start_agent()).call("thread/list")
    assert (exists(kept), exists(stray)) == (True, False)


async def test_a_path_never_stands_in_for_a_loaded_thread_or_reaches_a_file(user, home):
    (first, _), (_, path) = await saved(user), await saved(user)
    assert first in (await user.error("thread/resume", threadId=first, path=path))["message"]
    for name in ("..", "../turngate.db", "x"):
        odd = os.path.join(os.path.dirname(path), name)
        for method in ("thread/resume", "thread/fork"):
            assert (await user.error(method, threadId="", path=odd))["code"] == -32600
    assert len(os.listdir(os.path.dirname(path))) == 2
