"""Whoever follows a thread. A client's connection is one kind, and threads know no other."""

from collections.abc import Callable, Iterable
from typing import Protocol

from turngate.protocol.deltas import Deltas
from turngate.protocol.encoding import notification_frame
from turngate.protocol.open_request import OpenRequest
from turngate.protocol.wire import Notification


class Subscriber(Protocol):
    """Gets a thread's events, encoded once for all, and may answer its requests."""

    def deliver(self, method: str, frame: bytes) -> None: ...

    def deliver_deltas(self, deltas: Deltas) -> None: ...

    def ask(self, request: OpenRequest) -> None: ...

    async def keep_pace(self) -> None:
        """Hold up the producer of events, if this subscriber lags and cannot be dropped."""

    def subscribed(self, thread_id: str, unsubscribe: Callable[[], object]) -> None:
        """Note a subscription, and the way to end it when this subscriber goes away."""

    def unsubscribed(self, thread_id: str) -> None: ...


def send(notification: Notification, subscribers: Iterable[Subscriber]) -> None:
    frame = notification_frame(notification)
    # A copy, because a subscriber that overflows leaves in mid-send.
    for subscriber in list(subscribers):
        subscriber.deliver(notification.method, frame)
