"""Failed turns, for whoever runs the server: one log record each, and the latest for the status."""

import logging
from collections import deque
from typing import NamedTuple

from turngate.protocol.wire import now_ms
from turngate.secrets import scrub
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.clipped import clip

log = logging.getLogger(__name__)
_KEPT = 1000
_LOGGED_CHARS = 1000


class FailedTurn(NamedTuple):
    """A failure without its message, which may quote a prompt."""

    thread_id: str
    turn_id: str
    kind: str
    at_ms: int


class FailedTurns:
    """Logs each turn that fails, and remembers the latest."""

    def __init__(self) -> None:
        self.latest: deque[FailedTurn] = deque(maxlen=_KEPT)

    def add(self, thread_id: str, turn: ActiveTurn) -> None:
        error = turn.record.error
        assert error
        info = error.codex_error_info
        kind = info if isinstance(info, str) else next(iter(info), "other")
        self.latest.append(FailedTurn(thread_id, turn.id, kind, now_ms()))
        log.log(
            logging.ERROR if turn.bug else logging.WARNING,
            "turn %s of thread %s failed (%s): %s",
            turn.id,
            thread_id,
            kind,
            " ".join(scrub(clip(error.message, _LOGGED_CHARS)).split()),
            exc_info=turn.bug,
            extra={"thread_id": thread_id, "turn_id": turn.id, "error_kind": kind},
        )
