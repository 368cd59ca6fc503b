"""Whoever follows a thread. A client's connection is one kind, and threads know no other."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Protocol

from turngate.protocol.deltas import Deltas
from turngate.protocol.encoding import notification_frame
from turngate.protocol.open_request import OpenRequest
from turngate.protocol.wire import Notification


class Hearer(Protocol):
    """Gets a thread's events and requests, encoded once for all."""

    def deliver(self, method: str, frame: bytes) -> None: ...

    def deliver_deltas(self, deltas: Deltas) -> None: ...

    def ask(self, request: OpenRequest) -> None: ...


class Subscriber(Hearer, Protocol):
    """Follows one thread, which keeps it loaded, and may answer its requests."""

    async def keep_pace(self) -> None:
        """Hold up the producer of events, if this subscriber lags and cannot be dropped."""

    def subscribed(self, thread_id: str, unsubscribe: Callable[[], object]) -> None:
        """Note a subscription, and the way to end it when this subscriber goes away."""

    def unsubscribed(self, thread_id: str) -> None: ...


class Audience:
    """A thread's subscribers and the host's observers, as they are at each iteration."""

    def __init__(self, subscribers: Iterable[Subscriber], observers: Iterable[Hearer]) -> None:
        self._subscribers = subscribers
        self._observers = observers

    def __iter__(self) -> Iterator[Hearer]:
        return chain(self._subscribers, self._observers)

    def dismiss(self) -> None:
        """Have nobody hear anything more."""
        self._subscribers = ()
        self._observers = ()


def send(notification: Notification, subscribers: Iterable[Hearer]) -> None:
    frame = notification_frame(notification)
    # A copy, because a subscriber that overflows leaves in mid-send.
    for subscriber in list(subscribers):
        subscriber.deliver(notification.method, frame)
