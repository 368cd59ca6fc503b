"""The official OTLP/HTTP exporters, on a session of our own."""

import base64
import json
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import requests
from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped]
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from requests.adapters import HTTPAdapter

from turngate.certificates import load_authorities
from turngate.http_proxy import proxy_for
from turngate.telemetry import failures
from turngate.telemetry.channel import REQUEST_SECONDS
from turngate.telemetry.settings import Collector, Signal

_KINDS: Any = {
    "logs": (OTLPLogExporter, ExportLogsServiceRequest),
    "traces": (OTLPSpanExporter, ExportTraceServiceRequest),
    "metrics": (OTLPMetricExporter, ExportMetricsServiceRequest),
}


def exporter(
    signal: Signal, collector: Collector, *, folder: Path, environ: Mapping[str, str]
) -> Any:
    kind, message = _KINDS[signal]
    failures.intercept(kind.__module__, "urllib3.connectionpool")
    session = _Session(collector, message if collector.protocol == "json" else None)
    proxy = proxy_for(collector.endpoint, environ)
    session.trust_env = False
    session.proxies = {"all": proxy} if proxy else {}
    made = kind(
        endpoint=collector.endpoint,
        timeout=REQUEST_SECONDS,
        compression=Compression.NoCompression,
        session=session,
    )
    authority, certificate, key = collector.tls.files(folder)
    session.use_tls(authority, certificate, key)  # last: the exporter sets it from `OTEL_*`
    if not authority and (context := load_authorities(environ).context):
        session.mount("https://", _Trusting(context))
    return made


class _Trusting(HTTPAdapter):
    """Makes its TLS connections with a context of ours, which `requests` has no argument for."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        super().__init__()

    def init_poolmanager(self, *sizes: Any, **options: Any) -> None:
        super().init_poolmanager(*sizes, ssl_context=self._context, **options)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, ssl_context=self._context, **options)


class _Session(requests.Session):
    """Sends an exporter's requests with only the configured headers, as protobuf or JSON.

    Left alone, the exporters add the headers of `OTEL_*`, which may be another collector's key,
    have no JSON, read an answer of any length, and take a redirect for a delivery.
    """

    def __init__(self, collector: Collector, as_json: Any) -> None:
        super().__init__()
        self._as_json = as_json
        content_type = "application/json" if as_json else "application/x-protobuf"
        self.headers.update({**collector.all_headers, "content-type": content_type})

    def use_tls(self, authority: Path | None, certificate: Path | None, key: Path | None) -> None:
        try:  # now, so that a wrong file fails the reload and not each export
            if authority:
                ssl.create_default_context(cafile=authority)
            if certificate:  # with no password given, OpenSSL would ask on the terminal
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(certificate, key, "")
        except OSError as error:
            raise ValueError(f"check the PEM files of `tls` in [otel]: {error}") from None
        system = ssl.get_default_verify_paths()
        self.verify = str(authority or system.cafile or system.capath or "") or True
        self.cert = (str(certificate), str(key or certificate)) if certificate else None

    def request(self, method: Any, url: Any, *_: Any, **given: Any) -> requests.Response:
        body = given["data"]
        seconds = given["timeout"]
        if self._as_json:
            fields = MessageToDict(self._as_json.FromString(body), use_integers_for_enums=True)
            body = json.dumps(_hex_ids(fields)).encode()
        try:
            with super().request(
                method, url, data=body, timeout=seconds, allow_redirects=False, stream=True
            ) as response:
                next(response.iter_content(1 << 16), None)
        except requests.exceptions.SSLError:
            failures.note("TLS failed; check `tls` in [otel]")
            raise requests.RequestException from None  # which is not tried again
        except requests.RequestException as error:
            failures.note(f"it did not answer ({type(error).__name__})")
            raise
        failures.note(f"it answered with HTTP {response.status_code}")
        if 300 <= response.status_code < 400:
            raise requests.TooManyRedirects
        return response


def _hex_ids(node: Any) -> Any:
    """Puts ids into hex, as OTLP's JSON wants them. Protobuf's has bytes in base64."""
    if isinstance(node, list):
        return [*map(_hex_ids, node)]
    if not isinstance(node, dict):
        return node
    ids = "traceId", "spanId", "parentSpanId"
    return {
        key: base64.b64decode(value).hex() if key in ids else _hex_ids(value)
        for key, value in node.items()
    }
