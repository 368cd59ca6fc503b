"""Where records go: nowhere, to the exporters, or into a wait while those are rebuilt.

Records wait from the moment of a change, so none reaches the collector of another account.
"""

import asyncio
import contextlib
import importlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from turngate.auth.account import Account
from turngate.auth.credentials import Credentials
from turngate.config.errors import ConfigError
from turngate.config.loader import ConfigLoader
from turngate.config.resolved import Config
from turngate.runtime import Refresher, Supervisor
from turngate.telemetry.backlog import Backlog, Batch
from turngate.telemetry.records import (
    Attributes,
    Gauges,
    LogEvent,
    Measure,
    Record,
    request_span,
)
from turngate.telemetry.settings import Otel, OtelSection
from turngate.timing import Timing, Timings

if TYPE_CHECKING:
    from turngate.telemetry.exporters import Exporters

log = logging.getLogger(__name__)


class Telemetry:
    """Takes the server's events, measures and spans, and a span for each of the `timings`.

    `folder` is where the relative paths of certificates start.
    """

    def __init__(
        self,
        tasks: Supervisor,
        *,
        loader: ConfigLoader,
        credentials: Credentials,
        environ: Mapping[str, str],
        folder: Path,
        timings: Timings,
        client_name: Callable[[], str | None],
        gauges: Gauges,
    ) -> None:
        self.on_reload: list[Callable[[], None]] = []
        """These are called after each swap of the exporters, but not after the first load."""
        self.exporters: Exporters | None = None
        self.dropped = 0
        self.reloader = Refresher("telemetry reload", self._reload, tasks)
        self.reloader.invalidate()
        self._tasks = tasks
        self._loader = loader
        self._credentials = credentials
        self._environ = environ
        self._folder = folder
        self._timings = timings
        self._client_name = client_name
        self._gauges = gauges
        self._otel: Otel | None = None
        self._account: Account | None = None
        self._was_reloaded = False
        """Whether anything has changed since the start, so that a swap is news."""
        self._must_rebuild = False
        """Whether the account has changed since the exporters were made, even if back again."""
        self._other_account = False
        """Whether the exporters are another account's, so that records must be dropped."""
        self._backlog = Backlog(Measure("sum", "codex.process.start", 1, attributes={}))
        credentials.on_change.append(self._account_changed)
        timings.send_to(self._record_request)

    @property
    def on(self) -> bool:
        """Whether a record may go somewhere. Check it before working one out."""
        return self._backlog.is_holding or self.exporters is not None

    async def start(self) -> None:
        self.reloader.mark()
        await self._settle()

    async def close(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._flush()
        self.reloader.stop()
        self.exporters = None
        self._backlog.stop_holding()
        self._follow_requests()
        await self._tasks.stop()
        if self.dropped:
            log.warning("%d telemetry records were not delivered", self.dropped)

    def reload(self) -> None:
        """Take up a change of `[otel]`, if there is one."""
        if not self.reloader.closed:
            self._was_reloaded = True
            self._backlog.hold()
            self._follow_requests()
            self.reloader.mark()

    def tracing(self, config: Config) -> Otel | None:
        """The settings, if spans are exported. Before the first load has ended, `config` tells."""
        with contextlib.suppress(ConfigError):
            otel = self._otel or config.section(OtelSection).otel
            return otel if "traces" in otel.exporters else None
        return None

    def event(self, name: str, attributes: Attributes) -> None:
        if self.on:
            self.record(LogEvent(name, self._with_originator(attributes)))

    def count(self, name: str, value: int, attributes: Attributes) -> None:
        if self.on:
            self.record(Measure("sum", name, value, self._with_originator(attributes)))

    @contextlib.contextmanager
    def timed(self, name: str) -> Iterator[None]:
        """Add how long the block takes to a histogram, unless it raises."""
        began = time.monotonic()
        yield
        took = round((time.monotonic() - began) * 1000)
        self.record(Measure("histogram", name, took, self._with_originator({})))

    def record(self, record: Record) -> None:
        if not self._backlog.is_holding:
            self._deliver(record)
        elif not self._backlog.add(record) and self.exporters:
            self.dropped += 1

    def _with_originator(self, attributes: Attributes) -> Attributes:
        return {"originator": self._client_name() or "turngate", **attributes}

    def _deliver(self, record: Record) -> None:
        if self.exporters and self._other_account:
            self.dropped += record.signal in self.exporters.channels
        elif self.exporters:
            self.exporters.add(record)

    def _record_request(self, timing: Timing) -> None:
        self.record(request_span(timing))

    def _drop(self, records: int) -> None:
        self.dropped += records

    def _follow_requests(self) -> None:
        """Take the timings of requests only while their spans may go somewhere."""
        has_traces = self.exporters and "traces" in self.exporters.channels
        is_wanted = self._backlog.is_holding or has_traces
        self._timings.send_to(self._record_request if is_wanted else None)

    def _account_changed(self) -> None:
        orphans = self._backlog.disown()
        if self.exporters:
            self.dropped += orphans
        self._must_rebuild = True
        self.reload()

    async def _settle(self) -> None:
        with contextlib.suppress(Exception):  # the reloader's own task logs it
            await self.reloader.ensure()

    async def _reload(self) -> None:
        waiting = self._backlog.latest()
        try:
            account = await self._credentials.account()
            config = await self._loader.load()
            if self.reloader.dirty or not self._backlog.claim(waiting):
                return  # the settings or the account changed meanwhile: go round again
            self._other_account = account != self._account
            await self._swap(config, account)
        except Exception:
            self._other_account |= self._must_rebuild and not self._backlog.has_claim
            self._release(waiting)
            raise
        self._release(waiting)

    def _release(self, waiting: Batch) -> None:
        for record in self._backlog.release(waiting):
            self._deliver(record)
        if self.reloader.dirty:
            self._backlog.hold()
        self._follow_requests()

    async def _swap(self, config: Config, account: Account | None) -> None:
        otel = config.section(OtelSection).otel
        old = self.exporters
        if (otel, account) == (self._otel, self._account) and not self._must_rebuild:
            return
        self._must_rebuild = False
        new = None
        if otel.exporters:
            new = await asyncio.to_thread(self._build, otel, account)
            new.start(self._tasks, self._gauges)
        self.exporters = new
        self._otel = otel
        self._account = account
        self._other_account = False
        if old:
            self._tasks.spawn("old exporters", old.close())
        if self._was_reloaded:
            log.info("codex.app_server.otel_reloaded")
            for listener in self.on_reload:
                listener()

    def _build(self, otel: Otel, account: Account | None) -> "Exporters":
        # First, as a turn may import it meanwhile: entered at two places, the API can deadlock.
        importlib.import_module("turngate.telemetry.w3c")
        from turngate.telemetry.exporters import Exporters

        return Exporters(
            otel, account, folder=self._folder, environ=self._environ, on_drop=self._drop
        )

    async def _flush(self) -> None:
        if self._backlog.has_claim:
            await self._settle()
        await self.reloader.close()
        if self.exporters:
            await self.exporters.close()
        await self._tasks.join()
