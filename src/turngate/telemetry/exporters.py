"""The exporters of one account and one `[otel]` table. Slow to import, so do it off the loop."""

import asyncio
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from opentelemetry.sdk.resources import Resource

from turngate.auth.account import Account
from turngate.runtime import Supervisor
from turngate.telemetry import w3c
from turngate.telemetry.channel import Channel
from turngate.telemetry.records import Gauges, Record, Span
from turngate.telemetry.settings import Exporter, Otel, Signal
from turngate.telemetry.signals import Logs, Metrics, SignalOrigin, Traces
from turngate.version import PROTOCOL_VERSION

_PROVIDERS: Any = {"logs": Logs, "traces": Traces, "metrics": Metrics}


class Exporters:
    """A channel and an SDK provider for each signal that is switched on.

    Making one blocks, to read certificates, but starts no thread: an unused one needs no closing.
    """

    def __init__(
        self,
        otel: Otel,
        account: Account | None,
        *,
        folder: Path,
        environ: Mapping[str, str],
        on_drop: Callable[[int], None],
    ) -> None:
        self._origin = _origin(otel, account, environ.get("TERM") or "unknown")
        self.channels = {
            signal: Channel(
                signal, _exporter(signal, choice, folder=folder, environ=environ), on_drop
            )
            for signal, choice in otel.exporters.items()
        }
        self._adders: dict[Signal, Callable[[Record], None]] = {}
        self._running: list[asyncio.Task[None]] = []

    def start(self, owner: Supervisor, gauges: Gauges) -> None:
        for signal, channel in self.channels.items():
            made = _PROVIDERS[signal](self._origin, channel)
            if isinstance(made, Metrics):
                made.watch(gauges)
            self._adders[signal] = made.add
            self._running.append(channel.start(owner, made.provider.shutdown))

    def add(self, record: Record) -> None:
        if isinstance(record, Span) and not w3c.resolve(record.context).trace_flags.sampled:
            return
        channel = self.channels.get(record.signal)
        if channel and channel.admit():
            self._adders[record.signal](record)

    async def close(self) -> None:
        for channel in self.channels.values():
            channel.closing.set()
        await asyncio.wait(self._running)


def _origin(otel: Otel, account: Account | None, terminal: str) -> SignalOrigin:
    resource = {
        "service.name": "codex-app-server",
        "service.version": PROTOCOL_VERSION,
        "env": otel.environment,
        "host.name": os.uname().nodename,
    }
    of_metrics = {"app.version": PROTOCOL_VERSION}
    of_events = {"app.version": PROTOCOL_VERSION, "terminal.type": terminal}
    if account:
        of_metrics["auth_mode"] = account.mode
        of_events["auth_mode"] = account.mode
        identity = {"user.account_id": account.account_id, "user.email": account.email}
        of_events |= {key: value for key, value in identity.items() if value}
    return SignalOrigin(otel, Resource(resource), of_events=of_events, of_metrics=of_metrics)


def _exporter(signal: Signal, choice: Exporter, *, folder: Path, environ: Mapping[str, str]) -> Any:
    if choice.otlp_http:
        from turngate.telemetry.over_http import exporter

        return exporter(signal, choice.otlp_http, folder=folder, environ=environ)
    assert choice.otlp_grpc
    try:
        from turngate.telemetry.over_grpc import exporter
    except ImportError:
        raise ValueError(
            "`otlp-grpc` needs an extra: pip install '.[grpc]' in a clone, or use `otlp-http`"
        ) from None
    return exporter(signal, choice.otlp_grpc, folder=folder, environ=environ)
