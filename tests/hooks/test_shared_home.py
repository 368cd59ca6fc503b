"""Codex and turngate see the same plugins and hooks in one home, with the same trust."""

import asyncio
import subprocess

from tests.hooks.hooking import group, listed, trust, write_hooks
from tests.plugins.markets import install, market, plugin_skills, write
from tests.support.programs import CODEX, offline
from tests.support.servers import StdioClient
from turngate.config.hook_trust import with_hashes_split
from turngate.hooks.events import EVENTS
from turngate.protocol.config import ConfigEdit

OPTIONS = [
    {},
    {"timeout": 50, "statusMessage": "é", "async": True},
    {"timeout": 0, "onFailure": "block"},
    {"additionalContextLimit": 10, "commandWindows": "x"},
    {"additionalContextLimit": 2500},
]


async def test_trust_and_plugins_hold_for_both_programs(client, home, tmp_path, environ, schema):
    (home / "config.toml").write_text(
        '[[hooks.Stop]]\nhooks = [{type = "command", command = "true"}]\n'
    )
    groups = [group("true", "Bash", **each) for each in OPTIONS]
    write_hooks(home, **dict.fromkeys(EVENTS, groups))
    shop = write(
        market(tmp_path / "shop"), {f"kit/{n}": n for n in ("a/b", "a-b", "a.b", "B", "é")}
    )
    await client.call("marketplace/add", source=str(shop))
    await install(client, shop)
    hooks = (await listed(client))["hooks"]
    state = {each["key"]: {"trusted_hash": each["currentHash"]} for each in hooks}
    await client.app._services.config.write(
        with_hashes_split([ConfigEdit("hooks.state", state, "upsert")])
    )
    ours = {each["key"]: each for each in (await listed(client))["hooks"]}

    process = await asyncio.create_subprocess_exec(
        *offline(CODEX, "app-server"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environ,
        limit=1 << 24,
    )
    codex = StdioClient(schema, process)
    try:
        await codex.initialize()
        theirs = (await listed(codex))["hooks"]
        assert len(theirs) > 60
        orders = [ours[hook["key"]].pop("displayOrder") for hook in theirs]
        assert orders == sorted(orders)  # the numbers differ, as Codex drops some async hooks
        for hook in theirs:
            assert {name: hook[name] for name in ours[hook["key"]]} == ours[hook["key"]]
        assert await plugin_skills(codex) == {"kit:fold": "Folds 1.0.0."}
        await install(codex, market(shop, version="2.0.0"))
        await trust(codex)
    finally:
        codex.close()
        await codex.gone()
        await process.wait()
    assert await plugin_skills(client) == {"kit:fold": "Folds 2.0.0."}
    assert (await listed(client))["hooks"][-1]["trustStatus"] == "trusted"
