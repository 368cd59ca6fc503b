"""Marketplaces and plugins from git. Every repository is a local one."""

import asyncio
import os
import subprocess

import pytest

from tests.plugins.markets import commit, install, market, plugin_skills, skill, write
from turngate.exec import git
from turngate.importer.plan import Market
from turngate.methods.plugins import install_imported
from turngate.runtime import exclusive


@pytest.fixture
def stuck_git(tmp_path, home, environ):
    """A git that hangs. Reading the pipe waits for its start, and gives its environment."""
    os.mkfifo(pipe := tmp_path / "started")
    write(home.parent, {"bin/git": f"#!/bin/sh\n/usr/bin/env > {pipe}\nexec /bin/sleep 60\n"})
    (home.parent / "bin/git").chmod(0o755)
    environ |= {"PATH": f"{home.parent}/bin", "OPENAI_API_KEY": "sk-private"}
    return pipe


async def test_an_upgrade_renews_the_marketplace_and_its_installed_plugins(client, tmp_path, home):
    url = commit(market(tmp_path / "repo"))
    root = (await client.call("marketplace/add", source=url))["installedRoot"]
    assert root == str(home / ".tmp/marketplaces/shop")
    assert (await client.call("marketplace/add", source=url))["alreadyAdded"]
    await install(client, root)
    assert (await client.call("marketplace/upgrade"))["upgradedRoots"] == []

    commit(market(tmp_path / "repo", version="2.0.0"))
    upgraded = await client.call("marketplace/upgrade", marketplaceName="shop")
    assert upgraded == {"selectedMarketplaces": ["shop"], "upgradedRoots": [root], "errors": []}
    assert await plugin_skills(client) == {"kit:fold": "Folds 2.0.0."}

    (tmp_path / "repo").rename(tmp_path / "gone")
    assert "git fetch failed" in (await client.call("marketplace/upgrade"))["errors"][0]["message"]
    assert (await client.call("plugin/list"))["marketplaces"][0]["path"].startswith(root)
    removed = await client.call("marketplace/remove", marketplaceName="shop")
    assert (removed["installedRoot"], list((home / ".tmp/marketplaces").iterdir())) == (root, [])


async def test_a_ref_and_sparse_paths_choose_what_is_fetched(client, tmp_path, home):
    url = commit(write(repo := market(tmp_path / "repo"), {"big/file": ""}))
    await asyncio.to_thread(subprocess.run, ["git", "-C", repo, "tag", "v1"], check=True)
    commit(market(repo, version="2"))
    await client.call("marketplace/add", source=f"{url}#v1", sparsePaths=["kit", ".claude-plugin"])
    await install(client, root := home / ".tmp/marketplaces/shop")
    assert await plugin_skills(client) == {"kit:fold": "Folds 1.0.0."}
    assert not (root / "big").exists()


async def test_a_plugin_comes_from_a_folder_of_its_own_repository(client, tmp_path, home):
    url = commit(write(tmp_path / "repo", {"inner/skills/far/SKILL.md": skill("far")}))
    remote = "https://example.invalid/far.git"
    write(home.parent, {".gitconfig": f'[url "{url}"]\ninsteadOf = {remote}\n'})
    entry = {"name": "far", "source": {"source": "git-subdir", "url": remote, "path": "inner"}}
    await install(client, market(tmp_path / "shop", entry), "far")
    assert list(await plugin_skills(client)) == ["far:far"]


@pytest.mark.parametrize(
    "params",
    [
        {"source": "--version"},
        {"source": "ext::true"},
        {"source": "ssh://-V/repo"},
        {"source": "file:///nowhere", "refName": "--all"},
        {"source": "file:///nowhere", "refName": "main:other"},
        {"source": "./folder", "refName": "main"},
    ],
)
async def test_a_url_or_a_ref_is_never_an_option_or_a_command(client, params):
    assert (await client.error("marketplace/add", **params))["data"]["reason"] == "invalidGitSource"


async def test_a_download_holds_no_queue_and_ends_with_its_client(stuck_git, app, connect, home):
    adding, other = await connect(app), await connect(app)
    adding.request("marketplace/add", source="file:///nowhere")
    env = await asyncio.to_thread(stuck_git.read_text)
    assert ("GIT_TERMINAL_PROMPT=0" in env, "sk-private" in env) == (True, False)
    await other.call("config/value/write", keyPath="model", value="m", mergeStrategy="replace")
    adding.close()
    assert await adding.connection.tasks.join(5) == []
    assert list((home / "plugins/.staging").iterdir()) == []


async def test_a_download_has_a_time_limit(stuck_git, client, monkeypatch):
    monkeypatch.setattr(git, "TIMEOUT_SECONDS", 0.1)
    error = await client.error("marketplace/add", source="file:///nowhere")
    assert "did not end within" in error["message"]


@pytest.mark.parametrize("holds", [True, False])
async def test_other_parts_install_with_or_without_the_queue(client, tmp_path, holds):
    services, url = client.app._services, commit(market(tmp_path / "repo"))

    async def work():
        await install_imported(services, None, "kit@shop", Market("shop", url))

    scope = exclusive("config" if holds else "other")
    await services.scheduler.run("test", scope, work, services.background)
    assert list(await plugin_skills(client)) == ["kit:fold"]
