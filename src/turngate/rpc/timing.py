"""When a request came, started and ended. Kept only while something listens for it."""

import time
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from turngate.rpc.connection import Connection

TRACE_BYTES = 2048


class Timing(msgspec.Struct):
    method: str
    request_id: str
    connection: "Connection"
    trace: bytes
    """The request's `trace` member, unparsed."""
    received_ns: int = msgspec.field(default_factory=time.time_ns)
    started_ns: int = 0
    ended_ns: int = 0
    failure: str | None = None
    context: object = None
    """The listener's own note, which ties the request to the work that it starts."""
