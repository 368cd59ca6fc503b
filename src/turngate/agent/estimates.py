"""Estimates a request's tokens from its length, where no server has counted them yet."""

from collections.abc import Iterable

import msgspec

from turngate.providers.history import Entry, Reasoning, Text, ToolCall
from turngate.providers.model import ModelRequest
from turngate.text import CHARS_PER_TOKEN

_IMAGE_TOKENS = 1500


def estimate_tokens(entries: Iterable[Entry]) -> int:
    tokens = 0
    for entry in entries:
        if isinstance(entry, ToolCall):
            tokens += len(entry.arguments) // CHARS_PER_TOKEN
        elif not isinstance(entry, Reasoning):
            tokens += sum(
                len(part.text) // CHARS_PER_TOKEN if isinstance(part, Text) else _IMAGE_TOKENS
                for part in entry.content
            )
    return tokens


def estimate_head(request: ModelRequest) -> int:
    """An estimate of the tokens in a request's instructions and tools."""
    return (len(request.instructions) + len(msgspec.json.encode(request.tools))) // CHARS_PER_TOKEN


def estimate_history(request: ModelRequest) -> int:
    """An estimate of the tokens in a request's history, of which only the new end is read."""
    return request.memo.tokens.convert(request.history, _running_total, lambda *_: True)[-1]


def _running_total(piece: Iterable[Entry], totals: list[int]) -> list[int]:
    return [(totals[-1] if totals else 0) + estimate_tokens(piece)]


def estimate_request(request: ModelRequest) -> int:
    return estimate_head(request) + estimate_history(request)
