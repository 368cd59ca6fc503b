"""What is recorded, as plain data. It can wait for a reload, and needs no OpenTelemetry package."""

import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, ClassVar, Literal

import msgspec

from turngate.telemetry.settings import Members, Signal
from turngate.timing import Timing

if TYPE_CHECKING:
    from opentelemetry.trace import SpanContext

Attributes = Mapping[str, str | int | float | bool]
Gauges = Mapping[str, Callable[[], int]]
"""How to read each gauge. The SDK does so on a thread of its own."""
TEXT_LIMIT = 16_384


class Context(msgspec.Struct):
    """A span's place in its trace. `w3c.resolve` works out the ids, once something needs them."""

    parent: "Context | bytes" = b""
    """A span of ours, or a request's `trace` member."""
    members: Members = {}
    """What `headers` adds to the trace's state."""
    above: "SpanContext | None" = None
    ids: "SpanContext | None" = None


class LogEvent(msgspec.Struct):
    """Something that happened, for the collector of logs."""

    signal: ClassVar[Signal] = "logs"
    name: str
    attributes: Attributes
    context: Context | None = None
    private: Mapping[str, str] = {}
    """The user's own text, which leaves only if `[otel]` says so."""
    time_ns: int = msgspec.field(default_factory=time.time_ns)


class Measure(msgspec.Struct):
    """One value for a counter or a histogram."""

    signal: ClassVar[Signal] = "metrics"
    kind: Literal["sum", "histogram"]
    name: str
    value: int
    attributes: Attributes


class Span(msgspec.Struct):
    """A piece of work that has ended, with its times and its place in a trace."""

    signal: ClassVar[Signal] = "traces"
    name: str
    kind: Literal["SERVER", "CLIENT", "INTERNAL"]
    attributes: Attributes
    context: Context
    started_ns: int
    failure: str | None = None
    ended_ns: int = msgspec.field(default_factory=time.time_ns)


Record = LogEvent | Measure | Span


def request_context(timing: Timing) -> Context:
    if not isinstance(timing.context, Context):
        timing.context = Context(timing.trace)
    return timing.context


def request_span(timing: Timing) -> Span:
    attributes: Attributes = {
        "rpc.system": "jsonrpc",
        "rpc.method": timing.method,
        "rpc.transport": timing.transport,
        "rpc.request_id": timing.request_id,
        "app_server.connection_id": timing.connection_id,
        "app_server.api_version": "v2",
        "app_server.client_name": timing.client.name,
        "app_server.client_version": timing.client.version,
        "app_server.queue_ms": ((timing.started_ns or timing.ended_ns) - timing.received_ns) / 1e6,
        **({"user.name": timing.user} if timing.user else {}),
    }
    return Span(
        timing.method,
        kind="SERVER",
        attributes=attributes,
        context=request_context(timing),
        started_ns=timing.received_ns,
        failure=timing.failure,
        ended_ns=timing.ended_ns,
    )
