"""What the model has seen of a thread. Clients see the items instead."""

import asyncio
from collections.abc import Iterable

import msgspec

from turngate.protocol.encoding import encode
from turngate.providers.history import Entry
from turngate.store.records import ContextRecord
from turngate.threads.log import ThreadLog

_DECODED_AT_ONCE = 2000
_decode_entry = msgspec.json.Decoder(Entry).decode


class ModelHistory:
    """A thread's entries. They are in memory only while its turns need them."""

    def __init__(self, log: ThreadLog) -> None:
        self.entries: list[Entry] | None = None if log.last_seq else []
        self._log = log

    async def load(self) -> None:
        while self.entries is None:
            seq = self._log.last_seq
            await self._log.commit()
            entries = await _decode(await self._log.store.context(self._log.thread_id))
            if seq == self._log.last_seq:  # else a background command has added to it meanwhile
                self.entries = entries

    def unload(self) -> None:
        self.entries = None

    def add(self, *entries: Entry) -> None:
        for record in self.records(entries):
            self._log.append(record)
        self.add_stored(entries)

    def add_stored(self, entries: Iterable[Entry]) -> None:
        """Add entries whose `records` the caller has stored."""
        if self.entries is not None:
            self.entries += entries

    def restart(self, entries: list[Entry]) -> None:
        """Replace all entries with these."""
        self._log.append(ContextRecord(self._log.next_seq(), None))
        self.entries = []
        self.add(*entries)

    def records(self, entries: Iterable[Entry]) -> list[ContextRecord]:
        return [ContextRecord(self._log.next_seq(), encode(entry)) for entry in entries]


async def _decode(bodies: list[bytes]) -> list[Entry]:
    entries: list[Entry] = []
    for start in range(0, len(bodies), _DECODED_AT_ONCE):
        entries += map(_decode_entry, bodies[start : start + _DECODED_AT_ONCE])
        await asyncio.sleep(0)
    return entries
