"""Installing, reading and removing plugins."""

import os
import tomllib
from unittest.mock import AsyncMock

import pytest

from tests.plugins.markets import MANIFEST, install, market, plugin_skills, refusal, skill, write
from tests.support.repositories import make_repository
from turngate.plugins import folders


@pytest.fixture
def shop(tmp_path):
    return market(tmp_path / "shop")


def cached(home):
    return sorted(str(each.relative_to(home)) for each in home.glob("plugins/cache/*/*/*"))


async def test_a_plugin_is_added_listed_read_installed_and_removed(client, shop, home):
    write(shop, {"kit/.mcp.json": {"tool": {"command": "${CLAUDE_PLUGIN_ROOT}/run", "cwd": "."}}})
    added = await client.call("marketplace/add", source=str(shop))
    assert added == {"marketplaceName": "shop", "installedRoot": str(shop), "alreadyAdded": False}
    assert (await client.call("marketplace/add", source=f"{shop}/"))["alreadyAdded"]
    assert (await client.call("plugin/installed"))["marketplaces"] == []
    read = await client.call("plugin/read", marketplacePath=str(shop / MANIFEST), pluginName="kit")
    assert [each["name"] for each in read["plugin"]["skills"]] == ["kit:fold"]
    assert read["plugin"]["hooks"][0]["key"] == "kit@shop:hooks/hooks.json:user_prompt_submit:0:0"
    assert (read["plugin"]["mcpServers"], read["plugin"]["description"]) == (["tool"], "Kit")

    await install(client, shop)
    assert tomllib.loads((home / "config.toml").read_text()) == {
        "marketplaces": {"shop": {"source_type": "local", "source": str(shop)}},
        "plugins": {"kit@shop": {"enabled": True}},
    }
    (listed,) = (await client.call("plugin/list"))["marketplaces"][0]["plugins"]
    assert (listed["id"], listed["installed"], listed["enabled"]) == ("kit@shop", True, True)
    (plugin,) = (await client.app._services.config.load()).plugins
    root = str(home / "plugins/cache/shop/kit/1.0.0")
    assert plugin.mcp_servers == {"tool": {"command": f"{root}/run", "cwd": root}}

    await client.call("marketplace/remove", marketplaceName="shop")
    assert await plugin_skills(client) == {"kit:fold": "Folds 1.0.0."}
    await client.call("plugin/uninstall", pluginId="kit@shop")
    assert (await plugin_skills(client), cached(home), shop.is_dir()) == ({}, [], True)


async def test_the_configuration_follows_the_disk_and_the_switch(client, shop, home, monkeypatch):
    await install(client, shop)
    load, root = client.app._services.config.load, home / "plugins/cache/shop/kit"
    assert (await load()).plugins[0].mcp_servers == {}
    (root / "1.0.0/.mcp.json").write_bytes(b'\xef\xbb\xbf{"a":\r\n{"command": "a"}, "b": {}}')
    config = await load()
    assert config.plugins[0].mcp_servers == {"a": {"command": "a"}}
    assert "`b` is left out" in config.warnings[0].summary
    for version in ("1.9.0", "1.10.0"):
        (root / version).mkdir()
    assert (await load()).plugins[0].root.name == "1.10.0"
    assert (await load(None, {'plugins."kit@shop".enabled': False})).plugins == []
    monkeypatch.setattr(client.app._services.reconfigurer, "reload", reload := AsyncMock())
    quoted = '"plugins"."kit@shop".enabled'
    await client.call("config/value/write", keyPath=quoted, value=False, mergeStrategy="upsert")
    reload.assert_awaited_once()


async def test_a_new_version_replaces_the_old_and_a_failed_one_leaves_it(client, shop, home):
    await install(client, shop)
    await install(client, market(shop, version="0.9"))
    assert cached(home) == ["plugins/cache/shop/kit/0.9"]
    os.mkfifo(market(shop, version="2") / "kit/pipe")
    assert "special file" in await refusal(client, shop)
    assert await plugin_skills(client) == {"kit:fold": "Folds 0.9."}
    assert list((home / "plugins/.staging").iterdir()) == []


