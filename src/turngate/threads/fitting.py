"""Reads as much of a thread's items as fits in a reply.

The longest items are shortened first, all to one size. If that is not enough, the oldest items are
left out.
"""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from turngate.limits import MIB
from turngate.store.bodies import Bodies, BodySize, batches
from turngate.store.records import ItemRecord, SeqRange, abandoned
from turngate.threads.shortened import ShortenedItem, shortened

MOST_ITEMS = 50_000
"""How many items one reply may hold. It is put together in one step of the event loop."""
_SHORTEST_ITEM_BYTES = 4096
"""No item is shortened to less."""
_PIECED_ITEM_BYTES = 8 * MIB


def fair_size(sizes: Sequence[int], room: int) -> int:
    """The largest size at which items fit in `room`, if all longer ones are shortened to it."""
    for shorter, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - shorter)
        if size > share:
            return max(share, _SHORTEST_ITEM_BYTES)
        room -= size
    return max(sizes, default=0)


def fitted(items: Sequence[ItemRecord], room: int) -> list[ItemRecord]:
    """Items that are in memory already, with the longest shortened if they do not fit."""
    return _shortened(items, fair_size([len(item.body) for item in items], room))


async def newest_that_fit(
    bodies: Bodies, sizes: Sequence[BodySize], room: int, *, summary: bool
) -> tuple[list[ItemRecord], int]:
    """Read items, the newest first, until they fill `room` bytes.

    Also returns the sequence number of the newest that did not fit, or 0 if all did.
    """
    lengths = [each.size + 1 for each in sizes]  # with the comma behind it
    longest = room if sum(lengths) <= room else await asyncio.to_thread(fair_size, lengths, room)
    found: list[ItemRecord] = []
    for span in batches(sizes):
        for item in await read_items(bodies, span, longest, summary=summary):
            room -= len(item.body) + 1
            if room < 0:
                return found, item.seq
            found.append(item)
    return found, sizes[-1].seq - 1 if len(sizes) == MOST_ITEMS else 0


async def read_items(
    bodies: Bodies, batch: SeqRange, longest: int, *, summary: bool = False
) -> list[ItemRecord]:
    """One batch of items, each shortened if it has more than `longest` bytes."""
    items = [
        item if item.body else await _from_pieces(bodies, item, longest)
        for item in await bodies.items(batch, summary=summary)
    ]
    if any(len(item.body) > longest for item in items):
        return await asyncio.to_thread(_shortened, items, longest)
    return items


def _shortened(items: Sequence[ItemRecord], longest: int) -> list[ItemRecord]:
    return [replace(item, body=shortened(item.body, longest)) for item in items]


async def _from_pieces(bodies: Bodies, item: ItemRecord, longest: int) -> ItemRecord:
    """Shorten an item that is too large to load. If it is open, its writer is long gone."""
    shortening = ShortenedItem(min(longest, _PIECED_ITEM_BYTES))
    async for piece in bodies.pieces("items", item.seq):
        await asyncio.to_thread(shortening.add, piece)
    return abandoned(replace(item, body=await asyncio.to_thread(shortening.body)))
