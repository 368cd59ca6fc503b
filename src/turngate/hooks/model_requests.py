"""The hooks around one attempt at a model request. They watch, and can change nothing."""

from collections.abc import Awaitable, Callable

from msgspec.structs import asdict

from turngate.hooks.runner import Hooks
from turngate.providers.model import Completed, ProviderError


async def watched(
    hooks: Hooks, attempt: Callable[[], Awaitable[Completed]], **facts: object
) -> Completed:
    """Make one attempt at a model request, with its hooks before and after."""

    def tell(**outcome: object) -> None:
        """Fire without waiting, or an interrupt could lose an answer that has been paid for."""
        unknown = dict.fromkeys(("error", "token_usage", "response_id"))
        hooks.fire_aside("PostModelRequest", facts | unknown | outcome)

    await hooks.fire("PreModelRequest", "", **facts)
    try:
        completed = await attempt()
    except ProviderError as error:
        tell(status="failed", error=str(error))
        raise
    usage = completed.usage
    used = usage and asdict(usage) | {"total_tokens": usage.input_tokens + usage.output_tokens}
    tell(status="completed", token_usage=used, response_id=completed.response_id)
    return completed
