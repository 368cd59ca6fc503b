"""Orders the rows of a table of threads so that sub-agents stand below their parents."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def as_tree(
    rows: Sequence[T], ids: Callable[[T], tuple[str, str | None]]
) -> Iterator[tuple[str, T]]:
    """Each row with its indent. `ids` gives a row's own id and its parent's."""
    known = {ids(row)[0] for row in rows}
    below = defaultdict[str | None, list[T]](list)
    for row in rows:
        parent = ids(row)[1]
        below[parent if parent in known else None].append(row)

    def walk(parent: str | None, depth: int) -> Iterator[tuple[str, T]]:
        for row in below[parent]:
            yield "  " * (depth - 1) + "└ " if depth else "", row
            yield from walk(ids(row)[0], depth + 1)

    return walk(None, 0)
