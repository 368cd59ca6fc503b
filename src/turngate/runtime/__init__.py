"""Queues, gates and task ownership, on the standard library alone."""

from turngate.runtime.gate import Gate
from turngate.runtime.scheduler import DeadlockError, Job, Scheduler, Scope, exclusive, shared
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
