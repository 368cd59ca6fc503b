"""Users' keys and MCP logins, the admin's shared key, and the addresses that users choose."""

import json
import socket

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from tests.support.mcp_web import WebServer
from turngate import Principal
from turngate.network.rules import AddressRefusedError, NetworkRules
from turngate.network.user_addresses import check_url
from turngate.testing import ScriptedModel

SHARED = "sk-shared-0123456789"
HERS = "sk-hers-0123456789"


@pytest.fixture
def environ(environ):
    return environ | {"OPENAI_API_KEY": SHARED}


@pytest.fixture
async def other():
    async with ScriptedModel() as model:
        yield model


def allowing(*urls, others="*"):
    """The admin's settings that list these addresses, and a pattern of names."""
    domains = {f"{URL(url).host}:{URL(url).port}": "allow" for url in urls} | {others: "allow"}
    profile = {"extends": ":workspace", "network": {"domains": domains}}
    return {"default_permissions": "team", "permissions.team": profile}


def write(client, key, value):
    return client.call("config/value/write", keyPath=key, value=value, mergeStrategy="replace")


async def key_sent(client, model, **params):
    await client.turn(await client.start_thread(**params), "hello")
    return model.requests[-1].headers["authorization"].removeprefix("Bearer ")


async def failure_of_turn(client, **params):
    turn = await client.start_turn(await client.start_thread(model="any", **params), "hello")
    return (await client.turn_end(turn))["error"]["message"]


async def test_a_login_is_one_users_and_is_stored_only_encrypted(start_team, model, home):
    team = await start_team({"model_providers.scripted.requires_openai_auth": True})
    await team.alice.call("account/login/start", type="apiKey", apiKey=HERS)
    await team.alice.notified("account/updated")

    assert await key_sent(team.alice, model) == HERS
    assert await key_sent(team.bob, model) == SHARED
    assert not team.bob.seen("account/login/completed")
    assert not any(HERS.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())
    await team.bob.call("account/logout")
    assert await key_sent(team.alice, model) == HERS
    await team.alice.call("account/logout")
    assert await key_sent(team.alice, model) == SHARED
    assert SHARED not in json.dumps([team.alice.messages, team.bob.messages])


async def test_a_login_whose_key_is_lost_bills_nobody_else(start_team, model, home):
    team = await start_team({"model_providers.scripted.requires_openai_auth": True})
    await team.alice.call("account/login/start", type="apiKey", apiKey=HERS)
    for key in (home / "turngate/keys").iterdir():
        key.unlink()

    assert "turngate/keys/" in await failure_of_turn(team.alice)
    await team.alice.call("account/login/start", type="apiKey", apiKey=HERS)
    assert await key_sent(team.alice, model) == HERS


async def test_a_users_provider_gets_their_own_key_and_never_the_shared_one(start_team, other):
    team = await start_team(allowing(other.url))
    provider = {"base_url": other.url, "requires_openai_auth": True}
    for client in (team.alice, team.bob):
        await write(client, "model_providers.mine", provider)
    await team.alice.call("account/login/start", type="apiKey", apiKey=HERS)

    assert await key_sent(team.alice, other, modelProvider="mine") == HERS
    assert "shared key" in await failure_of_turn(team.bob, modelProvider="mine")
    assert len(other.requests) == 1
    providers = await team.admin.call("modelProvider/list")
    assert "mine" not in json.dumps(providers)


