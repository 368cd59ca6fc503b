"""A thread's goal as turns pursue it: what counts against its budget, and what stops it."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from turngate.protocol.errors import invalid_params
from turngate.protocol.goals import GoalUpdated
from turngate.protocol.handshake import WarningNotice
from turngate.protocol.items import FunctionCallOutput
from turngate.protocol.turns import TokenCounts
from turngate.protocol.wire import new_id, now_ms
from turngate.providers.history import Entry, Message, SearchStep, Text, ToolCall
from turngate.store.agendas import Goal
from turngate.store.records import TurnRecord
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.input import Input
from turngate.threads.thread import Thread
from turngate.threads.views import goal_view

MAX_OBJECTIVE_CHARS = 4000
MAX_IDLE_TURNS = 3
"""How many of a goal's turns in a row may end without a tool call."""
GOAL_TOOLS = ("get_goal", "create_goal", "update_goal")

_TOPIC = "goal"
_GO_ON = """\
Take the next steps towards this goal, and use your tools for them:

{}

Once you have checked that all of it is done, call update_goal with the status "complete". If you \
cannot get further without the user, call it with "blocked"."""
_ONLY_TALKS = (
    f"The model called no tool in {MAX_IDLE_TURNS} turns in a row."
    " Resume the goal to go on, or clear it if it is done."
)
_NOT_COUNTED = (
    "The model answered without token counts, so the budget cannot be kept."
    " Remove the budget to go on."
)


def checked_objective(given: str) -> str:
    objective = given.strip()
    if not objective:
        raise invalid_params("a goal's `objective` must not be empty")
    if len(objective) > MAX_OBJECTIVE_CHARS:
        raise invalid_params(
            f"the `objective` has {len(objective)} characters, and the limit is"
            f" {MAX_OBJECTIVE_CHARS}; put the details into a file, and name it"
        )
    return objective


def new_goal(objective: str, token_budget: int | None = None) -> Goal:
    now = now_ms()
    return Goal(
        objective=checked_objective(objective),
        token_budget=token_budget,
        created_ms=now,
        updated_ms=now,
    )


def changed(thread: Thread, goal: Goal, **fields: Any) -> Goal:
    """A goal with these fields and its time so far. One that has no budget left is not active."""
    now = now_ms()
    if thread.turn and goal.status == "active":
        fields["used_ms"] = _used_ms(goal, thread.turn.record, now)
    goal = replace(goal, updated_ms=now, **fields)
    if goal.status == "active" and goal.remaining_tokens == 0:
        return replace(goal, status="budgetLimited", last_turn_id=_turn_id(thread))
    return goal


def skip_downtime(thread: Thread, turn: TurnRecord, cut_ms: int) -> None:
    """Count a cut turn's time up to the cut, and none from then until now."""
    if goal := thread.agenda.active_goal:
        used_ms = _used_ms(goal, turn, cut_ms)
        thread.agenda.update(goal=replace(goal, used_ms=used_ms, updated_ms=now_ms()))


def _used_ms(goal: Goal, turn: TurnRecord, until_ms: int) -> int:
    return goal.used_ms + max(until_ms - max(goal.updated_ms, turn.started_ms), 0)


def put_goal(thread: Thread, goal: Goal) -> None:
    """Give the thread this goal now, and tell its subscribers. The next commit saves it."""
    thread.agenda.update(goal=goal)
    thread.notify(GoalUpdated(thread.id, _turn_id(thread), goal_view(thread.id, goal)))


def goal_input(goal: Goal) -> Input:
    """What starts a turn of the goal. It is no message of the user's, for clients or for hooks."""
    item = FunctionCallOutput(id=new_id(), name=_TOPIC, namespace=None, output=goal.objective)
    return Input(item, [Message("user", [Text(_GO_ON.format(goal.objective))], topic=_TOPIC)])


def must_wrap_up(thread: Thread) -> bool:
    """Whether the goal's budget has ended during the running turn."""
    goal = thread.agenda.goal
    if not (goal and thread.turn and goal.last_turn_id == thread.turn.id):
        return False
    return goal.status in ("budgetLimited", "blocked")


def is_past_roots_budget(thread: Thread) -> bool:
    """Whether a sub-agent's turn was running or queued when the budget of its root's goal ended."""
    goal = thread.root.agenda.goal
    if not (goal and thread.parent and thread.turn):
        return False
    began_before = thread.turn.record.started_ms <= goal.updated_ms
    return must_wrap_up(thread.root) or (goal.status == "budgetLimited" and began_before)


def charge(thread: Thread, used: TokenCounts | None) -> None:
    """Count a model's response against the goals of the thread and its root."""
    _charge(thread, used, is_late=must_wrap_up(thread))
    if thread.parent:
        _charge(thread.root, used, is_late=is_past_roots_budget(thread))


def _charge(thread: Thread, used: TokenCounts | None, *, is_late: bool) -> None:
    """Cached input is free. A response that `is_late` counts though the goal has stopped."""
    goal = thread.agenda.goal
    if not goal or not (goal.status == "active" or is_late):
        return
    if used and used.total_tokens:
        tokens = max(used.input_tokens - used.cached_input_tokens, 0) + used.output_tokens
        put_goal(thread, changed(thread, goal, tokens_used=goal.tokens_used + tokens))
    elif goal.token_budget and goal.status == "active":
        _block(thread, replace(goal, last_turn_id=_turn_id(thread)), _NOT_COUNTED)


def judge_turn(thread: Thread, turn: ActiveTurn) -> None:
    """At a turn's end, stop a goal that the turn has failed, or that the model only talks about."""
    goal = thread.agenda.active_goal
    if not goal:
        return
    counts = turn.profile.pursues_goal and turn.settings.mode != "plan"
    if counts and turn.record.status == "completed":
        only_talked = _only_talked(thread.history.entries or ())
        goal = replace(goal, idle_turns=goal.idle_turns + 1 if only_talked else 0)
    if counts and turn.record.status == "failed" and (error := turn.record.error):
        status = "usageLimited" if error.codex_error_info == "usageLimitExceeded" else "blocked"
        put_goal(thread, changed(thread, goal, status=status, reason=error.message))
    elif goal.idle_turns >= MAX_IDLE_TURNS:
        _block(thread, goal, _ONLY_TALKS)
    else:
        put_goal(thread, changed(thread, goal))


def _block(thread: Thread, goal: Goal, reason: str) -> None:
    thread.notify(WarningNotice(f"The goal is blocked. {reason}", thread.id))
    put_goal(thread, changed(thread, goal, status="blocked", reason=reason))


def _turn_id(thread: Thread) -> str | None:
    return thread.turn.id if thread.turn else None


def _only_talked(history: Sequence[Entry]) -> bool:
    """Whether the goal spoke last, and not the user, and the model has used no tool since."""
    for entry in reversed(history):
        match entry:
            case Message(topic="goal"):
                return True
            case Message(role="user", topic=None | "summary") | SearchStep():
                return False
            case ToolCall() if entry.name not in GOAL_TOOLS:
                return False
    return False
