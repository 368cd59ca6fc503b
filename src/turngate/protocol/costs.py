"""Wire types of `turngate/cost/read`. Amounts are US dollars, as decimal strings."""

from datetime import date
from typing import Literal

import msgspec

from turngate.protocol.turns import TokenCounts
from turngate.protocol.wire import Params, Wire

Grouping = Literal["day", "model", "thread", "turn", "user"]
CostStatus = Literal["estimated", "pending", "settled", "unsettled"]
UnsettledReason = Literal["accountChanged", "backendRefused", "backendFailed", "notPriced"]


class CostParams(Params):
    thread_id: str | None = None
    turn_id: str | None = None
    user: str | None = None
    since: date | None = None
    until: date | None = None
    time_zone: str | None = None
    group_by: Grouping | None = None


class Cost(Wire):
    usd: str | None
    """The sum, or None if the cost of any request in it is unknown."""
    known_usd: str
    tokens: TokenCounts
    requests: int
    unpriced_requests: int
    cut_requests: int
    turns: dict[CostStatus, int]


class CostGroup(Wire):
    key: str
    cost: Cost
    name: str | None = None
    """The thread's name, if the group is a thread."""
    parent_thread_id: str | None = None
    """The thread that spawned it, if the group is a sub-agent."""
    status: CostStatus | None = None
    """How far the price is settled, if the group is a turn. `reason` says why it is not."""
    reason: UnsettledReason | None = None


class CostReport(Wire):
    time_zone: str
    total: Cost
    groups: list[CostGroup] = msgspec.field(default_factory=list)
