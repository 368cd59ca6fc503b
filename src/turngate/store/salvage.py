"""Moves every readable row of a damaged SQLite file into an empty store, and tells what is lost.

A row's table is known from its columns' number and types, so rows are found even where the pages
that led to them are gone. What is lost is known from the indexes, which list every row.
"""

import dataclasses
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import apsw

from turngate.store import checkpoints
from turngate.store.damage import is_sound
from turngate.store.pages import PageFile, RawRecord
from turngate.store.sql import insert, migrations

_HISTORY = "turns", "items", "context"
_OLDEST_FORMAT = 4
_SCHEMA_PAGES = 256
"""A store's list of tables is written first, so it lies within these."""


@dataclasses.dataclass
class Losses:
    """What did not reach the new store."""

    named: defaultdict[str, Counter[str]] = dataclasses.field(
        default_factory=lambda: defaultdict(Counter)
    )
    """The number of lost rows, by thread and then by table. Rows of no thread are under ""."""
    unnamed: list[str] = dataclasses.field(default_factory=list)
    """The tables that may have lost more, since their indexes are damaged as well."""
    may_have_revived: bool = False
    """Whether rows were taken from pages that may have been deleted on purpose."""


class _Index(NamedTuple):
    """What an index of the damaged file says that its table holds."""

    threads_by_key: dict[tuple[Any, ...], str]
    is_whole: bool

    def rules_out(self, key: tuple[Any, ...]) -> bool:
        return self.is_whole and key not in self.threads_by_key


