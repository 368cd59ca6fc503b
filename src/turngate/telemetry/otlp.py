"""Records as OTLP messages. It is slow to import and to run, so both happen off the loop."""

import base64
import bisect
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped]
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from turngate.auth.credentials import Account
from turngate.telemetry.records import TEXT_LIMIT, Attributes, Event, Measure, Span
from turngate.telemetry.settings import Otel, Signal
from turngate.version import PROTOCOL_VERSION, RELEASE

_REDACTED = "[REDACTED]"
_SCOPE = {"name": "turngate", "version": RELEASE}
_BOUNDS = [0, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 100_000, 300_000]
_FIELDS = {bool: "bool_value", int: "int_value", float: "double_value"}
_DELTA = "AGGREGATION_TEMPORALITY_DELTA"
_Fields = dict[str, Any]


class Encoder:
    """For one account and one `[otel]` table."""

    def __init__(self, otel: Otel, account: Account | None, terminal: str) -> None:
        self._otel = otel
        resource = {
            "service.name": "codex-app-server",
            "service.version": PROTOCOL_VERSION,
            "env": otel.environment,
            "host.name": os.uname().nodename,
        }
        self._resource = {"attributes": _pairs(resource)}
        self._of_metrics = {"app.version": PROTOCOL_VERSION}
        self._of_events = {"app.version": PROTOCOL_VERSION, "terminal.type": terminal}
        if account:
            self._of_metrics["auth_mode"] = self._of_events["auth_mode"] = account.mode
            identity = {"user.account_id": account.account_id, "user.email": account.email}
            self._of_events |= {key: value for key, value in identity.items() if value}

    def encode(self, signal: Signal, records: Sequence[Any], as_json: bool) -> bytes:
        request_type: Any
        if signal == "logs":
            request_type, noun, field = ExportLogsServiceRequest, "logs", "log_records"
            items = [*map(self._event, records)]
        elif signal == "traces":
            request_type, noun, field = ExportTraceServiceRequest, "spans", "spans"
            items = [*map(self._span, records)]
        else:
            request_type, noun, field = ExportMetricsServiceRequest, "metrics", "metrics"
            items = self._metrics(records)
        group = {"resource": self._resource, f"scope_{noun}": [{"scope": _SCOPE, field: items}]}
        request = request_type(**{f"resource_{noun}": [group]})
        if as_json:
            return json.dumps(
                _hex_ids(MessageToDict(request, use_integers_for_enums=True))
            ).encode()
        return bytes(request.SerializeToString())

    def _event(self, event: Event) -> _Fields:
        when = datetime.fromtimestamp(event.time_ns / 1e9, UTC).isoformat(timespec="milliseconds")
        own = {"event.name": event.name, "event.timestamp": when.replace("+00:00", "Z")}
        private = {key: self._disclosed(key, text) for key, text in event.private.items()}
        return {
            "time_unix_nano": event.time_ns,
            "observed_time_unix_nano": event.time_ns,
            "severity_number": "SEVERITY_NUMBER_INFO",
            "severity_text": "INFO",
            "event_name": event.name,
            "trace_id": event.context.trace_id,
            "span_id": event.context.span_id,
            "attributes": _pairs({**self._of_events, **own, **event.attributes, **private}),
        }

    def _disclosed(self, key: str, text: str) -> str:
        if key == "prompt":
            return text if self._otel.log_user_prompt else _REDACTED
        most = self._otel.tool_result.max_bytes
        return text.encode(errors="replace")[:most].decode(errors="ignore") if most else _REDACTED

    def _span(self, span: Span) -> _Fields:
        return {
            "name": span.name,
            "kind": f"SPAN_KIND_{span.kind}",
            "trace_id": span.context.trace_id,
            "span_id": span.context.span_id,
            "parent_span_id": span.context.parent_id,
            "trace_state": span.context.state,
            "start_time_unix_nano": span.started_ns,
            "end_time_unix_nano": span.ended_ns,
            "attributes": _pairs({**self._otel.span_attributes, **span.attributes}),
            "status": {"code": "STATUS_CODE_ERROR", "message": span.failure}
            if span.failure
            else {},
        }

    def _metrics(self, measures: Sequence[Measure]) -> list[_Fields]:
        """Deltas, so that no series is remembered: some are named after a single turn."""
        series = defaultdict[tuple[str, str, frozenset[Any]], list[Measure]](list)
        for each in measures:
            series[each.name, each.kind, frozenset(each.attributes.items())].append(each)
        points = defaultdict[tuple[str, str], list[_Fields]](list)
        for (name, kind, _), alike in series.items():
            points[name, kind].append(self._point(alike))
        return [
            {
                "name": name,
                "unit": "ms" if name.endswith("_ms") else "",
                kind: {"aggregation_temporality": _DELTA, "data_points": data}
                | ({"is_monotonic": True} if kind == "sum" else {}),
            }
            for (name, kind), data in points.items()
        ]

    def _point(self, alike: list[Measure]) -> _Fields:
        values = [each.value for each in alike]
        point = {
            "attributes": _pairs({**self._of_metrics, **alike[0].attributes}),
            "start_time_unix_nano": alike[0].time_ns - 1,
            "time_unix_nano": alike[-1].time_ns,
        }
        if alike[0].kind == "sum":
            return point | {"as_int": sum(values)}
        buckets = [0] * (len(_BOUNDS) + 1)
        for value in values:
            buckets[bisect.bisect_left(_BOUNDS, value)] += 1
        summary = {"count": len(values), "sum": sum(values), "min": min(values), "max": max(values)}
        return point | summary | {"explicit_bounds": _BOUNDS, "bucket_counts": buckets}


def _pairs(attributes: Attributes) -> list[_Fields]:
    return [{"key": key, "value": _value(value)} for key, value in attributes.items()]


def _value(value: str | float) -> _Fields:
    if isinstance(value, str):
        return {"string_value": value[:TEXT_LIMIT].encode(errors="replace").decode()}
    return {_FIELDS[type(value)]: value}


def _hex_ids(node: Any) -> Any:
    """Where OTLP's JSON departs from protobuf's, which has bytes in base64."""
    if isinstance(node, list):
        return [*map(_hex_ids, node)]
    if not isinstance(node, dict):
        return node
    ids = "traceId", "spanId", "parentSpanId"
    return {
        key: base64.b64decode(value).hex() if key in ids else _hex_ids(value)
        for key, value in node.items()
    }
