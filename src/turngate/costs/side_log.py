"""The way to the ledger for ephemeral threads, whose own log never reaches the disk."""

import logging

from turngate.runtime import Supervisor
from turngate.store.records import LedgerRecord, StoreError
from turngate.store.sqlite import Store

log = logging.getLogger(__name__)
MAX_WAITING = 16_384


class SideLog:
    def __init__(self, store: Store, background: Supervisor) -> None:
        self.waiting = self.dropped = 0
        self._store, self._background = store, background
        self._unsent: list[LedgerRecord] = []

    def append(self, record: LedgerRecord) -> None:
        """It is saved soon, and nobody waits for that."""
        if self.waiting < MAX_WAITING:
            self.waiting += 1
            self._unsent.append(record)
        else:
            self.dropped += 1
            log.warning("the store is too far behind to take the cost of turn %s", record.turn_id)
        self._background.spawn("save an ephemeral thread's costs", self.save())

    async def save(self) -> None:
        """A read that starts after this sees all that was appended, unless the store fails."""
        records, self._unsent = self._unsent, []
        try:
            if records:
                await self._store.write("", records)
        except BaseException as error:
            self._unsent += records
            if not isinstance(error, StoreError):
                raise
            log.warning("costs wait for the next save: %s", error)
        else:
            self.waiting -= len(records)
