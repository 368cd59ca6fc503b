"""Several providers at once: each model, and its effort, goes to its own provider and no other."""

import asyncio

import pytest
from aiohttp import web

from tests.providers.exchange import custom, serving
from turngate.providers.catalog import ModelCatalog
from turngate.testing import ScriptedModel

CODEX_CONFIG = 'model = "gpt-5.5"\nmodel_reasoning_effort = "xhigh"\nreview_model = "gpt-6-luna"\n'


@pytest.fixture
async def at(environ, home):
    """OpenAI, Anthropic and a provider of the user's, each set up, and a Codex user's settings."""
    async with (
        ScriptedModel("sk-openai", ["gpt-5.5", "gpt-6-luna", "both"]) as openai,
        ScriptedModel("sk-ant", ["claude-sonnet-5-6", "claude-opus-5-6"]) as anthropic,
        ScriptedModel(None, ["qwen", "both"]) as mine,
    ):
        environ |= {"OPENAI_API_KEY": openai.key, "OPENAI_BASE_URL": openai.url}
        environ |= {"ANTHROPIC_API_KEY": anthropic.key, "ANTHROPIC_BASE_URL": anthropic.url}
        (home / "config.toml").write_text(CODEX_CONFIG)
        table = f'[model_providers.mine]\nbase_url = "{mine.url}"\nwire_api = "chat"\n'
        (home / "turngate.toml").write_text(table)
        yield {"openai": openai, "anthropic": anthropic, "mine": mine}
    assert openai.rejections + anthropic.rejections + mine.rejections == []


@pytest.fixture
def start(start_app, connect):
    async def start(config=None):
        return await connect(await start_app(config=config))

    return start


def sent(at):
    """The provider, model and effort of each request since the last call."""
    found = []
    for provider_id, server in at.items():
        for body in (each.body for each in server.requests):
            nested = body.get("reasoning") or body.get("output_config") or {}
            found.append(
                (provider_id, body["model"], body.get("reasoning_effort", nested.get("effort")))
            )
        server.requests.clear()
    return found


GPT = "openai", "gpt-5.5", "xhigh"
CLAUDE = "anthropic", "claude-sonnet-5-6", "high"
OPUS = "anthropic", "claude-opus-5-6", "high"
QWEN = "mine", "qwen", None


async def test_each_listed_model_goes_to_its_own_provider_from_any_other(at, start):
    client = await start()
    listed = (await client.call("model/list"))["data"]
    assert [each["model"] for each in listed if each["isDefault"]] == ["gpt-5.5"]
    thread = await client.start_thread()
    reached = []
    for each in reversed(listed):
        await client.turn(thread, "hi", model=each["model"])
        reached += [request[:2] for request in sent(at)]
    assert sorted(reached) == sorted((key, name) for key in at for name in at[key].models)


@pytest.mark.parametrize(
    ("flags", "params", "expected"),
    [
        ({}, {}, GPT),
        ({}, {"modelProvider": "anthropic"}, CLAUDE),
        ({}, {"modelProvider": "mine"}, QWEN),
        ({}, {"model": "claude-opus-5-6"}, OPUS),
        ({}, {"model": "qwen"}, QWEN),
        ({}, {"model": "qwen@mine", "modelProvider": "openai"}, QWEN),
        ({}, {"config": {"model_provider": "mine"}}, QWEN),
        ({"model_provider": "anthropic"}, {}, CLAUDE),
        ({"model_provider": "mine"}, {}, QWEN),
        ({"model_provider": "mine", "model_reasoning_effort": "low"}, {}, ("mine", "qwen", "low")),
        ({"model_provider": "mine", "model": "gpt-6-luna"}, {}, ("mine", "gpt-6-luna", "medium")),
        (
            {"model_provider": "mine", "model": "x"},
            {"config": {"model_provider": "anthropic"}},
            CLAUDE,
        ),
        ({"model": "claude-opus-5-6"}, {}, OPUS),
        ({"model": "qwen@mine"}, {}, QWEN),
        ({"profile": "p", "profiles.p.model_provider": "mine"}, {}, QWEN),
    ],
)
async def test_a_new_thread_takes_nothing_meant_for_another(at, start, flags, params, expected):
    client = await start(flags)
    await client.turn(await client.start_thread(**params), "hi")
    assert sent(at) == [expected]