async def test_a_users_provider_is_not_reached_at_an_unlisted_address(start_team, model):
    reached = []

    async def handle(request):
        reached.append(request.path)
        return web.Response(status=404)

    runner = web.ServerRunner(web.Server(handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    port = runner.addresses[0][1]
    team = await start_team(allowing(model.url))
    try:
        for host in ("127.0.0.1", "localhost"):
            url = f"http://{host}:{port}"
            await write(team.alice, "model_providers.mine", {"base_url": url})
            assert "only an admin" in await failure_of_turn(team.alice, modelProvider="mine")
            listing = {"base_url": model.url, "model_catalog_url": url}
            await write(team.alice, "model_providers.mine", listing)
            await team.alice.call("model/list", modelProvider="mine")
    finally:
        await runner.cleanup()
    assert not reached


async def test_the_admins_list_binds_a_users_addresses_as_it_binds_their_commands(
    start_team, other
):
    team = await start_team(allowing(other.url, others="packages.example"))
    by_name = other.url.replace("127.0.0.1", "localhost")
    await write(team.alice, "model_providers.mine", {"base_url": by_name})
    await write(team.alice, "mcp_servers.web", {"url": by_name})

    assert "not on the list" in await failure_of_turn(team.alice, modelProvider="mine")
    assert "not on the list" in (await status_of(team.alice, "web"))["toolsError"]
    assert not other.requests


async def test_an_error_gives_no_secret_in_the_address_of_the_admins_provider(start_team, model):
    async def echo(request):
        return web.Response(status=404, text=f"Cannot serve {request.rel_url}")

    async with RawTestServer(echo) as gateway:
        url = f"{gateway.make_url('/v1/in-the-path')}?key=in-the-query"
        team = await start_team({"model_providers.gateway.base_url": url})
        failure = await failure_of_turn(team.alice, modelProvider="gateway")
    assert "Cannot serve /v1/[redacted]/responses?key=[redacted]" in failure
    assert "in-the-" not in json.dumps(team.alice.messages)


async def test_the_admins_server_is_sent_no_address_of_an_image(team, model):
    thread = await team.alice.start_thread()
    image = {"type": "image", "url": f"{model.url}/picture.png"}
    started = await team.alice.call("turn/start", threadId=thread, input=[image])
    await team.alice.turn_end(started["turn"]["id"])

    assert "picture.png" not in json.dumps(model.requests[-1].body)
    assert "left out" in json.dumps(model.requests[-1].body)


@pytest.mark.parametrize("has_proxy", [False, True])
def test_an_address_that_is_not_public_must_be_listed_exactly(has_proxy):
    rules = NetworkRules(allowed=("*", "10.0.0.5:8080"), denied=("**.denied.example",))
    refused = """
        http://10.0.0.5 http://127.0.0.1:8080 http://[::1] http://[::ffff:10.0.0.6] http://0.0.0.0
        http://169.254.0.1 http://2130706433 http://0x7f.1 http://a@b@192.168.0.1 http://[fd00::1]
        https://api.DENIED.example. file:///etc/hostname ftp://a.example http:// http://[
    """
    for url in refused.split() + ["http://a.localhost", "http://intranet"] * has_proxy:
        with pytest.raises(AddressRefusedError):
            check_url(rules, url, has_proxy=has_proxy)
    assert check_url(rules, "https://Api.example/v1", has_proxy=has_proxy) == ("api.example", 443)
    assert check_url(rules, "http://10.0.0.5:8080", has_proxy=False) == ("10.0.0.5", 8080)


async def status_of(client, name, **params):
    (status,) = (await client.call("mcpServerStatus/list", serverName=name, **params))["data"]
    return status


async def visit(url):
    async with aiohttp.ClientSession() as browser, browser.get(url) as page:
        assert page.status == 200


async def test_an_mcp_login_and_a_shared_connection_are_one_users(start_team, home):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    async with WebServer() as guarded, WebServer() as plain:
        guarded.guarded = True
        servers = {"web": {"url": guarded.url}, "plain": {"url": plain.url, "shared": True}}
        team = await start_team({"mcp_servers": servers, "mcp_oauth_callback_port": port})
        await team.bob.call("mcpServer/oauth/login", name="web")  # and never finishes it
        login = await team.alice.call("mcpServer/oauth/login", name="web")
        await visit(login["authorizationUrl"])
        assert (await team.alice.notified("mcpServer/oauthLogin/completed"))["success"]

        assert (await status_of(team.alice, "web"))["authStatus"] == "oAuth"
        assert (await status_of(team.bob, "web"))["authStatus"] == "notLoggedIn"
        assert not team.bob.seen("mcpServer/oauthLogin/completed")
        (token,) = guarded.access_tokens
        files = (path for path in home.rglob("*") if path.is_file())
        assert not any(token.encode() in path.read_bytes() for path in files)
        for client in (team.alice, team.alice, team.bob):
            assert (await status_of(client, "plain", threadId=await client.start_thread()))["tools"]
        assert len(plain.sessions) == 2


async def test_a_users_mcp_server_leads_to_no_unlisted_address(start_team):
    async with WebServer() as listed, WebServer() as unlisted:
        team = await start_team(allowing(listed.url))
        by_name = listed.url.replace("127.0.0.1", "localhost")
        await write(team.alice, "mcp_servers.web", {"url": by_name})
        assert (await status_of(team.alice, "web"))["tools"]
        assert listed.headers[0]["host"].startswith("localhost:")
        for url in (unlisted.url, unlisted.url.replace("127.0.0.1", "localhost")):
            await write(team.alice, "mcp_servers.web", {"url": url})
            assert "only an admin" in (await status_of(team.alice, "web"))["toolsError"]

        listed.guarded = True
        listed.origin = unlisted.origin  # where it now sends a client for its metadata
        await write(team.alice, "mcp_servers.web", {"url": listed.url})
        assert "error" in await team.alice.request("mcpServer/oauth/login", name="web")
        assert unlisted.runner.server.requests_count == 0
        assert listed.runner.server.requests_count > 0


async def test_a_users_layer_and_key_follow_them_to_another_node(
    database, model, start_app, connect, tmp_path
):
    config = model.config() | {"model_providers.scripted.requires_openai_auth": True}
    clients = []
    for name in ("one", "two"):
        options = {"home": tmp_path / name, "store": database.url, "workspaces": tmp_path / "team"}
        app = await start_app(config=config, **options)
        clients.append(await connect(app, user=Principal("alice")))
    here, there = clients
    assert await key_sent(there, model) == SHARED
    await here.call("account/login/start", type="apiKey", apiKey=HERS)
    await write(here, "developer_instructions", "hers alone")

    assert await key_sent(there, model) == HERS
    assert "hers alone" in json.dumps(model.requests[-1].body)
    stored = str(await database.fetch("SELECT * FROM user_values"))
    assert HERS not in stored
    assert "hers alone" not in stored


async def test_a_server_in_a_vendors_place_is_sent_no_address_to_fetch(start_team, model, environ):
    environ |= {"XAI_BASE_URL": model.url, "XAI_API_KEY": SHARED}
    alice = (await start_team({"model_provider": "xai", "model": "any"})).alice
    image = {"type": "image", "url": f"{model.url}/inside.png"}
    started = await alice.call("turn/start", threadId=await alice.start_thread(), input=[image])
    assert (await alice.turn_end(started["turn"]["id"]))["status"] == "completed"
    assert "inside.png" not in json.dumps(model.requests[-1].body)
