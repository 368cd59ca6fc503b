"""What the model has seen of a thread. Clients see the items instead."""

import asyncio
import contextlib
from collections.abc import Collection, Iterable, Sequence

import msgspec

from turngate.limits import MIB
from turngate.protocol.encoding import encode
from turngate.providers.history import Entry, Image, Message, ToolOutput
from turngate.providers.memo import HistoryMemo
from turngate.store.bodies import Bodies, batches
from turngate.store.records import END, ContextRecord
from turngate.threads.clipped_json import ClippedJson
from turngate.threads.image_budget import ImageBudget
from turngate.threads.images import LEFT_OUT, image_bytes, with_images_that_fit
from turngate.threads.log import ThreadLog

_PIECED_ENTRY_BYTES = 16 * MIB
_decode_entry = msgspec.json.Decoder(Entry).decode


class ModelHistory:
    """A thread's entries. They are in memory only while its turns need them.

    In memory they have only the newest images that fit in a thread's budget. The store has all.
    """

    def __init__(self, log: ThreadLog, images: ImageBudget) -> None:
        self.entries: list[Entry] | None = None if log.last_seq else []
        self.notes: list[Entry] = []
        """The entries that have a topic: what the server itself has added."""
        self.image_bytes = 0
        self.memo = HistoryMemo()
        self._log = log
        self._images = images

    async def load(self, without: Collection[int] = ()) -> None:
        """Read the entries if they are not in memory, except those with these numbers."""
        while self.entries is None:
            bodies = Bodies(self._log.store.database, self._log.thread_id)
            seq = self._log.last_seq
            await self._log.commit()
            entries = await read_entries(bodies, self._images)
            if seq == self._log.last_seq:  # else a background command has added to it meanwhile
                self.entries = []
                self.add_stored([entry for at, entry in entries.items() if at not in without])

    def unload(self) -> None:
        self.entries = None
        self.notes = []
        self.image_bytes = 0
        self.memo = HistoryMemo()

    def add(self, *entries: Entry) -> None:
        for record in self.records(entries):
            self._log.append(record)
        self.add_stored(entries)

    def add_stored(self, entries: Sequence[Entry]) -> None:
        """Add entries whose `records` the caller has stored."""
        if self.entries is None or not entries:
            return
        self.entries += entries
        self.notes += filter(_has_topic, entries)
        self.image_bytes += image_bytes(entries)
        room = self._images.for_a_thread
        if self.image_bytes > room:
            for index in reversed(range(len(self.entries))):
                self.entries[index], room = with_images_that_fit(self.entries[index], room)
            self.image_bytes = image_bytes(self.entries)
            # Both would hold on to the images that have gone.
            self.notes = list(filter(_has_topic, self.entries))
            self.memo = HistoryMemo()

    def restart(self, entries: list[Entry]) -> None:
        """Replace all entries with these."""
        self._log.append(ContextRecord(self._log.next_seq(), None))
        self.unload()
        self.entries = []
        self.add(*entries)

    def records(self, entries: Iterable[Entry]) -> list[ContextRecord]:
        return [ContextRecord(self._log.next_seq(), encode(entry)) for entry in entries]


def _has_topic(entry: Entry) -> bool:
    return type(entry) is Message and entry.topic is not None


async def read_entries(bodies: Bodies, images: ImageBudget, high: int = END) -> dict[int, Entry]:
    """A stored history by sequence number, the oldest first, with its newest images that fit."""
    entries: dict[int, Entry] = {}
    room = images.for_a_thread
    with contextlib.ExitStack() as reservations:
        for batch in batches(await bodies.context_sizes(high)):
            size = 0
            for record in await bodies.context(batch):
                entry = _decode_entry(record.body) if record.body else await _pieced(bodies, record)
                entries[record.seq], room = with_images_that_fit(entry, room)
                size += image_bytes([entries[record.seq]])
            reservations.enter_context(images.reserved(size))
    return dict(reversed(entries.items()))


async def _pieced(bodies: Bodies, record: ContextRecord) -> Entry:
    """An entry that is too large to load, without its images."""
    clipped = ClippedJson(_PIECED_ENTRY_BYTES)
    async for piece in bodies.pieces("context", record.seq):
        await asyncio.to_thread(clipped.add, piece)
    entry = _decode_entry(encode(clipped.result()[0]))
    if isinstance(entry, Message | ToolOutput):
        entry.content = [LEFT_OUT if isinstance(part, Image) else part for part in entry.content]
    return entry
