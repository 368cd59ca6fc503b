"""What a turn knows of its model before its first request: the window, tools and efforts."""

import contextlib

import pytest

from tests.providers import local_servers as local
from tests.providers.exchange import custom, serving
from turngate.cli import doctor
from turngate.providers import known
from turngate.providers.choice import choose
from turngate.providers.facts import ModelFacts


@pytest.fixture
async def serve(start_app):
    """Gives an app whose provider is this server."""
    async with contextlib.AsyncExitStack() as stack:

        async def serve(server, config=None, **provider):
            url = await stack.enter_async_context(serving(server))
            return await start_app(config=custom(f"{url}/v1", "chat", **provider) | (config or {}))

        yield serve


async def learnt(app):
    services = app._services
    config = await services.config.load()
    choice = await choose(services.providers, config)
    await services.models.learn(config, choice.provider_id, choice.model)
    return services.providers.facts(config, choice.provider_id, choice.model)


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        (local.Ollama, "OLLAMA_CONTEXT_LENGTH"),
        (local.OllamaWithoutItsLibrary, "OLLAMA_CONTEXT_LENGTH"),
        (local.LmStudio, "--context-length"),
        (local.OldLmStudio, "--context-length"),
        (local.LlamaCpp, "-c 32768"),
        (local.Vllm, "--max-model-len"),
    ],
)
async def test_the_window_is_the_one_that_the_server_runs_with_now(serve, model, kind, advice):
    server = kind(model)
    app = await serve(server, {"model": server.name, "model_context_window": 100_000})
    facts = await learnt(app)
    assert (facts.window, facts.passes_tools, advice in facts.window_advice) == (8192, True, True)
    server.window = 32_768
    assert ((await learnt(app)).window, model.requests) == (32_768, [])


async def test_the_first_turn_on_ollama_has_its_window_and_no_effort_it_lacks(
    serve, model, connect
):
    server = local.Ollama(model, window=20_000)
    server.loaded = True
    server.num_ctx = 64_000
    client = await connect(await serve(server, {"model": "small"}))
    turn = await client.turn(await client.start_thread(), "hi", effort="high")
    usage = await client.notified("thread/tokenUsage/updated")
    assert (turn["status"], usage["tokenUsage"]["modelContextWindow"]) == ("completed", 20_000)
    assert "reasoning_effort" not in model.requests[0].body


@pytest.mark.parametrize("vendor", ["OPENAI", "ANTHROPIC"])
async def test_a_vendor_that_is_moved_to_ollama_gets_its_model(
    start_app, connect, environ, model, vendor
):
    async with serving(server := local.Ollama(model)) as url:
        environ |= {f"{vendor}_API_KEY": "ollama", f"{vendor}_BASE_URL": f"{url}/v1"}
        client = await connect(await start_app())
        started = await client.call("thread/start")
        [listed] = (await client.call("model/list"))["data"]
    assert started["model"] == listed["model"] == server.name


async def test_a_smaller_window_is_obeyed_until_the_server_changes(serve, model):
    server = local.LlamaCpp(model)
    app = await serve(server, {"model": "any-name", "model_context_window": 6000})
    assert (await learnt(app)).window == 6000
    config = await app._services.config.load()
    app._services.providers.state(config, "custom").stated_windows["any-name"] = 5000
    assert (await learnt(app)).window == 5000
    server.window = 16_384
    assert (await learnt(app)).window == 6000


async def test_a_key_goes_beyond_the_base_url_only_to_a_known_server_that_wants_it(serve, model):
    secrets = {"http_headers": {"x-team": "hush"}, "query_params": {"key": "hush"}}
    secrets["experimental_bearer_token"] = "hush"
    llama = local.LlamaCpp(model)
    llama.key = "hush"
    assert (await learnt(await serve(llama, **secrets))).window == 8192
    lookalike = local.OllamaWithoutItsLibrary(model)
    lookalike.key = "hush"
    for server in (local.Ollama(model), lookalike):
        await learnt(await serve(server, **secrets))
        beyond = [each for each in server.asked if not each.path.startswith("/v1/")]
        assert beyond
        assert "hush" not in str([(each.path_qs, each.raw_headers) for each in beyond])


