import asyncio
import errno
import hashlib
import os
import tomllib

import pytest

from turngate import RpcError

pytestmark = pytest.mark.usefixtures("system")
RELAY = {"name": "Relay", "base_url": "http://127.0.0.1:9"}


def edit(key, value, strategy="replace"):
    return {"keyPath": key, "value": value, "mergeStrategy": strategy}


def table(path):
    return tomllib.loads(path.read_text()) if path.exists() else {}


async def test_replace_overwrites_upsert_merges_and_null_deletes(client, home):
    (home / "config.toml").write_text("gone = 1\na = {x = 1}\n[b.c]\nx = 1\n")
    edits = [edit("a", {"y": 2}), edit("b", {"c": {"y": 2}}, "upsert"), edit('"d.e".f', "\x1b\n")]
    await client.call("config/batchWrite", edits=[*edits, edit("gone", None), edit("no.key", None)])
    expected = {"a": {"y": 2}, "b": {"c": {"x": 1, "y": 2}}, "d.e": {"f": "\x1b\n"}}
    assert table(home / "config.toml") == expected


async def test_a_stale_version_is_refused(client, home):
    written = await client.call("config/value/write", **edit("model", "a"))
    version = "sha256:" + hashlib.sha256(b'{"model":"a"}').hexdigest()
    assert written["version"] == version
    assert (home / "config.toml").stat().st_mode & 0o777 == 0o600
    assert (await client.call("config/read"))["origins"]["model"]["version"] == version
    ours = edit("approval_policy", "untrusted")
    await client.call("config/value/write", **ours, expectedVersion=version)
    error = await client.error("config/value/write", **ours, expectedVersion=version)
    assert error["data"]["config_write_error_code"] == "configVersionConflict"


@pytest.mark.parametrize(
    "bad",
    [
        edit("a..b", 1),
        edit("model.x", 1),
        edit("sandbox_mode", "open"),
        edit("profile", "x"),
        edit("a", [None]),
        edit("a", 2**63),
        edit("model_providers.openai", RELAY),
        edit("web_search", "sometimes"),
    ],
)
async def test_one_bad_edit_refuses_the_whole_batch(bad, client, home):
    (home / "config.toml").write_text('model = "a"\n')
    error = await client.error("config/batchWrite", edits=[edit("fine", 1), bad])
    assert error["data"]["config_write_error_code"] == "configValidationError"
    assert [path.read_text() for path in home.glob("*.toml")] == ['model = "a"\n']


async def test_only_the_users_files_are_writable(client, system):
    error = await client.error("config/value/write", **edit("a", 1), filePath=f"{system}/x.toml")
    assert error["data"]["config_write_error_code"] == "configLayerReadonly"


async def test_a_file_that_does_not_parse_is_never_overwritten(write, home):
    (home / "config.toml").write_text("a = 1\n[broken\n")
    with pytest.raises(RpcError, match=r"config\.toml:2"):
        await write("model", "a")
    assert (home / "config.toml").read_text() == "a = 1\n[broken\n"


async def test_a_write_can_mend_a_mistyped_value(write, home, loader):
    (home / "config.toml").write_text("model = 1\n")
    await write("model", "a")
    assert (await loader.load()).settings.model == "a"


async def test_a_hidden_value_is_reported_and_still_checked(start_app, connect):
    client = await connect(await start_app(config={"model": "flag"}))
    written = await client.call("config/value/write", **edit("model", "file"))
    assert written["status"] == "okOverridden"
    assert written["overriddenMetadata"]["effectiveValue"] == "flag"
    assert (await client.call("config/value/write", **edit("model", "flag")))["status"] == "ok"
    assert "`model`" in (await client.error("config/value/write", **edit("model", 1)))["message"]


async def test_a_full_disk_leaves_the_file_and_no_draft(write, home, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (home / "config.toml").write_text("a = 1\n")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RpcError, match="No space left"):
        await write("a", 2)
    assert [path.read_text() for path in home.iterdir() if path.is_file()] == ["a = 1\n"]


async def test_two_servers_on_one_home_lose_no_write(start_app, connect, home):
    clients = [await connect(await start_app()) for _ in range(2)]
    await asyncio.gather(
        *(
            client.call("config/value/write", **edit(f"t.k{number}_{index}", index))
            for number, client in enumerate(clients)
            for index in range(25)
        )
    )
    assert len(table(home / "config.toml")["t"]) == 50


async def test_a_read_behind_writes_sees_the_last(client):
    writes = [client.request("config/value/write", **edit("n", number)) for number in range(20)]
    assert (await client.call("config/read"))["config"]["n"] == 19
    assert all("result" in reply.result() for reply in writes)


async def test_what_codex_would_refuse_stays_out_of_the_shared_file(write, home):
    await write("model_providers.plain", RELAY)
    await write("model_providers.relay", RELAY | {"wire_api": "chat"}, "upsert")
    await write("model_providers.relay.env_key", "K")
    await write("model", "for-both")
    await write("model_provider", "relay")
    written = await write("model", "for-relay")
    assert written.file_path == str(home / "turngate.toml")
    assert table(home / "config.toml") == {"model": "for-both", "model_providers": {"plain": RELAY}}
    assert table(home / "turngate.toml") == {
        "model": "for-relay",
        "model_provider": "relay",
        "model_providers": {"relay": RELAY | {"wire_api": "chat", "env_key": "K"}},
    }


async def test_a_deleted_key_is_gone_from_both_files(write, home, loader):
    for name in ("config.toml", "turngate.toml"):
        (home / name).write_text('model = "a"\n')
    await write("model", None)
    assert (await loader.load()).settings.model is None


async def test_the_shared_file_never_names_a_provider_that_has_left_it(write, home):
    await write("model_providers.relay", RELAY | {"env_key": "OLD"})
    await write("model_provider", "relay")
    await write("model_providers.relay", chat := RELAY | {"wire_api": "chat"})
    assert table(home / "config.toml") == {}
    expected = {"model_provider": "relay", "model_providers": {"relay": chat}}
    assert table(home / "turngate.toml") == expected


async def test_a_slow_readers_replies_neither_pile_up_nor_delay_a_write(app, client, connect, home):
    (home / "config.toml").write_text(f'long = "{"x" * 100_000}"\n')
    slow = await connect(app)
    slow.connection.outbox.pause()
    reads = [slow.request("config/read") for _ in range(40)]
    await client.call("config/value/write", **edit("long", None))
    assert slow.connection.outbox.backlog < 2 << 20
    slow.connection.outbox.resume()
    assert all("long" in reply["result"]["config"] for reply in await asyncio.gather(*reads))
