"""The threads that this server has loaded. No other server writes to them.

Loading, changing or unloading a thread needs its queue to be held.
"""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from turngate.core.idling import IdleTimers
from turngate.filesystem import Filesystem
from turngate.limits import Limits
from turngate.principal import Principal
from turngate.protocol.errors import RpcError, shutting_down
from turngate.protocol.open_request import RequestIds
from turngate.protocol.settings import ThreadParams
from turngate.protocol.threads import StatusChanged, ThreadClosed
from turngate.protocol.turns import EndReason
from turngate.protocol.wire import UUID, Notification
from turngate.runtime import Scheduler, Scope, Supervisor, exclusive
from turngate.runtime.phase import ServerPhase
from turngate.store.checkpoints import Checkpoints
from turngate.store.records import (
    HistoryRecord,
    SeqRange,
    StoreError,
    ThreadRecord,
    forked,
    lease_lost,
)
from turngate.store.sqlite import Sqlite
from turngate.store.store import Store
from turngate.threads.failures import FailedTurns
from turngate.threads.image_budget import ImageBudgets
from turngate.threads.log import ThreadLog
from turngate.threads.markers import Markers
from turngate.threads.reader import HistoryReader, RoomForReply
from turngate.threads.subscriber import Hearer
from turngate.threads.suspension import can_be_suspended, suspend_tree
from turngate.threads.thread import STOP_SECONDS, Thread
from turngate.threads.views import NOT_LOADED
from turngate.turns.cut_turn import CutTurn

if TYPE_CHECKING:
    from turngate.core.resources import ThreadResources
    from turngate.store.node import Node

NOT_FOUND = "thread not found:"
NOT_STORED = "no rollout found for thread id"


def thread_scope(thread_id: str) -> Scope:
    return exclusive("thread", thread_id)


def on_thread(params: ThreadParams) -> Scope:
    return thread_scope(params.thread_id)


def not_found(thread_id: str, wording: str) -> RpcError:
    """The error for an unknown thread, in the wording that clients know for their method."""
    if not re.fullmatch(UUID, thread_id):
        return RpcError(f"invalid thread id: {thread_id}", "invalidThreadId")
    return RpcError(f"{wording} {thread_id}", "threadNotFound")


