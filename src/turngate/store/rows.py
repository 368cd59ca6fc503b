"""Records to SQL and rows to records. All of it runs on the database's thread."""

from collections.abc import Iterable, Iterator
from typing import Any

import apsw
import msgspec
from msgspec.structs import astuple

from turngate.protocol.threads import GitInfo, ReadState
from turngate.protocol.turns import TokenUsage, TurnError
from turngate.store import ledger
from turngate.store.records import (
    Change,
    ContextRecord,
    Erase,
    Field,
    ItemRecord,
    RequestRecord,
    Settlement,
    Span,
    ThreadQuery,
    ThreadRecord,
    TurnRecord,
)

_THREAD_COLUMNS = ThreadRecord.__struct_fields__
_JSON_COLUMNS: dict[str, msgspec.json.Decoder[Any]] = {
    "git_info": msgspec.json.Decoder(GitInfo | None),
    "read_state": msgspec.json.Decoder(ReadState),
    "usage": msgspec.json.Decoder(TokenUsage),
}
_SELECT_THREADS = f"SELECT {', '.join(_THREAD_COLUMNS)} FROM threads"
_encode = msgspec.json.encode


def _stored(column: str, value: Any) -> Any:
    return _encode(value) if column in _JSON_COLUMNS else value


def apply(db: apsw.Connection, thread_id: str, changes: Iterable[Change]) -> None:
    fields = {}
    for change in changes:
        match change:
            case ItemRecord():
                row = (thread_id, *astuple(change))
                db.execute("REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            case ContextRecord():
                db.execute("REPLACE INTO context VALUES (?, ?, ?)", (thread_id, *astuple(change)))
            case TurnRecord():
                row = (thread_id, *astuple(change)[:-1], change.error and _encode(change.error))
                db.execute("REPLACE INTO turns VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            case Field(name, value):
                fields[name] = _stored(name, value)
            case RequestRecord() | Settlement():
                ledger.add(db, change)
            case Erase():
                for table in ("turns", "items", "context"):
                    db.execute(
                        f"DELETE FROM {table} WHERE thread_id = ? AND seq >= ? AND seq < ?",
                        (thread_id, change.seq, change.end),
                    )
            case ThreadRecord():
                columns, marks = ", ".join(_THREAD_COLUMNS), ", ".join("?" * len(_THREAD_COLUMNS))
                values = tuple(map(_stored, _THREAD_COLUMNS, astuple(change)))
                db.execute(f"REPLACE INTO threads ({columns}) VALUES ({marks})", values)
    if fields:
        assignments = ", ".join(f"{name} = ?" for name in fields)
        db.execute(f"UPDATE threads SET {assignments} WHERE id = ?", (*fields.values(), thread_id))


def _thread(row: tuple[Any, ...]) -> ThreadRecord:
    values = dict(zip(_THREAD_COLUMNS, row, strict=True))
    for column, decoder in _JSON_COLUMNS.items():
        values[column] = decoder.decode(values[column])
    return ThreadRecord(**values)


def thread(db: apsw.Connection, thread_id: str) -> ThreadRecord | None:
    rows = db.execute(f"{_SELECT_THREADS} WHERE id = ?", (thread_id,)).fetchall()
    return _thread(rows[0]) if rows else None


def threads(db: apsw.Connection, query: ThreadQuery) -> list[ThreadRecord]:
    terms = ["listed", "archived = ?"]
    values: list[Any] = [query.archived]
    for test, members in (
        ("cwd IN", query.cwds or None),
        ("provider IN", query.providers or None),
        ("source IN", query.sources or None),
        ("originator IN", query.originators or None),
        ("id IN", query.ids),
        ("id NOT IN", query.excluded_ids or None),
    ):
        if members is not None:
            terms.append(f"{test} (SELECT value FROM json_each(?))")
            values.append(_encode(members).decode())
    if query.text:
        terms.append("instr(casefold(coalesce(name, '') || char(10) || preview), ?)")
        values.append(query.text.casefold())
    if query.start:
        terms.append(f"({query.order}, id) {'<=' if query.descending else '>='} (?, ?)")
        values += query.start
    direction = "DESC" if query.descending else "ASC"
    order = f"ORDER BY {query.order} {direction}, id {direction} LIMIT ?"
    sql = f"{_SELECT_THREADS} WHERE {' AND '.join(terms)} {order}"
    return [_thread(row) for row in db.execute(sql, (*values, query.limit))]


def _within(
    db: apsw.Connection, table: str, thread_id: str, span: Span, condition: str
) -> Iterator[tuple[Any, ...]]:
    sql = (
        f"SELECT * FROM {table} WHERE thread_id = ?1 AND seq BETWEEN ?2 AND ?3 AND {condition}"
        f" ORDER BY seq {'DESC' if span.descending else 'ASC'} LIMIT ?4"
    )
    cursor = db.execute(sql, (thread_id, span.low, span.high, span.limit))
    try:
        yield from (row[1:] for row in cursor)
    finally:
        cursor.close()  # an unfinished query would hold on to an old snapshot


def turns(db: apsw.Connection, thread_id: str, span: Span) -> list[TurnRecord]:
    return [
        TurnRecord(seq, turn_id, status, started, completed, error and _decode_error(error))
        for seq, turn_id, status, started, completed, error in _within(
            db, "turns", thread_id, span, "true"
        )
    ]


_decode_error = msgspec.json.Decoder(TurnError).decode


def items(
    db: apsw.Connection, thread_id: str, span: Span, condition: str = "true"
) -> Iterator[ItemRecord]:
    return (ItemRecord(*row) for row in _within(db, "items", thread_id, span, condition))


def context(db: apsw.Connection, thread_id: str, span: Span) -> list[ContextRecord]:
    return [ContextRecord(*row) for row in _within(db, "context", thread_id, span, "true")]
