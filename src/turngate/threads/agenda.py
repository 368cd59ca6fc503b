"""What a thread is to do once it is idle: the entries of its queue, and then its goal."""

from typing import Any

from msgspec.structs import replace

from turngate.store import agendas
from turngate.store.agendas import AgendaRecord, Goal
from turngate.store.sql import Sql
from turngate.threads.log import ThreadLog

RUN_PREFIX = "run-"
"""How the id of an entry begins for which a host's `run` waits."""
_EMPTY = AgendaRecord()


class Agenda:
    """A claimed thread's goal, and the order of its queue. The entries stay in the store."""

    def __init__(self, log: ThreadLog) -> None:
        self.record = _EMPTY
        self.waiting: dict[str, int] = {}
        """The size of each waiting entry by its id, the next one first."""
        self._log = log

    @property
    def goal(self) -> Goal | None:
        return self.record.goal

    @property
    def active_goal(self) -> Goal | None:
        return self.goal if self.goal and self.goal.status == "active" else None

    @property
    def has_work(self) -> bool:
        return bool(self.waiting or self.active_goal)

    @property
    def next_entry_id(self) -> str | None:
        """The entry whose turn is next. A pause holds no run, since its caller could not end it."""
        paused = self.record.paused
        return next((id_ for id_ in self.waiting if not paused or id_.startswith(RUN_PREFIX)), None)

    async def load(self) -> None:
        thread_id = self._log.thread_id

        async def job(db: Sql) -> tuple[AgendaRecord, dict[str, int]]:
            return await agendas.agenda(db, thread_id), await agendas.waiting_sizes(db, thread_id)

        self.record, self.waiting = await self._log.store.database.read(job)

    def update(self, **fields: Any) -> None:
        """Change fields of the record now. The next commit saves them."""
        changed = replace(self.record, **fields)
        if changed != self.record:
            self.record = changed
            self._log.append(changed)

    def pause(self) -> None:
        """Hold what waits now, until the user goes on."""
        if self.has_work:
            self.update(paused=True)

    async def commit(self, **fields: Any) -> None:
        """Change fields of the record, and change them back if that cannot be saved.

        Memory changes first, since a running turn may count tokens on the goal during the wait.
        """
        before = {name: getattr(self.record, name) for name in fields}
        self.update(**fields)
        try:
            await self._log.commit()
        except Exception:
            self.update(**before)
            raise
