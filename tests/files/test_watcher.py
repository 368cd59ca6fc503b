import asyncio
import os
import shutil

from turngate.files import watcher
from turngate.methods import fs


async def reported(client, watch_id, path, change):
    since = len(client.messages)
    change()
    async with asyncio.timeout(10):
        await client.until(
            lambda message: (
                message.get("method") == "fs/changed"
                and message["params"]["watchId"] == watch_id
                and str(path) in message["params"]["changedPaths"]
            ),
            since,
        )


async def test_a_change_right_after_the_reply_is_seen(client, workspace):
    (file := workspace / "file").write_text("1")
    assert await client.call("fs/watch", watchId="w", path=str(workspace)) == {
        "path": str(workspace)
    }
    for text in "234":
        await reported(client, "w", file, lambda text=text: file.write_text(text))
    assert {tuple(each["changedPaths"]) for each in client.seen("fs/changed")} == {(str(file),)}


async def test_a_file_replaced_by_rename_stays_watched(client, workspace):
    (file := workspace / "HEAD").write_text("0")
    await client.call("fs/watch", watchId="w", path=str(file))
    for text in "12":
        (draft := workspace / "HEAD.lock").write_text(text)
        await reported(client, "w", file, lambda draft=draft: draft.replace(file))
    await reported(client, "w", file, file.unlink)
    assert {tuple(each["changedPaths"]) for each in client.seen("fs/changed")} == {(str(file),)}


async def test_a_folder_can_come_go_and_come_back(client, workspace):
    folder = workspace / "not" / "yet"
    await client.call("fs/watch", watchId="w", path=str(folder))
    await reported(client, "w", folder, lambda: folder.mkdir(parents=True))
    await reported(client, "w", folder / "a", (folder / "a").touch)
    await reported(client, "w", folder / "a", lambda: (shutil.rmtree(folder), folder.mkdir()))
    await reported(client, "w", folder / "b", (folder / "b").touch)


async def test_a_symlink_is_watched_at_its_target(client, workspace, tmp_path):
    (target := tmp_path / "elsewhere").touch()
    (link := workspace / "link").symlink_to(target)
    await client.call("fs/watch", watchId="w", path=str(link))
    await reported(client, "w", link, lambda: target.write_text("new"))


async def test_other_watches_coming_and_going_lose_no_change(client, workspace, tmp_path):
    await client.call("fs/watch", watchId="w", path=str(workspace))
    files = [workspace / str(number) for number in range(20)]
    for file in files:
        await client.call("fs/watch", watchId="other", path=str(tmp_path / file.name))
        file.touch()
        await client.call("fs/unwatch", watchId="other")
    await reported(client, "w", workspace / "last", (workspace / "last").touch)
    seen = {path for each in client.seen("fs/changed") for path in each["changedPaths"]}
    assert seen >= set(map(str, files))


async def test_a_name_that_is_not_utf8_does_not_end_the_watch(client, workspace):
    await client.call("fs/watch", watchId="w", path=str(workspace))
    await reported(client, "w", workspace / "a", (workspace / "a").touch)
    await reported(client, "w", workspace / "\ufffd", (workspace / os.fsdecode(b"\xff")).touch)
    await reported(client, "w", workspace / "b", (workspace / "b").touch)


async def test_connections_with_one_watch_id_do_not_meet(app, connect, workspace):
    first, second = await connect(app), await connect(app)
    for client in (first, second):
        await client.call("fs/watch", watchId="w", path=str(workspace))
    error = await first.error("fs/watch", watchId="w", path=str(workspace))
    assert error["data"]["reason"] == "watchExists"
    await first.call("fs/unwatch", watchId="w")
    await reported(second, "w", workspace / "a", (workspace / "a").touch)
    assert first.seen("fs/changed") == []


async def test_a_client_that_vanishes_leaves_no_watch(app, client, workspace):
    await client.call("fs/watch", watchId="held", path=str(workspace))
    client.request("fs/watch", watchId="starting", path=str(workspace / "other"))
    await asyncio.sleep(0)
    client.close()
    assert await app._services.hub.tasks.join(5) == []
    assert app._services.watcher.paths == []
    assert await app._services.watcher._tasks.join(5) == []


async def test_watches_past_the_limit_are_refused(app, client, workspace, monkeypatch):
    monkeypatch.setattr(fs, "MAX_WATCHES", 2)
    replies = [
        client.request("fs/watch", watchId=name, path=f"{workspace}/{name}") for name in "abc"
    ]
    errors = [each["error"] for each in await asyncio.gather(*replies) if "error" in each]
    assert [each["data"]["reason"] for each in errors] == ["tooManyWatches"]
    assert len(app._services.watcher.paths) == 2


async def test_it_polls_when_the_os_refuses_to_watch(app, client, workspace, monkeypatch, caplog):
    def refuse(directories):
        raise OSError("OS file watch limit reached")

    monkeypatch.setattr(watcher, "_open_notifier", refuse)
    monkeypatch.setattr(watcher, "POLL_SECONDS", 0.01)
    await client.call("fs/watch", watchId="w", path=str(workspace))
    for name in "ab":
        await reported(client, "w", workspace / name, (workspace / name).touch)
    assert app._services.watcher.polling
    assert caplog.text.count("polling instead") == 1
