"""The models that we know without asking. A provider's first is its default."""

import msgspec


class KnownModel(msgspec.Struct, frozen=True):
    id: str
    name: str
    description: str
    context_window: int | None = None
    efforts: tuple[str, ...] = ()
    default_effort: str = "none"


_TO_MAX = ("low", "medium", "high", "xhigh", "max")


def _gpt(name: str, description: str, window: int, effort: str) -> KnownModel:
    return KnownModel(name.lower().replace(" ", "-"), name, description, window, _TO_MAX, effort)


def _claude(name: str, description: str) -> KnownModel:
    # The window that every Claude model has; `model_context_window` sets a larger one.
    model_id = name.lower().replace(" ", "-").replace(".", "-")
    return KnownModel(model_id, name, description, 200_000, _TO_MAX[:3], "high")


BUNDLED = {
    "openai": (
        _gpt("GPT-6.2 Sol", "OpenAI's Sol line, version 6.2.", 500_000, "low"),
        _gpt("GPT-6.2 Astra", "OpenAI's Astra line, version 6.2.", 272_000, "low"),
        _gpt("GPT-6.1 Terra", "OpenAI's Terra line, version 6.1.", 500_000, "low"),
        _gpt("GPT-6 Luna", "OpenAI's Luna line, version 6.", 272_000, "medium"),
        KnownModel("gpt-5.5", "GPT-5.5", "An earlier generation.", 272_000, _TO_MAX[:4], "medium"),
    ),
    "anthropic": (
        _claude("Claude Sonnet 5.6", "Anthropic's mid-sized model."),
        _claude("Claude Opus 5.6", "Anthropic's large model."),
        _claude("Claude Haiku 5.5", "Anthropic's small model."),
    ),
}


def find(provider_id: str, model: str) -> KnownModel | None:
    return next((known for known in BUNDLED.get(provider_id, ()) if known.id == model), None)


def effort_to_send(effort: str | None) -> str | None:
    """Clients say `none` for a model that lists no efforts, and `ultra` is theirs alone."""
    return {"none": None, "ultra": "max"}.get(effort or "none", effort)
