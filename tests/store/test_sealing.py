"""A credential in a thread's `config` is never stored in clear, and the thread still works."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.store import released
from tests.store.test_copy import turngate  # noqa: F401
from tests.support.events import texts
from turngate.store.keys import SealingKey
from turngate.store.sealing import seal, unseal

TOKEN = "fake-bearer-token"
SECRET = released.settings(**{"mcp_servers.web.url": f"https://me:{TOKEN}@mcp.invalid"})
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 9) | st.text(max_size=3).map(TOKEN.__add__),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


class OneKey:
    key = SealingKey.new()

    async def for_sealing(self):
        return self.key

    async def find(self, key_id):
        return self.key if key_id == self.key.id else None


def result_of(coroutine):
    with pytest.raises(StopIteration) as end:
        coroutine.send(None)
    return end.value.value


@settings(max_examples=30)
@given(st.dictionaries(st.sampled_from(["mcp_servers", 'a."b"', "é", "$sealed"]), VALUES))
def test_any_config_is_sealed_once_and_comes_back_byte_for_byte(config):
    clear = msgspec.json.encode({"cwd": '"config":', "config": config, "model": "m"})
    stored = result_of(seal(clear, OneKey()))
    assert TOKEN.encode() not in stored
    assert result_of(seal(stored, OneKey())) == stored
    assert result_of(unseal(stored, OneKey())) == clear


@pytest.fixture
def config(model):
    """A thread's own header for its provider, which the model's requests show."""
    provider = model.config()["model_provider"]
    return {
        f"model_providers.{provider}.http_headers": {"X-Token": TOKEN},
        "web_search": "disabled",
    }


@pytest.fixture
def start_user(model, start_app, connect):
    async def start(**options):
        return await connect(await start_app(config=model.config(), **options))

    return start


async def token_sent(user, thread, model):
    await user.call("thread/resume", threadId=thread)
    await user.turn(thread, "hello")
    return model.requests[-1].headers.get("X-Token")


async def test_it_works_after_a_restart_a_fork_and_a_copy_to_other_nodes(
    start_user,
    config,
    model,
    tmp_path,
    database,
    turngate,  # noqa: F811
):
    user = await start_user(store=(folder := tmp_path / "state"))
    thread = await user.start_thread(config=config)
    await user.turn(thread, "hello")
    await user.app.__aexit__()
    user = await start_user(store=folder)
    fork = (await user.call("thread/fork", threadId=thread))["thread"]["id"]
    assert [await token_sent(user, each, model) for each in (thread, fork)] == [TOKEN] * 2
    assert TOKEN.encode() not in released.bytes_in(folder)
    assert {path.name for path in folder.glob("[!s]*")} == {"locks", "clients"}
    await user.app.__aexit__()

    assert "2 copied" in (await turngate("store", "copy", folder, database.bare_url)).stdout
    assert "2 unchanged" in (await turngate("store", "copy", folder, database.bare_url)).stdout
    node = await start_user(home=tmp_path / "another node", store=database.url)
    assert await token_sent(node, fork, model) == TOKEN
    stored = await database.fetch("SELECT settings FROM threads UNION SELECT wrapped FROM keys")
    assert (len(stored), TOKEN in str(stored)) == (3, False)


async def test_without_its_key_a_thread_can_be_read_and_the_ways_on_are_named(
    start_user, config, model, home
):
    user = await start_user()
    kept, replaced, dropped = threads = [await user.start_thread(config=config) for _ in range(3)]
    await user.turn(kept, "hello")
    await user.app.__aexit__()
    (key,) = (home / "turngate" / "keys").iterdir()
    backup = key.read_bytes()
    key.unlink()

    user, name = await start_user(), next(iter(config))
    read = await user.call("thread/read", threadId=kept, includeTurns=True)
    assert texts(read["thread"]["turns"]) == [["hello", "ok"]]
    await user.call("thread/name/set", threadId=kept, name="still mine")
    for method in ("thread/resume", "thread/fork"):
        error = await user.error(method, threadId=kept, config={"web_search": "disabled"})
        assert error["data"]["reason"] == "configSealed"
        assert (f"`{name}`" in error["message"], key.name in error["message"]) == (True, True)
    await user.call("thread/resume", threadId=replaced, config={name: {"X-Token": "new"}})
    await user.call("thread/resume", threadId=dropped, config={name: None})
    key.write_bytes(b"\xef\xbb\xbf" + backup.replace(b"\n", b"\r\n"))
    assert [await token_sent(user, each, model) for each in threads] == [TOKEN, "new", None]


async def test_a_thread_with_nothing_to_hide_needs_no_key(start_server, scripted_home, home):
    server = await start_server(env={"PYTHONVERBOSE": "1"})
    client = await server.connect()
    config = {
        "model_reasoning_effort": "low",
        "features": {"hooks": False},
        "tools.view_image": True,
    }
    await client.turn(await client.start_thread(config=config), "hi")
    await server.stop()
    assert ("import 'cryptography'" in server.log, (home / "turngate/keys").exists()) == (
        False,
        False,
    )


async def test_nodes_share_keys_by_the_password_also_after_it_changes(
    open_store, record, postgres, database, tmp_path, monkeypatch
):
    role = f"role_of_{database.name}"
    await database.fetch(f"CREATE ROLE {role} LOGIN SUPERUSER PASSWORD 'old'")
    url = database.bare_url.replace("turngate@", f"{role}@")
    (passfile := tmp_path / "pgpass").write_text("*:*:*:*:old\n")
    passfile.chmod(0o600)
    (read_only := tmp_path / "no home").write_text("")

    async def settings_on_a_new_node(thread, **environ):
        store = await open_store(url, home=tmp_path / "empty", **environ)
        return (await store.thread(thread.id)).settings

    for home in (read_only, tmp_path / "first"):
        store = await open_store(url, home=home, PGPASSFILE=str(passfile))
        await store.create(thread := record(settings=SECRET))
        assert await settings_on_a_new_node(thread, PGPASSWORD="old") == SECRET
    await database.fetch(f"ALTER ROLE {role} PASSWORD 'new'")
    assert b"$sealed" in await settings_on_a_new_node(thread, PGPASSWORD="new")
    await open_store(url, home=tmp_path / "first", PGPASSWORD="new")
    assert await settings_on_a_new_node(thread, PGPASSWORD="new") == SECRET
