"""Records to SQL and rows to records."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import asdict, astuple

from turngate.protocol.threads import GitInfo, ReadState
from turngate.protocol.turns import EndReason, TokenUsage, TurnError
from turngate.protocol.wire import new_id
from turngate.store import agendas, checkpoints, ledger, metadata
from turngate.store.agendas import AgendaChange
from turngate.store.checkpoints import CheckpointChange
from turngate.store.records import (
    END,
    LARGEST_BODY,
    AuditEntry,
    Charge,
    ContextRecord,
    Erase,
    Field,
    HistoryRecord,
    ItemRecord,
    LedgerRecord,
    RequestRecord,
    SeqRange,
    Settlement,
    Spawn,
    ThreadOwner,
    ThreadQuery,
    ThreadRecord,
    TurnRecord,
    abandoned,
)
from turngate.store.sealing import seal, unseal
from turngate.store.spawns import descendants_of
from turngate.store.sql import Row, Sql, Values, upsert

Change = (
    ThreadRecord | Field | HistoryRecord | Erase | LedgerRecord | AgendaChange | CheckpointChange
)
Body = TypeVar("Body", ItemRecord, ContextRecord)
_LONG_BODY = 16 << 10
_ELSEWHERE = ("metadata", "owner", "spawn", "children")
_THREAD_COLUMNS = tuple(name for name in ThreadRecord.__struct_fields__ if name not in _ELSEWHERE)
_JSON_COLUMNS: dict[str, msgspec.json.Decoder[Any]] = {
    "git_info": msgspec.json.Decoder(GitInfo | None),
    "read_state": msgspec.json.Decoder(ReadState),
    "usage": msgspec.json.Decoder(TokenUsage),
}
_CHILDREN = "(SELECT count(*) FROM spawns AS child WHERE child.parent_id = id)"
_OWNER = "(SELECT owner FROM thread_owners WHERE thread_owners.thread_id = id)"
_SELECT_THREADS = f"""
    SELECT {", ".join(_THREAD_COLUMNS)}, {_OWNER}, {_CHILDREN}, spawns.*
    FROM threads LEFT JOIN spawns ON thread_id = id"""
_PUT_THREAD = upsert("threads", "id", [*_THREAD_COLUMNS[1:], "folded_name", "folded_preview"])
TABLES: dict[type[HistoryRecord], str] = {
    TurnRecord: "turns",
    ItemRecord: "items",
    ContextRecord: "context",
}
COLUMNS = {
    kind: [name for name in kind.__struct_fields__ if name != "end_reason"] for kind in TABLES
}
_PUT = {kind: upsert(table, "thread_id, seq", COLUMNS[kind][1:]) for kind, table in TABLES.items()}
_PUT[TurnRecord] = upsert("turns", "thread_id, seq", COLUMNS[TurnRecord][1:], fixed="id")
_NO_BYTES = "CAST('' AS BLOB)"
_LIST_THREADS = _SELECT_THREADS.replace("settings", _NO_BYTES).replace(_CHILDREN, "0")
_encode = msgspec.json.encode


class _StoredError(TurnError):
    """What a turn's column `error` holds. With no message, the turn has a reason and no error."""

    end_reason: EndReason | None = None


_decode_ending = msgspec.json.Decoder(_StoredError).decode


def _ending(error: TurnError | None, reason: EndReason | None) -> bytes | None:
    if not reason:
        return _encode(error) if error else None
    return _encode(_StoredError(**asdict(error or TurnError("")), end_reason=reason))


def _turn(row: Row) -> TurnRecord:
    record = TurnRecord(*row[:-1])
    if row[-1]:
        ending = _decode_ending(row[-1])
        *error, record.end_reason = astuple(ending)
        record.error = TurnError(*error) if ending.message or not ending.end_reason else None
    return record


def _folded(text: str | None) -> bytes:
    """Text as it is searched. The databases do not fold case as Python does, or as each other."""
    return (text or "").casefold().encode()


def columns_of(record: ThreadRecord) -> dict[str, Any]:
    """The fields of a record that the table of threads holds."""
    return {name: getattr(record, name) for name in _THREAD_COLUMNS}


async def _stored(db: Sql, fields: dict[str, Any]) -> dict[str, Any]:
    """Fields of a thread's record as the values of its columns."""
    encoded = {name: _encode(fields[name]) for name in _JSON_COLUMNS if name in fields}
    if "settings" in fields:
        encoded["settings"] = await seal(fields["settings"], db.keys)
    searched = (name for name in ("name", "preview") if name in fields)
    return fields | encoded | {f"folded_{name}": _folded(fields[name]) for name in searched}


