"""What one user's connections hold and send, so that no user can crowd out the others."""

import time
from typing import Generic, Protocol, TypeVar

from turngate.limits import Limits
from turngate.rpc.outbox import Outbox

_BURST_SECONDS = 2
CHANGE_WEIGHT = 10
"""How many messages a request counts as if it changes something, as a turn or a command does."""


class Holder(Protocol):
    """A connection, as far as its share counts it."""

    pending_requests: int
    pending_bytes: int
    arriving_bytes: int
    outbox: Outbox


H = TypeVar("H", bound=Holder)


class Share(Generic[H]):
    """One user's part of a server. A connection counts until its last handler has ended."""

    def __init__(self, limits: Limits) -> None:
        self.connections: set[H] = set()
        self._limits = limits
        self._paid_until = 0.0

    @property
    def is_unused(self) -> bool:
        return not self.connections and not self.pause_seconds()

    def backlog(self) -> int:
        return sum(each.outbox.backlog for each in self.connections)

    def has_place(self) -> bool:
        pending = sum(each.pending_requests for each in self.connections)
        return pending < self._limits.user_pending_requests

    def has_room(self, size: int) -> bool:
        held = sum(each.pending_bytes + each.arriving_bytes for each in self.connections)
        return held + size <= self._limits.user_pending_bytes

    def count_message(self, weight: int = 1) -> None:
        unused_since = time.monotonic() - _BURST_SECONDS
        cost = weight / self._limits.user_messages_per_second
        self._paid_until = max(self._paid_until, unused_since) + cost

    def pause_seconds(self) -> float:
        """How long the user's sockets should go unread, to keep to their pace."""
        return max(0, self._paid_until - time.monotonic())
