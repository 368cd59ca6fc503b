"""What a query needs of a database. Each is written once, in SQL that both kinds understand.

Parameters are numbered (`?1`), and a truth value is 0 or 1.
"""

import functools
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from turngate.store.keys import Keys
from turngate.store.records import StoreError

T = TypeVar("T")
Row = Sequence[Any]
PAUSE_SECONDS = 0.015
"""A gap between writes that is long enough for another server to notice that SQLite is free."""


class Sql(Protocol):
    """A job's connection. A job awaits nothing else, since on SQLite it runs outside the loop."""

    has_one_writer: bool
    """Whether a write holds up all others, so that a long one must be cut into slices."""

    @property
    def keys(self) -> Keys | None: ...

    async def fetch(self, sql: str, *values: object) -> Sequence[Row]: ...

    async def fetch_up_to(self, max_bytes: int, sql: str, *values: object) -> Sequence[Row]:
        """Rows up to and including the one whose last column brings the sum past `max_bytes`."""

    async def run(self, sql: str, rows: Sequence[Row]) -> None:
        """Runs a statement once for each row of values."""

    async def read_body(self, table: str, thread_id: str, seq: int, part: slice) -> bytes | None:
        """A part of one row's body, read without the rest. None if there is no such row."""

    async def copy_body(self, table: str, seq: int, *, source: str, target: str) -> None:
        """Gives one thread's row the body of another's, without loading it."""

    def check_room(self, size: int) -> None:
        """Raises if a copy of so many bytes may fill the disk, since erasing it needs room too."""

    def among(self, members: Sequence[str], bind: Callable[[object], str]) -> str:
        """What follows a column to test it against a list of any length."""

    async def claim(self, name: str) -> None:
        """Become the only writer of a name until it is released, or raise."""

    async def is_claimed(self, name: str) -> bool:
        """Whether any server has claimed the name, this one included."""

    async def discard_history(self, thread_id: str) -> None:
        """Erases the history of a thread with no record, by the first `reclaim` after its claim."""


Job = Callable[[Sql], Coroutine[Any, Any, T]]


class Database(Protocol):
    """Runs jobs on SQLite or PostgreSQL, and keeps the claims that they make."""

    def read(self, job: Job[T]) -> Awaitable[T]: ...

    def write(self, job: Job[T], name: str = "", *, claims: bool = False) -> Awaitable[T]:
        """Runs a job as one transaction, on disk when it returns, even if the caller leaves.

        Writes under one name run in order, and need its claim unless the job `claims` it.
        Those with no name run alone. `job` may run more than once.
        """

    async def fetch(self, sql: str, *values: object) -> Sequence[Row]:
        """Runs one query as a read."""
        return await self.read(lambda db: db.fetch(sql, *values))

    async def column(self, sql: str, *values: object) -> list[Any]:
        """The values of a query with one column."""
        return [value for (value,) in await self.fetch(sql, *values)]

    async def value(self, sql: str, *values: object) -> Any:
        """The first value that a query finds, or None."""
        found = await self.fetch(sql, *values)
        return found[0][0] if found else None

    async def execute(self, sql: str, *values: object) -> Sequence[Row]:
        """Runs one statement as a write with no name."""
        return await self.write(lambda db: db.fetch(sql, *values))

    async def release(self, name: str) -> None: ...

    async def reclaim(self) -> None:
        """Gets erased text off the disk and frees its space, as far as the database allows."""

    async def is_usable(self) -> bool:
        """Whether requests can use the database now."""

    async def close(self) -> None: ...


class Values(list[object]):
    """The parameters of a statement that is put together piece by piece."""

    def bind(self, value: object) -> str:
        self.append(value)
        return f"?{len(self)}"


def marks(count: int) -> str:
    return ", ".join(f"?{number}" for number in range(1, count + 1))


@functools.cache
def insert(table: str, count: int, if_known: str | None = None) -> str:
    """A statement that adds a row of `count` values. Unless told how, it keeps an earlier one."""
    return f"INSERT INTO {table} VALUES ({marks(count)}) ON CONFLICT {if_known or 'DO NOTHING'}"


def upsert(table: str, key: str, columns: Iterable[str], fixed: str = "") -> str:
    """A statement that adds or replaces a row. It takes the key's values, then the others.

    The column `fixed` keeps its first value, so that no page of its index is written again.
    """
    others = list(columns)
    names = [*key.split(", "), *others]
    changing = [name for name in others if name != fixed]
    return (
        f"INSERT INTO {table} ({', '.join(names)}) VALUES ({marks(len(names))}) ON CONFLICT ({key})"
        f" DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in changing)}"
    )


def migrations(version: int, dialect: Literal["sqlite", "postgres"]) -> list[tuple[int, str]]:
    """The steps after a version, each with the version that it leads to. None ever changes."""
    files = sorted(Path(__file__).with_name("migrations").glob("*.sql"))
    steps = [file for file in files if file.suffixes[0] in (".sql", f".{dialect}")]
    if version > len(steps):
        raise StoreError(f"its format {version} is from a newer turngate; upgrade this one")
    return [(number, step.read_text()) for number, step in enumerate(steps, 1) if number > version]