class Threads:
    """Claims threads from the store, keeps them loaded while in use, and unloads them.

    `fetch` brings a thread into the store from elsewhere, with its history or without.
    """

    def __init__(
        self,
        store: Store,
        *,
        node: "Node | None",
        markers: Markers,
        tasks: Supervisor,
        scheduler: Scheduler,
        phase: ServerPhase,
        limits: Limits,
        room_for: RoomForReply,
        request_ids: RequestIds,
        notify_all: Callable[[Notification, str | None], None],
        principal: Callable[[str], Principal],
        filesystem_of: Callable[[Principal | None], Filesystem],
        observers: Sequence[Hearer],
        fetch: Callable[[str, bool], Awaitable[None]],
        new_resources: "Callable[[Thread], ThreadResources]",
        release_worktree: Callable[[Thread], Awaitable[None]],
    ) -> None:
        self.loaded: dict[str, Thread] = {}
        self.resources: dict[str, ThreadResources] = {}
        """What each loaded thread holds, by its id."""
        self.store = store
        self.checkpoints = Checkpoints(store.database)
        self.node = node
        self.markers = markers
        self.failures = FailedTurns()
        self.principal = principal
        self._images = ImageBudgets(limits, self._image_bytes)
        self._tasks = tasks
        self._scheduler = scheduler
        self._phase = phase
        self._notify_all = notify_all
        self._new_reader = partial(HistoryReader, max_bytes=limits.reply_bytes, room_for=room_for)
        self._new_thread = partial(
            Thread,
            request_ids=request_ids,
            notify_all=notify_all,
            principal=principal,
            filesystem_of=filesystem_of,
            on_activity=self.reset_idle_timer,
            observers=observers,
            failures=self.failures,
        )
        self._fetch = fetch
        self._new_resources = new_resources
        self._release_worktree = release_worktree
        self._memory_store: Store | None = None
        self._strays: set[Thread] = set()
        """Sub-agents that are loaded while their parent is not."""
        self._idle_timers = IdleTimers(self, tasks)
        self._activity = asyncio.Event()

    def get(self, thread_id: str) -> Thread:
        if (thread := self.loaded.get(thread_id)) is None:
            raise not_found(thread_id, NOT_FOUND)
        return thread

    async def owner_of(self, thread_id: str) -> str | None:
        if thread := self.loaded.get(thread_id):
            return thread.record.owner
        from turngate.store import users

        return await users.owner_of(self.store.database, thread_id)

    def resources_of(self, thread_id: str) -> "ThreadResources":
        return self.resources[self.get(thread_id).id]

    @property
    def is_open(self) -> bool:
        """Whether new work may start."""
        return self._phase.ready

    def check_open(self) -> None:
        if not self.is_open:
            raise shutting_down()

    def queue_of(self, thread_id: str) -> contextlib.AbstractAsyncContextManager[None]:
        """Hold the thread's queue for a block, unless the caller holds it already."""
        return self._scheduler.hold("hold thread", thread_scope(thread_id), self._tasks)

    @contextlib.asynccontextmanager
    async def for_work(self, thread_id: str) -> AsyncIterator[Thread]:
        """Yield a loaded thread with its queue held, or raise if the server is stopping."""
        async with self.queue_of(thread_id):
            self.check_open()
            yield self.get(thread_id)

    @contextlib.asynccontextmanager
    async def writing(self, thread_id: str, *, history: bool = False) -> AsyncIterator[Thread]:
        """Yield a thread to change. One that is not loaded is `claimed` for the block."""
        if thread := self.loaded.get(thread_id):
            yield thread
            return
        await self._fetch(thread_id, history)
        async with self.claimed(thread_id) as thread:
            yield thread

    @contextlib.asynccontextmanager
    async def claimed(self, thread_id: str) -> AsyncIterator[Thread]:
        """Claim a stored thread for the block, and release it unless the block calls `keep`."""
        if (claimed := await self.store.claim(thread_id)) is None:
            raise not_found(thread_id, NOT_STORED)
        record, last_seq = claimed
        try:
            thread = self._thread(record, self.store, last_seq)
            await thread.agenda.load()
            cut = await CutTurn.of(thread)
            if cut and record.spawn and record.root_id not in self.loaded:
                await self.checkpoints.wake_tree(record.root_id)  # what it waits for may now end
            if cut and (cut.fate or record.archived):
                await cut.end(cut.fate or "stopped")
            elif cut and cut.was_waiting:
                thread.waited_on = cut.server
            yield thread
        finally:
            if thread_id not in self.loaded:
                await self.store.release(thread_id)

    async def unclaimed(self, thread_ids: list[str]) -> list[str]:
        """Those of the threads that no server has."""
        if not thread_ids:
            return []
        if not self.node:
            return await self.store.unclaimed(thread_ids)
        held = await self.node.busy(thread_ids)
        return [each for each in thread_ids if each not in held]

    async def create(
        self, record: ThreadRecord, ephemeral: bool, history: Sequence[HistoryRecord] = ()
    ) -> Thread:
        store = self._store_for(ephemeral)
        await store.create(record, history)
        last_seq = max((each.seq for each in history), default=0)
        return self.keep(self._thread(record, store, last_seq))

    async def fork(
        self, record: ThreadRecord, source: HistoryReader, high: int, *, ephemeral: bool
    ) -> Thread:
        """Create a thread with another's history up to a sequence number."""
        store = self._store_for(ephemeral)
        source_id = source.record.id
        if store is source.store:
            last_seq = await store.fork(record, source.record, high)
            return self.keep(self._thread(record, store, last_seq))
        if ephemeral:
            from turngate.threads.forking import history_for_memory

            history = await history_for_memory(
                source.store, thread_id=source_id, high=high, images=self._images.of(record.owner)
            )
        else:  # the source is in memory already
            history = [*map(forked, await source.store.history(source_id, SeqRange(0, high)))]
        return await self.create(record, ephemeral, history)

    def keep(self, thread: Thread) -> Thread:
        """Make a claimed thread a loaded one."""
        if self.node and not thread.ephemeral and thread.id not in self.node.held:
            raise lease_lost(thread.id)
        resources = self.resources[thread.id] = self._new_resources(thread)
        self._idle_timers.restore_session(thread.id, resources)
        self.loaded[thread.id] = thread
        if thread.record.spawn:
            self._strays.add(thread)
        self._link_strays()
        self.reset_idle_timer(thread)
        return thread

    async def reader(
        self, thread_id: str, wording: str = "thread not loaded:", *, history: bool = True
    ) -> HistoryReader:
        if thread_id not in self.loaded:
            await self._fetch(thread_id, history)
        if thread := self.loaded.get(thread_id):
            return self._new_reader(thread.record, thread.log.store, loaded=thread)
        if (record := await self.store.thread(thread_id)) is None:
            raise not_found(thread_id, wording)
        fate = await self.checkpoints.fate(thread_id)
        return self._new_reader(record, self.store, loaded=None, fate=fate)

    async def wind_down(self, thread: Thread, reason: EndReason = "stopped") -> bool:
        """End a thread's turn and close its resources. Returns False if work refused to stop."""
        turn = thread.turn
        await thread.stop_turn(reason)
        refused = bool(turn and turn.tasks.names())
        if resources := self.resources.get(thread.id):
            resources.close()
        if await thread.tasks.join(STOP_SECONDS):
            thread.tasks.cancel()
        if thread.id in self.resources:  # if it cannot be saved, it stays loaded and goes on
            self.resources[thread.id] = self._new_resources(thread)
        for item in list(thread.open_items.values()):
            item.complete()
        return not refused

    async def unload(
        self, thread: Thread, *, delete: bool = False, say_closed: bool = True
    ) -> None:
        """Give up a thread and its sub-agents. The official UI exits if its own has closed."""
        await self.wind_down(thread)
        if thread.log.is_sealed:
            suspend_tree(thread)  # it may have been starting a sub-agent
        thread.interrupt_children()
        await self.for_each_child(thread, lambda child: self.unload(child, say_closed=say_closed))
        if delete or thread.ephemeral:
            await thread.save_if_possible()  # what it cost outlives it
            await thread.log.store.delete(thread.id)
            if not thread.ephemeral:
                await self.markers.remove(thread.id)
        elif thread.log.is_sealed:
            with contextlib.suppress(StoreError):  # then it goes on as it would after a crash
                await thread.log.flush()
        else:
            await thread.log.commit()
        if thread.settings.worktree and not thread.log.is_sealed and not await CutTurn.of(thread):
            await self._release_worktree(thread)
        await thread.log.store.release(thread.id)
        if thread.id in self.loaded:
            thread.notify_all(StatusChanged(thread.id, NOT_LOADED))
            if say_closed:
                self._notify_all(ThreadClosed(thread.id), thread.record.owner)
            self.forget(thread)

    async def for_each_child(
        self, thread: Thread, work: Callable[[Thread], Awaitable[None]]
    ) -> None:
        """Do some work on each loaded sub-agent of a thread in turn, holding the child's queue."""
        for child in list(thread.children.values()):
            async with self.queue_of(child.id):
                if child.parent:  # else it has gone meanwhile
                    await work(child)

    async def suspend(self, thread: Thread) -> None:
        """Unload a tree whose turns are at safe points, for a server to go on with."""
        if self.loaded.get(thread.id) is thread and can_be_suspended(thread):
            suspend_tree(thread)
            await self.unload(thread, say_closed=False)

    def forget(self, thread: Thread) -> None:
        """Drop a thread that has been wound down, and its subscribers. Nobody is told."""
        del self.loaded[thread.id]
        del self.resources[thread.id]
        self._strays.discard(thread)
        if thread.parent:
            thread.parent.remove_child(thread)
        for child in list(thread.children.values()):
            thread.remove_child(child)
            self._strays.add(child)
        self.reset_idle_timer(thread)
        for subscriber in list(thread.subscribers):
            thread.unsubscribe(subscriber)

    def in_queue(
        self, name: str, work: Callable[[Thread], Awaitable[None]], thread: Thread
    ) -> asyncio.Task[None]:
        """Run a job on a thread when its queue allows, without waiting for it."""
        job = partial(work, thread)
        queued = self._scheduler.run(name, thread_scope(thread.id), job, owner=self._tasks)
        task = self._tasks.spawn(f"{name} {thread.id}", queued)
        task.add_done_callback(lambda _: self._activity.set())
        return task

    async def turns_finished(self, is_busy: Callable[[], bool]) -> None:
        """Wait for the running turns, but not for one whose question nobody is there to answer.

        `is_busy` is asked whenever a thread changes, and keeps the wait going while it is true.
        """
        while is_busy() or any(
            thread.turn and (thread.subscribers or not thread.open_requests)
            for thread in self.loaded.values()
        ):
            self._activity.clear()
            await self._activity.wait()

    def reset_idle_timer(self, thread: Thread) -> None:
        """Note that a thread has changed or was used."""
        self._activity.set()
        self._idle_timers.reset(thread)

    async def close(self) -> None:
        self._idle_timers.close()
        self.markers.close()
        if self._memory_store:
            await self._memory_store.close()

    def _link_strays(self) -> None:
        for child in list(self._strays):
            assert child.record.spawn
            if parent := self.loaded.get(child.record.spawn.parent_id):
                self._strays.remove(child)
                parent.add_child(child)

    def _store_for(self, ephemeral: bool) -> Store:
        if not ephemeral:
            return self.store
        self._memory_store = self._memory_store or Store(Sqlite(None))
        return self._memory_store

    def _image_bytes(self, owner: str | None) -> int:
        """What one user's threads hold, or else all."""
        threads = (each for each in self.loaded.values() if owner in (None, each.record.owner))
        return sum(each.history.image_bytes + each.waiting_image_bytes for each in threads)

    def _thread(self, record: ThreadRecord, store: Store, last_seq: int) -> Thread:
        return self._new_thread(
            record,
            ThreadLog(store, record.id, last_seq),
            ephemeral=store is not self.store,
            tasks=self._tasks.child(record.id),
            images=self._images.of(record.owner),
        )
