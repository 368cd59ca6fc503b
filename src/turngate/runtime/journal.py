"""What became of the latest jobs. It keeps names and times, never a job's input or result."""

from collections import deque
from collections.abc import Hashable
from time import monotonic
from typing import NamedTuple

from turngate.runtime.job import Job, Outcome

KEPT = 200
NAME_CHARACTERS = 100


class JournalEntry(NamedTuple):
    """One ended job.

    Times are of `time.monotonic`. A job that never started has 0 for the middle two.
    """

    name: str
    origin: str
    queue: str | None
    shared: bool
    outcome: Outcome
    reason: str | None
    queued: float
    started: float
    released: float
    ended: float


class Journal:
    """The latest jobs that have ended, and requests that never became one, for the status."""

    def __init__(self) -> None:
        # Plain tuples, which are much cheaper to make than a `JournalEntry`.
        self._usual = deque[tuple[object, ...]](maxlen=KEPT)
        self._unusual = deque[tuple[object, ...]](maxlen=KEPT)
        """Kept apart, so that a flood of good requests does not push out the one that was lost."""

    def add(self, job: Job) -> None:
        if not job.origin:
            return
        queue = None
        shared = False
        if job.scope:
            queue = queue_name(job.scope.key)
            shared = job.scope.shared
        (self._usual if job.outcome in ("answered", "ended") else self._unusual).append(
            (
                job.name,
                job.origin,
                queue,
                shared,
                job.outcome,
                job.reason,
                job.queued_at,
                job.started_at,
                job.released_at,
                monotonic(),
            )
        )

    def never_queued(
        self, name: str, origin: str, outcome: Outcome, *, reason: str | None = None
    ) -> None:
        now = monotonic()
        name = name[:NAME_CHARACTERS]
        self._unusual.append((name, origin, None, False, outcome, reason, now, 0, 0, now))

    def entries(self) -> list[JournalEntry]:
        """All that are kept, in the order in which they ended."""
        return sorted(
            map(JournalEntry._make, [*self._usual, *self._unusual]), key=lambda each: each.ended
        )


def queue_name(key: tuple[Hashable, ...]) -> str:
    """A key as text. It is cut short, since a client can make a key as long as a message."""
    return " ".join([str(part)[:NAME_CHARACTERS] for part in key])
