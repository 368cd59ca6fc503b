"""Reads a server's lists of tools and resources to their end.

The SDK goes over a page five times in one step of the event loop, so it gets a long one in parts.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, cast

from mcp.client import MCPMessage, SendNext

from turngate.mcp.sdk.mending import ENTRIES
from turngate.protocol.wire import Json
from turngate.runtime.fairness import let_others_reply

_MAX_PAGES = 100
_MAX_ENTRIES = 10_000
_PART_ENTRIES = 500
_unread_parts: ContextVar[list[Json]] = ContextVar("unread parts")
"""What is left of the page that this task is reading."""


def plain(model: Any) -> Json:
    return cast(Json, model.model_dump(by_alias=True, mode="json", exclude_none=True))


async def whole_list(fetch: Callable[..., Awaitable[Any]], field: str) -> list[Json]:
    entries: list[Json] = []
    cursor = None
    pages = 0
    unread: list[Json] = []
    reading = _unread_parts.set(unread)
    try:
        while pages < _MAX_PAGES:
            part = await fetch(cursor=cursor)
            entries += map(plain, getattr(part, field))
            if len(entries) > _MAX_ENTRIES:
                break
            if not (cursor := part.next_cursor):
                return entries
            pages += not unread
    finally:
        _unread_parts.reset(reading)
    raise ValueError(f"its list of {field} exceeds {_MAX_PAGES} pages or {_MAX_ENTRIES} entries")


async def split_pages(message: MCPMessage[Any], call_next: SendNext) -> Json:
    """Middleware that answers `whole_list` with the next part of a page, or gets the next page."""
    unread = _unread_parts.get(None)
    if unread is None or message.method not in ENTRIES:
        return await call_next(message)
    if not unread:
        unread += _parts(await call_next(message), ENTRIES[message.method][0])
    await let_others_reply()
    return unread.pop(0)


def _parts(page: Json, key: str) -> list[Json]:
    """The page as shorter ones. Only the last has the server's own cursor."""
    entries = page.get(key, [])
    if len(entries) <= _PART_ENTRIES:
        return [page]
    starts = range(0, len(entries), _PART_ENTRIES)
    parts = [page | {key: entries[start : start + _PART_ENTRIES]} for start in starts]
    return [*(part | {"nextCursor": "more"} for part in parts[:-1]), parts[-1]]
