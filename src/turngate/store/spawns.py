"""The queries on trees of threads, which say who spawned whom."""

from turngate.store.sql import Database


def descendants_of(ancestor: str) -> str:
    """A query for the ids of all threads below the one whose id this parameter holds."""
    return f"""
        WITH RECURSIVE below (thread_id) AS (
            SELECT thread_id FROM spawns WHERE parent_id = {ancestor}
            UNION SELECT s.thread_id FROM spawns AS s JOIN below ON s.parent_id = below.thread_id
        ) SELECT thread_id FROM below"""


class Spawns:
    """Reads the table of spawns. A row is written with its thread's record."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def children(self, parent_id: str) -> list[str]:
        """The ids of a thread's children that have not been deleted."""
        sql = "SELECT id FROM spawns JOIN threads ON id = thread_id WHERE parent_id = ?1"
        return await self._database.column(sql, parent_id)

    async def unfinished(self, parent_id: str) -> list[str]:
        """The children that have a turn to go on with, or have one below them, oldest first."""
        return await self._database.column(_UNFINISHED, parent_id)

    async def parent(self, thread_id: str) -> str | None:
        sql = "SELECT parent_id FROM spawns WHERE thread_id = ?1"
        parent_id: str | None = await self._database.value(sql, thread_id)
        return parent_id

    async def made_by(self, parent_id: str, turn_id: str, call_id: str) -> str | None:
        """The id of the child that a call has spawned, if it has."""
        sql = "SELECT thread_id FROM spawns WHERE (parent_id, turn_id, call_id) = (?1, ?2, ?3)"
        child_id: str | None = await self._database.value(sql, parent_id, turn_id, call_id)
        return child_id


_UNFINISHED = """
    WITH RECURSIVE below (thread_id, child_id) AS (
        SELECT thread_id, thread_id FROM spawns WHERE parent_id = ?1
        UNION SELECT s.thread_id, child_id
        FROM spawns AS s JOIN below ON s.parent_id = below.thread_id
    ) SELECT DISTINCT child_id FROM below JOIN checkpoints USING (thread_id)
    WHERE fate IS NULL ORDER BY child_id"""
