"""How a loaded thread leaves this node: its lease is lost, or the node is stopping."""

import contextlib
from collections.abc import Callable, Sequence

from turngate.core.threads import Threads
from turngate.store.node import Node
from turngate.store.records import StoreError
from turngate.threads.subscriber import Subscriber
from turngate.threads.suspension import suspend_tree
from turngate.threads.thread import Thread

_LOST = "This node has lost its lease on the thread, and has stopped its turn and its commands."


class Handover:
    """Unloads the threads that this node can no longer keep, so that another can take them."""

    def __init__(
        self, node: Node, threads: Threads, on_moved: Callable[[Thread, Sequence[Subscriber]], None]
    ) -> None:
        """`on_moved` is called with each thread that has left, and with its subscribers."""
        self._node = node
        self._threads = threads
        self._on_moved = on_moved

    def lose(self, thread_id: str) -> None:
        """Stop all that a thread runs, without waiting for its queue, since its lease is gone."""
        if thread := self._threads.loaded.get(thread_id):
            thread.log.lost = True
            suspend_tree(thread)
            if thread.turn and not thread.turn.progress.goes_on:
                thread.warn(_LOST)
                thread.turn.interrupt("leaseLost")
            self._threads.resources[thread_id].close()
            self._threads.in_queue("hand over", self.hand_over, thread)

    async def hand_over(self, thread: Thread) -> None:
        """Unload a tree, with its root's queue held, and send its clients after it."""
        threads = self._threads
        if threads.loaded.get(thread.id) is not thread:
            return
        if thread.parent and thread.parent.log.lost:
            return  # it leaves with its parent
        suspend_tree(thread)
        await self._wind_down(thread)
        left = [each for each in thread.tree() if each.id not in self._node.held]
        moved = [(each, [*dict.fromkeys([*each.left_behind, *each.subscribers])]) for each in left]
        for each, subscribers in moved:
            threads.forget(each)
            self._on_moved(each, subscribers)

    async def _wind_down(self, thread: Thread) -> None:
        """Stop and release a tree, the root last, since whoever takes that loads the others."""
        threads = self._threads
        await threads.wind_down(thread)
        suspend_tree(thread)  # it may have been starting a sub-agent
        await threads.for_each_child(thread, self._wind_down)
        with contextlib.suppress(StoreError):
            await thread.log.flush()
            await threads.store.release(thread.id)
