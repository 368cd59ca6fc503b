"""A thread's goal."""

from turngate.core.threads import on_thread
from turngate.methods.request import Request
from turngate.methods.terminal_ui import show
from turngate.protocol import goals as wire
from turngate.protocol.errors import RpcError
from turngate.protocol.settings import ThreadParams
from turngate.rpc.registry import Registry
from turngate.threads.views import goal_view

family = Registry()


@family.method("thread/goal/get", access="owner", scope=on_thread)
async def get_goal(request: Request, params: ThreadParams) -> wire.GoalResult:
    goal = await request.services.goals.get(params.thread_id)
    return wire.GoalResult(goal_view(params.thread_id, goal) if goal else None)


@family.method("thread/goal/set", access="owner", scope=on_thread)
async def set_goal(request: Request, params: wire.SetGoalParams) -> wire.GoalResult:
    try:
        goal = await request.services.goals.set(params)
    except RpcError as error:
        if request.connection.is_terminal_ui:  # it drops the error's words
            show(request.services, request.connection, params.thread_id, words=error.message)
        raise
    return wire.GoalResult(goal_view(params.thread_id, goal))


@family.method("thread/goal/clear", access="owner", scope=on_thread)
async def clear_goal(request: Request, params: ThreadParams) -> wire.ClearGoalResult:
    return wire.ClearGoalResult(await request.services.goals.clear(params.thread_id))
