"""One connection to a SQLite store: opening it, upgrading it, and running jobs on it."""

import contextlib
import logging
import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import apsw
import msgspec

from turngate.store import privacy
from turngate.store.keys import KeyFolder, SealingKey
from turngate.store.locks import Locks
from turngate.store.records import StoreError, already_claimed
from turngate.store.sealing import seal_stored
from turngate.store.sql import Job, Row, migrations

log = logging.getLogger(__name__)
FILE_NAME = "store.sqlite"
PAGE_BYTES = 1024
"""The page size of a new store. A turn changes some 35 pages, and each is written whole."""
BUSY_STEP_MS = 5
_COPIED_BYTES = 1 << 20
_LOG_BYTES = 4 << 20
"""How long the write-ahead log grows before its pages are copied to the database."""
_SPARE_BYTES = 16 << 20
DAMAGE = apsw.CorruptError, apsw.NotADBError, msgspec.DecodeError, UnicodeDecodeError
"""What reading a damaged store raises."""


class _LocalKeys:
    """A home's keys for jobs that run outside the loop, and so may block."""

    def __init__(self, folder: KeyFolder) -> None:
        self._folder = folder

    async def for_sealing(self) -> SealingKey:
        return self._folder.for_sealing()

    async def find(self, key_id: str) -> SealingKey | None:
        return self._folder.find(key_id)