async def test_a_link_is_copied_only_from_within_the_marketplace(client, shop, home, tmp_path):
    write(shop, {"common/SKILL.md": skill("common")})
    (shop / "kit/skills/common").symlink_to("../../common")
    await install(client, shop)
    assert sorted(await plugin_skills(client)) == ["kit:common", "kit:fold"]
    assert not any(each.is_symlink() for each in home.rglob("*"))

    (link := shop / "kit/skills/private").symlink_to(
        write(tmp_path / "p", {"SKILL.md": skill("p")})
    )
    assert "leads out of the marketplace" in await refusal(client, shop)
    read = await client.call("plugin/read", marketplacePath=str(shop / MANIFEST), pluginName="kit")
    assert "kit:p" not in [each["name"] for each in read["plugin"]["skills"]]
    link.unlink()
    link.symlink_to("..")
    assert "a link to a folder above it" in await refusal(client, shop)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"name": "../up", "source": "./kit"}, "cannot name a folder"),
        ({"name": "out", "source": "../"}, "leads out"),
        ({"name": "out", "source": {"source": "local", "path": "/"}}, "leads out"),
        ({"name": "js", "source": {"source": "npm", "package": "x"}}, "a folder or a git"),
        ({"name": "ours", "source": {"source": "url", "url": "file:///srv/x"}}, "a git source is"),
    ],
)
async def test_an_unusable_entry_is_reported_and_spoils_no_other(client, shop, home, entry, cause):
    await client.call("marketplace/add", source=str(market(shop, entry)))
    listed = await client.call("plugin/list")
    assert [each["name"] for each in listed["marketplaces"][0]["plugins"]] == ["kit"]
    assert cause in listed["marketplaceLoadErrors"][0]["message"]
    assert cause in await refusal(client, shop, entry["name"])
    assert cached(home) == []


async def test_no_name_leads_out_of_the_cache(client, shop, home):
    assert "cannot name a folder" in await refusal(client, market(shop, version="../../x"))
    assert "cannot name a folder" in await refusal(client, market(shop, name=".."))
    for plugin_id in ("..@..", "kit", "a/b@shop"):
        error = await client.error("plugin/uninstall", pluginId=plugin_id)
        assert error["data"]["reason"] == "invalidPlugin"
    assert cached(home) == []


async def test_a_manifest_cannot_name_parts_outside_its_plugin(client, shop, tmp_path):
    write(tmp_path, {"far/SKILL.md": skill("far"), "far.json": {"far": {"command": "x"}}})
    manifest = {"skills": str(tmp_path / "far"), "mcpServers": str(tmp_path / "far.json")}
    await install(client, write(shop, {"kit/.claude-plugin/plugin.json": manifest}))
    config = await client.app._services.config.load()
    assert (config.plugins[0].mcp_servers, len(config.warnings)) == ({}, 2)
    assert list(await plugin_skills(client)) == ["kit:fold"]


async def test_an_entry_stands_in_for_a_missing_manifest(client, shop):
    write(shop, {"bare/x/one/SKILL.md": skill("one")})
    await install(client, market(shop, {"name": "b", "source": "./bare", "skills": ["./x"]}), "b")
    assert list(await plugin_skills(client)) == ["b:one"]


async def test_a_plugin_past_the_limit_is_refused(client, shop, home, monkeypatch):
    monkeypatch.setattr(folders, "MAX_FILES", 3)
    assert "at most 3 files" in await refusal(client, shop)
    assert cached(home) == []


async def test_a_name_is_not_taken_over_by_another_source(client, shop, tmp_path):
    await client.call("marketplace/add", source=str(shop))
    error = await client.error("marketplace/add", source=str(market(tmp_path / "other")))
    assert error["data"]["reason"] == "marketplaceExists"


async def test_a_repositorys_marketplace_is_listed_from_a_folder_in_it(client, shop):
    make_repository(shop)
    listed = await client.call("plugin/list", cwds=[str(shop / "kit")])
    assert [each["name"] for each in listed["marketplaces"]] == ["shop"]


async def test_a_plugins_mcp_server_is_started_in_a_loaded_thread(user, shop):
    await user.start_thread()
    await install(user, write(shop, {"kit/.mcp.json": {"tool": {"command": "true"}}}))
    await user.notified("mcpServer/startupStatus/updated", name="tool", status="starting")
    await user.call("plugin/uninstall", pluginId="kit@shop")
    assert (await user.call("mcpServerStatus/list"))["data"] == []
