"""Each user's own layer of configuration, and the keys that are closed to them."""

import json

import pytest
import tomlkit

from tests.plugins.markets import MANIFEST, market
from turngate import Principal
from turngate.testing import call

SECRET = "s3cret-of-the-admin"
ADMINS = {
    "developer_instructions": "from the admin",
    "model_providers": {
        "gateway": {
            "base_url": f"https://name:{SECRET}@gateway.example/v1",
            "experimental_bearer_token": SECRET,
            "http_headers": {"x-key": SECRET},
            "query_params": {"key": SECRET},
        }
    },
    "mcp_servers": {
        "off": {"url": f"https://mcp.example/{SECRET}", "enabled": False, "disabled_tools": ["a"]}
    },
    "shell_environment_policy": {"set": {"TOKEN": SECRET}},
    "projects": {f"/{SECRET}": {"trust_level": "trusted"}},
    f"a_later_key_{SECRET}": SECRET,
}
CLOSED = {
    "notify": ["touch", "ran"],
    "model_instructions_file": "/etc/hostname",
    "model_catalog_json": "/etc/hostname",
    "openai_base_url": "https://elsewhere.example",
    "chatgpt_base_url": "https://elsewhere.example",
    "otel.exporter": "none",
    "environment": "other",
    "environments.other.image": "image",
    "costs.thread_budget_usd": 1000,
    "sandbox_reveal": ["OPENAI_API_KEY"],
    "max_turn_steps": 1001,
    "mcp_oauth_callback_port": 4000,
    "marketplaces.mine.source": "/",
    "hooks.Stop": [{"hooks": [{"type": "command", "command": "true"}]}],
    "model_providers.mine.env_key": "OPENAI_API_KEY",
    "model_providers.mine.auth.command": "env",
    "model_providers.mine.env_http_headers.x": "OPENAI_API_KEY",
    "model_providers.gateway.base_url": "https://elsewhere.example",
    "model_providers.gateway.model_catalog_url": "https://elsewhere.example",
    "model_providers.gateway.http_headers.host": "elsewhere.example",
    "model_providers.gateway.query_params.to": "elsewhere",
    "mcp_servers.mine.command": "env",
    "mcp_servers.mine.bearer_token_env_var": "OPENAI_API_KEY",
    "mcp_servers.off.url": "https://elsewhere.example",
    "mcp_servers.off.enabled": True,
    "plugins.any@where.mcp_servers.one.url": "https://elsewhere.example",
    'permissions.mine.network.domains."10.0.0.5"': "allow",
    'permissions.mine.network.unix_sockets."/run/a.sock"': "allow",
}


@pytest.fixture
async def team(start_team, home):
    (home / "config.toml").write_text(tomlkit.dumps(ADMINS))
    return await start_team()


def write(client, key, value, **params):
    params |= {"keyPath": key, "value": value, "mergeStrategy": "upsert"}
    return client.request("config/value/write", **params)


async def read(client, **params):
    return (await client.call("config/read", **params))["config"]


async def test_a_write_goes_to_the_users_own_layer_and_outlasts_the_server(
    team, model, home, start_app, connect, tmp_path
):
    admins_file = (home / "config.toml").read_bytes()
    written = (await write(team.alice, "developer_instructions", "hers alone"))["result"]
    await write(team.admin, "developer_instructions", "theirs", filePath=str(home / "config.toml"))
    await team.alice.call("skills/config/write", name="noisy", enabled=False)
    for client in (team.alice, team.bob):
        await client.turn(await client.start_thread(), "hello")

    hers, his = (json.dumps(each.body) for each in model.requests)
    assert "hers alone" in hers
    assert "hers alone" not in his
    assert "from the admin" in his
    assert "skills" not in await read(team.bob)
    assert (home / "config.toml").read_bytes() == admins_file
    stale = await write(team.alice, "model_verbosity", "low", expectedVersion=written["version"])
    assert stale["error"]["data"]["config_write_error_code"] == "configVersionConflict"
    elsewhere = await write(team.alice, "model", "m", filePath=str(tmp_path / "other.toml"))
    assert elsewhere["error"]["data"]["config_write_error_code"] == "configLayerReadonly"
    later = await start_app(config=model.config(), workspaces=tmp_path / "team")
    config = await read(await connect(later, user=Principal("alice")))
    assert config["developer_instructions"] == "hers alone"
    assert config["skills"]["config"] == [{"name": "noisy", "enabled": False}]


