"""The models that we know without asking. A provider's first is its default."""

import msgspec


class KnownModel(msgspec.Struct, frozen=True):
    id: str
    name: str
    description: str
    context_window: int | None = None
    efforts: tuple[str, ...] = ()
    default_effort: str = "none"
    hidden: bool = False
    takes_any_name: bool = False
    """Its server ignores the name in a request if it has no other model."""


EFFORTS = {
    "low": "Thinks briefly and answers soonest",
    "medium": "Thinks enough for most work",
    "high": "Thinks hard problems through",
    "xhigh": "Thinks longer still",
    "max": "Thinks as long as it can",
}
_TO_MAX = tuple(EFFORTS)


def _gpt(name: str, description: str, window: int, effort: str) -> KnownModel:
    return KnownModel(name.lower().replace(" ", "-"), name, description, window, _TO_MAX, effort)


def _claude(name: str, description: str) -> KnownModel:
    # The window that every Claude model has, until Anthropic's list gives its own.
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


def combine(provider_id: str, listed: list[KnownModel] | None) -> list[KnownModel]:
    """What the provider lists, with our own facts where it gives none. Bundled ones come first."""
    bundled = BUNDLED.get(provider_id, ())
    if not listed:
        return list(bundled)
    rest = {model.id: model for model in listed}
    first = [_filled(rest.pop(ours.id), ours) for ours in bundled if ours.id in rest]
    return [*first, *rest.values()]


def _filled(theirs: KnownModel, ours: KnownModel) -> KnownModel:
    fields = msgspec.structs.asdict(theirs).items()
    return msgspec.structs.replace(ours, **{k: v for k, v in fields if v and v != "none"})


def context_window(provider_id: str, listed: list[KnownModel] | None, model: str) -> int | None:
    if listed and len(listed) == 1 and listed[0].takes_any_name:
        return listed[0].context_window
    models = (*(listed or ()), *BUNDLED.get(provider_id, ()))
    return next(filter(None, (each.context_window for each in models if each.id == model)), None)


def effort_to_send(effort: str | None) -> str | None:
    """Clients say `none` for a model that lists no efforts, and `ultra` is theirs alone."""
    return {"none": None, "ultra": "max"}.get(effort or "none", effort)