async def apply(db: Sql, thread_id: str, changes: Iterable[Change]) -> None:
    """Makes changes to a thread. Rows of one table go together, to spare round trips."""
    fields: dict[str, Any] = {}
    batches: dict[str, list[Row]] = defaultdict(list)

    async def flush() -> None:
        while batches:
            statement, batch = batches.popitem()
            await db.run(statement, batch)

    for change in changes:
        match change:
            case ItemRecord() | ContextRecord():
                batches[_PUT[type(change)]].append((thread_id, *astuple(change)))
            case TurnRecord():
                ending = _ending(change.error, change.end_reason)
                batches[_PUT[TurnRecord]].append((thread_id, *astuple(change)[:-2], ending))
            case CheckpointChange():
                await checkpoints.apply(db, thread_id, change)
            case Field(name, value):
                fields[name] = value
            case RequestRecord() | Settlement() | Spawn() | ThreadOwner() | Charge() | AuditEntry():
                sql, values = ledger.insertion(change)
                batches[sql].append(values)
            case Erase():
                await flush()
                await _erase(db, thread_id, change)
            case ThreadRecord():
                await _put_thread(db, change)
            case _:
                await agendas.apply(db, thread_id, change)
    await flush()
    if fields:
        await _update_thread(db, thread_id, fields)


async def _erase(db: Sql, thread_id: str, change: Erase) -> None:
    if change.end == END and db.has_one_writer:
        await _discard_long_bodies(db, thread_id, change.seq)
    for table in TABLES.values():
        sql = f"DELETE FROM {table} WHERE thread_id = ?1 AND seq >= ?2 AND seq < ?3"
        await db.fetch(sql, thread_id, change.seq, change.end)
    if change.end == END:
        await agendas.forget_erased_turns(db, thread_id)


async def _discard_long_bodies(db: Sql, thread_id: str, low: int) -> None:
    """Moves the long rows from `low` on to a discarded history, which is erased in slices.

    Its id is as long as a thread's, so SQLite rewrites only each row's first page.
    """
    discarded = new_id()
    for table in ("items", "context"):
        move = (
            f"UPDATE {table} SET thread_id = ?3 WHERE thread_id = ?1 AND seq >= ?2"
            f" AND length(body) BETWEEN {_LONG_BODY} AND {LARGEST_BODY}"
        )
        await db.fetch(move, thread_id, low, discarded)
    if await last_seq(db, discarded):
        await db.discard_history(discarded)


async def _put_thread(db: Sql, record: ThreadRecord) -> None:
    columns = await _stored(db, columns_of(record))
    await db.fetch(_PUT_THREAD, *columns.values())
    await metadata.put(db, record)
    if record.spawn:
        await apply(db, record.id, [record.spawn])
    if record.owner:
        await apply(db, record.id, [ThreadOwner(record.id, record.owner)])


async def _update_thread(db: Sql, thread_id: str, fields: dict[str, Any]) -> None:
    columns = await _stored(db, fields)
    assignments = ", ".join(f"{name} = ?{number}" for number, name in enumerate(columns, 2))
    await db.fetch(f"UPDATE threads SET {assignments} WHERE id = ?1", thread_id, *columns.values())


def _thread(row: Row) -> ThreadRecord:
    values = dict(zip(_THREAD_COLUMNS, row, strict=False))
    owner, children, *spawn = row[len(_THREAD_COLUMNS) :]
    if spawn[0]:
        values["spawn"] = Spawn(**dict(zip(Spawn.__struct_fields__, spawn, strict=True)))
    for column, decoder in _JSON_COLUMNS.items():
        values[column] = decoder.decode(values[column])
    return ThreadRecord(**values, owner=owner, children=children)


async def thread(db: Sql, thread_id: str) -> ThreadRecord | None:
    rows = await db.fetch(f"{_SELECT_THREADS} WHERE id = ?1", thread_id)
    if not rows:
        return None
    record = _thread(rows[0])
    record.settings = await unseal(record.settings, db.keys)
    await metadata.fill_in(db, [record])
    return record


