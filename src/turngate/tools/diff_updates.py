"""Tells clients of a turn's diff. Each update repeats all earlier patches, so updates are paced."""

from turngate.protocol.turns import DiffUpdated
from turngate.threads.thread import Thread

_FIRST_CHARS = 1 << 20
_CHARS_A_PATCH = 4 << 10
_TIMES_A_PATCH = 4


class DiffUpdates:
    """Sends the diff after each patch, for as long as that is in proportion to the patches."""

    def __init__(self, thread: Thread, turn_id: str) -> None:
        self._thread = thread
        self._turn_id = turn_id
        self._allowance = _FIRST_CHARS
        self._unsent: str | None = None

    def patched(self, diff: str, patch_chars: int) -> None:
        """Take the turn's whole diff after a patch of this size."""
        self._allowance += _CHARS_A_PATCH + _TIMES_A_PATCH * patch_chars
        self._unsent = diff
        if len(diff) <= self._allowance:
            self._allowance -= len(diff)
            self.flush()

    def flush(self) -> None:
        """Send the diff if clients lack its latest state. The end of a turn calls this."""
        if self._unsent is not None:
            self._thread.notify(DiffUpdated(self._thread.id, self._turn_id, self._unsent))
            self._unsent = None
