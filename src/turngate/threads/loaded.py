"""The threads that this server has loaded, and so is the only writer of.

Callers hold the thread's queue while they load, change or unload it.
"""

import asyncio
import contextlib
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from turngate.protocol.errors import RpcError, shutting_down
from turngate.protocol.threads import StatusChanged, ThreadClosed
from turngate.rpc.hub import Hub
from turngate.rpc.resources import Resources
from turngate.runtime import Refresher, Scope, Supervisor, exclusive
from turngate.runtime.memory import return_freed_memory
from turngate.store.records import HistoryRecord, StoreError, ThreadRecord, lease_lost
from turngate.store.sqlite import Sqlite
from turngate.store.store import Store
from turngate.threads.lifecycle import STOP_SECONDS, stop_turn
from turngate.threads.log import ThreadLog
from turngate.threads.reader import HistoryReader
from turngate.threads.thread import Subscription, Thread
from turngate.threads.turn import TurnObserver
from turngate.threads.views import NOT_LOADED

if TYPE_CHECKING:
    from turngate.store.node import Node

log = logging.getLogger(__name__)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_RETRY_UNLOAD_SECONDS = 60
NOT_STORED = "no rollout found for thread id"


def thread_scope(thread_id: str) -> Scope:
    return exclusive("thread", thread_id)


def not_found(thread_id: str, wording: str) -> RpcError:
    """Clients know each method's wording from the reference. The reason is the same for all."""
    if not _UUID.fullmatch(thread_id):
        return RpcError(f"invalid thread id: {thread_id}", "invalidThreadId")
    return RpcError(f"{wording} {thread_id}", "threadNotFound")


