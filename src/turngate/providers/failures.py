"""Sorts what providers say on failure, in a reply's body or in mid-stream, into kinds."""

import contextlib
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

import msgspec

from turngate.protocol.wire import Json
from turngate.providers.facts import SMALLEST_WINDOW
from turngate.providers.model import FailureKind, ProviderError
from turngate.regex import lazy_regex

_Z_AI_QUOTA_CODES = (1113, *range(1308, 1312), *range(1313, 1322))
_CODES: dict[str, FailureKind] = {
    "context_length_exceeded": "contextOverflow",
    "exceed_context_size_error": "contextOverflow",
    "model_max_prompt_tokens_exceeded": "contextOverflow",
    "request_too_large": "contextOverflow",
    "insufficient_quota": "quotaExceeded",
    "usage_limit_reached": "quotaExceeded",
    "billing_error": "quotaExceeded",
    "billing_hard_limit_reached": "quotaExceeded",
    "credit_balance_exhausted": "quotaExceeded",
    "organization_spend_limit_exceeded": "quotaExceeded",
    "organization_usage_limit_exceeded": "quotaExceeded",
    "project_spend_limit_exceeded": "quotaExceeded",
    "exceeded_current_quota_error": "quotaExceeded",  # Kimi
    "Arrearage": "quotaExceeded",  # Alibaba
    **{str(code): "quotaExceeded" for code in _Z_AI_QUOTA_CODES},
    "API_KEY_INVALID": "unauthorized",
    "model_not_found": "modelNotFound",
    "model_decommissioned": "modelNotFound",  # Groq
    "invalid_model": "modelNotFound",  # Mistral
    "invalid_api_key": "unauthorized",
    "authentication_error": "unauthorized",
    "permission_error": "unauthorized",
    "rate_limit_exceeded": "rateLimited",
    "rate_limit_error": "rateLimited",
    "server_is_overloaded": "overloaded",
    "overloaded_error": "overloaded",
    "slow_down": "overloaded",
    "capacity_exceeded": "overloaded",  # Groq
    "json_validate_failed": "serverError",  # Groq's model missed the schema, and may not again
    "tool_use_failed": "badCall",
    "output_parse_failed": "badCall",
}
_STATUSES: dict[int, FailureKind] = {
    401: "unauthorized",
    402: "quotaExceeded",
    403: "unauthorized",
    408: "serverError",
    409: "serverError",
    413: "contextOverflow",
    429: "rateLimited",
    503: "overloaded",
    529: "overloaded",
}
# Most servers have no code for an overflow. They all name what is measured, and an excess of it.
_WINDOW = lazy_regex(
    r"context[ _](length|window|size|limit|overflow)|n_ctx|max_model_len|max message tokens|上下文"
)
_MEASURED = lazy_regex(
    r"\b(prompt|inputs?|conversation|messages|history|tokens?|length)\b|输入|长度"
)
_EXCESS = lazy_regex(
    r"exceed|too (long|large|many|big)|(longer|larger|greater) than|overflow"
    r"|\bmax(imum)?\b(?!['`\"])"  # in quotes, it is an effort
    r"|\blimit\b|reduce the length|\bonly \d|\bfit\b|is full|[<>]=|should be \[|超|过长"
)
_OTHER_EXCESS = lazy_regex(
    r"image|tools?\b|schema|\bname\b|_(id|key)\b|cache_control|max_(output_|completion_)?tokens|"
    r"(output|completion) tokens|budget_tokens|\brate\b|quota"
    r"|\bper (min|day)|please wait|deadline|repe[at]|effort|timed? ?out|retries|concurren"
)
_STATED_WINDOWS = [
    lazy_regex(pattern)
    for pattern in (
        r"(?:n_ctx\W{1,3}|[\d`] ?> ?|<= ?|\[1, ?)(\d{4,8})\b",
        r"(?:\bmax(?:imum)?\b|\blimit|context \w+)[a-z' -]{0,40}[(:= ]{0,3}(\d{4,8})\b",
        r"\b(\d{4,8})[ -](?:tokens? )?(?:max|context|limit)",
    )
]
_ABOVE_RATE = lazy_regex(r"limit:? (\d{1,12}),(?: used:? \d+,)? requested:? ~?(\d{1,12})")
_NO_CREDIT = lazy_regex(
    r"insufficient[ _](\w+ )?(balance|credit|fund)|(balance|credits?) (is |are )?"
    r"(too low|insufficient|exhausted|depleted|not enough)|(out of|no|any|available) credits"
    r"|spend(ing)? (limit|cap)|budget has been exceeded|enable billing|models-per-day"
    r"|reached your [\w ]{0,30}usage limit|(key|per day) limit exceeded|余额不足|欠费"
)
_NAMES_A_CAUSE = lazy_regex(
    r"image|vision|reasoning|signature|tool|function|schema|role|policy|filter|safety|content"
    r"|field|support|permitted|unknown (param|name)|\bkey\b|\bmodel '"
)
_NO_MODEL = lazy_regex(r"^model:|model\b.{0,200}(not found|not exist)|not a valid model")
_WRONG_KEY = lazy_regex(r"(incorrect|pass a valid) api key")  # xAI and Gemini answer 400
_FAULTY_REQUEST = lazy_regex(r"invalid|policy|image|mismatch")
# llama.cpp and Ollama answer 500 to these, though no retry can succeed.
_NO_IMAGES = lazy_regex(r"image input|failed to (load|process) image", re.IGNORECASE)
# Ollama and llama.cpp answer 500 when they cannot parse what their own model wrote.
_BAD_CALL = lazy_regex(
    r"error parsing tool call|tool call (parsing|validation) failed|XML syntax error"
    r"|expected element type <|model produced output that does not match"
    r"|failed to parse (input at pos|tool call)|invalid diff:|MALFORMED_FUNCTION_CALL",
    re.IGNORECASE,
)
_SPAN = lazy_regex(r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h)")
_WAIT = lazy_regex(rf"(?:try again|retry) (?:in|after) (?:{_SPAN.pattern})+")
_SEARCHED_CHARS = 64 << 10
"""How much of an error is searched for its cause. It may quote the whole request."""
_CAUSE_CHARS = 600
"""How much of it is searched for words that a quoted request could hold as well."""
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def from_reply(status: int, body: bytes, headers: Mapping[str, str]) -> ProviderError:
    try:
        said = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeError):
        said = body.decode(errors="replace").strip()
    error = classify(said or f"HTTP {status} with no message", status)
    if (wait := _retry_after(headers)) is not None:
        error.retry_after = wait
    return error


