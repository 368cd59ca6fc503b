import asyncio
import contextlib
import signal

import apsw
import pytest

from tests.importer.other_agent import (
    COMPLETED,
    HISTORIES,
    IMPORT,
    PROGRESS,
    chat,
    chats_item,
    completed,
    detect,
    item,
    line,
    marketplace,
    put,
    run,
    skill,
    start,
)
from tests.support.collector import Collector
from tests.support.repositories import git, make_repository
from turngate.limits import Limits
from turngate.runtime import exclusive


@pytest.fixture
def git_market(tmp_path, user_home):
    """Three plugins are on in Claude Code, and the marketplace lacks the second."""
    folder = marketplace(tmp_path / "market", "shop", "one", "two")
    git(make_repository(folder), "add", ".")
    git(folder, "commit", "-m", "all")
    known = {"shop": {"source": {"source": "git", "url": folder.as_uri()}}}
    put(user_home / ".claude/plugins/known_marketplaces.json", known)
    enabled = {"one@shop": True, "gone@shop": True, "two@shop": True}
    put(user_home / ".claude/settings.json", {"enabledPlugins": enabled})


@contextlib.asynccontextmanager
async def chats_held(app):
    """The branch of the chats cannot start within the block."""
    release, tasks = asyncio.Event(), app._services.workers
    held = asyncio.create_task(
        app._services.scheduler.run("hold", exclusive("imported chats"), release.wait, tasks)
    )
    try:
        yield
    finally:
        release.set()
        await asyncio.wait([held])


async def histories(client):
    return (await client.call(HISTORIES))["data"]


async def test_quick_items_precede_the_reply_and_progress_follows_it(client, repo):
    put(repo / "CLAUDE.md", "Text.")
    put(repo / ".claude/skills/s/SKILL.md", skill("s"))
    since = len(client.messages)
    import_id = await start(client, item("AGENTS_MD", repo), item("SKILLS", repo))
    assert (repo / "AGENTS.md").exists()
    assert (await completed(client, import_id)).types == ["SKILLS", "AGENTS_MD"]
    reply, *rest = client.messages[since:]
    assert str(reply["id"]) != reply["result"]["importId"] == import_id
    assert [each["method"] for each in rest] == [PROGRESS, PROGRESS, COMPLETED]


async def test_an_empty_list_gets_an_id_and_nothing_more(client, app):
    assert await start(client)
    await app._services.background.join()
    assert (client.seen(PROGRESS), client.seen(COMPLETED), await histories(client)) == ([], [], [])


async def test_memory_needs_its_switch_and_a_refusal_does_nothing(client, repo, user_home):
    put(repo / "CLAUDE.md", "Text.")
    put(user_home / ".claude/projects/demo/memory/a.md", "Text.")
    assert await detect(client) == []
    error = await client.error(IMPORT, migrationItems=[item("AGENTS_MD", repo), item("MEMORY")])
    assert (error["code"], "external_agent_memory_import" in error["message"]) == (-32600, True)
    assert not (repo / "AGENTS.md").exists()


@pytest.mark.parametrize("in_repo", [True, False])
async def test_a_broken_config_fails_its_item_alone(client, repo, user_home, in_repo):
    root = repo if in_repo else user_home
    broken = put(root / ".codex/config.toml", "not = = toml")
    put(root / ".claude/settings.json", {"env": {"A": "1"}})
    put(root / ".claude/CLAUDE.md", "Text.")
    results = await run(client, *await detect(client, repo if in_repo else None))
    [failure] = results.failures
    assert failure["errorType"] == "invalid_existing_config"
    assert (failure["itemType"], failure["failureStage"]) == ("CONFIG", "import_request_failed")
    assert (len(results.successes), broken.read_text()) == (1, "not = = toml")


async def test_git_plugins_install_one_by_one_beside_the_chats(client, app, user_home, git_market):
    chat(user_home, line("user", "hi"))
    assert (await client.call("skills/list"))["data"][0]["skills"] == []
    async with chats_held(app):
        import_id = await start(client, *await detect(client))
        await client.until(
            lambda message: message.get("method") == PROGRESS and "two@" in str(message)
        )
        assert (client.seen(COMPLETED), await histories(client)) == ([], [])
    results = await completed(client, import_id)
    assert (results.sources[:2], results.types) == (
        ["one@shop", "two@shop"],
        ["PLUGINS", "SESSIONS"],
    )
    [failure] = results.failures
    assert (failure["failureStage"], failure["errorType"]) == ("plugin_import", "plugin_not_found")
    assert len((await client.call("skills/list"))["data"][0]["skills"]) == 2
    [history] = await histories(client)
    assert (history["successes"], history["failures"]) == (results.successes, results.failures)


