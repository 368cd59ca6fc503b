"""A page of a list that is in memory, and the cursor of the next, which is its first key."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import TypeVar

from turngate.protocol.errors import invalid_cursor
from turngate.protocol.wire import PageParams

T = TypeVar("T")


def page_of(
    things: list[T], key: Callable[[T], str], params: PageParams
) -> tuple[list[T], str | None]:
    """A page in the list's own order. The cursor must be one of the keys."""
    keys = list(map(key, things))
    if params.cursor and params.cursor not in keys:
        raise invalid_cursor(params.cursor)
    start = keys.index(params.cursor) if params.cursor else 0
    return _first_page(things[start:], key, params.limit)


def sorted_page(
    things: Iterable[T], key: Callable[[T], str], params: PageParams
) -> tuple[list[T], str | None]:
    """A page in the order of the keys, for things that come and go between two pages."""
    rest = sorted(things, key=key)
    if params.cursor:
        del rest[: bisect_left(rest, params.cursor, key=key)]
    return _first_page(rest, key, params.limit)


def _first_page(
    things: list[T], key: Callable[[T], str], limit: int | None
) -> tuple[list[T], str | None]:
    size = len(things) if limit is None else max(limit, 1)
    return things[:size], key(things[size]) if size < len(things) else None
