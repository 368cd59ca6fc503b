"""What is recorded, as plain data, and W3C trace context. Encoding comes later, off the loop."""

import os
import re
import time
from collections.abc import Mapping
from typing import ClassVar, Literal, NamedTuple

import msgspec

from turngate.rpc.timing import Timing
from turngate.telemetry.settings import Signal

Attributes = Mapping[str, str | int | float | bool]
TEXT_LIMIT = 16_384
_TRACEPARENT = re.compile(
    r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
)
_TRACESTATE = re.compile(r"[ -~]{0,512}")
_TRANSPORTS = {"stdio": "stdio", "websocket": "websocket"}


class Context(NamedTuple):
    """A span's place in its trace. The default is the place above a new trace."""

    trace_id: bytes = b""
    span_id: bytes = b""
    parent_id: bytes = b""
    sampled: bool = True
    state: str = ""

    def child(self) -> "Context":
        trace_id = self.trace_id or os.urandom(16)
        return Context(trace_id, os.urandom(8), self.span_id, self.sampled, self.state)

    def headers(self) -> dict[str, str]:
        parent = f"00-{self.trace_id.hex()}-{self.span_id.hex()}-{self.sampled:02x}"
        return {"traceparent": parent} | ({"tracestate": self.state} if self.state else {})


class Event(msgspec.Struct):
    signal: ClassVar[Signal] = "logs"
    name: str
    attributes: Attributes
    context: Context = Context()
    private: Mapping[str, str] = {}
    """The user's own text, which leaves only if `[otel]` says so."""
    time_ns: int = msgspec.field(default_factory=time.time_ns)


class Measure(msgspec.Struct):
    signal: ClassVar[Signal] = "metrics"
    kind: Literal["sum", "histogram"]
    name: str
    value: int
    attributes: Attributes
    time_ns: int = msgspec.field(default_factory=time.time_ns)


class Span(msgspec.Struct):
    signal: ClassVar[Signal] = "traces"
    name: str
    kind: Literal["SERVER", "CLIENT", "INTERNAL"]
    attributes: Attributes
    context: Context
    started_ns: int
    failure: str | None = None
    ended_ns: int = msgspec.field(default_factory=time.time_ns)


Record = Event | Measure | Span


class _Trace(msgspec.Struct):
    traceparent: str
    tracestate: str | None = None


def caller_context(raw: bytes) -> Context:
    """As the standard says, a malformed parent is no error: the trace starts anew."""
    try:
        trace = msgspec.json.decode(raw, type=_Trace)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return Context()
    found = _TRACEPARENT.fullmatch(trace.traceparent.strip())
    if not found or (found[1] == "00" and found[5]):
        return Context()
    state = trace.tracestate if trace.tracestate and _TRACESTATE.fullmatch(trace.tracestate) else ""
    sampled = bool(int(found[4], 16) & 1)
    return Context(bytes.fromhex(found[2]), bytes.fromhex(found[3]), b"", sampled, state)


def request_context(timing: Timing) -> Context:
    if not isinstance(timing.context, Context):
        timing.context = (caller_context(timing.trace) if timing.trace else Context()).child()
    return timing.context


def request_span(timing: Timing) -> Span:
    connection = timing.connection
    assert connection.client
    carrier = type(connection.outbox.sink).__module__.rpartition(".")[2]
    attributes: Attributes = {
        "rpc.system": "jsonrpc",
        "rpc.method": timing.method,
        "rpc.transport": _TRANSPORTS.get(carrier, "in-process"),
        "rpc.request_id": timing.request_id,
        "app_server.connection_id": connection.id,
        "app_server.api_version": "v2",
        "app_server.client_name": connection.client.name,
        "app_server.client_version": connection.client.version,
        "app_server.queue_ms": ((timing.started_ns or timing.ended_ns) - timing.received_ns) / 1e6,
    }
    context, began, ended = request_context(timing), timing.received_ns, timing.ended_ns
    return Span(timing.method, "SERVER", attributes, context, began, timing.failure, ended)
