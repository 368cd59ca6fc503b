"""Which failed requests are sent again and when, and what clients are told of a failure."""

import random

from turngate.config.providers import ProviderConfig
from turngate.protocol.turns import TurnError, TurnFailure
from turngate.providers.model import FailureKind, ProviderError
from turngate.tools.context import TurnContext
from turngate.turns.errors import TurnFailedError

FIRST_DELAY = 0.25
LONGEST_DELAY = 30
LONGEST_RETRY_AFTER = 300
_RETRIED = {"unreachable", "streamCut", "rateLimited", "overloaded", "serverError"}
_NAMES: dict[FailureKind, str] = {
    "overloaded": "serverOverloaded",
    "serverError": "internalServerError",
    "unauthorized": "unauthorized",
    "quotaExceeded": "usageLimitExceeded",
    "modelNotFound": "modelNotFound",
    "contextOverflow": "contextWindowExceeded",
    "badRequest": "badRequest",
    "badCall": "badRequest",
}
_NAMES_WITH_STATUS: dict[FailureKind, str] = {
    "unreachable": "httpConnectionFailed",
    "streamCut": "responseStreamDisconnected",
    "rateLimited": "responseTooManyFailedAttempts",
}


def turn_failure(error: ProviderError) -> TurnFailedError:
    if name := _NAMES.get(error.kind):
        return TurnFailedError(str(error), name)
    info = {_NAMES_WITH_STATUS[error.kind]: {"httpStatusCode": error.status}}
    return TurnFailedError(str(error), info)


def announce_retry(
    context: TurnContext, limits: ProviderConfig, error: ProviderError, attempt: int
) -> float | None:
    """Announce a retry and give the seconds to wait, or None if there is to be no retry."""
    turn = context.turn
    asked = error.retry_after or 0
    most = limits.stream_max_retries if error.kind == "streamCut" else limits.request_max_retries
    if error.kind not in _RETRIED or attempt > most or asked > LONGEST_RETRY_AFTER:
        return None
    info = {"responseStreamDisconnected": {"httpStatusCode": error.status}}
    notice = TurnError(f"Reconnecting... {attempt}/{most}", info, str(error))
    context.thread.notify(TurnFailure(turn.thread_id, turn.id, notice, will_retry=True))
    # A limit on requests or tokens is counted by the minute, so seconds would not outlast it.
    is_busy = error.kind in ("rateLimited", "overloaded") and error.retry_after is None
    backoff: float = min(FIRST_DELAY * 2 ** (attempt + (3 if is_busy else -1)), LONGEST_DELAY)
    return max(asked, backoff * 0.75) + random.uniform(0, backoff / 2)
