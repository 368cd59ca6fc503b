"""Tells from a server's token counts that it has dropped part of a request without a word.

Ollama does that to a request that passes its window. The count is compared with the fewest tokens
that the request can have under any tokenizer, so text that packs well raises no alarm.
"""

import asyncio
from collections.abc import Iterator, Sequence

from turngate.agent.estimates import estimate_head, estimate_history, estimate_tokens
from turngate.agent.transcript import has_images
from turngate.providers.facts import SMALLEST_WINDOW
from turngate.providers.history import Entry, Message, Reasoning, Text, ToolCall
from turngate.providers.model import ModelRequest
from turngate.providers.replay import by_model
from turngate.regex import lazy_regex
from turngate.text import CHARS_PER_TOKEN

_LETTERS = r"\w\u0300-\u1fff"  # with the vowel signs of Indic scripts and Thai, which `\w` lacks
_PIECE = lazy_regex(rf"[^{_LETTERS}\s]?[{_LETTERS}]+|[^{_LETTERS}\s]+")
"""Tokenizers split text into such pieces first, and no token spans two of them."""
_MARGIN = 0.9
_SLICE_CHARS = 100_000
"""How much one search reads, during which the event loop waits."""


class TruncationWatch:
    """Follows the requests of one turn, each of which should count more than the one before."""

    def __init__(self) -> None:
        self._last: ModelRequest | None = None
        self._last_count = 0

    async def was_cut(self, request: ModelRequest, count: int) -> bool:
        """Whether the server, which counted these input tokens, read only part of the request."""
        was_cut = await self._is_too_few(request, count)
        self._last = None if was_cut else request
        self._last_count = 0 if was_cut else count
        return was_cut

    async def _is_too_few(self, request: ModelRequest, count: int) -> bool:
        head = estimate_head(request)
        if count < head // 2 or count == self._last_count:  # such figures are no counts
            return False
        tokens = estimate_history(request)
        size = head + tokens
        if count >= size or size < SMALLEST_WINDOW * 3 // 4:
            return False
        known = head // 2
        unknown = request.history
        if self._last and _extends(request, self._last):
            known = self._last_count
            unknown = request.history[len(self._last.history) :]
            tokens = estimate_tokens(unknown)
        if count >= _MARGIN * (known + tokens):
            return False
        return count < _MARGIN * (known + await asyncio.to_thread(_fewest_tokens, unknown))


def _extends(request: ModelRequest, last: ModelRequest) -> bool:
    """Whether the server gets all that it got in the last request."""
    return (
        (request.instructions, request.tools) == (last.instructions, last.tools)
        and request.tool_choice == last.tool_choice
        and request.history[: len(last.history)] == last.history
        and not _may_lose_entries(last.history, request.history[len(last.history) :])
    )


def _may_lose_entries(old: Sequence[Entry], new: Sequence[Entry]) -> bool:
    """Whether old images may go, as too many, or old reasoning, as the user has spoken since."""
    if any(map(has_images, [*old, *new])):
        return True
    has_spoken = any(isinstance(entry, Message) and not by_model(entry) for entry in new)
    return has_spoken and any(isinstance(entry, Reasoning) for entry in old)


def _fewest_tokens(entries: Sequence[Entry]) -> int:
    """Each entry is searched once, since every turn's first request has them all again."""
    for entry in entries:
        if "fewest" not in entry.__dict__:
            entry.__dict__["fewest"] = _fewest_in(entry)
    return sum(entry.__dict__["fewest"] for entry in entries)


def _fewest_in(entry: Entry) -> int:
    slices = (
        text[at : at + _SLICE_CHARS]
        for text in _texts(entry)
        for at in range(0, len(text), _SLICE_CHARS)
    )
    return sum(min(len(_PIECE.findall(text)), len(text) // CHARS_PER_TOKEN) for text in slices)


def _texts(entry: Entry) -> Iterator[str]:
    if isinstance(entry, ToolCall):
        yield entry.arguments
    elif not isinstance(entry, Reasoning):
        yield from (part.text for part in entry.content if isinstance(part, Text))
