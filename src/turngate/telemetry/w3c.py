"""W3C trace context. It needs only OpenTelemetry's API, which is light enough for the loop."""

import secrets

import msgspec
from opentelemetry import trace
from opentelemetry.context import Context as Ambient
from opentelemetry.trace import SpanContext, TraceFlags, TraceState
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from turngate.telemetry.records import Context
from turngate.telemetry.settings import Members

_PROPAGATOR = TraceContextTextMapPropagator()


class _Trace(msgspec.Struct):
    """A request's `trace` member: the two headers of W3C trace context."""

    traceparent: str
    tracestate: str | None = None


def resolve(context: Context | bytes) -> SpanContext:
    """The ids of a span of ours, or those that a request's `trace` member names."""
    if isinstance(context, bytes):
        try:
            carrier = msgspec.structs.asdict(msgspec.json.decode(context, type=_Trace))
        except (msgspec.DecodeError, UnicodeDecodeError):
            return trace.INVALID_SPAN_CONTEXT  # as the standard says, the trace starts anew
        return trace.get_current_span(_PROPAGATOR.extract(carrier)).get_span_context()
    if not context.ids:
        # Not from a tracer: a first turn passes its ids on while the SDK is still loading.
        above = resolve(context.parent)
        context.above = above
        flags = TraceFlags(above.trace_flags.sampled or not above.is_valid)
        trace_id = above.trace_id or secrets.randbits(128)
        span_id = secrets.randbits(64)
        context.ids = SpanContext(
            trace_id, span_id, is_remote=False, trace_flags=flags, trace_state=above.trace_state
        )
    return context.ids


def within(ids: SpanContext | None) -> Ambient:
    """A context with that span alone. The current one may have an embedding program's span."""
    span = trace.NonRecordingSpan(ids) if ids else trace.INVALID_SPAN
    return trace.set_span_in_context(span, Ambient())


def with_members(state: TraceState, members: Members) -> TraceState:
    """A trace's state with the configured fields. Each replaces its namesake; others stay."""
    for name, fields in members.items():
        old = state.get(name, "").split(";")
        kept = [each for each in old if each and each.partition(":")[0] not in fields]
        if fields:
            state = state.update(name, ";".join([*kept, *map(":".join, fields.items())]))
    return state


def headers(context: Context) -> dict[str, str]:
    ids = resolve(context)
    carrier: dict[str, str] = {}
    state = with_members(ids.trace_state, context.members)
    sent = SpanContext(
        ids.trace_id, ids.span_id, is_remote=False, trace_flags=ids.trace_flags, trace_state=state
    )
    _PROPAGATOR.inject(carrier, within(sent))
    return carrier