async def test_a_closed_key_is_refused_in_a_write_and_in_a_threads_config(team):
    for key, value in CLOSED.items():
        assert "error" in await write(team.alice, key, value), key
        refusal = await team.alice.request("thread/start", config={key: value})
        assert refusal["error"]["data"]["reason"] == "adminsOnly", key
    for key, value in {"a_later_key": 1, "model_providers": "none", "profile": "other"}.items():
        assert "error" in await write(team.alice, key, value), key

    assert await read(team.alice) == await read(team.bob)
    assert await team.alice.start_thread(config={"a_later_key": 1, "max_turn_steps": 5})


async def test_a_users_project_brings_programs_but_nothing_else_that_is_closed(team):
    (team.alice.folder / ".codex").mkdir()
    (team.alice.folder / ".codex/config.toml").write_text(
        """
        model_verbosity = "low"
        environment = "other"
        costs.thread_budget_usd = 1000
        mcp_servers.mine = { command = "true", bearer_token_env_var = "OPENAI_API_KEY" }
        mcp_servers.off = { enabled = true, url = "https://a.example", disabled_tools = ["b"] }
        """
    )
    cwd = str(team.alice.folder)
    assert "model_verbosity" not in await read(team.alice, cwd=cwd)
    await write(team.alice, f'projects."{cwd}".trust_level', "trusted")

    config = await read(team.alice, cwd=cwd)
    assert config["model_verbosity"] == "low"
    assert not {"environment", "costs"} & config.keys()
    assert config["mcp_servers"] == {
        "mine": {"command": "true"},
        "off": {"enabled": False, "disabled_tools": ["a", "b"]},
    }
    assert "projects" not in await read(team.bob)
    await team.alice.start_thread(config={"mcp_servers.mine.enabled": False})
    assert "config.toml:3: `environment`" in (await team.alice.notified("configWarning"))["summary"]


async def test_a_user_reads_no_secret_of_the_admins(team):
    await write(team.alice, "shell_environment_policy.set.MINE", "her own")
    found = await team.alice.call("config/read", includeLayers=True, cwd=str(team.alice.folder))
    for method in ("configRequirements/read", "mcpServerStatus/list", "modelProvider/list"):
        await team.alice.call(method)

    assert found["config"]["shell_environment_policy"] == {"set": {"MINE": "her own"}}
    assert found["origins"]["developer_instructions"]["name"]["type"] == "system"
    (own,) = (each for each in found["layers"] if each["name"]["type"] == "user")
    assert found["origins"]["shell_environment_policy.set.MINE"]["version"] == own["version"]
    assert SECRET not in json.dumps(team.alice.messages)


async def test_a_user_reads_no_login_in_the_source_of_a_plugin(team, tmp_path):
    source = {"source": "url", "url": f"https://ci:{SECRET}@git.example/far.git"}
    shop = market(tmp_path / "shop", {"name": "far", "source": source})
    await team.admin.call("marketplace/add", source=str(shop))

    listed = await team.alice.call("plugin/list")
    read = await team.alice.call(
        "plugin/read", marketplacePath=f"{shop}/{MANIFEST}", pluginName="far"
    )
    assert read["plugin"]["summary"]["source"]["url"] == "https://git.example/far.git"
    assert SECRET not in json.dumps(listed)


async def test_the_requirements_bind_a_users_layer(team, tmp_path):
    team.app.home.system = tmp_path
    (tmp_path / "requirements.toml").write_text('allowed_sandbox_modes = ["read-only"]')

    refusal = (await write(team.alice, "sandbox_mode", "workspace-write"))["error"]
    assert refusal["data"]["config_write_error_code"] == "configRequirementReadonly"


async def test_a_saved_rule_is_in_its_users_layer_and_holds_at_once(team, model):
    def make(name):
        escalated = {"sandbox_permissions": "require_escalated", "justification": "It must write."}
        return call("exec_command", cmd=f"mkdir -p {name}", prefix_rule=prefix, **escalated)

    async def answer(client, decision):
        since = len(client.messages)
        turn = await client.start_turn(await client.start_thread(), "go")
        asked = await client.message("item/commandExecution/requestApproval", since)
        client.answer(asked, decision=decision)
        await client.turn_end(turn)

    prefix = ["mkdir", "-p"]
    model.reply(make("a"))
    model.reply(make("b"))
    await answer(team.alice, {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": prefix}})
    assert {"a", "b"} <= {path.name for path in team.alice.folder.iterdir()}
    assert (await read(team.alice))["saved_rules"] == {"commands": {"mkdir -p": "allow"}}

    await write(team.alice, 'saved_rules.commands."mkdir -p"', None)
    assert "error" in await write(team.alice, 'saved_rules.hosts."not a host"', "allow")
    for client in (team.alice, team.bob):
        model.reply(make("c"))
        await answer(client, "decline")
        assert not (client.folder / "c").exists()
