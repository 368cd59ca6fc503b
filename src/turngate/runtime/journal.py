"""What became of the latest jobs. It keeps names and times, never a job's input or result."""

from collections import deque
from collections.abc import Hashable
from time import monotonic
from typing import NamedTuple

from turngate.runtime.job import Job, Outcome

KEPT = 200
NAME_CHARACTERS = 100
_QUEUE_CHARACTERS = 120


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
        self.began = monotonic()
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

    def complete_since(self) -> float:
        """The time from which on no entry has been pushed out."""
        full = (kept for kept in (self._usual, self._unusual) if len(kept) == KEPT)
        return max((JournalEntry._make(kept[0]).ended for kept in full), default=self.began)

    def entries(self) -> list[JournalEntry]:
        """All that are kept, in the order in which they ended."""
        return sorted(
            map(JournalEntry._make, [*self._usual, *self._unusual]), key=lambda each: each.ended
        )


def queue_name(key: tuple[Hashable, ...]) -> str:
    """A key as text. A long one keeps both its ends, and a mark that tells it from its like."""
    name = " ".join([str(part) for part in key])
    if len(name) <= _QUEUE_CHARACTERS:
        return name
    return f"{name[:50]}…{name[-40:]} ~{hash(key) & 0xFFFFFF:06x}"
