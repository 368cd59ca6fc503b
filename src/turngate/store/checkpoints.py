"""What open turns keep in the store: a checkpoint, notes, and the questions that they ask.

Only a thread's writer changes these, except that any server may give a question its one answer.
"""

from typing import NamedTuple

import msgspec
from msgspec.structs import astuple

from turngate.protocol.turns import EndReason
from turngate.protocol.wire import now_ms
from turngate.store.sealing import seal, unseal
from turngate.store.spawns import descendants_of
from turngate.store.sql import Database, Sql, upsert

TABLES = "checkpoints", "notes", "questions"


class CheckpointChange(msgspec.Struct):
    """A change to what an open turn keeps, so that it can go on in another process."""

    turn_id: str

    @property
    def key(self) -> str:
        """What a later change of the same kind must share with this one to replace it."""
        return self.turn_id


class Checkpoint(CheckpointChange):
    """The settings and the setup of an open turn. A `Standing` follows it in the same commit."""

    server: str
    """The kind of server that runs the turn."""
    settings: bytes
    setup: bytes


class Standing(CheckpointChange):
    """The part of a checkpoint that changes while its turn runs."""

    fate: EndReason | None
    """Why it ends if it is cut. None if it goes on."""
    waits: bool
    """Whether it has nothing to do until a question is answered."""
    state: bytes
    deadline_ms: int | None = None
    """When it must be ended, even if it waits."""


class Note(CheckpointChange):
    """A value that some part of the server keeps for the turn."""

    name: str
    body: bytes
    """JSON, as all that the store keeps as bytes. Anything else is taken for damage."""

    @property
    def key(self) -> str:
        return f"{self.turn_id} {self.name}"


class Question(CheckpointChange):
    """A request to the clients, until the turn has taken its answer."""

    id: str
    thread_id: str
    method: str
    params: bytes
    answer: bytes | None = None

    @property
    def key(self) -> str:
        return self.id


class Withdrawal(CheckpointChange):
    """Removes a question."""

    id: str

    @property
    def key(self) -> str:
        return self.id


class Closure(CheckpointChange):
    """Removes all that the turn has kept."""


class StoredProgress(NamedTuple):
    """All that a thread's open turn has kept."""

    checkpoint: Checkpoint
    standing: Standing
    notes: dict[str, bytes]
    questions: dict[str, Question]


async def apply(db: Sql, thread_id: str, change: CheckpointChange) -> None:
    match change:
        case Checkpoint(turn_id, server, settings, setup):
            row = thread_id, turn_id, server, await seal(settings, db.keys), setup, "crash", 0, b""
            await db.fetch(_PUT_CHECKPOINT, *row)
        case Standing(turn_id, fate, waits, state, deadline_ms):
            await db.fetch(_SET_STANDING, thread_id, turn_id, fate, int(waits), state, deadline_ms)
        case Note():
            await db.fetch(_PUT_NOTE, thread_id, *astuple(change))
        case Question():
            await db.fetch(_ADD_QUESTION, *astuple(change)[:-1])
        case Withdrawal(_, question_id):
            await db.fetch("DELETE FROM questions WHERE id = ?1", question_id)
        case Closure(turn_id):
            for table in TABLES:
                sql = f"DELETE FROM {table} WHERE thread_id = ?1 AND turn_id = ?2"
                await db.fetch(sql, thread_id, turn_id)


async def forget(db: Sql, thread_id: str) -> None:
    for table in TABLES:
        await db.fetch(f"DELETE FROM {table} WHERE thread_id = ?1", thread_id)


async def has_open_turn(db: Sql, thread_id: str) -> bool:
    """Whether the thread has an open turn with a checkpoint."""
    return bool(await db.fetch(_OPEN_TURN, thread_id))


async def fate(db: Sql, thread_id: str) -> EndReason | None:
    """Why a turn that is open in the thread has ended. None if it runs, or is to go on."""
    if await db.is_claimed(thread_id):
        return None
    found = await db.fetch("SELECT fate FROM checkpoints WHERE thread_id = ?1", thread_id)
    reason: EndReason | None = found[0][0] if found else "crash"
    return reason


