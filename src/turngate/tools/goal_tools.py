"""The tools with which the model reads, sets and ends its thread's goal."""

from typing import Literal

import msgspec

from turngate.protocol.goals import TokenBudget
from turngate.store.agendas import Goal
from turngate.threads.views import goal_view
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext
from turngate.tools.tool import Tool, tool
from turngate.turns.errors import ToolError
from turngate.turns.goal import changed, new_goal, put_goal


async def get_goal(call: ActiveCall) -> str:
    """Read this thread's goal, with its status and what is left of its token budget."""
    return _report(call, call.context.thread.agenda.goal)


async def create_goal(
    call: ActiveCall, objective: str, token_budget: TokenBudget | None = None
) -> str:
    """Set a goal to work on over many turns. Only if the user asks for a goal, or a budget."""
    thread = call.context.thread
    if (goal := thread.agenda.goal) and goal.status != "complete":
        raise ToolError(f"This thread has a goal that is {goal.status}. Only the user replaces it.")
    put_goal(thread, new_goal(objective, token_budget))
    return _report(call, thread.agenda.goal)


async def update_goal(call: ActiveCall, status: Literal["complete", "blocked", "paused"]) -> str:
    """End work on the goal. It is complete once all of it is done and checked, blocked if you
    cannot get further without the user, and paused only if the user asks for that."""
    thread = call.context.thread
    goal = thread.agenda.goal
    if not goal:
        raise ToolError("This thread has no goal.")
    if goal.status != "active" and status != "complete":
        raise ToolError(f"The goal has stopped already: it is {goal.status}.")
    put_goal(thread, changed(thread, goal, status=status, reason=None))
    return _report(call, thread.agenda.goal)


GET_GOAL = tool(get_goal)
CREATE_GOAL = tool(create_goal)
UPDATE_GOAL = tool(update_goal)


def goal_tools(context: TurnContext) -> list[Tool]:
    """The goal's tools for a turn. The model sets a goal only where that is on."""
    thread = context.thread
    switch = context.config.restrictions.features.goals
    if switch is False or thread.ephemeral:
        return []
    if thread.record.spawn:  # it would go on by itself, with no parent waiting
        return [GET_GOAL, UPDATE_GOAL] if thread.agenda.goal else []
    return [GET_GOAL, CREATE_GOAL, UPDATE_GOAL] if switch else [GET_GOAL, UPDATE_GOAL]


def _report(call: ActiveCall, goal: Goal | None) -> str:
    view = goal and goal_view(call.context.thread.id, goal)
    remaining = goal and goal.remaining_tokens
    return msgspec.json.encode({"goal": view, "remainingTokens": remaining}).decode()