async def test_a_gateway_is_asked_only_for_its_list_and_only_once(serve, model):
    server = local.LocalServer(model)
    app = await serve(server, {"model": "small"})
    await learnt(app)
    asked = len(server.asked)
    assert ((await learnt(app)).window, len(server.asked)) == (None, asked)
    assert {each.path for each in server.asked} == {"/v1/models"}


@pytest.mark.parametrize(
    ("server", "level", "words"),
    [
        (lambda m: local.Ollama(m, window=2048), "FAIL", "OLLAMA_CONTEXT_LENGTH"),
        (lambda m: local.Ollama(m, window=4096), "warn", "OLLAMA_CONTEXT_LENGTH"),
        (lambda m: local.Ollama(m, window=16_384, tools=False), "FAIL", "ollama show"),
        (lambda m: local.LlamaCpp(m, window=16_384, tools=False), "FAIL", "--chat-template-file"),
        (lambda m: local.Vllm(m, window=50_000, tools=False), "FAIL", "--tool-call-parser"),
        (lambda m: local.Vllm(m, window=16_384), "warn", "Remove that setting"),
    ],
)
async def test_doctor_says_what_keeps_a_model_from_working(serve, model, server, level, words):
    services = (await serve(server(model), {"model_context_window": 50_000}))._services
    checks = await doctor._provider(services, await services.config.load())
    first = next(result for _, result in checks if result.level != "ok")
    assert (first.level, words in first.fix) == (level, True)


@pytest.mark.parametrize(
    ("name", "window", "highest"),
    [
        ("gpt-5.5", 272_000, "xhigh"),
        ("openai/gpt-5.5", 272_000, "xhigh"),
        ("azure/GPT-5.5-2026-04-23", 272_000, "xhigh"),
        ("us.anthropic.claude-opus-5-6-20261101-v1:0", 1_000_000, "max"),
        ("anthropic/claude-opus-5.6:thinking", 1_000_000, "max"),
        ("claude-opus-5-6@20261101", 1_000_000, "max"),
        ("models/gemini-3.5-flash", 1_000_000, "high"),
        ("google/gemini-3.1-pro-preview", 1_000_000, "high"),
        ("gpt-5-mini", 272_000, "high"),
        ("gpt-4o-2024-08-06", 128_000, None),
        ("my-tune", None, "max"),
    ],
)
async def test_a_known_model_is_known_behind_a_gateway(start_app, model, name, window, highest):
    model.models = [name]
    facts = await learnt(await start_app(config=model.config("chat") | {"model": name}))
    assert (facts.window, facts.effort_to_send("ultra")) == (window, highest)


@pytest.mark.parametrize(
    ("chosen", "sent"),
    [(None, "high"), ("none", None), ("minimal", "low"), ("medium", "low"), ("new", "new")],
)
def test_an_effort_becomes_one_that_the_model_takes(chosen, sent):
    facts = ModelFacts(efforts=("low", "high"), default_effort="high")
    assert facts.effort_to_send(chosen) == sent


@pytest.mark.parametrize(
    ("name", "lowest"),
    [("gpt-5", "minimal"), ("gpt-5.1", "low"), ("gpt-5-codex", "low"), ("gpt-5.5-pro", "medium")],
)
def test_a_model_gets_no_effort_below_its_lowest(name, lowest):
    facts = ModelFacts(efforts=known.completed(known.KnownModel(name)).efforts)
    assert facts.effort_to_send("minimal") == lowest


@pytest.mark.parametrize(("name", "default"), [("gpt-6.2-sol", "low"), ("my-tune", "none")])
async def test_each_listed_effort_can_be_chosen_and_the_default_is_sent(
    start_app, connect, model, name, default
):
    model.models = [name]
    client = await connect(await start_app(config=model.config()))
    [listed] = (await client.call("model/list"))["data"]
    efforts = [each["reasoningEffort"] for each in listed["supportedReasoningEfforts"]]
    assert (listed["defaultReasoningEffort"], default in efforts) == (default, True)
    thread = await client.start_thread()
    await client.turn(thread, "hi")
    await client.turn(thread, "harder", effort=efforts[-1])
    sent = [each.body.get("reasoning", {}).get("effort", "none") for each in model.requests]
    assert sent == [default, efforts[-1]]
    assert efforts[-1] != default
