"""Reads a provider's list of models: OpenAI's `data`, Anthropic's pages, or Codex's `models`."""

import re
from typing import Any, NamedTuple

import msgspec

from turngate.config.tables import lookup
from turngate.providers.known import EFFORTS, KnownModel
from turngate.providers.model import ProviderError

# No `n_ctx_train`: llama.cpp seldom runs with the window that a model was trained for.
_WINDOWS = (
    ("max_model_len",),  # vLLM, SGLang
    ("meta", "n_ctx"),  # llama.cpp
    ("top_provider", "context_length"),  # OpenRouter
    ("context_length",),
    ("max_input_tokens",),  # Anthropic
    ("context_window",),  # Codex
)
# The plain list says nothing of a model's kind, so its name has to.
_CANNOT_CHAT = re.compile(
    r"embed|rerank|whisper|moderation|^(tts-|dall-e|sora|davinci|babbage)"
    r"|^(chat)?gpt.*-(audio|realtime|image|tts|transcribe|search|turbo-instruct)",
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


class Page(NamedTuple):
    """The models in one reply, and the id after which the next page begins, if any."""

    models: list[KnownModel]
    continues_after: str | None


def parse(body: bytes) -> Page:
    try:
        said = msgspec.json.decode(body.decode("utf-8-sig"))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        said = None
    if isinstance(said, dict) and "data" in said:
        entries = said["data"] or []  # Ollama says null for none
    else:
        entries = _at(said, list, "models")
    if not isinstance(entries, list):
        raise ProviderError("badRequest", "The reply is no list of models; check base_url.")
    ranked = sorted(entries, key=lambda entry: _at(entry, int, "priority") or 0)
    after = _at(said, str, "last_id") if _at(said, bool, "has_more") else None
    return Page([model for entry in ranked if (model := _model(entry))], after)


def _model(entry: object) -> KnownModel | None:
    model_id = _at(entry, str, "id") or _at(entry, str, "slug")
    outputs = _at(entry, list, "architecture", "output_modalities")
    if not model_id or _CANNOT_CHAT.search(model_id) or (outputs and "text" not in outputs):
        return None
    windows = (_at(entry, int, *path) or 0 for path in _WINDOWS)
    levels = _at(entry, list, "supported_reasoning_levels") or ()
    named = {_at(level, str, "effort") for level in levels}
    efforts = tuple(
        effort
        for effort in EFFORTS
        if effort in named or _at(entry, bool, "capabilities", "effort", effort, "supported")
    )
    default = _at(entry, str, "default_reasoning_level") or "high"
    return KnownModel(
        id=model_id,
        name=_at(entry, str, "display_name") or _at(entry, str, "name") or "",
        description=_at(entry, str, "description") or "",
        context_window=next((window for window in windows if window > 0), None),
        efforts=efforts,
        default_effort=default if default in efforts else next(iter(efforts), "none"),
        hidden=_at(entry, str, "visibility") not in (None, "list"),
        takes_any_name=_at(entry, str, "owned_by") == "llamacpp",
    )


def _at(value: Any, kind: type, *path: str) -> Any:
    """The field at a path, or None if it has another type. One odd field must hide no model."""
    value = lookup(value, path)
    return value if type(value) is kind else None
