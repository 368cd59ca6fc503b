"""What a client has missed of its turns while their threads moved between nodes."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping

from turngate.protocol.nodes import FollowedTurn
from turngate.protocol.turns import TurnCompleted
from turngate.protocol.wire import Notification
from turngate.store.records import Erase, ItemRecord, TurnRecord
from turngate.threads.log import Pending
from turngate.threads.open_item import start_and_end
from turngate.threads.thread import Thread
from turngate.threads.views import turn_view


async def missed_events(
    root: Thread, followed: Mapping[str, FollowedTurn], room: int
) -> dict[str, list[Notification]]:
    """For each followed turn in a tree, what has ended in it by the moment that this returns.

    That includes events which the client has had. `room` bounds the bytes of each turn's items.
    """
    threads = [each for each in root.tree() if each.id in followed]
    with contextlib.ExitStack() as stack:
        news = [stack.enter_context(each.log.tap()) for each in threads]
        stored = [await _stored(each, followed[each.id].turn_id, room) for each in threads]
    return {
        thread.id: list(_events(thread, followed[thread.id], [*old, *new]))
        for thread, old, new in zip(threads, stored, news, strict=True)
    }


def since_joining(followed: FollowedTurn, items: Iterable[ItemRecord]) -> list[ItemRecord]:
    """The completed items of a turn that a client has had as events, or should have had."""
    started = set(followed.started)
    items = [item for item in items if item.turn_id == followed.turn_id]
    after = followed.after
    if after is None:
        after = max((item.seq for item in items if item.id in started), default=None)
    return [
        item
        for item in items
        if item.completed_ms and (item.id in started or (after is not None and item.seq > after))
    ]


async def _stored(thread: Thread, turn_id: str, room: int) -> list[TurnRecord | ItemRecord]:
    store = thread.log.store
    if not (span := await store.turn_range(thread.id, turn_id)):
        return []
    return [*await store.turns(thread.id, span), *await store.items(thread.id, span, room)]


def _events(
    thread: Thread, followed: FollowedTurn, changes: Iterable[Pending]
) -> Iterator[Notification]:
    turn = None
    items: dict[int, ItemRecord] = {}
    for change in changes:
        if isinstance(change, TurnRecord) and change.id == followed.turn_id:
            turn = change
        elif isinstance(change, ItemRecord):
            items[change.seq] = change
        elif isinstance(change, Erase):
            items.pop(change.seq, None)
    waiting = thread.turn.inbox.item_seqs if thread.turn else set()
    for item in since_joining(followed, (items[seq] for seq in sorted(items.keys() - waiting))):
        yield from start_and_end(thread.id, item)
    if turn and not (thread.turn and thread.turn.id == turn.id):
        yield TurnCompleted(thread.id, turn_view(turn))
