"""`[costs]`, and the estimate for one request. An unknown price is None, never 0."""

import asyncio
from decimal import Decimal
from urllib.parse import urlsplit

from msgspec import Struct, field
from msgspec.structs import replace

from turngate.config.resolved import Config
from turngate.protocol.turns import TokenCounts
from turngate.store.records import Price, RequestRecord, is_amount


class CostSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[costs]` table: budgets for each thread and each user, and one's own prices."""

    thread_budget_usd: Decimal | None = None
    user_budget_usd: Decimal | None = None
    """The budget for a month of each user who has none of their own."""
    prices: dict[str, dict[str, Price]] = field(default_factory=dict)
    """The prices by provider, then by model."""

    def __post_init__(self) -> None:
        budgets = self.thread_budget_usd, self.user_budget_usd
        if not all(each is None or is_amount(each) for each in budgets):
            raise ValueError("a budget is a number of dollars, 0 or more")

    def price(self, provider: str, model: str) -> Price | None:
        return self.prices.get(provider, {}).get(model)


class _Section(Struct, frozen=True):
    """The part of the configuration that holds `[costs]`."""

    costs: CostSettings = field(default_factory=CostSettings)


def cost_settings(config: Config) -> CostSettings:
    return config.section(_Section).costs


def vendor_url(base_url: str) -> str | None:
    """The address to look list prices up by, without secrets. No vendor serves plain HTTP."""
    url = urlsplit(base_url)
    return f"https://{url.hostname}{url.path}" if url.scheme == "https" else None


def estimate(request: RequestRecord, settings: CostSettings) -> Decimal | None:
    """What a request cost. It may block to load the list, and notes a list price in the record."""
    used = request.used
    if used is None:
        return None
    if price := request.price or settings.price(request.provider, request.model):
        read = used.cached_input_tokens
        written = used.cache_write_input_tokens
        return (
            max(0, used.input_tokens - read - written) * price.input
            + read * (price.input if price.cached_input is None else price.cached_input)
            + written * (price.input if price.cache_write is None else price.cache_write)
            + used.output_tokens * price.output
            + request.searches * 1000 * price.web_search
        ) / 1_000_000
    if request.listed_usd is None and request.vendor_url:
        from turngate.costs.price_list import listed_cost

        usd = listed_cost(request, used)
        if usd is not None:
            request.listed_usd = str(usd)
    return None if request.listed_usd is None else Decimal(request.listed_usd)


async def has_price(coming: RequestRecord, settings: CostSettings) -> bool:
    """Whether a request can be priced from its tokens. Any list is loaded off the loop."""
    unused = replace(coming, used=TokenCounts())
    return await asyncio.to_thread(estimate, unused, settings) is not None


def dollars(usd: Decimal) -> str:
    """An amount as text, with no exponent and no trailing zeros."""
    return f"{usd:.12f}".rstrip("0").rstrip(".")
