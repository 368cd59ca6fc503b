"""Holds back the events that a client has had already, from the node that its thread has left."""

from collections import Counter

import msgspec

from turngate.protocol.nodes import FollowedTurn
from turngate.protocol.turns import ItemCompleted, ItemStarted, TurnCompleted
from turngate.protocol.wire import Wire

_METHODS = ItemStarted.method, ItemCompleted.method, TurnCompleted.method


class _ItemId(Wire):
    """An item, of which only the id is read."""

    id: str


class _Subject(Wire):
    """What an event is about. One without an item is the end of a turn."""

    thread_id: str
    item: _ItemId | None = None


class _ItemFrame(Wire):
    """The frame of such an event."""

    params: _Subject


class Repeats:
    """What one client has had of each turn that it has rejoined, until that turn ends.

    Events are counted, because a provider may give several calls of a turn the same id.
    """

    def __init__(self) -> None:
        self._had: dict[str, Counter[tuple[str, str]]] = {}

    def expect(self, thread_id: str, followed: FollowedTurn) -> None:
        started = ((ItemStarted.method, each) for each in followed.started)
        completed = ((ItemCompleted.method, each) for each in followed.completed)
        self._had[thread_id] = Counter([*started, *completed])

    def forget(self, thread_id: str) -> None:
        self._had.pop(thread_id, None)

    def is_repeat(self, method: str, frame: bytes) -> bool:
        """Whether the client has had this event. Each that it has had holds back one."""
        if not self._had or method not in _METHODS:
            return False
        subject = msgspec.json.decode(frame, type=_ItemFrame).params
        if not subject.item:
            self.forget(subject.thread_id)
        elif (had := self._had.get(subject.thread_id)) and had[method, subject.item.id]:
            had[method, subject.item.id] -= 1
            return True
        return False
