"""Queues, gates, task ownership and the heap, on the standard library alone."""

from turngate.runtime.gate import Gate
from turngate.runtime.job import Job, Scope, exclusive, shared
from turngate.runtime.scheduler import DeadlockError, Scheduler
from turngate.runtime.supervisor import Supervisor
from turngate.runtime.workers import Periodic, Refresher

__all__ = [
    "DeadlockError",
    "Gate",
    "Job",
    "Periodic",
    "Refresher",
    "Scheduler",
    "Scope",
    "Supervisor",
    "exclusive",
    "shared",
]
