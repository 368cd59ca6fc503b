"""The history of an ephemeral fork, which lives in memory and so cannot be of any size."""

from turngate.limits import MIB
from turngate.protocol.encoding import encode
from turngate.store.bodies import Bodies
from turngate.store.records import ContextRecord, HistoryRecord, SeqRange, forked
from turngate.store.store import Store
from turngate.threads.fitting import MOST_ITEMS, newest_that_fit
from turngate.threads.history import read_entries
from turngate.threads.image_budget import ImageBudget

_WHOLE_BYTES = 64 * MIB
_ITEM_BYTES = 32 * MIB


async def history_for_memory(
    store: Store, thread_id: str, high: int, images: ImageBudget
) -> list[HistoryRecord]:
    """A thread's records up to a sequence number, closed, and all of them unless they are large.

    Of a large thread it has the model's present history, and the items as a reply would have them.
    """
    bodies = Bodies(store.database, thread_id)
    span = SeqRange(0, high)
    if await bodies.total_size(span) <= _WHOLE_BYTES:
        return list(map(forked, await store.history(thread_id, span)))
    sizes = await bodies.item_sizes(SeqRange(0, high, descending=True, limit=MOST_ITEMS))
    items, _ = await newest_that_fit(bodies, sizes, _ITEM_BYTES, summary=False)
    entries = await read_entries(bodies, images, high)
    return [
        *map(forked, await store.turns(thread_id, span)),
        *map(forked, items),
        *(ContextRecord(seq, encode(entry)) for seq, entry in entries.items()),
    ]
