"""What we know of models without asking: the vendors' main ones, and efforts by a model's name."""

import functools
import re
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from turngate.regex import lazy_regex


class KnownModel(msgspec.Struct, frozen=True):
    """A model's name and limits, from our own table or from its provider's list."""

    id: str
    name: str = ""
    description: str = ""
    context_window: int | None = None
    efforts: tuple[str, ...] = ()
    """The efforts that it takes, or nothing if they are unknown."""
    default_effort: str = "none"
    hidden: bool = False
    takes_tools: bool = True
    takes_any_name: bool = False
    owner: str = ""
    """The list's `owned_by`, by which some servers can be told."""


EFFORTS = {
    "none": "Leaves the choice to the model",
    "minimal": "Hardly thinks",
    "low": "Thinks briefly and answers soonest",
    "medium": "Thinks enough for most work",
    "high": "Thinks hard problems through",
    "xhigh": "Thinks longer still",
    "max": "Thinks as long as it can",
}
NO_EFFORT = ("none",)
TO_HIGH = ("low", "medium", "high")
_TO_XHIGH = (*TO_HIGH, "xhigh")
_TO_MAX = (*_TO_XHIGH, "max")
_EFFORTS_BY_NAME = {
    r"gpt-[34]|(chat)?gpt.*-(chat|latest)|grok.*non-reasoning": NO_EFFORT,
    r"gpt-5-pro": ("high",),
    r"gpt-5-[2-5]-pro": ("medium", "high", "xhigh"),
    r"gpt-([6-9]|5-[6-9]\b)|claude-([a-z]+-[5-9]|opus-4-[78])": _TO_MAX,
    r"gpt-5-[2-5]\b|gpt-5-1-codex-max|grok-4-7": _TO_XHIGH,
    r"claude-[a-z]+-4-6": (*TO_HIGH, "max"),
    r"gpt-5(-mini|-nano|$)": ("minimal", *TO_HIGH),
    r"grok-3-mini|gemini-3-pro": ("low", "high"),
    r"gpt-5-(1|codex)\b|o[134]\b|gpt-oss|gemini-(2-5|[3-9]|flash|pro)|grok-4-[356]\b": TO_HIGH,
    r"mistral-large-(4|latest)": TO_HIGH,
    r"mistral-(medium|small)-latest": ("high",),
    r"deepseek-(flash|v4)": ("low", "high", "max"),
}
_GATEWAY_PREFIX = lazy_regex(r".*/|^([a-z-]+\.)+(?=[a-z])")
_VERSION_SUFFIX = lazy_regex(r"([-@]\d{4}-?\d\d-?\d\d)?(-v\d+(?=:))?(:.*)?$")


def plain_name(model: str) -> str:
    """A model's name without what gateways add: `openai/`, `us.anthropic.`, a date, `:free`."""
    return _VERSION_SUFFIX.sub("", _GATEWAY_PREFIX.sub("", model[-200:].lower()), count=1)


def _key(model: str) -> str:
    return plain_name(model).replace(".", "-")  # Anthropic's 5-6 is OpenRouter's 5.6


def _efforts(model: str) -> tuple[str, ...]:
    key = _key(model)
    return next((each for names, each in _EFFORTS_BY_NAME.items() if re.match(names, key)), ())


def _model(model_id: str, name: str, *, window: int, effort: str = "none") -> KnownModel:
    return KnownModel(
        model_id, name, context_window=window, efforts=_efforts(model_id), default_effort=effort
    )


BUNDLED = {
    "openai": (
        _model("gpt-6.2-sol", "GPT-6.2 Sol", window=500_000, effort="low"),
        _model("gpt-6.2-astra", "GPT-6.2 Astra", window=272_000, effort="low"),
        _model("gpt-6.1-terra", "GPT-6.1 Terra", window=500_000, effort="low"),
        _model("gpt-6-luna", "GPT-6 Luna", window=272_000, effort="medium"),
        _model("gpt-5.5", "GPT-5.5", window=272_000, effort="medium"),
    ),
    "anthropic": (
        _model("claude-sonnet-5-6", "Claude Sonnet 5.6", window=1_000_000, effort="high"),
        _model("claude-opus-5-6", "Claude Opus 5.6", window=1_000_000, effort="high"),
        _model("claude-haiku-5-5", "Claude Haiku 5.5", window=1_000_000, effort="high"),
    ),
    "gemini": (
        _model("gemini-flash-latest", "Gemini Flash", window=1_000_000),
        _model("gemini-pro-latest", "Gemini Pro", window=1_000_000),
    ),
    "openrouter": (
        _model("anthropic/claude-sonnet-5.6", "Claude Sonnet 5.6", window=1_000_000, effort="high"),
    ),
    "deepseek": (
        _model("deepseek-v4-pro", "DeepSeek V4 Pro", window=1_000_000),
        _model("deepseek-flash", "DeepSeek Flash", window=1_000_000),
    ),
    "groq": (_model("openai/gpt-oss-120b", "GPT-OSS 120B", window=131_072, effort="medium"),),
    "mistral": (
        _model("mistral-large-latest", "Mistral Large", window=1_048_576),
        _model("mistral-medium-latest", "Mistral Medium", window=262_144),
    ),
    "xai": (_model("grok-4.7", "Grok 4.7", window=500_000),),
}
"""By vendor. Each one's first is its default."""
_BY_KEY = {_key(each.id): each for models in BUNDLED.values() for each in models}


@functools.lru_cache(256)  # a turn asks about its model some twenty times
def completed(model: KnownModel) -> KnownModel:
    """A provider's entry, with our own figures where it gives none."""
    ours = _BY_KEY.get(_key(model.id)) or KnownModel(model.id, efforts=_efforts(model.id))
    efforts = model.efforts or ours.efforts
    defaults = (each for each in (model.default_effort, ours.default_effort) if each in efforts)
    return replace(
        model,
        context_window=model.context_window or ours.context_window,
        efforts=efforts,
        default_effort=next(defaults, "none"),
    )


def combine(bundled: Sequence[KnownModel], listed: list[KnownModel] | None) -> list[KnownModel]:
    """What the provider lists, or else its vendor's bundled models. Those come first."""
    if not listed:
        return list(bundled)
    rest = {model.id: completed(model) for model in listed}
    first = [replace(rest.pop(ours.id), name=ours.name) for ours in bundled if ours.id in rest]
    return [*first, *rest.values()]
