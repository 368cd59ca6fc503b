"""`turngate/run/*`: a queued turn with limits, which is known by its caller's key."""

from typing import Annotated

import msgspec

from turngate.protocol.costs import Cost
from turngate.protocol.settings import ThreadParams
from turngate.protocol.turns import TurnStartParams, TurnView
from turngate.protocol.wire import Wire

START = "turngate/run/start"
READ = "turngate/run/read"
STOP = "turngate/run/stop"


class LimitedTurn(TurnStartParams, kw_only=True):
    max_steps: Annotated[int, msgspec.Meta(ge=1, le=1 << 53)] | None = None
    deadline_ms: Annotated[int, msgspec.Meta(ge=0, le=1 << 53)] | None = None
    """The Unix time at which the turn is interrupted."""


class QueuedTurn(LimitedTurn, kw_only=True):
    """A request for a turn as the queue stores it. No client sends one."""

    local_images: dict[str, str] = {}  # noqa: RUF012
    """Each `localImage` as a `data:` URL, by its path. The file may not last."""


class RunStartParams(LimitedTurn, kw_only=True):
    key: Annotated[str, msgspec.Meta(min_length=1, max_length=256)]


class RunParams(ThreadParams):
    key: str


class RunStopParams(RunParams):
    timed_out: bool = False


class RunState(Wire):
    turn: TurnView | None
    """None if it has not started."""
    cost: Cost | None = None
    """What a completed turn has cost, with its sub-agents."""
