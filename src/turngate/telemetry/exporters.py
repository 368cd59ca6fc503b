"""The exporters of one account and one `[otel]` table. Each signal has its own queue and task."""

import asyncio
import contextlib
import logging
import random
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from turngate.auth.credentials import Account
from turngate.runtime import Supervisor
from turngate.telemetry.otlp import Encoder
from turngate.telemetry.records import Record
from turngate.telemetry.settings import Exporter, Otel, Signal

log = logging.getLogger(__name__)
QUEUED_RECORDS, BATCH_RECORDS, BATCH_SECONDS = 8192, 512, 1.0
REQUEST_SECONDS, ATTEMPTS, LONGEST_RETRY_AFTER = 10, 4, 60
_BODY_BYTES = 3 << 20  # a collector takes 4 MiB over gRPC


class ExportError(Exception):
    """The message never holds the collector's address, headers or words."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """None if the same request would fail again."""


class Link(Protocol):
    """Made off the loop. It opens nothing before the first `send`."""

    as_json: bool

    async def send(self, body: bytes) -> None: ...

    async def close(self) -> None: ...


class Channel:
    def __init__(
        self, signal: Signal, link: Link, encoder: Encoder, on_drop: Callable[[int], None]
    ) -> None:
        self.last_error: str | None = None
        self._signal, self._link, self._encoder, self._on_drop = signal, link, encoder, on_drop
        self._queue: list[Record] = []
        self._stirred, self._due, self._closing = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def add(self, record: Record) -> None:
        if len(self._queue) >= QUEUED_RECORDS:
            self._on_drop(1)
            return
        self._queue.append(record)
        self._stirred.set()
        if len(self._queue) >= BATCH_RECORDS:
            self._due.set()

    def finish(self) -> None:
        """Have `run` send what is queued without waiting, and end."""
        for event in (self._closing, self._due, self._stirred):
            event.set()

    async def run(self) -> None:
        try:
            while self._queue or not self._closing.is_set():
                await self._stirred.wait()
                await _wait(self._due, BATCH_SECONDS)
                while batch := self._queue[:BATCH_RECORDS]:
                    await self._export(batch)
                    del self._queue[: len(batch)]
                self._stirred.clear()
                self._due.clear()
        finally:
            self._on_drop(len(self._queue))
            await self._link.close()

    async def _export(self, batch: list[Record]) -> None:
        try:
            encode, as_json = self._encoder.encode, self._link.as_json
            body = await asyncio.to_thread(encode, self._signal, batch, as_json)
            if len(body) > _BODY_BYTES and (half := len(batch) // 2):
                await self._export(batch[:half])
                await self._export(batch[half:])
                return
            await self._send(body)
            self.last_error = None
        except Exception as error:
            self._on_drop(len(batch))
            problem = str(error) if isinstance(error, ExportError) else type(error).__name__
            if problem != self.last_error:
                log.warning("%s are dropped until their collector works: %s", self._signal, problem)
            self.last_error = problem

    async def _send(self, body: bytes) -> None:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                return await self._link.send(body)
            except ExportError as error:
                asked, last = error.retry_after, attempt == ATTEMPTS or self._closing.is_set()
                if last or asked is None or asked > LONGEST_RETRY_AFTER:
                    raise
            await _wait(self._closing, max(asked, 2**attempt * random.uniform(0.25, 0.5)))
        return None


class Exporters:
    def __init__(
        self,
        otel: Otel,
        account: Account | None,
        folder: Path,
        environ: Mapping[str, str],
        on_drop: Callable[[int], None],
    ) -> None:
        """Blocks, to read certificates. `folder` is where their relative paths start."""
        encoder = Encoder(otel, account, environ.get("TERM") or "unknown")
        self.channels = {
            signal: Channel(signal, _link(signal, exporter, folder, environ), encoder, on_drop)
            for signal, exporter in otel.exporters.items()
        }
        self._running: list[asyncio.Task[None]] = []

    def start(self, owner: Supervisor) -> None:
        self._running = [owner.spawn(name, each.run()) for name, each in self.channels.items()]

    def add(self, record: Record) -> None:
        if channel := self.channels.get(record.signal):
            channel.add(record)

    async def close(self) -> None:
        for channel in self.channels.values():
            channel.finish()
        await asyncio.wait(self._running, timeout=REQUEST_SECONDS)
        for task in self._running:
            task.cancel()


def _link(signal: Signal, exporter: Exporter, folder: Path, environ: Mapping[str, str]) -> Link:
    if exporter.otlp_http:
        from turngate.telemetry.over_http import HttpLink

        return HttpLink(exporter.otlp_http, folder, environ)
    assert exporter.otlp_grpc
    try:
        from turngate.telemetry.over_grpc import GrpcLink
    except ImportError:
        raise ExportError(
            "`otlp-grpc` needs an extra: pip install 'turngate[grpc]', or use `otlp-http`"
        ) from None
    return GrpcLink(signal, exporter.otlp_grpc, folder, environ)


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
