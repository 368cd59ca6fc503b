"""Tables for people to read, in which what a client or a file wrote stays text."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from turngate.cli.text import one_line

T = TypeVar("T")
_STYLES = {
    **dict.fromkeys(("stuck", "dropped", "failed", "refused", "closed"), "bold red"),
    **dict.fromkeys(("problem", "waiting", "unheard"), "yellow"),
    **dict.fromkeys(("running", "working", "answered", "ok"), "green"),
    **dict.fromkeys(("off", "note"), "dim"),
}


class PlainConsole(Console):
    """Prints to stdout, and takes no text for markup."""

    def __init__(self) -> None:
        super().__init__(markup=False, emoji=False, highlight=False)
        if not self.is_terminal:
            self.width = 100_000  # a pipe has no edge to wrap at


def table(headers: Sequence[str], rows: Sequence[Iterable[object]]) -> Iterator[RenderableType]:
    """A table after a blank line, or nothing without rows. A cell that names a state has colour."""
    if rows:
        made = Table(box=None, show_header=bool(headers), pad_edge=False)
        for header in headers or [""] * len(list(rows[0])):
            made.add_column(header, overflow="fold")
        for row in rows:
            made.add_row(*(Text(one_line(cell), _STYLES.get(cell, "")) for cell in map(str, row)))
        yield from (Text(), made)


def as_tree(
    rows: Sequence[T], ids: Callable[[T], tuple[str, str | None]]
) -> Iterator[tuple[str, T]]:
    """Each row with its indent, below its parent. `ids` gives a row's own id and its parent's."""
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
