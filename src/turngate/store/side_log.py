"""Saves what no thread's log does, such as an ephemeral thread's costs, or an audit entry."""

import asyncio
import logging

from turngate.runtime import Supervisor
from turngate.store.records import LedgerRecord, StoreError
from turngate.store.store import Store

log = logging.getLogger(__name__)
MAX_WAITING = 16_384


class SideLog:
    """Holds records that belong to no stored thread, and saves them in the background.

    `what` names them in the log.
    """

    def __init__(self, store: Store, background: Supervisor, what: str = "costs") -> None:
        self.dropped = 0
        self._what = what
        self._store = store
        self._background = background
        self._unsent: list[LedgerRecord] = []
        self._saving = asyncio.Lock()
        self._is_due = False
        """Whether a save is yet to begin, which will take all that is appended until then."""

    @property
    def waiting(self) -> int:
        return len(self._unsent)

    def append(self, record: LedgerRecord) -> None:
        """Take a record. It is saved soon, and nobody waits for that."""
        if self.waiting < MAX_WAITING:
            self._unsent.append(record)
        else:
            self.dropped += 1
            log.warning("the store is too far behind, and loses a record of %s", self._what)
        if not self._is_due:
            self._is_due = True
            self._background.spawn(f"save {self._what}", self.save())

    async def save(self) -> None:
        """Save all that was appended. If the store fails, it is kept for the next save."""
        async with self._saving:
            self._is_due = False
            if records := self._unsent[:]:
                try:
                    await self._store.write("", records)
                except StoreError as error:
                    log.warning("%s wait for the next save: %s", self._what, error)
                else:
                    del self._unsent[: len(records)]
