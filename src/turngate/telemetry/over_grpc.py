"""The official OTLP/gRPC exporters, which are an extra."""

import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc  # type: ignore[import-untyped]
from opentelemetry.exporter.otlp.proto.grpc.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from turngate.certificates import load_authorities
from turngate.http_proxy import proxy_for
from turngate.telemetry import failures
from turngate.telemetry.channel import REQUEST_SECONDS
from turngate.telemetry.settings import Collector, Signal

_KINDS: Any = {"logs": OTLPLogExporter, "traces": OTLPSpanExporter, "metrics": OTLPMetricExporter}


def exporter(
    signal: Signal, collector: Collector, *, folder: Path, environ: Mapping[str, str]
) -> Any:
    """Makes an exporter. It gets every argument, as a missing one would be read from `OTEL_*`."""
    failures.intercept("opentelemetry.exporter.otlp.proto.grpc.exporter")
    url = urlsplit(collector.endpoint)
    proxy = proxy_for(collector.endpoint, environ)
    secure = url.scheme == "https"
    credentials = None
    port = "" if url.port else ":443" if secure else ":80"
    if secure:
        authority, certificate, key = collector.tls.files(folder)
        credentials = grpc.ssl_channel_credentials(
            root_certificates=authority.read_bytes() if authority else _roots(environ),
            private_key=key and key.read_bytes(),
            certificate_chain=certificate and certificate.read_bytes(),
        )
    return _KINDS[signal](
        endpoint=f"{url.scheme}://{url.netloc.rpartition('@')[2]}{port}",
        insecure=not secure,
        credentials=credentials,
        headers=collector.all_headers,
        timeout=REQUEST_SECONDS,
        compression=grpc.Compression.NoCompression,
        channel_options=(("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0),),
    )


def _roots(environ: Mapping[str, str]) -> bytes | None:
    """The authorities as PEM, if the user's variables add any. They replace gRPC's own."""
    if not (context := load_authorities(environ).context):
        return None
    context.load_verify_locations(DEFAULT_CA_BUNDLE_PATH)  # a system's folder of them is not listed
    return "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True))).encode()
