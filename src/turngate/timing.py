"""When a request came, started and ended. Kept only while something listens for it."""

import time
from collections import deque
from collections.abc import Callable

import msgspec

from turngate.protocol.handshake import ClientInfo

TRACE_BYTES = 2048
_KEPT_EARLY = 1024


class Timing(msgspec.Struct, kw_only=True):
    """One request of a client, with all that its span needs."""

    method: str
    request_id: str
    connection_id: int
    transport: str
    client: ClientInfo
    user: str | None = None
    trace: bytes
    """The request's `trace` member, unparsed."""
    on_end: Callable[["Timing"], None]
    received_ns: int = msgspec.field(default_factory=time.time_ns)
    started_ns: int = 0
    ended_ns: int = 0
    failure: str | None = None
    context: object = None
    """The listener's own note, which ties the request to the work that it starts."""

    def end(self) -> None:
        self.ended_ns = time.time_ns()
        self.on_end(self)


class Timings:
    """Passes timings on to telemetry, and keeps those from before it has loaded."""

    def __init__(self) -> None:
        self._early = deque[Timing](maxlen=_KEPT_EARLY)
        self.listener: Callable[[Timing], None] | None = self._early.append
        """None while nobody wants timings, and then none is taken."""

    def add(self, timing: Timing) -> None:
        if self.listener:
            self.listener(timing)

    def send_to(self, listener: Callable[[Timing], None] | None) -> None:
        self.listener = listener
        while self._early:
            self.add(self._early.popleft())
