"""Frees the memory of threads that nobody uses, and of those that only wait for an answer."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import TYPE_CHECKING, Protocol

from turngate.runtime import Refresher, Supervisor
from turngate.runtime.memory import return_freed_memory
from turngate.store.records import StoreError
from turngate.threads.suspension import only_waits, suspend_tree
from turngate.threads.thread import Thread

if TYPE_CHECKING:
    from turngate.core.resources import ThreadResources
    from turngate.tools.grants import SessionGrants

log = logging.getLogger(__name__)
_IDLE_SECONDS = 60
"""The wait before unloading, if the configuration is not known or the last save failed."""
_SETTLE_SECONDS = 0.5
"""The least wait before a tree unloads, in which a parent learns that its child has ended."""
_MOST_SESSIONS = 1000
_PROCESS_SECONDS = 5
"""How often a thread that only waits is checked for the end of its commands."""


class LoadedThreads(Protocol):
    """What is needed here of `Threads`."""

    loaded: dict[str, Thread]
    resources: "dict[str, ThreadResources]"

    @property
    def is_open(self) -> bool: ...

    async def unload(self, thread: Thread) -> None: ...

    def in_queue(
        self, name: str, work: Callable[[Thread], Awaitable[None]], thread: Thread
    ) -> asyncio.Task[None]: ...


class IdleTimers:
    """Has a timer for each idle thread, and unloads the thread when that runs out."""

    def __init__(self, threads: LoadedThreads, tasks: Supervisor) -> None:
        self._threads = threads
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._sessions: dict[str, tuple[set[Hashable], SessionGrants]] = {}
        """What was approved for the session in threads that wait in the store, the oldest first."""
        self._trim = Refresher("return freed memory", return_freed_memory, tasks)

    def reset(self, thread: Thread, delay: float | None = None) -> None:
        """Start the wait before a thread unloads anew, or end it if the thread is in use."""
        if thread.parent and not thread.root.subscribers:
            self.reset(thread.root)
        if timer := self._timers.pop(thread.id, None):
            timer.cancel()
        if self._may_unload(thread):
            if delay is None:
                config = self._threads.resources[thread.id].config
                delay = config.settings.thread_unload_delay_secs if config else _IDLE_SECONDS
            if thread.children:
                delay = max(delay, _SETTLE_SECONDS)
            timer = asyncio.get_running_loop().call_later(delay, self._idled, thread)
            self._timers[thread.id] = timer

    def restore_session(self, thread_id: str, resources: "ThreadResources") -> None:
        """Give a thread that has waited in the store what was approved for its session."""
        if session := self._sessions.pop(thread_id, None):
            resources.approved, resources.grants = session

    def close(self) -> None:
        while self._timers:
            self._timers.popitem()[1].cancel()

    def _may_unload(self, thread: Thread) -> bool:
        is_loaded = self._threads.loaded.get(thread.id) is thread
        return is_loaded and _is_idle(thread) and self._threads.is_open

    def _idled(self, thread: Thread) -> None:
        del self._timers[thread.id]
        self._threads.in_queue("idle unload", self._unload_if_idle, thread)

    async def _unload_if_idle(self, thread: Thread) -> None:
        """Free an idle thread's history, and unload its tree if nobody watches or uses that."""
        was_used = thread.id in self._timers  # while this was queued
        if was_used or not self._may_unload(thread):
            return
        if only_waits(thread):
            await self._unload_waiting(thread)
            return
        if thread.turn:
            return
        if not any(each.turn for each in thread.tree()):  # their reviewer reads the user's words
            thread.history.unload()
            self._trim.mark()
        if thread.parent:
            self.reset(thread.parent)
        elif not any(each.subscribers or each.turn for each in thread.tree()):
            try:
                await self._threads.unload(thread)
            except StoreError as error:
                log.warning("thread %s stays loaded: %s", thread.id, error)
                self.reset(thread, _IDLE_SECONDS)

    async def _unload_waiting(self, thread: Thread) -> None:
        """Leave a tree that only waits for an answer in the store, unless a command still runs."""
        tree = list(thread.tree())
        resources = self._threads.resources
        if any(each.subscribers or resources[each.id].terminals.has_processes for each in tree):
            self.reset(thread, _PROCESS_SECONDS)
            return
        for each in tree:
            self._remember_session(each)
            if each.turn:
                each.turn.progress.update(is_parked=True)
        suspend_tree(thread)
        await self._threads.unload(thread)
        self._trim.mark()

    def _remember_session(self, thread: Thread) -> None:
        resources = self._threads.resources[thread.id]
        if resources.approved or resources.grants:
            self._sessions[thread.id] = resources.approved, resources.grants
        if len(self._sessions) > _MOST_SESSIONS:
            del self._sessions[next(iter(self._sessions))]


def _is_idle(thread: Thread) -> bool:
    """Whether a thread has no turn, or one that nobody watches and that may only be waiting."""
    if not thread.turn:
        return True
    may_wait = thread.turn.progress.only_waits or bool(thread.children)
    return may_wait and not (thread.subscribers or thread.parent)
