"""Where a request gets cache marks, for the providers that cache nothing without them."""

import re

from turngate.providers.model import ModelRequest
from turngate.providers.recipient import Recipient
from turngate.regex import lazy_regex

MARK = {"cache_control": {"type": "ephemeral"}}
_CLAUDE = lazy_regex(r"claude|anthropic", re.IGNORECASE)
_AT_ALIBABA = lazy_regex(r"^(qwen|alibaba)/|qwen.*-(plus|max|flash|turbo)|^deepseek/deepseek-v3\.2")
_CACHE_UNASKED = lazy_regex(r"groq|lmstudio|ollama")


def is_claude(model: str) -> bool:
    return bool(_CLAUDE.search(model))


def needs_marks(model: str, to: Recipient) -> bool:
    """Whether a gateway's model caches only what is marked: Claude, and those that Alibaba hosts.

    Gemini caches unasked, and a mark at the end would have its prompt billed twice.
    """
    if "cache_control" in to.refused:
        return False
    return is_claude(model) or bool(
        _AT_ALIBABA.search(model) and not _CACHE_UNASKED.search(to.place)
    )


def marked_runs(request: ModelRequest, runs: int) -> tuple[int, ...]:
    """Which runs of the history end in a mark. With the system prompt's that is three of four.

    The cache is searched only 20 blocks back from a mark, so the last request's end gets one too.
    """
    return (runs - 3, runs - 1) if request.writes_cache else (runs - 3,)
