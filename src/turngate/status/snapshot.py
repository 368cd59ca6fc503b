"""The whole status. All of it is read in one step of the loop, except what the store knows."""

import asyncio
import os
from collections.abc import Awaitable
from typing import TypeVar

from turngate.protocol.errors import RpcError
from turngate.protocol.status import Status
from turngate.services import Services
from turngate.status import parts, stored, work
from turngate.status.findings import findings
from turngate.status.view import StatusView
from turngate.status.workers import workers
from turngate.version import RELEASE

T = TypeVar("T")
STORE_SECONDS = 1.0


async def snapshot(services: Services) -> Status:
    view = StatusView(services)
    unavailable = []

    async def if_in_time(field: str, reading: Awaitable[T]) -> T | None:
        try:
            async with asyncio.timeout(STORE_SECONDS):
                return await reading
        except (TimeoutError, RpcError):
            unavailable.append(field)
            return None

    status = Status(
        release=RELEASE,
        pid=os.getpid(),
        now_ms=view.clock_ms(view.now),
        findings=[],
        shutdown=work.shutdown(view),
        connections=work.connections(view),
        queues=work.queues(view),
        unqueued=work.unqueued(view),
        recent=work.recent(view),
        workers=workers(view),
        watching=parts.watching(view),
        threads=parts.threads(view),
        failed_turns=parts.failed_turns(view),
        tasks=work.tasks(view),
        costs=await if_in_time("costs", stored.costs(view)),
        imports=await if_in_time("imports", stored.imports(view)) or [],
        cluster=await if_in_time("cluster", stored.cluster(view)),
        omitted=dict(view.omitted),
        unavailable=unavailable,
    )
    status.findings = findings(status)
    return status