class _Table:
    """A table of the new store: how to recognise its rows, and which index lists them."""

    def __init__(self, db: apsw.Connection, name: str, has_rowid: bool) -> None:
        def column(sql: str, subject: str = name) -> list[Any]:
            return [row[0] for row in db.execute(sql, (subject,))]

        self.name = name
        self.columns: list[str] = column("SELECT name FROM pragma_table_info(?)")
        self.key: list[str] = column("SELECT name FROM pragma_table_info(?) WHERE pk")
        self.shape = has_rowid, len(self.columns)
        self.is_whole = True
        """Whether all its rows were read from the damaged file."""
        kind = "origin = 'pk'" if has_rowid else "origin = 'c' AND NOT partial"
        self.index: str = next(
            iter(column(f"SELECT name FROM pragma_index_list(?) WHERE {kind}")), ""
        )
        """An index with an entry for every row, if there is one."""
        self.index_columns = column("SELECT name FROM pragma_index_xinfo(?)", self.index)

    def key_of(self, row: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(row[column] for column in self.key)


class Salvage:
    """One pass over a damaged file."""

    def __init__(self, source: PageFile, target: apsw.Connection) -> None:
        self._source = source
        self._target = target
        sql = "SELECT name, wr FROM pragma_table_list WHERE strict"
        self._tables = [
            _Table(target, str(name), not wr)
            for name, wr in target.execute(sql)
            if name not in checkpoints.TABLES  # from an outdated one, a call could run twice
        ]
        self._roots, has_whole_list = self._find_roots()
        if "threads" in self._roots and has_whole_list:  # an older format lacks some
            self._tables = [table for table in self._tables if table.name in self._roots]
        self._visited: set[int] = set()
        self._indexes: dict[str, _Index] = {}
        self.thread_remains: dict[str, dict[str, Any]] = {}
        """The columns that could be read of each thread whose own row is damaged."""

    def run(self) -> Losses:
        for table in self._tables:
            self._save_tree(table)
            if not table.is_whole or table.name == "threads":
                self._indexes[table.name] = self._read_index(table)
        damaged = [table for table in self._tables if not table.is_whole]
        losses = Losses(may_have_revived=self._save_cut_off_pages(damaged))
        for table in damaged:
            index = self._indexes[table.name]
            where = " AND ".join(f"{column} = ?" for column in table.key)
            for key, thread_id in index.threads_by_key.items():
                if not self._target.execute(f"SELECT 1 FROM {table.name} WHERE {where}", key).get:
                    losses.named[thread_id][table.name] += 1
            if not index.is_whole and self._shows_a_sign_of(table):
                losses.unnamed.append(table.name)
        return losses

    def indexed_owners(self) -> list[tuple[str, str]]:
        """Each thread's id and owner, as far as the index by owner can be read."""
        root = self._roots.get("thread_owners_by_name", 0)
        records = (each for _, page in self._source.walk(root) for each in page.records)
        return [
            (values[1], values[0])
            for values, is_whole, _ in records
            if is_whole and [*map(type, values)] == [str, str, int]
        ]

    def may_have_had_an_owner(self, thread_id: str) -> bool:
        """For a thread that has none now."""
        index = self._indexes.get("thread_owners")
        return index is not None and not index.rules_out((thread_id,))

    def _shows_a_sign_of(self, table: _Table) -> bool:
        """Whether the file had this table. An older format lacks some, and has not lost them."""
        later = "".join(step for _, step in migrations(_OLDEST_FORMAT, "sqlite"))
        if table.name in self._roots or f"CREATE TABLE {table.name} " not in later:
            return True
        return bool(self._target.execute(f"SELECT 1 FROM {table.name} LIMIT 1").get)

    def _find_roots(self) -> tuple[dict[str, int], bool]:
        """The first page of each table and index, and whether their list was whole."""
        pages = [page for _, page in self._source.walk(1)]
        is_whole = all(page.is_whole for page in pages)
        if not is_whole:
            pages += map(self._source.tree_page, range(2, _SCHEMA_PAGES))
        roots: dict[str, int] = {}
        for page in pages:
            for record in page.records:
                match record.values:
                    case ["table" | "index", str(name), str(), int(root), _]:
                        roots.setdefault(name, root)
        return roots, is_whole

    def _save_tree(self, table: _Table) -> None:
        root = self._roots.get(table.name, 0)
        for number, page in self._source.walk(root):
            saved = [self._save(table, record) for record in page.records]
            if page.is_whole and all(saved) and (saved or page.children or number == root):
                self._visited.add(number)
            else:
                table.is_whole = False

    def _read_index(self, table: _Table) -> _Index:
        columns = table.index_columns
        thread_column = "id" if table.name == "threads" else "thread_id"
        threads_by_key = {}
        is_whole = True
        for _, page in self._source.walk(self._roots.get(table.index, 0)):
            is_whole &= page.is_whole
            for values, all_read, _ in page.records:
                if all_read and len(values) == len(columns) and all(map(is_sound, columns, values)):
                    entry = dict(zip(columns, values, strict=True))
                    threads_by_key[table.key_of(entry)] = str(entry.get(thread_column, ""))
                else:
                    is_whole = False
        return _Index(threads_by_key, is_whole)

    def _save_cut_off_pages(self, damaged: list[_Table]) -> bool:
        """Looks in all other pages for these tables' rows. True if it may have saved deleted ones.

        Format 4 left deleted rows in its free pages, whose list may be damaged too.
        """
        free, knows_all_free = self._source.free_pages()
        is_in_doubt = False
        for number in range(2, self._source.page_count + 1):
            if number in self._visited or number in free:
                continue
            for record in self._source.tree_page(number).records:
                shape = record.has_rowid, len(record.values)
                for table in (each for each in damaged if each.shape == shape):
                    key = table.key_of(dict(zip(table.columns, record.values, strict=True)))
                    if knows_all_free or key in self._indexes[table.name].threads_by_key:
                        self._save(table, record)
                    elif not self._was_deleted(table, key):
                        is_in_doubt |= self._save(table, record)
        return is_in_doubt

    def _was_deleted(self, table: _Table, key: tuple[Any, ...]) -> bool:
        has_no_thread = table.name in _HISTORY and self._indexes["threads"].rules_out(key[:1])
        return has_no_thread or self._indexes[table.name].rules_out(key)

    def _save(self, table: _Table, record: RawRecord) -> bool:
        """Saves a row. False if the record is damaged, belongs elsewhere, or was saved before."""
        if (record.has_rowid, len(record.values)) != table.shape:
            return False
        row = zip(table.columns, record.values, strict=True)
        sound = {column: value for column, value in row if is_sound(column, value)}
        if record.is_whole and len(sound) == len(record.values):
            try:
                self._target.execute(insert(table.name, len(sound)), record.values)
            except apsw.ConstraintError:
                return False
            return bool(self._target.changes())
        if table.name == "threads" and isinstance(sound.get("id"), str):
            self.thread_remains.setdefault(sound["id"], sound)
        return False
