"""The whole status. All of it is read in one step of the loop, except what the store knows."""

import asyncio
import os
from collections.abc import Awaitable
from typing import TypeVar

from turngate.protocol.errors import RpcError
from turngate.protocol.status import Status
from turngate.services import Services
from turngate.status import bounds, costs, parts, stored, work
from turngate.status.findings import findings
from turngate.status.view import StatusView
from turngate.status.workers import workers
from turngate.version import RELEASE

T = TypeVar("T")
STORE_SECONDS = 1.0


async def snapshot(services: Services) -> Status:
    view = StatusView(services)
    journal = services.scheduler.journal
    waits = work.waits(view)
    unreadable = {}

    async def if_in_time(field: str, reading: Awaitable[T]) -> T | None:
        try:
            async with asyncio.timeout(STORE_SECONDS):
                return await reading
        except (TimeoutError, RpcError) as error:
            unreadable[field] = why_unreadable(error)
            return None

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
        watching=parts.watching(view),
        threads=parts.threads(view),
        turns=parts.turns(view),
        failed_turns=parts.failed_turns(view),
        tasks=work.tasks(view),
        costs=await if_in_time("costs", costs.costs(view)),
        imports=await if_in_time("imports", stored.imports(view)) or [],
        cluster=await if_in_time("cluster", stored.cluster(view)),
        omitted={},
        unavailable=list(unreadable),
    )
    status.findings = findings(view, status, waits=waits, unreadable=unreadable)
    bounds.cut(view, status)
    status.omitted = dict(view.omitted)
    return status


def why_unreadable(error: TimeoutError | RpcError) -> str:
    """Only the kind of an error, since its message may quote what is stored."""
    if isinstance(error, RpcError):
        return f"the store failed ({error.reason}); run `turngate doctor`"
    return "the store did not answer in time"
