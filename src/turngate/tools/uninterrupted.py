"""Work of a tool that must not stop halfway, such as a patch or the start of a sub-agent."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from turngate.protocol.errors import RpcError
from turngate.threads.thread import Thread
from turngate.turns.errors import ToolError

T = TypeVar("T")


async def run_to_end(
    thread: Thread, name: str, work: Coroutine[Any, Any, T], undo: Callable[[T], None] | None = None
) -> T:
    """Do work in a task of the thread's, which an interrupt waits for and does not cancel.

    If the caller is cancelled, `undo` gets the result, however late that comes.
    """

    async def outcome() -> T | RpcError | ToolError:
        try:
            return await work
        except (RpcError, ToolError) as error:  # raised here, it would be the task's failure
            return error

    def undo_if_done(_: object) -> None:
        if undo and not (task.cancelled() or task.exception()):
            result = task.result()
            if not isinstance(result, RpcError | ToolError):
                undo(result)

    task = thread.tasks.spawn(name, outcome())
    try:
        result = await asyncio.shield(task)
    except asyncio.CancelledError:
        task.add_done_callback(undo_if_done)
        raise
    finally:
        if not task.done():
            await asyncio.wait([task])
        work.close()  # the task may have been cancelled before its first step
    if isinstance(result, RpcError | ToolError):
        raise result
    return result
