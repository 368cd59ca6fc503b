"""Stands between an SDK provider and its exporter, to count what is lost and to bound the end.

The SDK does neither: it reports no lost records to us, and its `shutdown` blocks for up to 30 s.
"""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any

from opentelemetry.sdk.metrics import Counter, Histogram
from opentelemetry.sdk.metrics.export import AggregationTemporality, MetricExporter

from turngate.runtime import Supervisor
from turngate.telemetry import failures
from turngate.telemetry.settings import Signal

log = logging.getLogger(__name__)
QUEUED_RECORDS = 8192
REQUEST_SECONDS = 10
_TEXT_BYTES = 3 << 20  # a collector takes 4 MiB over gRPC


class Channel(MetricExporter):
    """The exporter that the SDK sees for one signal. A metric exporter can serve for all three."""

    def __init__(self, signal: Signal, exporter: Any, on_drop: Callable[[int], None]) -> None:
        # Deltas, so that no series is remembered: some are named after a single turn.
        super().__init__(dict.fromkeys((Counter, Histogram), AggregationTemporality.DELTA))
        self.last_error: str | None = None
        self.closing = asyncio.Event()
        self._flushed = asyncio.Event()
        self._signal = signal
        self._exporter = exporter
        self._on_drop = on_drop
        self._admitted = 0
        self._exported = 0
        self._settled = 0
        self._ended = False
        self._shut = threading.Lock()

    def start(self, owner: Supervisor, shut_down: Callable[[], object]) -> asyncio.Task[None]:
        """Starts a task that calls the provider's `shut_down` at the end. Cancel it to give up."""

        def flush() -> None:
            shut_down()
            self._on_loop(self._flushed.set)

        async def run() -> None:
            await self.closing.wait()
            flusher.start()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._flushed.wait(), REQUEST_SECONDS)

        def end(_: object) -> None:
            self._ended = True
            self._on_drop(self._admitted - self._settled)
            if not flusher.ident:
                flusher.start()
            if not self._flushed.is_set():
                threading.Thread(target=self.shutdown, name="OtelAbort", daemon=True).start()

        self._loop = asyncio.get_running_loop()
        # Not the loop's pool, which exit would wait for.
        flusher = threading.Thread(target=flush, name="OtelFlush", daemon=True)
        task = owner.spawn(self._signal, run())
        task.add_done_callback(end)
        return task

    def admit(self) -> bool:
        if self._admitted - self._settled >= QUEUED_RECORDS:
            self._on_drop(1)
            return False
        self._admitted += 1
        return True

    def export(self, metrics_data: Any, timeout_millis: float = 0, **_: Any) -> Any:
        """Sends a batch. It runs on the SDK's thread, which makes no use of a result."""
        aggregated = self._signal == "metrics"
        for part in [metrics_data] if aggregated else _parts(metrics_data):
            records = self._admitted - self._exported if aggregated else len(part)
            self._exported += records
            sent = False
            with failures.collected() as reasons, contextlib.suppress(Exception):
                sent = not self._ended and self._exporter.export(part).name == "SUCCESS"
            self._on_loop(self._settle, records, None if sent else reasons[-1])

    def force_flush(self, timeout_millis: float = 0) -> bool:
        return True

    def shutdown(self, timeout_millis: float = 0, **_: Any) -> None:
        if self._shut.acquire(blocking=False):
            self._exporter.shutdown()

    def _on_loop(self, callback: Callable[..., None], *args: object) -> None:
        with contextlib.suppress(RuntimeError):  # an abandoned request may outlast the loop
            self._loop.call_soon_threadsafe(callback, *args)

    def _settle(self, records: int, problem: str | None) -> None:
        if self._ended:
            return
        self._settled += records
        self._on_drop(records if problem else 0)
        if problem and problem != self.last_error:
            log.warning("%s are dropped until their collector works: %s", self._signal, problem)
        self.last_error = problem


def _parts(batch: list[Any]) -> Iterator[list[Any]]:
    """Splits a batch into parts that a collector takes. The SDK bounds only their count."""
    values = (v for each in batch for v in getattr(each, "log_record", each).attributes.values())
    if len(batch) > 1 and sum(len(str(value).encode()) for value in values) > _TEXT_BYTES:
        yield from _parts(batch[: len(batch) // 2])
        yield from _parts(batch[len(batch) // 2 :])
    else:
        yield batch
