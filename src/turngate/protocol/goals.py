"""Wire types for a thread's goal."""

from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, UnsetType

from turngate.protocol.settings import ThreadParams
from turngate.protocol.wire import Notification, Wire

GoalStatus = Literal["active", "paused", "blocked", "usageLimited", "budgetLimited", "complete"]
TokenBudget = Annotated[int, msgspec.Meta(gt=0, le=(1 << 63) - 1)]


class GoalView(Wire):
    thread_id: str
    objective: str
    status: GoalStatus
    status_reason: str | None
    token_budget: int | None
    tokens_used: int
    time_used_seconds: int
    created_at: int
    updated_at: int


class SetGoalParams(ThreadParams):
    objective: str | None = None
    status: GoalStatus | None = None
    token_budget: TokenBudget | UnsetType | None = UNSET


class GoalResult(Wire):
    goal: GoalView | None


class ClearGoalResult(Wire):
    cleared: bool


class GoalUpdated(Notification):
    method = "thread/goal/updated"
    thread_id: str
    turn_id: str | None
    goal: GoalView


class GoalCleared(Notification):
    method = "thread/goal/cleared"
    thread_id: str
