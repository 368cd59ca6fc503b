import asyncio
import json
import time

import pytest


@pytest.fixture
async def app(model, start_app):
    return await start_app(config=model.config())


async def test_the_model_gets_the_list_and_only_the_files_called_on(
    client, model, home, write_skill
):
    paths = {
        name: write_skill(home / "skills" / name, f"About {name}.", f"Body of {name}.")
        for name in ("mentioned", "picked", "unused")
    }
    said = [
        {"type": "text", "text": "Use $mentioned."},
        {"type": "skill", "name": "picked", "path": str(paths["picked"])},
    ]
    started = await client.call("turn/start", threadId=await client.start_thread(), input=said)
    assert (await client.turn_end(started["turn"]["id"]))["status"] == "completed"
    sent = json.dumps(model.requests[0].body)
    assert all(f"About {name}. (file: {path})" in sent for name, path in paths.items())
    assert [name for name in paths if f"Body of {name}." in sent] == ["mentioned", "picked"]


async def test_an_edit_reaches_clients_and_the_next_turn(client, model, listed, home, write_skill):
    write_skill(folder := home / "skills" / "a", "Before the edit.")
    await client.turn(thread := await client.start_thread(), "one")
    write_skill(folder, "After the edit.")
    await client.notified("skills/changed")
    assert (await listed())[0][0]["description"] == "After the edit."
    await client.turn(thread, "two")
    assert "After the edit." in json.dumps(model.requests[1].body)


async def test_unloading_a_thread_releases_its_watches(app, client, checked, home, write_skill):
    write_skill(home / "skills" / "a")
    await client.turn(thread := await client.start_thread(), "one")
    await checked(lambda: app._services.watcher.paths)
    await client.call("thread/archive", threadId=thread)
    assert app._services.watcher.paths == []


async def test_a_thread_without_local_files_registers_nothing(app, client):
    for environments, registrations in (([], 0), (None, 1)):
        thread = await client.start_thread(environments=environments)
        assert bool(app._services.threads.resources[thread].skills_watch) == registrations


async def test_200_idle_threads_take_under_half_a_percent_of_a_core(
    client, home, tmp_path, write_skill
):
    write_skill(home / "skills" / "a")
    for number in range(200):
        (folder := tmp_path / str(number)).mkdir()
        await client.start_thread(cwd=str(folder))
    await asyncio.sleep(1)  # for the first scans
    before = time.process_time()
    await asyncio.sleep(seconds := 6)
    assert (time.process_time() - before) / seconds < 0.005