@pytest.mark.parametrize(
    ("method", "params", "expected"),
    [
        ("thread/resume", {"modelProvider": "mine"}, QWEN),
        ("thread/resume", {"model": "claude-opus-5-6"}, OPUS),
        ("thread/fork", {"config": {"model_provider": "anthropic"}}, CLAUDE),
        ("thread/fork", {"model": "qwen@mine"}, QWEN),
        (
            "thread/settings/update",
            {"model": "qwen@mine", "effort": "low"},
            ("mine", "qwen", "low"),
        ),
        (
            "thread/settings/update",
            {
                "collaborationMode": {
                    "mode": "default",
                    "settings": {"model": "qwen@mine", "reasoning_effort": "xhigh"},
                }
            },
            QWEN,
        ),
    ],
)
async def test_a_thread_that_moves_takes_nothing_along(at, start, method, params, expected):
    client = await start()
    await client.turn(thread := await client.start_thread(), "hi")
    assert sent(at) == [GPT]
    moved = await client.call(method, threadId=thread, **params)
    await client.turn(moved.get("thread", {"id": thread})["id"], "again")
    assert sent(at) == [expected]


async def test_a_thread_that_moved_stays_there_after_a_restart(at, start):
    client = await start()
    await client.turn(thread := await client.start_thread(), "hi")
    await client.turn(thread, "and you?", model="qwen@mine")
    await client.app.__aexit__()
    client = await start()
    [listed] = (await client.call("thread/list", modelProviders=["mine"]))["data"]
    resumed = await client.call("thread/resume", threadId=thread)
    await client.turn(thread, "again")
    assert (listed["modelProvider"], resumed["modelProvider"]) == ("mine", "mine")
    assert sent(at) == [GPT, QWEN, QWEN]


@pytest.mark.parametrize(("provider", "model"), [("openai", "gpt-6-luna"), ("mine", "qwen")])
async def test_the_review_model_stays_with_its_provider(at, start, provider, model):
    client = await start()
    thread = await client.start_thread(modelProvider=provider)
    target = {"type": "custom", "instructions": "Look."}
    started = await client.call("review/start", threadId=thread, target=target)
    await client.turn_end(started["turn"]["id"])
    assert {request[:2] for request in sent(at)} == {(provider, model)}


async def test_a_name_alone_takes_no_thread_from_the_users_server_to_a_vendor(at, start):
    client = await start({"model_provider": "mine"})
    thread = await client.start_thread()
    error = await client.error("thread/settings/update", threadId=thread, model="claude-opus-5-6")
    assert "`claude-opus-5-6@anthropic`" in error["message"]


async def test_a_model_that_is_asked_for_is_never_replaced(at, start, environ):
    del environ["OPENAI_API_KEY"]
    error = await (await start({"model": "gpt-6-luna"})).error("thread/start")
    assert "OPENAI_API_KEY" in error["message"]


async def test_a_gateway_that_lists_the_configured_model_gets_it(at, start):
    at["mine"].models.append("gpt-5.5")
    client = await start({"model_provider": "mine"})
    await client.turn(await client.start_thread(), "hi")
    assert sent(at) == [("mine", "gpt-5.5", "xhigh")]


