"""A host's work at fixed times. Of the servers that share a store, one takes each time."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from turngate.runtime import Periodic, Supervisor
from turngate.store import schedules
from turngate.store.sql import Database

_LONGEST_SLEEP_SECONDS = 300
"""The loop's clock stands still while a machine sleeps, and ignores a change of the time."""
_RETRY_SECONDS = 5


def _now() -> datetime:
    return datetime.now(UTC)


class Cron:
    """Runs a function for the latest time of its schedule, unless some server has done so."""

    def __init__(
        self, work: Callable[..., Awaitable[object]], expression: str, timezone: str
    ) -> None:
        self.name = f"{work.__name__} at {' '.join(expression.split())} {timezone}"
        self._work = work
        self._takes_time = bool(inspect.signature(work).parameters)
        self._expression = expression
        self._zone = UTC if timezone == "UTC" else ZoneInfo(timezone)
        self._began = _now()
        self._settled: datetime | None = None
        """The latest time that is known to be taken. None while the store has not answered."""
        try:
            self._next_time(self._began)
        except (CronSimError, StopIteration) as error:
            problem = str(error) or "it never fires"
            raise ValueError(f"{expression!r} is no usable cron expression: {problem}") from None

    def start(self, database: Database, *, workers: Supervisor, background: Supervisor) -> Periodic:
        """Keep to the schedule. A run is background work, so that shutdown waits for it."""

        async def tick() -> None:
            due = self._next_time(_now().replace(microsecond=1), reverse=True)
            if self._settled != due:
                self._settled = None
                job = background.spawn(self.name, self._run_if_free(database, due))
                if failure := await asyncio.shield(job):
                    raise failure

        self._began = _now()
        return Periodic(self.name, tick, self._seconds_to_sleep, owner=workers)

    async def _run_if_free(self, database: Database, due: datetime) -> Exception | None:
        """Gives any failure to the worker, which logs it and shows it in the status."""
        try:
            is_ours = await schedules.take(database, self.name, due, since=self._began)
            self._settled = due
            if is_ours:
                await (self._work(due.astimezone(self._zone)) if self._takes_time else self._work())
        except Exception as error:
            return error
        return None

    def _seconds_to_sleep(self) -> float:
        if not self._settled:
            return _RETRY_SECONDS
        left = (self._next_time(self._settled) - _now()).total_seconds()
        return min(max(left, 0.01), _LONGEST_SLEEP_SECONDS)

    def _next_time(self, start: datetime, *, reverse: bool = False) -> datetime:
        """The first time on either side of `start`. In an hour that repeats, cronsim goes by the
        clock on the wall, and may first name one on the wrong side."""
        times = CronSim(self._expression, start.astimezone(self._zone), reverse=reverse)
        in_utc = (each.astimezone(UTC) for each in times)
        return next(each for each in in_utc if (each < start if reverse else each > start))
