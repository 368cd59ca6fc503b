"""A host's own labels on threads. Each is one row, so that a list can be filtered by an index."""

from collections.abc import Callable, Mapping, Sequence

import msgspec

from turngate.protocol.threads import MetadataValue
from turngate.store.records import ThreadRecord
from turngate.store.sql import Sql, Values, insert

_PUT = insert("metadata", 2)


def _entries(metadata: Mapping[str, MetadataValue]) -> list[bytes]:
    return list(map(msgspec.json.encode, metadata.items()))


async def put(db: Sql, record: ThreadRecord) -> None:
    if record.metadata:
        await db.run(_PUT, [(record.id, entry) for entry in _entries(record.metadata)])


async def fill_in(db: Sql, records: Sequence[ThreadRecord]) -> None:
    """Give each record its metadata."""
    by_id = {record.id: record for record in records}
    values = Values()
    among = db.among(list(by_id), values.bind)
    sql = f"SELECT thread_id, entry FROM metadata WHERE thread_id {among} ORDER BY 1, 2"
    for thread_id, entry in await db.fetch(sql, *values):
        key, value = msgspec.json.decode(entry)
        by_id[thread_id].metadata[key] = value


def conditions(wanted: Mapping[str, MetadataValue], bind: Callable[[object], str]) -> list[str]:
    """What a row of `threads` must meet to have all of these entries."""
    holders = "SELECT thread_id FROM metadata WHERE entry ="
    return [f"id IN ({holders} {bind(entry)})" for entry in _entries(wanted)]


async def forget(db: Sql, thread_id: str) -> None:
    await db.fetch("DELETE FROM metadata WHERE thread_id = ?1", thread_id)