async def test_a_codex_home_works_with_only_anthropics_key(at, start, environ, home, caplog):
    del environ["OPENAI_API_KEY"]
    (home / "auth.json").write_text('{"auth_mode": "chatgpt", "tokens": {"id_token": "x"}}')
    client = await start()
    assert (await client.call("account/read"))["requiresOpenaiAuth"] is False
    shown = (await client.call("config/read"))["config"]
    assert (shown.get("model"), shown.get("model_reasoning_effort")) == (None, None)
    await client.turn(await client.start_thread(), "hi")
    assert (sent(at), caplog.text.count("`model` names gpt-5.5")) == ([CLAUDE], 1)


async def test_a_damaged_login_bills_no_other_vendor(at, start, home):
    (home / "turngate").mkdir()
    (home / "turngate" / "credentials.json").write_text("{")
    client = await start()
    turn = await client.turn(await client.start_thread(), "hi")
    assert (turn["status"], sent(at)) == ("failed", [])


async def test_a_project_cannot_name_the_provider(at, start, home, workspace):
    (workspace / ".codex").mkdir()
    (workspace / ".codex" / "config.toml").write_text('model = "qwen@mine"')
    trusted = {f'projects."{workspace}".trust_level': "trusted"}
    started = await (await start(trusted)).call("thread/start", cwd=str(workspace))
    assert started["modelProvider"] == "openai"


@pytest.mark.parametrize(("name", "used"), [("my-tune", "my-tune"), ("claude-opus-5-6", "qwen")])
async def test_a_projects_model_takes_nobody_off_their_provider(at, start, workspace, name, used):
    await (await start()).call(
        "config/value/write", keyPath="model", value="qwen@mine", mergeStrategy="replace"
    )
    (workspace / ".codex").mkdir()
    (workspace / ".codex" / "config.toml").write_text(f'model = "{name}"')
    trusted = {f'projects."{workspace}".trust_level': "trusted"}
    started = await (await start(trusted)).call("thread/start", cwd=str(workspace))
    assert (started["modelProvider"], started["model"]) == ("mine", used)


async def test_a_saved_pick_holds_at_the_next_start_and_leaves_codex_alone(at, start, home):
    client = await start()
    for pick, expected in [
        ("claude-opus-5-6@anthropic", OPUS),
        ("claude-sonnet-5-6", CLAUDE),
        ("qwen@mine", QWEN),
        ("gpt-5.5@openai", GPT),
    ]:
        values = {"model": pick, "model_reasoning_effort": expected[2] or "none"}
        edits = [{"keyPath": k, "value": v, "mergeStrategy": "replace"} for k, v in values.items()]
        await client.call("config/batchWrite", edits=edits)
        client = await start()
        await client.turn(await client.start_thread(), "hi")
        assert (sent(at), (home / "config.toml").read_text()) == ([expected], CODEX_CONFIG)


async def test_a_provider_that_hangs_costs_the_list_one_short_wait(at, start, monkeypatch):
    monkeypatch.setattr(ModelCatalog, "wait_seconds", 0.2)
    over = asyncio.Event()

    async def hangs(request):
        await over.wait()
        return web.Response(status=503)

    async with serving(hangs) as url:
        client = await start(custom(url) | {"model_provider": "openai"})
        async with asyncio.timeout(4):
            for _ in range(30):
                listed = (await client.call("model/list"))["data"]
        over.set()
        assert "qwen@mine" in [each["id"] for each in listed]


@pytest.mark.parametrize(("name", "sees_others"), [("a-program", False), ("codex-tui", True)])
async def test_only_the_uis_list_of_one_provider_has_the_others(at, start_app, name, sees_others):
    async with (await start_app()).connect(name=name) as client:
        listed = await client.call("model/list", {"modelProvider": "mine"})
    names = [each["model"] for each in listed["data"]]
    assert (names[0], "gpt-5.5@openai" in names) == ("qwen", sees_others)


async def test_the_providers_that_are_set_up_are_listed(at, start):
    listed = await (await start()).call("modelProvider/list")
    assert [each["id"] for each in listed["data"]] == [*at]
    assert listed["defaultProviderId"] == "openai"