async def threads(db: Sql, query: ThreadQuery) -> list[ThreadRecord]:
    """One page of a list. Its settings are empty, as they can be large and no list shows them."""
    values = Values()
    bind = values.bind
    terms = ["listed = 1", f"archived = {bind(query.archived)}"]
    for column, members in (
        ("cwd", query.cwds or None),
        ("provider", query.providers or None),
        ("source", query.sources or None),
        ("originator", query.originators or None),
        ("id", query.ids),
        ("NOT id", query.excluded_ids or None),
    ):
        if members is not None:
            terms.append(f"{column} {db.among(members, bind)}")
    terms += metadata.conditions(query.metadata, bind)
    if query.owner and query.with_unowned:
        terms.append(f"({_OWNER} IS NULL OR {_OWNER} = {bind(query.owner)})")
    elif query.owner:
        owned = f"SELECT thread_id FROM thread_owners WHERE owner = {bind(query.owner)}"
        terms.append(f"id IN ({owned})")
    if query.parent_id:
        terms.append(f"parent_id = {bind(query.parent_id)}")
    if query.ancestor_id:
        terms.append(f"id IN ({descendants_of(bind(query.ancestor_id))})")
    if query.text:
        text = bind(_folded(query.text))
        terms.append(f"(instr(folded_name, {text}) > 0 OR instr(folded_preview, {text}) > 0)")
    if query.start:
        start = ", ".join(map(bind, query.start))
        terms.append(f"({query.order}, id) {'<=' if query.descending else '>='} ({start})")
    direction = "DESC" if query.descending else "ASC"
    order = f"ORDER BY {query.order} {direction}, id {direction} LIMIT {bind(query.limit)}"
    sql = f"{_LIST_THREADS} WHERE {' AND '.join(terms)} {order}"
    page = list(map(_thread, await db.fetch(sql, *values)))
    await metadata.fill_in(db, page)
    return page


def in_span(span: SeqRange, condition: str = "true") -> str:
    """The end of a query that takes a thread's id and the span's low, high and limit."""
    return (
        f"WHERE thread_id = ?1 AND seq BETWEEN ?2 AND ?3 AND {condition}"
        f" ORDER BY seq {'DESC' if span.descending else 'ASC'} LIMIT ?4"
    )


def bounded_columns(kind: type[HistoryRecord]) -> str:
    """A record's columns for a query in which a body past `LARGEST_BODY` is empty."""
    bounded = f"CASE WHEN length(body) > {LARGEST_BODY} THEN {_NO_BYTES} ELSE body END"
    return ", ".join(bounded if name == "body" else name for name in COLUMNS[kind])


def within(
    kind: type[HistoryRecord], thread_id: str, span: SeqRange, condition: str = "true"
) -> tuple[str, str, int, int, int]:
    """A query for the records in a span, and its values. A body past `LARGEST_BODY` is empty."""
    sql = f"SELECT {bounded_columns(kind)} FROM {TABLES[kind]} {in_span(span, condition)}"
    return sql, thread_id, span.low, span.high, span.limit


async def whole(db: Sql, kind: type[Body], thread_id: str, span: SeqRange) -> list[Body]:
    """The items or the context in a span, whatever their size."""
    sql = f"SELECT {', '.join(COLUMNS[kind])} FROM {TABLES[kind]} {in_span(span)}"
    return [kind(*row) for row in await db.fetch(sql, thread_id, span.low, span.high, span.limit)]


async def turns(db: Sql, thread_id: str, span: SeqRange) -> list[TurnRecord]:
    return list(map(_turn, await db.fetch(*within(TurnRecord, thread_id, span))))


async def items(db: Sql, thread_id: str, span: SeqRange, max_bytes: int) -> list[ItemRecord]:
    found = await db.fetch_up_to(max_bytes, *within(ItemRecord, thread_id, span))
    return [ItemRecord(*row) for row in found]


async def last_message(db: Sql, thread_id: str, turn: TurnRecord) -> ItemRecord | None:
    """The agent's last message since this turn began."""
    span = SeqRange(low=turn.seq, descending=True, limit=1)
    found = await db.fetch(*within(ItemRecord, thread_id, span, "kind = 'agentMessage'"))
    return ItemRecord(*found[0]) if found else None


async def open_items(db: Sql, thread_id: str) -> list[ItemRecord]:
    """A thread's open items, but for any past `LARGEST_BODY`, which readers show as closed."""
    sql = (
        f"SELECT {', '.join(COLUMNS[ItemRecord])} FROM items INDEXED BY open_items"
        f" WHERE thread_id = ?1 AND completed_ms IS NULL AND length(body) <= {LARGEST_BODY}"
    )
    return [ItemRecord(*row) for row in await db.fetch(sql, thread_id)]


async def close_abandoned(db: Sql, thread_id: str, reason: EndReason) -> None:
    """Closes the turns and items that a thread's last writer left open."""
    await db.fetch(_INTERRUPT_TURNS, thread_id, _ending(None, reason))
    await checkpoints.forget(db, thread_id)
    await apply(db, thread_id, map(abandoned, await open_items(db, thread_id)))


async def last_seq(db: Sql, thread_id: str) -> int:
    return max(seq or 0 for seq in (await db.fetch(_LAST_SEQS, thread_id))[0])


_INTERRUPT_TURNS = """
    UPDATE turns INDEXED BY open_turns SET status = 'interrupted', error = ?2
    WHERE thread_id = ?1 AND status = 'inProgress'"""
_LAST_SEQS = "SELECT " + ", ".join(
    f"(SELECT max(seq) FROM {table} WHERE thread_id = ?1)" for table in TABLES.values()
)