class SqliteConnection:
    """What a job gets on SQLite. Nothing here suspends, so a job runs to its end in one step."""

    has_one_writer = True

    def __init__(self, path: Path | None, locks: Locks, keys: KeyFolder | None) -> None:
        """Opens a store, or makes one, in the current format. With no path it lives in memory."""
        self.keys = _LocalKeys(keys) if keys and path else None
        self._locks = locks
        if path:
            _make_private(path)
        self.raw = apsw.Connection(str(path or ":memory:"))
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.raw.close(force=True)

    def perform(self, job: Job[Any]) -> Any:
        try:
            job(self).send(None)
        except StopIteration as end:
            return end.value
        raise RuntimeError("a job of the store may await only its connection")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Commits the block, or rolls it back. apsw's own would hide the error of a full disk."""
        self.raw.execute("BEGIN IMMEDIATE")
        try:
            yield
            self.raw.execute("COMMIT")
        finally:
            if self.raw.in_transaction:
                self.raw.execute("ROLLBACK")

    def seal(self) -> None:
        """Seals the credentials that an earlier release stored in clear."""
        if keys := self.keys:
            with self.transaction():
                self.perform(lambda db: seal_stored(db.fetch, keys))

    def rewrite(self) -> None:
        """Writes the file anew without any text that it has dropped. Others' writes wait meanwhile.

        From then on each commit gives back the space that it frees.
        """
        self.raw.wal_checkpoint()  # else a log that has filled the disk could not be emptied
        self.raw.execute("PRAGMA auto_vacuum = full; VACUUM")

    def check_room(self, size: int) -> None:
        needed = 2 * size + _SPARE_BYTES  # a copy passes through the log
        if self.raw.filename and shutil.disk_usage(self.raw.filename).free < needed:
            raise OSError(f"the disk is too full: this needs {needed >> 20:,} MiB of free space")

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        return _whole(self.raw.execute(sql, values).fetchall())

    async def fetch_up_to(self, max_bytes: int, sql: str, *values: Any) -> Sequence[Row]:
        found: list[Row] = []
        # An unfinished query would hold on to an old snapshot.
        with contextlib.closing(self.raw.execute(sql, values)) as cursor:
            for row in cursor:
                found.append(row)
                max_bytes -= len(row[-1])
                if max_bytes < 0:
                    break
        return _whole(found)

    async def run(self, sql: str, rows: Sequence[Row]) -> None:
        self.raw.executemany(sql, rows).fetchall()

    async def read_body(self, table: str, thread_id: str, seq: int, part: slice) -> bytes | None:
        row = self._row_id(table, thread_id, seq)
        if row is None:
            return None
        with contextlib.closing(
            self.raw.blob_open("main", table, "body", row, writeable=False)
        ) as body:
            body.seek(min(part.start, body.length()))
            return body.read(part.stop - part.start)

    async def copy_body(self, table: str, seq: int, *, source: str, target: str) -> None:
        original, copy = (self._row_id(table, each, seq) or 0 for each in (source, target))
        size = f"SELECT length(body) FROM {table} WHERE rowid = ?1"
        await self.fetch(
            f"UPDATE {table} SET body = zeroblob(({size})) WHERE rowid = ?2", original, copy
        )
        with (
            self._without_indexes_on_bodies(table),
            # On this connection, each write would make the reader seek from the body's start.
            contextlib.closing(apsw.Connection(self.raw.filename)) as reader,
            reader.blob_open("main", table, "body", original, writeable=False) as reading,
            self.raw.blob_open("main", table, "body", copy, writeable=True) as writing,
        ):
            while piece := reading.read(_COPIED_BYTES):
                writing.write(piece)

    def among(self, members: Sequence[str], bind: Callable[[object], str]) -> str:
        return f"IN (SELECT value FROM json_each({bind(msgspec.json.encode(members).decode())}))"

    async def claim(self, name: str) -> None:
        if not self._locks.take(name):
            raise already_claimed(name)

    async def is_claimed(self, name: str) -> bool:
        return self._locks.is_taken(name)

    async def discard_history(self, thread_id: str) -> None:
        await self.fetch("INSERT INTO deletions VALUES (?1)", thread_id)

    def next_discarded(self) -> str | None:
        """A thread whose history is due to be erased. A claimed one may be a fork in the making."""
        sql = "SELECT thread_id FROM deletions WHERE thread_id NOT IN (SELECT id FROM threads)"
        discarded = (str(row[0]) for row in self.raw.execute(sql).fetchall())
        return next((each for each in discarded if not self._locks.is_taken(each)), None)

    @contextlib.contextmanager
    def _without_indexes_on_bodies(self, table: str) -> Iterator[None]:
        """Drops such indexes for the block, as SQLite writes in pieces only what none names."""
        indexes = self.raw.execute(
            "SELECT name, sql FROM sqlite_schema"
            " WHERE type = 'index' AND tbl_name = ?1 AND sql LIKE '%body%'",
            (table,),
        ).fetchall()
        for name, _ in indexes:
            self.raw.execute(f"DROP INDEX {name}")
        yield
        for _, definition in indexes:
            self.raw.execute(str(definition))

    def _row_id(self, table: str, thread_id: str, seq: int) -> int | None:
        sql = f"SELECT rowid FROM {table} WHERE thread_id = ?1 AND seq = ?2"
        row_id: int | None = self.raw.execute(sql, (thread_id, seq)).get
        return row_id

    def _prepare(self) -> None:
        self.raw.set_busy_timeout(BUSY_STEP_MS)
        steps = migrations(self.raw.pragma("user_version"), "sqlite")
        if not self.raw.pragma("page_count"):
            self.raw.pragma("page_size", PAGE_BYTES)
            # Not "incremental", whose time grows with the square of what is freed.
            self.raw.pragma("auto_vacuum", "full")
        self.raw.pragma("journal_mode", "wal")
        self.raw.pragma("synchronous", "full")
        self.raw.pragma("journal_size_limit", 16 << 20)
        self.raw.pragma("wal_autocheckpoint", _LOG_BYTES // self.raw.pragma("page_size"))
        self.raw.pragma("secure_delete", "on")
        if steps:
            with self.transaction():  # one for all, since each commit waits for the disk
                for number, step in steps:
                    self.raw.execute(step)
                    self.raw.pragma("user_version", number)
        if not self.raw.pragma("auto_vacuum"):  # as in format 4
            self._scrub()

    def _scrub(self) -> None:
        """Rids an old store of deleted text and of credentials in clear, or logs why it cannot."""
        try:
            self.seal()
            pages = self.raw.pragma("page_count") - self.raw.pragma("freelist_count")
            self.check_room(pages * self.raw.pragma("page_size"))
            self.rewrite()
        except apsw.BusyError:
            raise
        except (apsw.Error, OSError, *DAMAGE) as error:
            log.warning(
                "%s could not be rewritten, so it may hold deleted text and credentials until"
                " a later start succeeds; see `turngate doctor`: %s",
                self.raw.filename,
                error,
            )


@contextlib.contextmanager
def opening(folder: Path) -> Iterator[None]:
    """Makes a store's folders, and keeps other servers from opening the store during the block.

    Two that switch a new file to WAL at once would fail without calling the busy handler.
    """
    privacy.make_folder(folder / "locks")
    privacy.restrict(folder / "locks", 0o700)
    locks = Locks(folder / "locks")
    locks.take("opening", wait=True)
    try:
        yield
    finally:
        locks.release_all()


def store_files(path: Path) -> list[Path]:
    """A database, its write-ahead log and that log's index."""
    real = path.resolve()
    return [real.with_name(real.name + suffix) for suffix in ("", "-wal", "-shm")]


def recovery_advice(folder: Path | None) -> str:
    return f"stop its servers, then run `turngate store recover {shlex.quote(str(folder))}`"


def damaged(folder: Path | None, cause: object) -> StoreError:
    return StoreError(f"it is damaged ({cause}); {recovery_advice(folder)}")


def has_lost_its_start(path: Path) -> bool:
    """Whether the file is empty while its log is not. SQLite would delete the log unread."""
    database, wal, _ = store_files(path)
    return database.exists() and wal.exists() and database.stat().st_size == 0 < wal.stat().st_size


def _make_private(path: Path) -> None:
    if has_lost_its_start(path):
        raise apsw.CorruptError("the file is empty")
    database, wal, index = store_files(path)
    privacy.make_file(database)
    for each in (database, wal, index):  # SQLite gives a new log the database's mode
        privacy.restrict(each, 0o600)


def _whole(rows: Sequence[Row]) -> Sequence[Row]:
    """Pass rows on, unless one ends in zeros, as no JSON does. SQLite misses such damage."""
    for row in rows:
        if type(row[-1]) is bytes and row[-1].endswith(b"\0\0"):
            raise apsw.CorruptError("the end of a record is zeroed")
    return rows
