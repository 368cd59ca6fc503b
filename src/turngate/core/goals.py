"""Sets, reads and clears a thread's goal, for a client. Each change is on disk at return."""

import asyncio
from typing import Any

from msgspec import UNSET

from turngate.config.loader import ConfigLoader
from turngate.core.next_turn import NextTurn, check_goals_allowed
from turngate.core.threads import NOT_FOUND, Threads
from turngate.protocol.errors import RpcError
from turngate.protocol.goals import GoalCleared, GoalUpdated, SetGoalParams
from turngate.store.agendas import Goal
from turngate.threads.thread import Thread
from turngate.threads.views import PREVIEW_CHARS, goal_view
from turngate.turns.goal import changed, checked_objective, new_goal


class Goals:
    """The one route by which a goal is changed from outside its turns."""

    def __init__(self, threads: Threads, next_turn: NextTurn, loader: ConfigLoader) -> None:
        self._threads = threads
        self._next_turn = next_turn
        self._loader = loader

    async def get(self, thread_id: str) -> Goal | None:
        """A thread's goal. It loads no thread."""
        reader = await self._threads.reader(thread_id, NOT_FOUND, history=False)
        return await reader.goal()

    async def set(self, params: SetGoalParams) -> Goal:
        """Make a goal, or change the fields that are given."""
        async with self._next_turn.changing(params.thread_id) as thread:
            goal = _as_asked(thread, params)
            if goal.status == "active":
                settings = thread.settings
                loader = self._loader.of(thread.user)
                check_goals_allowed(await loader.load(settings.cwd, settings.config))
                goal = _as_asked(thread, params)  # a turn may have changed it meanwhile
            agenda = thread.agenda
            goes_on = params.status == "active" or not agenda.goal
            if not thread.record.preview:
                thread.update(preview=goal.objective[:PREVIEW_CHARS], listed=True)
            paused = agenda.record.paused and not goes_on
            if goal.status == "active" and not paused:
                self._next_turn.expect(thread)
            await agenda.commit(goal=goal, paused=paused)
            _announce(thread)
            return agenda.goal or goal

    async def clear(self, thread_id: str) -> bool:
        """Remove the goal. A running turn goes on to its end. False if there was none."""
        async with self._next_turn.changing(thread_id) as thread:
            if not thread.agenda.goal:
                return False
            await thread.agenda.commit(goal=None)
            _announce(thread)
            return True


def _announce(thread: Thread) -> None:
    """Tell the subscribers in the loop's next step, so that a handler's reply comes first."""

    def notify() -> None:
        if goal := thread.agenda.goal:
            thread.notify(GoalUpdated(thread.id, None, goal_view(thread.id, goal)))
        else:
            thread.notify(GoalCleared(thread.id))

    asyncio.get_running_loop().call_soon(notify)


def _as_asked(thread: Thread, params: SetGoalParams) -> Goal:
    goal = thread.agenda.goal
    fields: dict[str, Any] = {"idle_turns": 0}
    if params.objective is not None:
        fields["objective"] = checked_objective(params.objective)
        goal = goal or new_goal(params.objective)
    if not goal:
        raise RpcError(f"thread {thread.id} has no goal; give an `objective`", "goalNotFound")
    if params.status:
        fields |= {"status": params.status, "reason": None, "last_turn_id": None}
    if params.token_budget is not UNSET:
        fields["token_budget"] = params.token_budget
    return changed(thread, goal, **fields)