async def test_a_local_plugin_is_installed_before_the_reply(client, repo, home):
    put(home / "config.toml", f'[projects."{repo}"]\ntrust_level = "trusted"\n')
    marketplace(repo / "tools", "shop", "one")
    known = {"shop": {"source": {"source": "directory", "path": "./tools"}}}
    settings = {"enabledPlugins": {"one@shop": True}, "extraKnownMarketplaces": known}
    put(repo / ".claude/settings.json", settings)
    await start(client, *await detect(client, repo))
    assert (home / "plugins/cache/shop/one").is_dir()


async def test_the_end_is_logged_and_exported(start_app, connect, caplog):
    async with Collector() as collector:
        app = await start_app(config={"otel": collector.otel("logs")})
        await run(await connect(app), chats_item("/nowhere.jsonl"))
        await app.__aexit__()
        [event] = collector.named("logs", "codex.external_agent_config.import")
    assert (event.attributes["type"], event.attributes["failed_count"]) == ("SESSIONS", 1)
    assert "SESSIONS: /nowhere.jsonl" in caplog.text


async def test_a_failed_history_write_still_completes(client, app, repo, caplog):
    put(repo / "CLAUDE.md", "Text.")
    await app._services.store.database.write(lambda db: db.fetch("DROP TABLE imports"))
    assert len((await run(client, item("AGENTS_MD", repo))).successes) == 1
    assert "missing from the history" in caplog.text


async def test_histories_are_listed_newest_first_with_a_clients_own(client):
    first = await start(client, item("SKILLS"), providerId="claude")
    await completed(client, first)
    done = {"itemType": "SESSIONS", "successes": [{"itemType": "SESSIONS", "title": "T"}]}
    results = [done | {"failures": []}]
    second = await client.call(f"{IMPORT}/recordHistory", providerId="own", itemTypeResults=results)
    found = await histories(client)
    assert [(each["importId"], each["providerId"]) for each in found] == [
        (second["importId"], "own"),
        (first, "claude"),
    ]
    assert found[0]["successes"][0]["title"] == "T"


async def test_a_disconnect_does_not_cancel_an_import(client, app, connect, user_home):
    async with chats_held(app):
        import_id = await start(client, chats_item(chat(user_home, line("user", "hi"))))
        client.close()
        other = await connect(app)
    assert len((await completed(other, import_id)).successes) == 1


async def test_shutdown_waits_for_an_import(client, app, user_home):
    import_id = await start(client, chats_item(chat(user_home, line("user", "hi") * 2000)))
    assert client.seen(COMPLETED) == []
    await app.__aexit__()
    results = await completed(client, import_id)
    assert (len(results.successes), results.failures) == (1, [])


async def test_an_import_that_outlasts_shutdown_ends_as_interrupted(start_app, connect, user_home):
    client = await connect(app := await start_app(limits=Limits(background_seconds=0)))
    import_id = await start(client, chats_item(chat(user_home, line("user", "hi") * 20_000)))
    await app.__aexit__()
    [failure] = (await completed(client, import_id)).failures
    [history] = await histories(await connect(await start_app()))
    assert (history["failures"], failure["errorType"]) == ([failure], "interrupted")


@pytest.fixture
async def killed_in_mid_file(start_server, user_home, home):
    path = chat(user_home, "".join(line("user", f"{n}") for n in range(20_000)))
    put(user_home / ".claude/CLAUDE.md", "Text.")
    remote = await (server := await start_server()).connect()
    await start(remote, *await detect(remote))
    with contextlib.closing(apsw.Connection(str(home / "turngate/store.sqlite"))) as store:
        store.set_busy_timeout(5000)
        while not store.execute("SELECT count(*) FROM turns").get:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        await server.stop(signal.SIGKILL)
        yield path, store


async def test_a_killed_import_shows_as_interrupted_and_goes_on(killed_in_mid_file, client):
    _, store = killed_in_mid_file
    assert 0 < store.execute("SELECT count(*) FROM turns").get < 20_000
    [history] = await histories(client)
    assert [each["itemType"] for each in history["successes"]] == ["AGENTS_MD"]
    assert [each["errorType"] for each in history["failures"]] == ["interrupted"]
    assert (await client.call("thread/list"))["data"] == []
    assert (await run(client, *await detect(client))).types == ["SESSIONS"]
    assert len((await client.call("thread/list"))["data"]) == 1
    sql = "SELECT CAST(body AS TEXT) ->> '$.content[0].text' FROM items ORDER BY seq"
    assert store.execute(sql).get == [f"{n}" for n in range(20_000)]


async def test_half_a_thread_goes_when_its_file_has_gone(killed_in_mid_file, client):
    path, store = killed_in_mid_file
    path.unlink()
    await run(client, chats_item(path))
    assert store.execute("SELECT count(*) FROM threads UNION SELECT count(*) FROM items").get == 0
