"""Token counts and costs on OpenAI's two APIs, under each name that servers give them."""

import contextlib
from decimal import Decimal, InvalidOperation

from turngate.config.tables import lookup
from turngate.protocol.wire import Json
from turngate.providers.model import Usage

_READ = (
    "input_tokens_details.cached_tokens",
    "prompt_tokens_details.cached_tokens",
    "prompt_cache_hit_tokens",  # DeepSeek
    "cached_tokens",  # Kimi
    "num_cached_tokens",  # Mistral
    "cache_read_input_tokens",  # gateways to Claude
)
_WRITTEN = (
    "input_tokens_details.cache_write_tokens",
    "prompt_tokens_details.cache_write_tokens",
    "prompt_tokens_details.cache_creation_input_tokens",  # Alibaba
    "cache_creation_input_tokens",
)
_REASONING = (
    "output_tokens_details.reasoning_tokens",
    "completion_tokens_details.reasoning_tokens",
    "reasoning_tokens",
)
_COSTS = (
    ("cost",),  # OpenRouter
    ("cost", "total_cost"),  # Perplexity
    ("estimated_cost",),  # DeepInfra
)
_TICKS_A_DOLLAR = 10**10


def count(usage: Json, *paths: str) -> int:
    """The first token count that is given and not 0, of those at paths of one or two keys."""
    for path in paths:
        group, _, name = path.rpartition(".")
        table = usage.get(group) if group else usage
        found = table.get(name) if isinstance(table, dict) else None
        if isinstance(found, int | float) and found > 0:
            return int(found)
    return 0


def tokens(usage: Json) -> Usage:
    given = count(usage, "prompt_tokens", "input_tokens")
    made = count(usage, "completion_tokens", "output_tokens")
    read = count(usage, *_READ)
    written = count(usage, *_WRITTEN)
    total = count(usage, "total_tokens")
    if read + written > given or total == given + read + written + made:
        given += read + written  # a gateway has passed on Anthropic's way of counting
    # Gemini and xAI bill thinking as output, but count it only in the total.
    hidden = max(0, total - given - made) if given else 0
    return Usage(
        input_tokens=given,
        cached_input_tokens=read,
        cache_write_input_tokens=written,
        output_tokens=made + hidden,
        reasoning_output_tokens=count(usage, *_REASONING) or hidden,
    )


def reported_cost(usage: Json) -> Decimal | None:
    """The dollars that the provider says it charges, as OpenRouter and xAI do."""
    if (ticks := _amount(usage.get("cost_in_usd_ticks"))) is not None:
        return ticks / _TICKS_A_DOLLAR
    amounts = (_amount(lookup(usage, path)) for path in _COSTS)
    cost = next((each for each in amounts if each is not None), None)
    if cost is not None and usage.get("is_byok"):  # then `cost` is only the router's fee
        upstream = _amount(lookup(usage, ("cost_details", "upstream_inference_cost")))
        return None if upstream is None else cost + upstream
    return cost


def _amount(given: object) -> Decimal | None:
    if given is None:
        return None
    with contextlib.suppress(InvalidOperation):
        if 0 <= (amount := Decimal(str(given))) < 10**18:
            return amount
    return None
