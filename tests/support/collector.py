"""An OTLP/HTTP collector on loopback: `async with Collector() as collector`."""

import asyncio
import base64
import json
from typing import NamedTuple

from aiohttp import web
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

_KEYS = {"logs": "exporter", "traces": "trace_exporter", "metrics": "metrics_exporter"}
REQUESTS = {
    "logs": logs_service_pb2.ExportLogsServiceRequest,
    "traces": trace_service_pb2.ExportTraceServiceRequest,
    "metrics": metrics_service_pb2.ExportMetricsServiceRequest,
}


class Record(NamedTuple):
    """An event, a span or a metric's data point."""

    name: str
    attributes: dict
    raw: object
    resource: dict


class Collector:
    def __init__(self, ssl=None):
        self.logs, self.traces, self.metrics = [], [], []
        self.headers = []
        self.answering = asyncio.Event()
        """Clear it, and the collector takes requests but never answers."""
        self.answering.set()
        self.refusals, self.refused = [], asyncio.Event()
        """HTTP statuses for the next requests."""
        self._arrived = asyncio.Event()
        self._ssl = ssl

    async def __aenter__(self):
        app = web.Application(client_max_size=20 << 20)
        app.router.add_post("/v1/{signal:logs|traces|metrics}", self._export)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._ssl).start()
        self.url = f"http{'s' if self._ssl else ''}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        self.answering.set()
        await self._runner.cleanup()

    def otel(self, *signals, **options):
        """The `[otel]` table that sends these signals (by default all three) here."""
        return {
            _KEYS[signal]: {
                "otlp-http": {"endpoint": f"{self.url}/v1/{signal}", "protocol": "binary"} | options
            }
            for signal in signals or _KEYS
        }

    def named(self, signal, name):
        return [record for record in getattr(self, signal) if record.name == name]

    async def wait(self, signal, name, count=1):
        """The records of that name, once there are `count`. Batches come once a second."""
        async with asyncio.timeout(20):
            while len(found := self.named(signal, name)) < count:
                self._arrived.clear()
                await self._arrived.wait()
        return found

    def take(self, signal, request):
        for of_resource in request.ListFields()[0][1]:
            resource = _plain(of_resource.resource.attributes)
            for name, item in _items(signal, of_resource):
                getattr(self, signal).append(Record(name, _plain(item.attributes), item, resource))
        self._arrived.set()

    async def _export(self, request):
        await self.answering.wait()
        signal, body = request.match_info["signal"], await request.read()
        if self.refusals:
            self.refused.set()
            return web.Response(status=self.refusals.pop(0))
        message = REQUESTS[signal]()
        if request.content_type == "application/x-protobuf":
            message.ParseFromString(body)
        elif request.content_type == "application/json":
            json_format.ParseDict(json.loads(body, object_hook=_from_otlp_json), message)
        else:
            raise web.HTTPUnsupportedMediaType
        self.headers.append(request.headers)
        self.take(signal, message)
        empty = b"{}" if request.content_type == "application/json" else b""
        return web.Response(body=empty, content_type=request.content_type)


def _from_otlp_json(fields):
    """OTLP's JSON is protobuf's, except that ids are hex and enums are numbers."""
    for key in fields.keys() & {"traceId", "spanId", "parentSpanId"}:
        fields[key] = base64.b64encode(bytes.fromhex(fields[key])).decode()
    for key in fields.keys() & {"kind", "code", "severityNumber", "aggregationTemporality"}:
        if not isinstance(fields[key], int):
            raise web.HTTPBadRequest(text=f"{key} must be a number")
    return fields


def _items(signal, of_resource):
    if signal == "logs":
        records = [record for scope in of_resource.scope_logs for record in scope.log_records]
        return [(_plain(record.attributes)["event.name"], record) for record in records]
    if signal == "traces":
        return [(span.name, span) for scope in of_resource.scope_spans for span in scope.spans]
    return [
        (metric.name, point)
        for scope in of_resource.scope_metrics
        for metric in scope.metrics
        for point in getattr(metric, metric.WhichOneof("data")).data_points
    ]


def _plain(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}
