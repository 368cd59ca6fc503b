"""The owner of tasks. Every task is held, named and joined by one node of a tree."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
OnEnd = Callable[[asyncio.Task[Any]], object]
log = logging.getLogger(__name__)


class Supervisor:
    """Starts tasks, and can name, cancel and join them along with those of its children."""

    def __init__(self, name: str, parent: "Supervisor | None" = None) -> None:
        self.name = name
        self.workers: list[object] = []
        """The periodic workers that run here, which enter themselves."""
        self._parent = parent
        self._closed = False
        self._tasks: dict[asyncio.Task[Any], OnEnd | None] = {}
        # A parent holds only children with work, so an idle one needs no removal. It is a dict,
        # since each thread has several supervisors, and an empty set is thrice as large.
        self._busy_children: dict[Supervisor, None] = {}

    def child(self, name: str) -> "Supervisor":
        """A new supervisor below this one. Cancelling or joining this one includes its tasks."""
        return Supervisor(f"{self.name}/{name}", self)

    def spawn(
        self, name: str, work: Coroutine[Any, Any, T], on_end: OnEnd | None = None
    ) -> asyncio.Task[T]:
        """Start a task in a context of its own. Its failure is logged and harms no sibling.

        `on_end` gets the ended task, even one that was cancelled before it could run a `finally`.
        """
        # Not create_task: a host's eager factory would run the task before it is registered.
        task = asyncio.Task(work, name=name, context=contextvars.Context())
        if not self._tasks:
            self._attach()
        self._tasks[task] = on_end
        task.add_done_callback(self._finished)
        if self._closed:
            task.cancel()
        return task

    def names(self) -> list[str]:
        """The names of the tasks that still run here and below."""
        return sorted(f"{owner.name}: {task.get_name()}" for owner, task in self.walk())

    def cancel(self) -> None:
        """Ask every task here and below to stop. `join` sees them stopped."""
        for _, task in list(self.walk()):
            task.cancel()

    def close(self) -> None:
        """Cancel every task, and any that is spawned on this supervisor later, before it starts."""
        self._closed = True
        self.cancel()

    async def join(self, timeout: float | None = None) -> list[str]:
        """Wait for the tasks, and any that they start. Returns those that outlast the timeout."""
        return await self._until_empty(timeout, cancel=False)

    async def stop(self, timeout: float | None = None) -> list[str]:
        """Cancel the tasks, and any that start in their place, and wait for them like `join`."""
        return await self._until_empty(timeout, cancel=True)

    async def _until_empty(self, timeout: float | None, cancel: bool) -> list[str]:
        try:
            async with asyncio.timeout(timeout):
                while tasks := [task for _, task in self.walk()]:
                    if cancel:
                        self.cancel()
                    await asyncio.wait(tasks)
        except TimeoutError:
            return self.names()
        return []

    def walk(self) -> Iterator[tuple["Supervisor", asyncio.Task[Any]]]:
        """Each task here and below, with its owner."""
        yield from ((self, task) for task in self._tasks)
        for child in self._busy_children:
            yield from child.walk()

    def _attach(self) -> None:
        if self._parent and self not in self._parent._busy_children:
            self._parent._busy_children[self] = None
            self._parent._attach()

    def _detach_if_idle(self) -> None:
        if self._parent and not self._tasks and not self._busy_children:
            self._parent._busy_children.pop(self, None)
            self._parent._detach_if_idle()

    def _finished(self, task: asyncio.Task[Any]) -> None:
        on_end = self._tasks.pop(task)
        if not self._tasks:
            self._detach_if_idle()
        if not task.cancelled() and (error := task.exception()):
            log.error("%s: %s failed", self.name, task.get_name(), exc_info=error)
        if on_end:
            on_end(task)
