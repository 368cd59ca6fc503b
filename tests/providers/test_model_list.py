"""`model/list` and the catalog, against servers on loopback."""

import asyncio

import pytest
from aiohttp import web

from tests.providers.exchange import custom, serving

pytestmark = pytest.mark.usefixtures("outside")


class Lister:
    def __init__(self):
        self.requests, self.status = [], 200
        self.asked = asyncio.Event()

    async def __call__(self, request):
        self.requests.append(request)
        self.asked.set()
        if self.status != 200 or request.headers.get("if-none-match") == '"v1"':
            return web.Response(status=304 if self.status == 200 else self.status)
        name = request.headers.get("authorization", "open").split()[-1]
        data = [{"id": f"for-{name}", "max_model_len": 8192}]
        return web.json_response({"data": data}, headers={"etag": '"v1"'})


@pytest.fixture
async def lister():
    async with serving(lister := Lister()) as lister.url:
        yield lister


@pytest.fixture
def start(start_app, connect):
    async def start(config=None):
        return await connect(await start_app(config=config))

    return start


async def ids(client, **params):
    return [each["id"] for each in (await client.call("model/list", **params))["data"]]


async def test_a_server_with_no_config_and_no_key_sends_nothing(start, outside):
    client = await start()
    assert await ids(client)
    assert await ids(client, modelProvider="anthropic")
    assert outside.empty()


async def test_openai_is_asked_for_its_list_at_start(start, environ, outside):
    environ["OPENAI_API_KEY"] = "sk-1"
    client = await start()
    assert await asyncio.wait_for(outside.get(), 10) == "api.openai.com:443"
    assert "gpt-5.5" in await ids(client)


async def test_a_custom_provider_shows_its_models_beside_the_configured_one(start, lister):
    client = await start(custom(lister.url) | {"model": "mine"})
    assert await ids(client) == ["mine", "for-open"]
    error = await client.error("model/list", modelProvider="nope")
    assert error["data"]["reason"] == "unknownProvider"


async def test_a_reported_window_reaches_the_turn(start, model, lister):
    config = model.config() | {"model": "for-open"}
    client = await start(config | {"model_providers.scripted.model_catalog_url": lister.url})
    await ids(client)
    await client.turn(await client.start_thread(), "hi")
    usage = await client.notified("thread/tokenUsage/updated")
    assert usage["tokenUsage"]["modelContextWindow"] == 8192


async def test_a_threads_own_provider_is_asked_too(start, model, lister):
    other = {"base_url": model.url, "model_catalog_url": lister.url}
    client = await start(model.config() | {"model_providers.other": other})
    await client.turn(await client.start_thread(modelProvider="other", model="for-open"), "hi")
    await lister.asked.wait()
    assert (await ids(client, modelProvider="other"), len(lister.requests)) == (["for-open"], 1)


async def test_the_cache_outlasts_a_restart_for_the_same_credential_alone(
    start, lister, environ, home
):
    config, environ["KEY"] = custom(lister.url, env_key="KEY"), "sk-one"
    assert await ids(await start(config)) == ["for-sk-one"]
    lister.status = 500
    assert await ids(await start(config)) == ["for-sk-one"]
    environ["KEY"] = "sk-two"
    assert await ids(await start(config)) == []
    [cache] = (home / "turngate").glob("models-*")
    cache.write_text('{"identity": "cut sho')
    lister.status = 200
    assert await ids(await start(config)) == ["for-sk-two"]


async def test_a_change_of_account_changes_the_list(start, lister):
    client = await start(custom(lister.url, requires_openai_auth=True))
    for key in ("sk-one", "sk-two"):
        await client.call("account/login/start", type="apiKey", apiKey=key)
        assert await ids(client) == [f"for-{key}"]
    await client.call("account/logout")
    assert await ids(client) == []


async def test_an_unchanged_list_is_kept(start_app, lister):
    services = (await start_app(config=custom(lister.url)))._services
    config = await services.config.load()
    first, second = [await services.models.models(config, "custom", "online") for _ in range(2)]
    assert (second, lister.requests[1].headers["if-none-match"]) == (first, '"v1"')


async def test_anthropics_list_is_read_to_its_end(start, environ):
    async def pages(request):
        assert request.headers["x-api-key"] == "sk-ant"
        assert 1 <= int(request.query["limit"]) <= 1000
        name = {None: "a", "a": "b", "b": "c"}[request.query.get("after_id")]
        entry = {"id": name, "capabilities": {"effort": {"high": {"supported": True}}}}
        return web.json_response({"data": [entry], "has_more": name != "c", "last_id": name})

    environ["KEY"] = "sk-ant"
    async with serving(pages) as url:
        client = await start(custom(url, "anthropic", env_key="KEY"))
        data = (await client.call("model/list"))["data"]
    assert [(each["id"], each["defaultReasoningEffort"]) for each in data] == [
        (name, "high") for name in "abc"
    ]
