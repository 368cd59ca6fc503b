"""A piece of work for the scheduler, and the scope that says which queue it waits in."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextvars import ContextVar
from time import monotonic
from typing import Literal, NamedTuple

from turngate.runtime.gate import Gate
from turngate.runtime.supervisor import Supervisor

Key = tuple[Hashable, ...]
Outcome = Literal["answered", "failed", "refused", "dropped", "unheard", "ended"]
"""`unheard`: it ran, but its client had left. `ended`: nobody gave the job another outcome."""


class Scope(NamedTuple):
    """Which queue a job waits in, and whether it may run beside others there."""

    key: Key
    shared: bool
    per_connection: bool = False


def exclusive(*key: Hashable, per_connection: bool = False) -> Scope:
    """A scope that runs alone on this key, in order of arrival.

    With `per_connection`, each connection has a key of its own.
    """
    return Scope(key, False, per_connection)


def shared(*key: Hashable) -> Scope:
    """A scope that runs beside other shared jobs, but never overtakes a waiting exclusive one."""
    return Scope(key, True)


class Job:
    """Work that waits for its turn in a scope's queue, and then for its gate to admit it.

    `owner` runs it as a task. `work` is a callable, since a coroutine would warn if it were
    dropped. If `waits` is False, it is short and never suspends: it needs a task only to queue.
    """

    __slots__ = (
        *("gate", "holding", "name", "on_end", "owner", "scope", "task", "waiter", "waits", "work"),
        *("outcome", "origin", "queued_at", "reason", "released_at", "started_at"),
    )

    def __init__(
        self,
        name: str,
        scope: Scope | None,
        work: Callable[[], Awaitable[object]],
        owner: Supervisor,
        gate: Gate | None,
        on_end: Callable[[], object],
        origin: str = "server",
        waits: bool = True,
    ) -> None:
        self.name = name
        self.scope = scope
        self.work = work
        self.waits = waits
        self.owner = owner
        self.gate = gate
        self.on_end = on_end
        """Called exactly once, whether the job was dropped, cancelled or ran to its end."""
        self.origin = origin
        """Who asked for it, as the journal shows. With an empty one it stays out of the journal."""
        self.task: asyncio.Task[None] | None = None
        self.holding = False
        self.waiter = running_job.get(None)
        self.outcome: Outcome = "ended"
        self.reason: str | None = None
        """Why it failed. Whoever submits the job sets this and `outcome`, for the journal."""
        self.queued_at = self.started_at = monotonic()
        self.released_at = 0.0


running_job: ContextVar[Job] = ContextVar("running_job")
