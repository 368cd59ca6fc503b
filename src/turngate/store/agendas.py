"""The goals and the queues of threads. Changes come in with a thread's others, in one commit."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import astuple

from turngate.protocol.goals import GoalStatus
from turngate.store.sql import Sql, upsert


class Goal(msgspec.Struct, frozen=True, kw_only=True):
    """What a thread works towards over many turns, and what that has taken so far."""

    objective: str
    status: GoalStatus = "active"
    reason: str | None = None
    """Why the server has stopped it."""
    token_budget: int | None = None
    tokens_used: int = 0
    used_ms: int = 0
    idle_turns: int = 0
    """How many of its turns in a row have ended without a tool call."""
    last_turn_id: str | None = None
    """The turn in which its budget ended. That turn may only give its answer."""
    created_ms: int
    updated_ms: int

    @property
    def remaining_tokens(self) -> int | None:
        return None if self.token_budget is None else max(self.token_budget - self.tokens_used, 0)


class AgendaRecord(msgspec.Struct, frozen=True):
    """A thread's goal, and whether that and its queue go on."""

    goal: Goal | None = None
    paused: bool = False
    """Whether the user has stopped a turn, so that no other starts by itself."""
    server: str | None = None
    """The kind of server that is to start the next turn. It is set only between two turns."""


class QueueEntry(msgspec.Struct, frozen=True):
    """A request for a turn. It has its `params` while it waits, and its `turn_id` afterwards."""

    client_id: str
    id: str
    place: int
    turn_id: str | None = None
    params: bytes | None = None


class QueueOrder(msgspec.Struct):
    """A change that puts the waiting entries into this order."""

    ids: list[str]


class Dequeue(msgspec.Struct):
    """A change that makes a waiting entry this turn, or without a turn deletes it."""

    id: str
    turn_id: str | None


AgendaChange = AgendaRecord | QueueEntry | QueueOrder | Dequeue
_PUT_AGENDA = upsert("agendas", "thread_id", AgendaRecord.__struct_fields__)
_PUT_ENTRY = upsert("queue", "thread_id, client_id", QueueEntry.__struct_fields__[1:])
_ENTRIES = f"SELECT {', '.join(QueueEntry.__struct_fields__)} FROM queue"
_WAITING = "WHERE thread_id = ?1 AND turn_id IS NULL"
_decode_goal = msgspec.json.Decoder(Goal | None).decode


async def apply(db: Sql, thread_id: str, change: AgendaChange) -> None:
    match change:
        case AgendaRecord(goal, paused, server):
            await db.fetch(_PUT_AGENDA, thread_id, msgspec.json.encode(goal), int(paused), server)
        case QueueEntry():
            await db.fetch(_PUT_ENTRY, thread_id, *astuple(change))
        case QueueOrder(ids):
            places = [(thread_id, entry_id, place) for place, entry_id in enumerate(ids)]
            await db.run(f"UPDATE queue SET place = ?3 {_WAITING} AND id = ?2", places)
        case Dequeue(entry_id, None):
            await db.fetch(f"DELETE FROM queue {_WAITING} AND id = ?2", thread_id, entry_id)
        case Dequeue(entry_id, turn_id):
            sql = f"UPDATE queue SET turn_id = ?3, params = NULL {_WAITING} AND id = ?2"
            await db.fetch(sql, thread_id, entry_id, turn_id)


async def agenda(db: Sql, thread_id: str) -> AgendaRecord:
    sql = "SELECT goal, paused, server FROM agendas WHERE thread_id = ?1"
    for goal, paused, server in await db.fetch(sql, thread_id):
        return AgendaRecord(_decode_goal(goal), bool(paused), server)
    return AgendaRecord()


async def due(db: Sql, server: str, since_ms: int) -> list[str]:
    """The threads on which this kind of server has been about to start a turn, since that time."""
    sql = """
        SELECT id FROM agendas JOIN threads ON id = thread_id
        WHERE server = ?1 AND archived = 0 AND updated_ms >= ?2"""
    return [thread_id for (thread_id,) in await db.fetch(sql, server, since_ms)]


async def hold(db: Sql, thread_ids: list[str]) -> None:
    """Have the next turns of these threads, which no server has, wait for a client."""
    sql = "UPDATE agendas SET server = NULL WHERE thread_id = ?1"
    await db.run(sql, [(each,) for each in thread_ids])


async def waiting_sizes(db: Sql, thread_id: str) -> dict[str, int]:
    """The size of each waiting entry by its id, in the queue's order."""
    sql = f"SELECT id, length(params) FROM queue {_WAITING} ORDER BY place"
    return {entry_id: int(size) for entry_id, size in await db.fetch(sql, thread_id)}


async def next_place(db: Sql, thread_id: str) -> int:
    found = await db.fetch(f"SELECT max(place) FROM queue {_WAITING}", thread_id)
    return int(found[0][0] or 0) + 1


async def waiting_entry(db: Sql, thread_id: str, entry_id: str) -> QueueEntry | None:
    found = await db.fetch(f"{_ENTRIES} {_WAITING} AND id = ?2", thread_id, entry_id)
    return QueueEntry(*found[0]) if found else None


async def entry_of_client(db: Sql, thread_id: str, client_id: str) -> QueueEntry | None:
    """The entry with this client id, whether it waits or has become a turn."""
    sql = f"{_ENTRIES} WHERE thread_id = ?1 AND client_id = ?2"
    found = await db.fetch(sql, thread_id, client_id)
    return QueueEntry(*found[0]) if found else None


async def page(
    db: Sql, thread_id: str, *, start: int, limit: int, max_bytes: int
) -> tuple[list[QueueEntry], bool]:
    """Waiting entries, up to and including the one that passes `max_bytes`, and if more follow."""
    sql = f"{_ENTRIES} {_WAITING} ORDER BY place LIMIT ?2 OFFSET ?3"
    found = await db.fetch_up_to(max_bytes, sql, thread_id, limit, start)
    ((count,),) = await db.fetch(f"SELECT count(*) FROM queue {_WAITING}", thread_id)
    return [QueueEntry(*row) for row in found], start + len(found) < count


async def whole(db: Sql, thread_id: str) -> Sequence[AgendaChange]:
    """All that is stored of a thread's goal and queue, as the changes that would store it."""
    record = await agenda(db, thread_id)
    found = await db.fetch(f"{_ENTRIES} WHERE thread_id = ?1", thread_id)
    entries = sorted((QueueEntry(*row) for row in found), key=lambda entry: entry.id)
    return entries if record == AgendaRecord() else [record, *entries]


async def forget_erased_turns(db: Sql, thread_id: str) -> None:
    """Frees the client ids of reverted turns, or a prompt that is sent again would never run."""
    sql = """
        DELETE FROM queue WHERE thread_id = ?1 AND turn_id IS NOT NULL
        AND turn_id NOT IN (SELECT id FROM turns WHERE thread_id = ?1)"""
    await db.fetch(sql, thread_id)


async def forget_thread(db: Sql, thread_id: str) -> None:
    for table in ("agendas", "queue"):
        await db.fetch(f"DELETE FROM {table} WHERE thread_id = ?1", thread_id)