class Threads:
    def __init__(
        self,
        hub: Hub,
        tasks: Supervisor,
        store: Store,
        fetch: Callable[[str, bool], Awaitable[None]],
    ) -> None:
        """`fetch` brings a thread into the store from elsewhere, with its history or without."""
        self.loaded: dict[str, Thread] = {}
        self.store = store
        self.observers: list[TurnObserver] = []
        self.node: Node | None = None
        self.hand_back_idle: Callable[[], bool] = lambda: False
        """Has a node that is stopping give up its idle threads. True while that goes on."""
        self._hub, self._tasks, self._fetch = hub, tasks, fetch
        self._memory_store: Store | None = None
        self._idle_timers: dict[str, asyncio.TimerHandle] = {}
        self._activity = asyncio.Event()
        self._trim = Refresher("return freed memory", return_freed_memory, tasks)

    def get(self, thread_id: str) -> Thread:
        if (thread := self.loaded.get(thread_id)) is None:
            raise not_found(thread_id, "thread not found:")
        return thread

    def check_open(self) -> None:
        if not self._hub.ready:
            raise shutting_down()

    async def create(
        self, record: ThreadRecord, ephemeral: bool, history: Sequence[HistoryRecord] = ()
    ) -> Thread:
        store = self.store
        if ephemeral:
            store = self._memory_store = self._memory_store or Store(Sqlite(None))
        await store.create(record, history)
        last_seq = max((each.seq for each in history), default=0)
        thread = self._thread(record, store, last_seq)
        thread.history = None if history else []
        return self.keep(thread)

    def queue_of(self, thread_id: str) -> contextlib.AbstractAsyncContextManager[None]:
        """For a caller that learns of the thread too late to declare it as its scope."""
        return self._hub.scheduler.hold("hold thread", thread_scope(thread_id), self._tasks)

    @contextlib.asynccontextmanager
    async def writing(self, thread_id: str, *, history: bool = False) -> AsyncIterator[Thread]:
        """A thread to change. One that is not loaded is claimed for the block, unless kept."""
        if thread := self.loaded.get(thread_id):
            yield thread
            return
        await self._fetch(thread_id, history)
        async with self.claimed(thread_id) as thread:
            yield thread

    @contextlib.asynccontextmanager
    async def claimed(self, thread_id: str) -> AsyncIterator[Thread]:
        if (claimed := await self.store.claim(thread_id)) is None:
            raise not_found(thread_id, NOT_STORED)
        try:
            yield self._thread(claimed[0], self.store, claimed[1])
        finally:
            if thread_id not in self.loaded:
                await self.store.release(thread_id)

    async def set_host_tools(self, thread_id: str, names: list[str] | None) -> None:
        async with self.writing(thread_id) as thread:
            settings = replace(thread.settings, host_tools=names)
            await thread.commit(**settings.columns())
            thread.adopt(settings)

    def keep(self, thread: Thread) -> Thread:
        if self.node and not thread.ephemeral and thread.id not in self.node.held:
            raise lease_lost(thread.id)
        self.loaded[thread.id] = thread
        self._reset_idle_timer(thread)
        return thread

    async def reader(
        self, thread_id: str, wording: str = "thread not loaded:", *, history: bool = True
    ) -> HistoryReader:
        if thread_id not in self.loaded:
            await self._fetch(thread_id, history)
        limit = self._hub.limits.reply_bytes
        if thread := self.loaded.get(thread_id):
            return HistoryReader(thread.record, thread.log.store, thread, limit)
        if (record := await self.store.thread(thread_id)) is None:
            raise not_found(thread_id, wording)
        return HistoryReader(
            record, self.store, None, limit, not await self.store.is_claimed(thread_id)
        )

    async def wind_down(self, thread: Thread) -> bool:
        """End a thread's turn and all that it holds. False if work refused to stop."""
        turn = thread.turn
        await stop_turn(thread)
        thread.resources.release_all()
        if await thread.tasks.join(STOP_SECONDS):
            thread.tasks.cancel()
        thread.resources = Resources()  # if it cannot be saved, it stays loaded and goes on working
        for item in list(thread.open_items.values()):
            item.complete()
        return not (turn and turn.refused_to_stop)

    async def unload(self, thread: Thread, *, delete: bool = False) -> None:
        await self.wind_down(thread)
        if delete or thread.ephemeral:
            await thread.save_if_possible()  # what it cost outlives it
            await thread.log.store.delete(thread.id)
        else:
            await thread.log.commit()
        await thread.log.store.release(thread.id)
        if thread.id in self.loaded:
            thread.notify_all(StatusChanged(thread.id, NOT_LOADED))
            self._hub.notify_all(ThreadClosed(thread.id))
            self.forget(thread)

    def forget(self, thread: Thread) -> None:
        """It is no longer loaded, and has no subscribers. Nobody is told."""
        del self.loaded[thread.id]
        self._reset_idle_timer(thread)
        for connection in list(thread.subscribers):
            connection.resources.release(Subscription, thread.id)

    def in_queue(
        self, name: str, work: Callable[[Thread], Awaitable[None]], thread: Thread
    ) -> asyncio.Task[None]:
        job, scope = partial(work, thread), thread_scope(thread.id)
        task = self._tasks.spawn(
            f"{name} {thread.id}", self._hub.scheduler.run(name, scope, job, self._tasks)
        )
        task.add_done_callback(lambda _: self._activity.set())
        return task

    async def turns_finished(self) -> None:
        """Wait for the running turns, but not for one whose question nobody is there to answer."""
        while self.hand_back_idle() or any(
            thread.turn and (thread.subscribers or not thread.open_requests)
            for thread in self.loaded.values()
        ):
            self._activity.clear()
            await self._activity.wait()

    async def close(self) -> None:
        while self._idle_timers:
            self._idle_timers.popitem()[1].cancel()
        if self._memory_store:
            await self._memory_store.close()

    def _thread(self, record: ThreadRecord, store: Store, last_seq: int) -> Thread:
        writer, tasks = ThreadLog(store, record.id, last_seq), self._tasks.child(record.id)
        ephemeral = store is not self.store
        return Thread(
            record, writer, ephemeral, self._hub, tasks, self.observers, self._reset_idle_timer
        )

    def _reset_idle_timer(self, thread: Thread, delay: float | None = None) -> None:
        self._activity.set()
        if timer := self._idle_timers.pop(thread.id, None):
            timer.cancel()
        if self.loaded.get(thread.id) is thread and not thread.turn and self._hub.ready:
            delay = thread.idle_seconds if delay is None else delay
            timer = asyncio.get_running_loop().call_later(delay, self._idled, thread)
            self._idle_timers[thread.id] = timer

    def _idled(self, thread: Thread) -> None:
        del self._idle_timers[thread.id]
        self.in_queue("idle unload", self._unload_if_idle, thread)

    async def _unload_if_idle(self, thread: Thread) -> None:
        """Unload an idle thread. If a client watches it, only free its history."""
        stirred = thread.turn or thread.id in self._idle_timers  # while this waited in the queue
        if stirred or self.loaded.get(thread.id) is not thread or not self._hub.ready:
            return
        thread.history = None
        self._trim.mark()
        if not thread.subscribers:
            try:
                await self.unload(thread)
            except StoreError as error:
                log.warning("thread %s stays loaded: %s", thread.id, error)
                self._reset_idle_timer(thread, _RETRY_UNLOAD_SECONDS)
