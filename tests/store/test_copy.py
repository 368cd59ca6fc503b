import asyncio
import os
import subprocess

import pytest

from tests.codex_threads.conftest import write_rollout  # noqa: F401
from tests.codex_threads.rollouts import rescan
from tests.store.test_contract import settlement
from tests.support.events import texts
from tests.support.programs import TURNGATE
from turngate.principal import Principal
from turngate.protocol.imports import History, Success
from turngate.store import users
from turngate.store.copy import copy_ledgers, copy_users
from turngate.store.imports import HistoryPart, Imports
from turngate.store.ledger import Ledger
from turngate.store.user_values import StoredValues


@pytest.fixture
def turngate(environ, postgres):
    async def run(*arguments):
        env = environ | {"PGPASSWORD": postgres.password}
        argv = [TURNGATE, *map(str, arguments)]
        return await asyncio.to_thread(
            subprocess.run, argv, env=env, capture_output=True, text=True
        )

    return run


async def read(client, thread):
    reply = await client.call("thread/read", threadId=thread, includeTurns=True)
    return {"thread": stored(reply["thread"])}


def stored(thread):
    """A thread with its path cut to the name, since each store has its own folder for those."""
    return thread | {"path": os.path.basename(thread["path"])}


async def test_a_copy_brings_all_over_and_a_second_only_what_is_new(
    start_agent, start_app, connect, model, home, database, turngate
):
    user = await start_agent()
    same, grown, split, deleted = threads = [
        await user.start_thread(turngateMetadata={"n": n}) for n in range(4)
    ]
    for thread in threads:
        await user.turn(thread, "nul\0")
    await user.app.__aexit__()
    copy = "store", "copy", home / "turngate", database.bare_url
    done = await turngate(*copy)
    assert (done.returncode, "4 copied" in done.stdout, done.stderr) == (
        0,
        True,
        "0 of 4 threads\n",
    )

    user, app = await start_agent(), await start_app(store=database.url, config=model.config())
    moved = await connect(app)
    pages = [await client.call("thread/list") for client in (user, moved)]
    before, after = (page | {"data": [*map(stored, page["data"])]} for page in pages)
    assert after == before
    assert await moved.call("turngate/cost/read") == await user.call("turngate/cost/read")
    assert await read(moved, same) == await read(user, same)
    for client, thread, text in ((user, grown, "old"), (user, split, "old"), (moved, split, "new")):
        await client.call("thread/resume", threadId=thread)
        await client.turn(thread, text)
    await moved.call("thread/delete", threadId=deleted)
    busy = await user.start_thread()
    for thread in (grown, split):
        await user.app._services.threads.unload(user.app._services.threads.get(thread))
    await app.__aexit__()

    done = await turngate(*copy)
    assert (done.returncode, "1 copied, 2 unchanged, 2 left out" in done.stdout) == (1, True)
    assert f"{split} has changed in both" in done.stderr
    assert f"{busy} already has an active writer" in done.stderr
    moved = await connect(await start_app(store=database.url))
    said = [texts((await read(moved, it))["thread"]["turns"]) for it in (grown, split)]
    assert said == [[["nul\0", "ok"], [text, "ok"]] for text in ("old", "new")]
    await moved.error("thread/read", threadId=deleted)
    assert "Turns: 7" in (await turngate("cost", "--store", database.bare_url)).stdout


async def test_a_second_copy_brings_the_end_of_a_cost_or_import_that_was_open(
    open_store, database, tmp_path
):
    source, target = await open_store(tmp_path / "store"), await open_store(database.url)
    history = History(import_id="i", provider_id="p", completed_at_ms=1, successes=[], failures=[])
    await source.write("", [settlement("there"), settlement("both"), settlement("open")])
    await Imports(source.database).save_history(history, finished=False)
    assert sum([size async for size in copy_ledgers(source, target)]) == 4

    for store, turn, usd in ((source, "there", "1"), (source, "both", "2"), (target, "both", "3")):
        await Ledger(store.database).conclude([settlement(turn, status="settled", usd=usd)])
    history.completed_at_ms = 2
    whole = History("i", "p", 2, [Success("CONFIG")], [])
    await Imports(source.database).save_history(history, finished=True, part=HistoryPart(0, whole))
    assert sum([size async for size in copy_ledgers(source, target)]) == 5
    found = await database.fetch("SELECT turn_id, status, usd FROM settlements ORDER BY 1")
    assert found == [("both", "settled", "3"), ("open", "pending", None), ("there", "settled", "1")]
    assert await Imports(target.database).histories() == [whole]


async def test_a_users_own_values_come_along_once_and_open_on_another_node(
    open_store, database, tmp_path
):
    source, target = await open_store(tmp_path / "store"), await open_store(database.url)
    other = await open_store(database.url, home=tmp_path / "another node")
    before, after = (StoredValues(each.database, "alice") for each in (source, other))
    alice = users.UserRecord(Principal("alice"))
    await source.database.write(lambda db: users.put(db, alice))
    await before.put("key", "old")
    await copy_users(source, target)
    assert await after.get("key") == "old"
    await after.put("key", "new")
    await copy_users(source, target)
    assert await after.get("key") == "new"


async def test_a_thread_of_codex_that_was_only_listed_arrives_with_its_history(
    user,
    write_rollout,  # noqa: F811
    start_app,
    connect,
    home,
    database,
    turngate,
):
    (kept, _), (gone, path) = write_rollout("kept"), write_rollout("gone")
    await rescan(user)
    assert len((await user.call("thread/list"))["data"]) == 2
    await user.app.__aexit__()
    path.unlink()
    done = await turngate("store", "copy", home / "turngate/store.sqlite", database.bare_url)
    assert (done.returncode, gone in done.stderr) == (1, True), done.stderr
    moved = await connect(await start_app(store=database.url))
    assert [each["id"] for each in (await moved.call("thread/list"))["data"]] == [kept]
    assert texts((await read(moved, kept))["thread"]["turns"])[0][0] == "kept"


async def test_a_wrong_command_line_is_explained_without_the_password(
    turngate, database, postgres, tmp_path
):
    node = "app-server", "--store", database.url
    mistakes = [
        (("store", "copy", tmp_path, database.url), "there is no store.sqlite"),
        (("store", "copy", database.url, tmp_path), "copy takes the folder"),
        (("app-server", "--store", database.url.replace("@", "/@")), "percent-encode"),
        (("app-server", "--store", database.url.replace("ql:", "ql+asyncpg:")), "starts with"),
        (("app-server", "--advertise", "ws://127.0.0.1:1"), "needs --store"),
        ((*node, "--listen", "ws://0.0.0.0:0"), "add --advertise"),
        ((*node, "--listen", "ws://127.0.0.1:0", "--advertise", "node:1"), "ws://HOST:PORT"),
    ]
    runs = await asyncio.gather(*(turngate(*arguments) for arguments, _ in mistakes))
    for done, (_, advice) in zip(runs, mistakes, strict=True):
        assert (done.returncode > 0, advice in done.stderr) == (True, True), done.stderr
        assert postgres.password not in done.stderr
    assert await database.fetch("SELECT * FROM nodes") == []