@pytest.mark.parametrize("in_flags", [True, False])
async def test_a_plain_name_goes_to_the_provider_that_lists_it(at, start, home, in_flags):
    (home / "config.toml").write_text("" if in_flags else 'model = "qwen"')
    client = await start({"model": "qwen"} if in_flags else {})
    await client.turn(await client.start_thread(), "hi")
    assert sent(at) == [QWEN]
    listed = [each["model"] for each in (await client.call("model/list"))["data"]]
    assert [name for name in listed if "qwen" in name] == ["qwen@mine"]


async def test_a_plain_name_that_nobody_lists_is_the_default_providers(at, start, home):
    (home / "config.toml").write_text('model = "my-tune"')
    client = await start()
    [default] = [each for each in (await client.call("model/list"))["data"] if each["isDefault"]]
    await client.turn(await client.start_thread(), "hi")
    thread = await client.start_thread(modelProvider="anthropic")
    await client.turn(thread, "hi", model=default["model"])
    assert sent(at) == [("openai", "my-tune", None)] * 2


@pytest.mark.parametrize("name", ["qwen@mien", "gpt-5.5@mien"])
async def test_a_misspelled_provider_takes_no_conversation_to_a_vendor(at, start, name):
    for flags, params in [({"model": name}, {}), ({}, {"model": name})]:
        error = await (await start(flags)).error("thread/start", **params)
        assert "`mien` not found" in error["message"]


@pytest.mark.parametrize(
    ("provider", "name"), [("openai", "qwen@q4_k_m"), ("anthropic", "claude-opus-5-6@20261101")]
)
async def test_an_at_sign_can_be_part_of_a_name(at, start, provider, name):
    started = await (await start()).call("thread/start", modelProvider=provider, model=name)
    assert (started["modelProvider"], started["model"]) == (provider, name)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"model": "gpt-5.5"}, ("xhigh", "flex")),
        ({"model": "claude-opus-5-6"}, (None, None)),
        ({"model_provider": "mine"}, (None, None)),
    ],
)
async def test_a_lone_effort_or_tier_in_codexs_file_is_openais(at, start, home, flags, expected):
    (home / "config.toml").write_text('model_reasoning_effort = "xhigh"\nservice_tier = "flex"')
    started = await (await start(flags)).call("thread/start")
    assert (started["reasoningEffort"], started["serviceTier"]) == expected


async def test_an_effort_that_is_saved_alone_holds_for_the_provider_in_use(at, start, home):
    client = await start({"model_provider": "mine"})
    edit = {"keyPath": "model_reasoning_effort", "value": "low", "mergeStrategy": "replace"}
    await client.call("config/value/write", **edit)
    await client.turn(await client.start_thread(), "hi")
    assert sent(at) == [("mine", "qwen", "low")]
    assert (home / "config.toml").read_text() == CODEX_CONFIG


async def test_a_model_that_is_replaced_beside_its_provider_is_logged(at, start, home, caplog):
    (home / "config.toml").write_text(f'{CODEX_CONFIG}model_provider = "anthropic"')
    await (await start()).start_thread()
    assert "`model` names gpt-5.5" in caplog.text


@pytest.mark.parametrize(
    ("flags", "params"), [({"model_provider": "openai"}, {}), ({}, {"modelProvider": "openai"})]
)
async def test_a_proxy_for_openai_gets_no_model_of_anthropics(at, start, home, flags, params):
    (home / "config.toml").write_text('model = "claude-opus-5-6"')
    assert (await (await start(flags)).call("thread/start", **params))["model"] == "gpt-6.2-sol"


async def test_a_gateway_in_openais_place_keeps_any_makers_model(at, start, home, environ):
    del environ["ANTHROPIC_API_KEY"]
    (home / "config.toml").write_text('model = "claude-opus-5-6"')
    client = await start()
    await client.turn(await client.start_thread(), "hi")
    assert sent(at) == [("openai", "claude-opus-5-6", "high")]
