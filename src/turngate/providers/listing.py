"""Reads a provider's list of models: OpenAI's `data`, Anthropic's pages, or Codex's `models`."""

import re
from typing import Any, NamedTuple

import msgspec

from turngate.config.tables import lookup
from turngate.providers.known import EFFORTS, KnownModel
from turngate.providers.model import ProviderError
from turngate.regex import lazy_regex

# Its `n_ctx_train` and `context_length` are what the model was trained for, not what it runs with.
_LLAMA_CPP_WINDOW = ("meta", "n_ctx")
_WINDOWS = (
    ("max_model_len",),  # vLLM, SGLang
    _LLAMA_CPP_WINDOW,
    ("top_provider", "context_length"),  # OpenRouter
    ("context_length",),
    ("max_input_tokens",),  # Anthropic
    ("max_context_length",),  # Mistral
    ("context_window",),  # Codex, Groq
)
_SERVERS = {
    "library": "ollama",
    "organization_owner": "lmstudio",
    "llamacpp": "llamacpp",
    "vllm": "vllm",
}
"""The self-hosted servers, by the `owned_by` that each gives its models."""
# The plain list says nothing of a model's kind, so its name has to.
_CANNOT_CHAT = lazy_regex(
    r"embed|rerank|whisper|moderation|^(tts-|dall-e|sora|davinci|babbage)"
    r"|^(chat)?gpt.*-(audio|realtime|image|tts|transcribe|search|turbo-instruct)"
    r"|^models/(imagen|veo|lyria|aqa|.*-(image|tts|live|audio|transcribe))"
    r"|orpheus|-guard-|^grok-(imagine|voice|.*-image)",
    re.IGNORECASE,
)


class Listing(msgspec.Struct, frozen=True):
    """A provider's models as they were when last fetched."""

    identity: str
    """A fingerprint of the provider's settings and the credential that it was fetched with."""
    fetched_at: float
    models: list[KnownModel] | None
    """The models, or None if the provider has no list."""
    etag: str | None = None

    @property
    def takes_any_name(self) -> bool:
        """Whether the server ignores the name in a request, as llama.cpp does unless it routes."""
        return any(each.takes_any_name for each in self.models or ())

    def find(self, model: str) -> KnownModel | None:
        names = model, f"{model}:latest", model.removeprefix("models/")
        return next((each for each in self.models or () if each.id in names), None)


class ServerKind(NamedTuple):
    """Which program a self-hosted server is, and whether it says so or only looks like it."""

    name: str
    is_certain: bool


def server_kind(listing: Listing | None, vendor_id: str | None) -> ServerKind | None:
    models = (listing.models if listing else None) or ()
    if name := next((_SERVERS[each.owner] for each in models if each.owner in _SERVERS), vendor_id):
        return ServerKind(name, is_certain=True) if name in _SERVERS.values() else None
    if models and all(":" in each.id for each in models):  # none is from Ollama's own library
        return ServerKind("ollama", is_certain=False)
    return None


class Page(NamedTuple):
    """The models in one reply, and the id after which the next page begins, if any."""

    models: list[KnownModel]
    continues_after: str | None


def decode(body: bytes) -> Any:
    """A reply's JSON, or None if it is not JSON."""
    try:
        return msgspec.json.decode(body.decode("utf-8-sig"))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def parse(body: bytes) -> Page:
    said = decode(body)
    if isinstance(said, dict) and "data" in said:
        entries = said["data"] or []  # Ollama says null for none
    else:
        entries = said if isinstance(said, list) else field_at(said, list, "models")
    if not isinstance(entries, list):
        raise ProviderError("badRequest", "The reply is no list of models; check base_url.")
    ranked = sorted(entries, key=lambda entry: field_at(entry, int, "priority") or 0)
    after = field_at(said, str, "last_id") if field_at(said, bool, "has_more") else None
    return Page([model for entry in ranked if (model := _model(entry))], after)


def _model(entry: object) -> KnownModel | None:
    model_id = field_at(entry, str, "id") or field_at(entry, str, "slug")
    outputs = field_at(entry, list, "architecture", "output_modalities")
    if not model_id or _CANNOT_CHAT.search(model_id) or (outputs and "text" not in outputs):
        return None
    if field_at(entry, bool, "capabilities", "completion_chat") is False:  # Mistral
        return None
    owner = field_at(entry, str, "owned_by") or ""
    is_llama_cpp = owner == "llamacpp"
    is_routed = field_at(entry, dict, "status") is not None
    paths = [_LLAMA_CPP_WINDOW] if is_llama_cpp else _WINDOWS
    windows = (field_at(entry, int, *path) or 0 for path in paths)
    efforts, default_effort = _efforts(entry)
    takes_tools = _takes_tools(entry)
    return KnownModel(
        id=model_id.removeprefix("models/") if owner == "google" else model_id,
        name=field_at(entry, str, "display_name") or field_at(entry, str, "name") or "",
        description=field_at(entry, str, "description") or "",
        context_window=next((window for window in windows if window > 0), None),
        efforts=efforts,
        default_effort=default_effort,
        hidden=field_at(entry, str, "visibility") not in (None, "list") or not takes_tools,
        takes_tools=takes_tools,
        takes_any_name=is_llama_cpp and not is_routed,
        owner=owner,
    )


def _efforts(entry: object) -> tuple[tuple[str, ...], str]:
    """The efforts and the default one, as Codex, OpenRouter or Anthropic lists them."""
    levels = field_at(entry, list, "supported_reasoning_levels") or ()
    named = [field_at(level, str, "effort") for level in levels]
    named += field_at(entry, list, "reasoning", "supported_efforts") or ()
    efforts = tuple(
        effort
        for effort in EFFORTS
        if effort in named or field_at(entry, bool, "capabilities", "effort", effort, "supported")
    )
    default = field_at(entry, str, "default_reasoning_level")
    if field_at(entry, bool, "reasoning", "default_enabled") is not False:
        default = default or field_at(entry, str, "reasoning", "default_effort")
    default = default or ("none" if named else "high")
    return efforts, default if default in efforts else "none"


def _takes_tools(entry: object) -> bool:
    parameters = field_at(entry, list, "supported_parameters")  # OpenRouter
    calls = field_at(entry, bool, "capabilities", "function_calling")  # Mistral
    return calls is not False and (not parameters or "tools" in parameters)


def field_at(value: Any, kind: type, *path: str) -> Any:
    """The field at a path, or None if it has another type. One odd field must hide no model."""
    value = lookup(value, path)
    return value if type(value) is kind else None
