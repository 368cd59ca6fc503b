import asyncio

import pytest

from turngate.files import watcher
from turngate.skills import follower
from turngate.skills.roots import Root
from turngate.skills.throttle import Throttle


@pytest.mark.looptime
async def test_the_first_batch_goes_at_once_and_changes_never_push_the_next_back():
    loop, batches = asyncio.get_running_loop(), []
    start = loop.time()
    throttle = Throttle(10, lambda paths: batches.append((round(loop.time() - start), paths)))
    for pause, path in [(0, "a"), (3, "b"), (3, "c"), (3, "b"), (16, "d"), (1, "e")]:
        await asyncio.sleep(pause)
        throttle.add([path])
    throttle.close()
    assert batches == [(0, {"a"}), (10, {"b", "c"}), (25, {"d"}), (26, {"e"})]


async def test_an_edit_is_announced_and_the_list_is_fresh_inside_the_window(
    app, client, listed, register, checked, home, write_skill, monkeypatch
):
    monkeypatch.setattr(follower, "POLL_SECONDS", 1000)
    write_skill(folder := home / "skills" / "a", "first")
    await register()
    await checked(lambda: app._services.watcher.paths)
    write_skill(folder, "second")
    await client.notified("skills/changed")
    assert (await listed())[0][0]["description"] == "second"
    write_skill(folder, "third")
    assert (await listed())[0][0]["description"] == "third"
    assert len(client.seen("skills/changed")) == 1


async def test_a_root_created_later_is_noticed(
    app, client, skills, register, checked, workspace, write_skill, monkeypatch
):
    monkeypatch.setattr(follower, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(follower, "_POLLED_PATHS_PER_SECOND", 10_000)
    await register()
    await checked(lambda: not skills.follower._due)
    assert app._services.watcher.paths == []
    write_skill(workspace / ".agents" / "skills" / "new")
    await client.notified("skills/changed")


async def test_the_last_registration_ends_the_watch(app, register, checked, home, write_skill):
    write_skill(home / "skills" / "a")
    first, second, watching = await register(), await register(), app._services.watcher
    await checked(lambda: watching.paths)
    first.close()
    first.close()
    assert str(home / "skills") in watching.paths
    second.close()
    assert watching.paths == []


async def test_extra_roots_are_watched_until_replaced(app, client, checked, tmp_path, write_skill):
    write_skill(tmp_path / "extra" / "a")
    await client.call("skills/extraRoots/set", extraRoots=[str(tmp_path / "extra")])
    await checked(lambda: app._services.watcher.paths)
    since = len(client.messages)
    write_skill(tmp_path / "extra" / "b")
    await client.notified("skills/changed", since)
    await client.call("skills/extraRoots/set", extraRoots=[])
    assert app._services.watcher.paths == []


async def test_a_change_to_system_skills_alone_is_ignored(
    client, skills, register, checked, home, write_skill
):
    write_skill((system := home / "skills" / ".system") / "a")
    await register()
    added, followed = (
        write_skill(system / "b"),
        skills.follower.followed[Root(str(system), "system")],
    )
    await checked(lambda: str(added) in followed.scan.contents)
    await client.call("skills/list")
    assert client.seen("skills/changed") == []
    write_skill(system / "c")
    write_skill(home / "skills" / "mine")
    await client.notified("skills/changed")


async def test_changes_are_found_and_the_status_says_so_when_the_os_refuses_to_watch(
    app, client, register, checked, home, write_skill, monkeypatch
):
    def refuse(directories):
        raise OSError("OS file watch limit reached")

    monkeypatch.setattr(watcher, "_open_notifier", refuse)
    monkeypatch.setattr(watcher, "POLL_SECONDS", 0.01)
    write_skill(home / "skills" / "a")
    await register()
    await checked(lambda: app._services.watcher.polling)
    write_skill(home / "skills" / "a", "edited")
    await client.notified("skills/changed")
