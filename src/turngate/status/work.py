"""Connections, queues, requests and tasks."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

from turngate.protocol.status import (
    ConnectionState,
    Queue,
    ShutdownState,
    TaskState,
    Work,
    WorkState,
)
from turngate.runtime import Job, Supervisor
from turngate.runtime.job import Key
from turngate.runtime.journal import JournalEntry, queue_name
from turngate.status.view import StatusView, ms, short

_LISTED = 50
_QUEUES = 30
_OF_A_QUEUE = 5
_TASKS_OF_A_PART = 20
_STAGES = (
    "letting turns finish",
    "draining connections",
    "waiting for background work",
    "closing threads",
    "flushing",
)


def connections(view: StatusView) -> list[ConnectionState]:
    """The connections: first those whose client has left, then the busiest."""
    ranked = sorted(
        chain(view.services.hub.draining, view.services.hub.connections),
        key=lambda each: (not each.closed, -each.pending_requests, -each.outbox.backlog, each.id),
    )
    return [
        ConnectionState(
            name=each.label,
            gate="closed" if each.gate.closed else "open",
            connected=not each.closed,
            running=each.gate.running,
            pending=each.pending_requests - each.reserved_requests,
            backlog_bytes=each.outbox.backlog,
        )
        for each in ranked
    ]


def queues(view: StatusView) -> list[Queue]:
    """The queues in use, the one with the longest wait first."""
    scheduler = view.services.scheduler
    holders = defaultdict[Key, list[Job]](list)
    for job in scheduler.running.values():
        if job.holding and job.scope:
            holders[job.scope.key].append(job)

    def waits_since(key: Key) -> float:
        return waiting[0].queued_at if (waiting := scheduler.waiting(key)) else view.now

    def listed(jobs: Sequence[Job]) -> list[Work]:
        return [_live(view, job) for job in view.first("queues.work", _OF_A_QUEUE, jobs)]

    found = []
    for key in view.first("queues", _QUEUES, sorted(scheduler.keys, key=waits_since)):
        running = holders[key]
        waiting = scheduler.waiting(key)
        found.append(
            Queue(
                name=short(queue_name(key)),
                running_count=len(running),
                waiting_count=len(waiting),
                running=listed(running),
                waiting=listed(waiting),
            )
        )
    return found


def waits(view: StatusView) -> list[float]:
    """How long the first in line has waited on each queue that has a line, longest first."""
    scheduler = view.services.scheduler
    lines = (scheduler.waiting(key) for key in scheduler.keys)
    return sorted((ms(view.now - line[0].queued_at) for line in lines if line), reverse=True)


def unqueued(view: StatusView) -> list[Work]:
    """What runs with no place in a queue, oldest first."""
    running = view.services.scheduler.running.values()
    jobs = [job for job in running if job.origin and not (job.holding and job.scope)]
    return [_live(view, job) for job in view.first("unqueued", _LISTED, jobs)]


def recent(view: StatusView) -> list[Work]:
    return [
        _work(view, entry, entry.outcome) for entry in view.services.scheduler.journal.entries()
    ]


def tasks(view: StatusView) -> list[TaskState]:
    """A few tasks of each part of the server, so that a thousand turns hide no worker."""
    parts = defaultdict[str, list[tuple[Supervisor, asyncio.Task[Any]]]](list)
    for owner, task in view.services.tasks.walk():
        if owner is not view.services.status_tasks:
            parts["/".join(owner.name.split("/", 2)[:2])].append((owner, task))
    chosen = chain(*(view.first("tasks", _TASKS_OF_A_PART, part) for part in parts.values()))
    found = [TaskState(short(owner.name), _name(owner, t), _awaits(t)) for owner, t in chosen]
    return sorted(found, key=lambda task: (task.owner, task.name))


def shutdown(view: StatusView) -> ShutdownState | None:
    services = view.services
    if not (stage := services.phase.stage):
        return None
    if stage == 1:
        names = [f"the turn of thread {each.id}" for each in services.loaded_threads() if each.turn]
    elif stage == 2:
        admitted = (job for job in services.scheduler.running.values() if job.gate and job.holding)
        names = [f"{job.name} from {job.origin}" for job in admitted]
    elif stage == 3:
        names = [task.get_name() for _, task in services.background.walk()]
    else:
        last = (f"{services.tasks.name}/closing", f"{services.tasks.name}/flushing")
        names = [task.get_name() for owner, task in services.tasks.walk() if owner.name in last]
    waits_for = list(map(short, view.first("shutdown.waitsFor", _OF_A_QUEUE, names)))
    return ShutdownState(
        stage,
        doing=_STAGES[stage - 1],
        for_ms=ms(view.now - services.phase.since),
        waits_for=waits_for,
    )


def _live(view: StatusView, job: Job) -> Work:
    queue, shared = (queue_name(job.scope.key), job.scope.shared) if job.scope else (None, False)
    entry = JournalEntry(
        name=job.name,
        origin=job.origin,
        queue=queue,
        shared=shared,
        outcome=job.outcome,
        reason=None,
        queued=job.queued_at,
        started=job.started_at if job.task else 0,
        released=job.released_at,
        ended=view.now,
    )
    return _work(view, entry, "running" if job.task else "waiting")


def _work(view: StatusView, entry: JournalEntry, state: WorkState) -> Work:
    started = entry.started or entry.ended
    return Work(
        id=f"{round(entry.queued * 1e9):x}",
        name=short(entry.name),
        origin=entry.origin,
        queue=entry.queue and short(entry.queue),
        shared=entry.shared,
        state=state,
        reason=entry.reason and short(entry.reason),
        queued_at_ms=view.clock_ms(entry.queued),
        waited_ms=ms(started - entry.queued),
        held_ms=ms((entry.released or entry.ended) - started),
        ran_ms=ms(entry.ended - started),
    )


def _name(owner: Supervisor, task: asyncio.Task[Any]) -> str:
    if owner.name.endswith("/processes"):  # a client may give a whole command as the program
        return short(os.path.basename(task.get_name().partition(" ")[0]))
    return short(task.get_name())


def _awaits(task: asyncio.Task[Any]) -> str | None:
    """Where a task waits: its innermost line outside asyncio itself."""
    place = None
    awaited: object = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None):
        module = frame.f_globals.get("__name__", "?")
        if not place or module.partition(".")[0] not in ("asyncio", "contextlib"):
            place = f"{module}:{frame.f_lineno} in {frame.f_code.co_name}"
        awaited = getattr(awaited, "cr_await", None)
    return place