def classify(said: object, status: int | None = None) -> ProviderError:
    """Make a `ProviderError` of an error object, a body that holds one, or plain text."""
    if isinstance(said, list) and said:
        said = said[0]
    if isinstance(said, dict) and said.get("error"):
        said = said["error"]
    fields = said if isinstance(said, dict) else {"message": said}
    message = _message(fields) or str(said)
    if status in (None, 200):
        status = code if isinstance(code := fields.get("code"), int) and 400 <= code < 600 else None
    words = re.sub(r"(?<=\d),(?=\d{3})", "", message[:_SEARCHED_CHARS].lower())
    details = str(fields.get("details"))  # Google's
    codes = [
        str(fields.get("code")),
        str(fields.get("type")),
        *re.findall(r"API_KEY_INVALID", details),
    ]
    rate = _ABOVE_RATE.search(words) if re.search(r"(?<!output )tokens per min", words) else None
    if rate and int(rate[2]) > int(rate[1]):  # no wait would let it through
        error = ProviderError("contextOverflow", message, status)
        error.window = int(rate[1])
        return error
    kind = "quotaExceeded" if "PerDay" in details else _kind(codes, words, status)
    wait = _WAIT.search(words.replace("millisecond", "ms"))
    seconds = sum(float(n) * _SECONDS[unit] for n, unit in _SPAN.findall(wait[0])) if wait else None
    error = ProviderError(kind, message, status=status, retry_after=seconds)
    if isinstance(param := fields.get("param"), str):
        error.param = param[:200]
    if kind == "contextOverflow":
        error.window = _stated_window(f"n_ctx: {fields.get('n_ctx')} {words[:_CAUSE_CHARS]}")
    return error


def is_unexplained(error: ProviderError) -> bool:
    """Whether a request was refused with no cause named, so that its size may be the cause."""
    refused = error.kind == "badRequest" and error.status in (400, 422)
    return refused and not _NAMES_A_CAUSE.search(str(error).lower())


def _message(fields: Json) -> str:
    said = fields.get("message") or fields.get("detail")
    if isinstance(said, dict):
        said = said.get("detail") or said
    if isinstance(said, list) and all(isinstance(each, dict) and "msg" in each for each in said):
        # These come from pydantic, and would also quote the request.
        said = "; ".join(f"{_dotted(each.get('loc'))}: {each['msg']}" for each in said)
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        return f"{said}: {metadata['raw']}"  # a router's upstream says the cause here
    return str(said or "")


def _dotted(path: object) -> str:
    return ".".join(map(str, path)) if isinstance(path, list) else str(path)


def _kind(codes: list[str], words: str, status: int | None) -> FailureKind:
    cause = words[:_CAUSE_CHARS]
    if _BAD_CALL.search(cause[:200]):  # the rest quotes the model
        return "badCall"
    if _NO_CREDIT.search(cause):
        return "quotaExceeded"
    if status == 429 and "request too large" in cause and "output" not in cause:
        return "contextOverflow"
    for code in codes:
        if code in _CODES:
            return _CODES[code]
    if status not in (401, 402, 403, 429) and _EXCESS.search(cause):
        is_ours = status is None or status < 500 or "token" in cause or "prompt" in cause
        if _WINDOW.search(cause) or (
            is_ours and _MEASURED.search(cause) and not _OTHER_EXCESS.search(cause)
        ):
            return "contextOverflow"
    if status in (None, 500) and _NO_IMAGES.search(words):
        return "badRequest"
    if status is None:
        return "badRequest" if _FAULTY_REQUEST.search(" ".join(codes)) else "serverError"
    if status == 400 and _WRONG_KEY.search(cause):
        return "unauthorized"
    if status in (400, 404) and _NO_MODEL.search(words):
        return "modelNotFound"
    return _STATUSES.get(status, "serverError" if status >= 500 else "badRequest")


def _stated_window(words: str) -> int | None:
    """The limit in tokens that an overflow's message gives. It holds for every later turn."""
    if re.search(r"bytes|characters|(string|array) too long|\d ?[km]i?b\b", words):
        return None
    words = re.sub(r"\bby (about )?\d+", "", words)  # the excess, not the limit
    found = next(filter(None, (pattern.search(words) for pattern in _STATED_WINDOWS)), None)
    # A smaller number may be an error's code, as MiniMax's 2013 is, and would stop all work.
    return int(found[1]) if found and int(found[1]) >= SMALLEST_WINDOW else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) / per_second):
                return max(seconds, 0)
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return None
