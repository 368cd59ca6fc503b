"""Gives up threads in the grace period of a shutdown, so that another server can take them."""

import asyncio
from typing import TYPE_CHECKING

from turngate.core.threads import Threads
from turngate.threads.suspension import can_be_suspended, holds_up_a_call
from turngate.threads.thread import Thread

if TYPE_CHECKING:
    from turngate.cluster.handover import Handover


class LeavingThreads:
    """Suspends each tree that is at a safe point. A node also hands over those that are idle."""

    def __init__(self, threads: Threads, handover: "Handover | None") -> None:
        self._threads = threads
        self._handover = handover
        self._tried: dict[Thread, asyncio.Task[None]] = {}

    @property
    def under_way(self) -> list[asyncio.Task[None]]:
        return [task for task in self._tried.values() if not task.done()]

    def send_off(self) -> None:
        """Have the turns stop at their next safe point, and try once to give up each free tree."""
        for thread in self._threads.loaded.values():
            if thread.turn and not holds_up_a_call(thread):
                thread.turn.progress.leave()
        for thread in self._threads.loaded.values():
            if thread not in self._tried and self._can_leave(thread):
                name = "hand over" if self._handover else "suspend"
                self._tried[thread] = self._threads.in_queue(name, self._leave, thread)

    def _can_leave(self, thread: Thread) -> bool:
        if thread.parent:  # a tree stays on one server
            return False
        if any(each.turn for each in thread.tree()):
            return can_be_suspended(thread)
        return bool(self._handover) and not thread.ephemeral

    async def _leave(self, thread: Thread) -> None:
        if not self._can_leave(thread):
            del self._tried[thread]  # it has moved on from its safe point, and may reach another
        elif self._handover:
            await self._handover.hand_over(thread)
        else:
            await self._threads.suspend(thread)
