"""The models that we know without asking. A provider's first is its default."""

import msgspec


class KnownModel(msgspec.Struct, frozen=True):
    """A model's name and limits, from our own table or from its provider's list."""

    id: str
    name: str
    description: str
    context_window: int | None = None
    efforts: tuple[str, ...] = ()
    default_effort: str = "none"
    hidden: bool = False
    takes_any_name: bool = False
    """Whether its server ignores the name in a request when it has no other model."""


EFFORTS = {
    "low": "Thinks briefly and answers soonest",
    "medium": "Thinks enough for most work",
    "high": "Thinks hard problems through",
    "xhigh": "Thinks longer still",
    "max": "Thinks as long as it can",
}
_TO_MAX = tuple(EFFORTS)


def _gpt(name: str, description: str, window: int, effort: str) -> KnownModel:
    return KnownModel(
        id=name.lower().replace(" ", "-"),
        name=name,
        description=description,
        context_window=window,
        efforts=_TO_MAX,
        default_effort=effort,
    )


def _claude(name: str, description: str) -> KnownModel:
    # The window that every Claude model has, until Anthropic's list gives its own.
    model_id = name.lower().replace(" ", "-").replace(".", "-")
    return KnownModel(
        id=model_id,
        name=name,
        description=description,
        context_window=200_000,
        efforts=_TO_MAX[:3],
        default_effort="high",
    )


BUNDLED = {
    "openai": (
        _gpt("GPT-6.2 Sol", "OpenAI's Sol line, version 6.2.", window=500_000, effort="low"),
        _gpt("GPT-6.2 Astra", "OpenAI's Astra line, version 6.2.", window=272_000, effort="low"),
        _gpt("GPT-6.1 Terra", "OpenAI's Terra line, version 6.1.", window=500_000, effort="low"),
        _gpt("GPT-6 Luna", "OpenAI's Luna line, version 6.", window=272_000, effort="medium"),
        KnownModel(
            id="gpt-5.5",
            name="GPT-5.5",
            description="An earlier generation.",
            context_window=272_000,
            efforts=_TO_MAX[:4],
            default_effort="medium",
        ),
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
    """A client's effort as providers know it. `none` and `ultra` are the clients' own words."""
    return {"none": None, "ultra": "max"}.get(effort or "none", effort)
