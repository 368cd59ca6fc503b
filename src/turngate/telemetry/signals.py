"""For each signal, a private SDK provider, and how a record is handed to it.

The SDK reads from `OTEL_*` whatever it is not told, so it is told everything.
"""

import math
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from opentelemetry.logs import SeverityNumber
from opentelemetry.metrics import Observation
from opentelemetry.sdk.logs import LoggerProvider, LogRecordLimits
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult
from opentelemetry.trace import INVALID_SPAN_CONTEXT, SpanKind, StatusCode

from turngate.telemetry import w3c
from turngate.telemetry.channel import QUEUED_RECORDS, REQUEST_SECONDS
from turngate.telemetry.records import TEXT_LIMIT, Attributes, Gauges, LogEvent, Measure, Span
from turngate.telemetry.settings import Members, Otel
from turngate.text import encodable
from turngate.version import RELEASE

BATCH_RECORDS = 512
BATCH_SECONDS = 1.0
_GAUGE_SECONDS = 30
_BOUNDS = [0, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 100_000, 300_000]
_REDACTED = "[REDACTED]"
_SPAN_LIMITS = (
    *("max_attributes", "max_events", "max_links"),
    *("max_span_attributes", "max_event_attributes", "max_link_attributes"),
    *("max_attribute_length", "max_span_attribute_length"),
)


class SignalOrigin(NamedTuple):
    """What the records of one account and one `[otel]` table have in common."""

    otel: Otel
    resource: Resource
    of_events: Attributes
    of_metrics: Attributes


class Logs:
    """Hands events to the SDK, without the user's text unless `[otel]` allows it."""

    def __init__(self, origin: SignalOrigin, exporter: Any) -> None:
        self._otel = origin.otel
        self._common = origin.of_events
        unset = LogRecordLimits.UNSET
        limits = LogRecordLimits(
            max_attributes=unset,
            max_attribute_length=unset,
            max_log_record_attributes=unset,
            max_log_record_attribute_length=unset,
        )
        self.provider = LoggerProvider(
            origin.resource, shutdown_on_exit=False, log_record_limits=limits
        )
        self.provider.add_log_record_processor(BatchLogRecordProcessor(exporter, **_batching()))
        self._logger = _enabled(self.provider).get_logger("turngate", RELEASE)

    def add(self, event: LogEvent) -> None:
        when = datetime.fromtimestamp(event.time_ns / 1e9, UTC).isoformat(timespec="milliseconds")
        own = {"event.name": event.name, "event.timestamp": when.replace("+00:00", "Z")}
        private = {key: self._disclosed(key, text) for key, text in event.private.items()}
        self._logger.emit(
            timestamp=event.time_ns,
            context=w3c.within(w3c.resolve(event.context) if event.context else None),
            severity_number=SeverityNumber.INFO,
            severity_text="INFO",
            event_name=event.name,
            attributes=_fit({**self._common, **own, **event.attributes, **private}),
        )

    def _disclosed(self, key: str, text: str) -> str:
        if key == "prompt":
            return text if self._otel.log_user_prompt else _REDACTED
        most = self._otel.tool_result.max_bytes
        return encodable(text).encode()[:most].decode(errors="ignore") if most else _REDACTED


class _Given(IdGenerator, Sampler):
    """Makes the tracer use the ids that a span's children and model requests already name."""

    def __init__(self, members: Members) -> None:
        self.ids = INVALID_SPAN_CONTEXT
        self._members = members

    def generate_span_id(self) -> int:
        return self.ids.span_id

    def generate_trace_id(self) -> int:
        return self.ids.trace_id

    def should_sample(self, *_: Any, **__: Any) -> SamplingResult:
        state = w3c.with_members(self.ids.trace_state, self._members)
        return SamplingResult(Decision.RECORD_AND_SAMPLE, None, state)

    def get_description(self) -> str:
        return "turngate"


class Traces:
    """Hands spans to the SDK once they have ended, so each goes to the exporter of that moment."""

    def __init__(self, origin: SignalOrigin, exporter: Any) -> None:
        self._common = origin.otel.span_attributes
        self._given = _Given(origin.otel.tracestate)
        self.provider = TracerProvider(
            self._given,
            origin.resource,
            shutdown_on_exit=False,
            id_generator=self._given,
            span_limits=SpanLimits(**dict.fromkeys(_SPAN_LIMITS, SpanLimits.UNSET)),
        )
        self.provider.add_span_processor(BatchSpanProcessor(exporter, **_batching()))
        self._tracer = _enabled(self.provider).get_tracer("turngate", RELEASE)

    def add(self, span: Span) -> None:
        self._given.ids = w3c.resolve(span.context)
        parent = w3c.within(span.context.above)
        facts = _fit({**self._common, **span.attributes})
        made = self._tracer.start_span(
            span.name, parent, SpanKind[span.kind], attributes=facts, start_time=span.started_ns
        )
        if span.failure:
            made.set_status(StatusCode.ERROR, span.failure)
        made.end(span.ended_ns)


class Metrics:
    """Hands measures to the SDK, and makes each instrument at its first use."""

    def __init__(self, origin: SignalOrigin, exporter: Any) -> None:
        self._common = origin.of_metrics
        self._instruments: dict[str, Any] = {}
        series: Any = dict.fromkeys((Counter, Histogram), QUEUED_RECORDS)
        reader = PeriodicExportingMetricReader(
            exporter, BATCH_SECONDS * 1000, REQUEST_SECONDS * 1000, series
        )
        self.provider = MeterProvider(
            [reader], origin.resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False
        )
        self._meter = _enabled(self.provider).get_meter("turngate", RELEASE)

    def watch(self, gauges: Gauges) -> None:
        for name, read in gauges.items():
            self._meter.create_observable_gauge(name, [_Gauge(read, _fit(self._common))])

    def add(self, measure: Measure) -> None:
        name = measure.name
        unit = "ms" if measure.name.endswith("_ms") else ""
        if name not in self._instruments:
            self._instruments[name] = (
                self._meter.create_counter(name, unit).add
                if measure.kind == "sum"
                else self._meter.create_histogram(
                    name, unit, explicit_bucket_boundaries_advisory=_BOUNDS
                ).record
            )
        self._instruments[name](measure.value, _fit({**self._common, **measure.attributes}))


class _Gauge:
    """Reports a value when it has changed, and else just often enough not to look stale."""

    def __init__(self, read: Callable[[], int], attributes: Attributes) -> None:
        self._read = read
        self._attributes = attributes
        self._value = 0
        self._reported_at = -math.inf

    def __call__(self, _: object) -> list[Observation]:
        value = self._read()
        if value == self._value and time.monotonic() < self._reported_at + _GAUGE_SECONDS:
            return []
        self._value = value
        self._reported_at = time.monotonic()
        return [Observation(value, self._attributes)]


def _batching() -> dict[str, Any]:
    return {
        "max_queue_size": QUEUED_RECORDS,
        "max_export_batch_size": BATCH_RECORDS,
        "schedule_delay_millis": BATCH_SECONDS * 1000,
        "export_timeout_millis": REQUEST_SECONDS * 1000,
    }


def _enabled(provider: Any) -> Any:
    provider._disabled = False  # no argument overrides OTEL_SDK_DISABLED
    return provider


def _fit(attributes: Attributes) -> Attributes:
    """Cuts and cleans texts. The SDK would log each cut, and drop one with a lone surrogate."""
    return {
        key: encodable(each[:TEXT_LIMIT]) if isinstance(each, str) else each
        for key, each in attributes.items()
    }
