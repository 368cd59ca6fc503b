"""Asks a self-hosted server how it really runs a model, which its list of models does not say.

A server is asked only what its own kind answers, and beside its base URL. It gets the provider's
key only after refusing a request without, and only if it has named its kind.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from turngate.providers import known, listing
from turngate.providers.auth import ProviderAuth
from turngate.providers.facts import ModelFacts
from turngate.providers.http import Http, read_up_to
from turngate.providers.listing import ServerKind, field_at
from turngate.providers.model import ProviderError
from turngate.providers.state import ProviderState

_ANSWER_SECONDS = 3
_TOKEN_SECONDS = 10
_MAX_REPLY_BYTES = 16 << 20


class _Server:
    """The server's own API, which lies beside the `/v1` that it shares with others."""

    def __init__(self, http: Http, auth: ProviderAuth, *, may_see_key: bool) -> None:
        self._http = http
        self._auth = auth
        self._may_see_key = may_see_key

    async def ask(
        self, path: str, body: object = None, *, loads: bool = False, **query: str
    ) -> Any:
        """The reply's JSON, or None for any failure. A request that `loads` a model takes long."""
        provider = self._auth.provider
        url = urlsplit(provider.base_url)
        root = url._replace(path=url.path.rstrip("/").removesuffix("/v1")).geturl()
        patience = provider.stream_idle_timeout_ms / 1000 if loads else _ANSWER_SECONDS
        keyed = self._auth.moved_to(root, query)
        for auth in (keyed.anonymous(query), keyed):
            request = self._http.open(
                auth,
                path,
                headers={"content-type": "application/json"} if body else {},
                body=[msgspec.json.encode(body)] if body else None,
                patience=patience,
            )
            try:
                async with request as response, asyncio.timeout(_ANSWER_SECONDS):
                    return listing.decode(await read_up_to(response, _MAX_REPLY_BYTES))
            except ProviderError as error:
                if not (error.status in (401, 403) and self._may_see_key):
                    break
        return None


async def ask_server(
    http: Http, state: ProviderState, kind: ServerKind, model: str
) -> ModelFacts | None:
    """What the server says of a model, or None if it only looked like Ollama.

    It loads the model, as the turn's request would.
    """
    server = _Server(http, state.auth, may_see_key=kind.is_certain)
    if not (kind.is_certain or field_at(await server.ask("/api/version"), str, "version")):
        return None
    return await _ASK[kind.name](server, model, state.served.get(model))


async def tools_refusal(http: Http, auth: ProviderAuth, model: str) -> str | None:
    """The server's words if it refuses a request with a tool. The model writes one token.

    Only this shows that vLLM lacks `--enable-auto-tool-choice`, or llama.cpp `--jinja`.
    """
    tool = {"name": "wait", "parameters": {"type": "object", "properties": {}}}
    body = _hello(model) | {"tools": [{"type": "function", "function": tool}]}
    headers = {"content-type": "application/json"}
    request = http.open(
        auth,
        "/chat/completions",
        headers=headers,
        body=[msgspec.json.encode(body)],
        patience=_TOKEN_SECONDS,
    )
    try:
        async with request:
            return None
    except ProviderError as error:
        return str(error) if error.status in (400, 500) and "tool" in str(error) else None


def _hello(model: str) -> dict[str, Any]:
    return {"model": model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}


async def _ollama(server: _Server, model: str, before: ModelFacts | None) -> ModelFacts:
    # Also when it is loaded: another client's `num_ctx` lasts only until a request without one.
    await server.ask("/api/generate", {"model": model, "stream": False}, loads=True)
    names = {model.lower(), f"{model.lower()}:latest"}
    running = field_at(await server.ask("/api/ps"), list, "models") or ()
    loaded = [each for each in running if (field_at(each, str, "name") or "").lower() in names]
    window = _window(loaded, "context_length")
    if before and before.passes_tools and window and window == before.window:
        return before  # the next request reads the model's file
    shown = await server.ask("/api/show", {"model": model})
    if field_at(shown, str, "remote_host"):  # a cloud model runs with its whole window
        details = field_at(shown, dict, "model_info") or {}
        window = _window([details], f"{details.get('general.architecture')}.context_length")
    facts = ModelFacts(
        window=window,
        window_advice="Start Ollama with OLLAMA_CONTEXT_LENGTH=32768 or more, or raise the context"
        " length in its app's settings. A `num_ctx` in the model's Modelfile overrides both.",
        tools_advice="Choose a model for which `ollama show` lists the capability `tools`.",
    )
    if (capabilities := field_at(shown, list, "capabilities")) is None:
        return facts
    efforts = known.TO_HIGH if "thinking" in capabilities else known.NO_EFFORT
    return replace(facts, passes_tools="tools" in capabilities, efforts=efforts)


async def _lm_studio(server: _Server, model: str, before: ModelFacts | None) -> ModelFacts:
    window = await _lm_studio_window(server, model)
    if not window:
        # Unlike its request to load a model, this follows the user's settings for unloading it.
        await server.ask("/api/v0/chat/completions", _hello(model), loads=True)
        window = await _lm_studio_window(server, model)
    advice = (
        f"Load the model anew in LM Studio: `lms load {model} --context-length 32768`, or more."
    )
    return ModelFacts(window=window, window_advice=advice)


async def _lm_studio_window(server: _Server, model: str) -> int | None:
    models = field_at(await server.ask("/api/v1/models"), list, "models")
    if models is None:  # before version 0.4
        older = field_at(await server.ask("/api/v0/models"), list, "data") or ()
        named = [each for each in older if field_at(each, str, "id") == model]
        return _window(named, "loaded_context_length")
    instances = [
        instance
        for each in models
        for instance in field_at(each, list, "loaded_instances") or ()
        if model in (field_at(each, str, "key"), field_at(instance, str, "id"))
    ]
    return _window(instances, "config", "context_length")


async def _llama_cpp(server: _Server, model: str, before: ModelFacts | None) -> ModelFacts:
    props = await server.ask("/props", loads=True, model=model)  # a router needs the name
    template = field_at(props, dict, "chat_template_caps")
    levels = field_at(template, list, "reasoning_effort_levels") or ()
    return ModelFacts(
        window=_window([props], "default_generation_settings", "n_ctx"),
        passes_tools=field_at(template, bool, "supports_tools") is not False,
        efforts=tuple(each for each in known.EFFORTS if each in levels),
        window_advice="Start llama-server with `-c 32768` or more, and with `-np 1` so that its"
        " slots do not divide the window. If the model was trained for less, choose another.",
        tools_advice="Start llama-server with `--jinja` and a `--chat-template-file` that has"
        " tools, or choose a model whose own template has them.",
    )


async def _vllm(server: _Server, model: str, before: ModelFacts | None) -> ModelFacts:
    models = field_at(await server.ask("/v1/models"), list, "data") or ()
    named = [each for each in models if field_at(each, str, "id") == model]
    return ModelFacts(
        window=_window(named, "max_model_len"),
        window_advice="Start vLLM with `--max-model-len 32768` or more.",
        tools_advice="Start vLLM with `--enable-auto-tool-choice` and the model's"
        " `--tool-call-parser`.",
    )


def _window(entries: list[Any], *path: str) -> int | None:
    windows: list[int] = [field_at(each, int, *path) or 0 for each in entries]
    return min((each for each in windows if each > 0), default=None)


_ASK: dict[str, Callable[[_Server, str, ModelFacts | None], Awaitable[ModelFacts]]] = {
    "ollama": _ollama,
    "lmstudio": _lm_studio,
    "llamacpp": _llama_cpp,
    "vllm": _vllm,
}
