"""OTLP over gRPC, which is an extra."""

import asyncio
import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc  # type: ignore[import-untyped]

from turngate.runtime.proxy import proxy_for
from turngate.telemetry.exporters import REQUEST_SECONDS, ExportError
from turngate.telemetry.settings import Collector, Signal

_SERVICES = {
    "logs": "logs.v1.LogsService",
    "traces": "trace.v1.TraceService",
    "metrics": "metrics.v1.MetricsService",
}
_RETRIED = {"CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS"}


class GrpcLink:
    as_json = False

    def __init__(
        self, signal: Signal, collector: Collector, folder: Path, environ: Mapping[str, str]
    ) -> None:
        url, proxy = urlsplit(collector.endpoint), proxy_for(collector.endpoint, environ)
        self._target = url.netloc.rpartition("@")[2]
        if not url.port:
            self._target += ":443" if url.scheme == "https" else ":80"
        self._method = f"/opentelemetry.proto.collector.{_SERVICES[signal]}/Export"
        self._metadata = [(name.lower(), value) for name, value in collector.headers.items()]
        self._options = [("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0)]
        self._credentials = None
        if url.scheme == "https":
            authority, certificate, key = collector.tls.files(folder)
            pems = (path and path.read_bytes() for path in (authority, key, certificate))
            self._credentials = grpc.ssl_channel_credentials(*pems)
        self._channel: Any = None

    async def send(self, body: bytes) -> None:
        self._channel = self._channel or (
            grpc.secure_channel(self._target, self._credentials, self._options)
            if self._credentials
            else grpc.insecure_channel(self._target, self._options)
        )
        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # a cancelled call may end after the loop
                loop.call_soon_threadsafe(done.set)

        call = self._channel.unary_unary(self._method).future(body, REQUEST_SECONDS, self._metadata)
        call.add_done_callback(wake)
        await done.wait()
        if (code := call.code().name) != "OK":
            raise ExportError(f"gRPC status {code}", 0 if code in _RETRIED else None)

    async def close(self) -> None:
        if self._channel:
            await asyncio.to_thread(self._channel.close)
