"""The whole status. All of it is read in one step of the loop, except what the store knows."""

import asyncio
import os
from collections.abc import Awaitable
from typing import TypeVar

from turngate.protocol.errors import RpcError
from turngate.protocol.status import Status
from turngate.services import Services
from turngate.status import bounds, costs, stored, threads, work
from turngate.status.findings import findings
from turngate.status.view import StatusView
from turngate.status.watching import watching
from turngate.status.workers import workers
from turngate.version import RELEASE

T = TypeVar("T")
STORE_SECONDS = 1.0


async def snapshot(services: Services) -> Status:
    view = StatusView(services)
    journal = services.scheduler.journal
    waits = work.waits(view)
    status = Status(
        release=RELEASE,
        pid=os.getpid(),
        started_ms=view.clock_ms(journal.began),
        now_ms=view.clock_ms(view.now),
        findings=[],
        shutdown=work.shutdown(view),
        connections=work.connections(view),
        queues=work.queues(view),
        unqueued=work.unqueued(view),
        recent=work.recent(view),
        recent_since_ms=view.clock_ms(journal.complete_since()),
        workers=workers(view),
        watching=watching(view),
        threads=threads.loaded(view),
        turns=threads.turns(view),
        failed_turns=threads.failed_turns(view),
        tasks=work.tasks(view),
        costs=None,
        waiting_in_store=[],
        imports=[],
        cluster=None,
        omitted={},
        unavailable=[],
    )
    unreadable = await _add_stored(view, status)
    status.findings = findings(view, status, waits=waits, unreadable=unreadable)
    bounds.cut(view, status)
    status.omitted = dict(view.omitted)
    return status


async def _add_stored(view: StatusView, status: Status) -> dict[str, str]:
    """Fills in what the store knows. Gives the fields that could not be read, each with why."""
    deadline = asyncio.get_running_loop().time() + STORE_SECONDS
    unreadable = {}

    async def if_in_time(field: str, reading: Awaitable[T]) -> T | None:
        try:
            async with asyncio.timeout_at(deadline):
                return await reading
        except (TimeoutError, RpcError) as error:
            unreadable[field] = why_unreadable(error)
            return None

    # One deadline for all, so the slowest comes last.
    status.cluster = await if_in_time("cluster", stored.cluster(view))
    status.waiting_in_store = await if_in_time("waitingInStore", stored.waiting_threads(view)) or []
    status.imports = await if_in_time("imports", stored.imports(view)) or []
    status.costs = await if_in_time("costs", costs.costs(view))
    status.unavailable = list(unreadable)
    status.turns.waiting += len(status.waiting_in_store)
    return unreadable


def why_unreadable(error: TimeoutError | RpcError) -> str:
    """Only the kind of an error, since its message may quote what is stored."""
    if isinstance(error, RpcError):
        return f"the store failed ({error.reason}); run `turngate doctor`"
    return "the store did not answer in time"