class Checkpoints:
    """The queries on open turns and their questions."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def of(self, thread_id: str) -> StoredProgress | None:
        async def job(db: Sql) -> StoredProgress | None:
            if not (found := await db.fetch(_CHECKPOINT, thread_id)):
                return None
            turn_id, server, settings, setup, fate, waits, state, deadline_ms = found[0]
            notes = await db.fetch(_NOTES, thread_id, turn_id)
            questions = [Question(*row) for row in await db.fetch(_ASKED, thread_id, turn_id)]
            return StoredProgress(
                Checkpoint(turn_id, server, await unseal(settings, db.keys), setup),
                Standing(turn_id, fate, bool(waits), state, deadline_ms),
                notes={row[0]: row[1] for row in notes},
                questions={each.id: each for each in questions},
            )

        return await self._database.read(job)

    async def fate(self, thread_id: str) -> EndReason | None:
        return await self._database.read(lambda db: fate(db, thread_id))

    async def running(self, server: str) -> list[str]:
        """The threads whose turn has work to do on this kind of server, which may be at it."""
        return await self._database.column(_RUNNING, server)

    async def overdue(self, server: str) -> list[str]:
        """The threads whose turn waits for an answer, though its time is up."""
        return await self._database.column(_OVERDUE, server, now_ms())

    async def doom(self, thread_ids: list[str], fate: EndReason) -> None:
        """Keep the turns of these threads, which no server has, from going on."""
        sql = "UPDATE checkpoints SET fate = ?2 WHERE thread_id = ?1"
        await self._database.write(lambda db: db.run(sql, [(each, fate) for each in thread_ids]))

    async def wake_tree(self, root_id: str) -> None:
        """Have the turns of a tree count as running again, but for those that ask a question."""
        await self._database.execute(_WAKE_TREE, root_id)

    async def is_tree_asking(self, root_id: str) -> bool:
        """Whether a turn of this tree has a question, or an answer that it has yet to take."""
        return bool(await self._database.fetch(_TREE_ASKS, root_id))

    async def answered(self, server: str) -> list[Question]:
        """The questions whose answers their turns have yet to take. Their params are left out."""
        found = await self._database.fetch(_ANSWERED, server)
        return [Question(*row) for row in found]

    async def waiting(
        self, server: str, *, owner: str | None, after: str, limit: int, max_bytes: int
    ) -> list[tuple[Question, bool]]:
        """A page of the open questions, each with whether its turn outlives its server."""
        found = await self._database.read(
            lambda db: db.fetch_up_to(max_bytes, _WAITING, server, after, limit, owner or "")
        )
        return [(Question(*row[1:]), not row[0]) for row in found]

    async def approvals_by_thread(self, server: str) -> dict[str, int]:
        """How many approvals each turn that outlives its server waits for."""
        found = await self._database.fetch(_APPROVALS, server)
        return {row[0]: row[1] for row in found}

    async def asking(self, server: str) -> list[str]:
        """The threads whose turn outlives its server and has an open question, oldest first."""
        return await self._database.column(_ASKING, server)

    async def open_question(self, server: str, question_id: str) -> Question | None:
        found = await self._database.fetch(_OPEN, server, question_id)
        return Question(*found[0]) if found else None

    async def answer(self, question_id: str, result: bytes) -> tuple[bool, bytes | None]:
        """Store an answer if it is the first. Gives whether it was, and the one that counts."""

        async def job(db: Sql) -> tuple[bool, bytes | None]:
            if await db.fetch(_ANSWER, question_id, result):
                return True, result
            found = await db.fetch("SELECT answer FROM questions WHERE id = ?1", question_id)
            return False, found[0][0] if found else None

        return await self._database.write(job)


_PUT_CHECKPOINT = upsert(
    "checkpoints", "thread_id", [*Checkpoint.__struct_fields__, "fate", "waits", "state"]
)
_PUT_NOTE = upsert("notes", "thread_id, turn_id, name", ["body"])
_QUESTION = "q.turn_id, q.id, q.thread_id, q.method, q.params, q.answer"
_SET_STANDING = """
    UPDATE checkpoints SET fate = ?3, waits = ?4, state = ?5, deadline_ms = ?6
    WHERE thread_id = ?1 AND turn_id = ?2"""
_ADD_QUESTION = """
    INSERT INTO questions (turn_id, id, thread_id, method, params) VALUES (?1, ?2, ?3, ?4, ?5)
    ON CONFLICT DO NOTHING"""
_ANSWER = "UPDATE questions SET answer = ?2 WHERE id = ?1 AND answer IS NULL RETURNING id"
_OPEN_TURN = """
    SELECT 1 FROM checkpoints AS c JOIN turns AS t INDEXED BY turns_by_id
        ON t.thread_id = c.thread_id AND t.id = c.turn_id
    WHERE c.thread_id = ?1 AND t.status = 'inProgress'"""
_CHECKPOINT = """
    SELECT turn_id, server, settings, setup, fate, waits, state, deadline_ms FROM checkpoints
    WHERE thread_id = ?1"""
_NOTES = "SELECT name, body FROM notes WHERE thread_id = ?1 AND turn_id = ?2"
_ASKED = f"SELECT {_QUESTION} FROM questions AS q WHERE thread_id = ?1 AND turn_id = ?2"
_WAKE_TREE = f"""
    UPDATE checkpoints SET waits = 0
    WHERE (thread_id = ?1 OR thread_id IN ({descendants_of("?1")})) AND NOT EXISTS (
        SELECT 1 FROM questions AS q
        WHERE q.thread_id = checkpoints.thread_id AND q.turn_id = checkpoints.turn_id
    )"""
_TREE_ASKS = f"""
    SELECT 1 FROM questions WHERE thread_id = ?1 OR thread_id IN ({descendants_of("?1")}) LIMIT 1"""
_RUNNING = """
    SELECT thread_id FROM checkpoints INDEXED BY running_checkpoints
    WHERE server = ?1 AND waits = 0 AND fate IS NULL ORDER BY turn_id"""
_OVERDUE = """
    SELECT thread_id FROM checkpoints INDEXED BY checkpoints_by_deadline
    WHERE server = ?1 AND deadline_ms <= ?2 AND waits = 1 AND fate IS NULL"""
# CROSS JOIN keeps SQLite from starting at the checkpoints, of which many thousands may wait.
_OF_SERVER = "CROSS JOIN checkpoints AS c WHERE c.thread_id = q.thread_id AND c.server = ?1"
_ANSWERED = f"""
    SELECT {_QUESTION.replace("q.params", "CAST('' AS BLOB)")}
    FROM questions AS q INDEXED BY answered_questions {_OF_SERVER} AND q.answer IS NOT NULL"""
_WAITING = f"""
    SELECT c.fate, {_QUESTION.removesuffix(", q.answer")} FROM questions AS q {_OF_SERVER}
    AND q.answer IS NULL AND q.id > ?2
    AND (?4 = '' OR q.thread_id IN (SELECT thread_id FROM thread_owners WHERE owner = ?4))
    ORDER BY q.id LIMIT ?3"""
_APPROVALS = f"""
    SELECT q.thread_id, count(*) FROM questions AS q {_OF_SERVER} AND c.fate IS NULL
    AND q.answer IS NULL AND q.method LIKE '%/requestApproval' GROUP BY q.thread_id"""
_ASKING = f"""
    SELECT q.thread_id FROM questions AS q {_OF_SERVER} AND c.fate IS NULL AND q.answer IS NULL
    GROUP BY q.thread_id ORDER BY min(q.id)"""
_OPEN = f"SELECT {_QUESTION} FROM questions AS q {_OF_SERVER} AND q.id = ?2 AND q.answer IS NULL"
