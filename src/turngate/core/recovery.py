"""Finds the turns that no server is running and that have work to do, and loads their threads.

Loading a thread is what makes its turn go on. A turn that only waits for an answer stays in the
store until that comes, or its time is up.
"""

import asyncio
import contextlib
import logging
import time

from turngate.core.opening import ThreadOpener
from turngate.core.resuming import OLDEST_MS, Resuming
from turngate.core.threads import Threads
from turngate.protocol.errors import RpcError
from turngate.protocol.wire import now_ms
from turngate.runtime import Periodic, Supervisor
from turngate.runtime.phase import ServerPhase
from turngate.store import agendas
from turngate.store.checkpoints import Question
from turngate.store.records import StoreError

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0
_PLACE_SECONDS = 1.0
_RETRY_SECONDS = 30
_COUNT_SECONDS = 5
_WILL_PASS = ("threadHasWriter", "threadNotFound", "serverShuttingDown")


class TurnRecovery:
    """The worker that recovers turns a few at a time, and brings answers to those that wait."""

    def __init__(
        self,
        threads: Threads,
        *,
        opener: ThreadOpener,
        resuming: Resuming,
        phase: ServerPhase,
        tasks: Supervisor,
        at_once: int,
    ) -> None:
        self._checkpoints = threads.checkpoints
        self._threads = threads
        self._opener = opener
        self._resuming = resuming
        self._phase = phase
        self._tasks = tasks
        self._places = asyncio.Semaphore(at_once)
        self._loading: set[str] = set()
        self._retry_at: dict[str, float] = {}
        self._seen: set[str] = set()
        """The threads that were due at the last look."""
        lease = threads.node.lease_seconds if threads.node else 10 * _LOOK_SECONDS
        self._seconds = min(_LOOK_SECONDS, lease / 10)
        self._worker: Periodic | None = None
        self._approvals: dict[str, int] = {}
        self._is_count_wanted = False
        self._count_at = 0.0

    def start(self) -> Periodic:
        """Start the worker, unless it runs already."""
        if not self._worker:
            self._worker = Periodic("recover turns", self._look, self._seconds, owner=self._tasks)
        return self._worker

    async def server(self) -> str | None:
        """The kind of this server, if work goes on after it."""
        return self._resuming.server if await self._resuming.is_on() else None

    def deliver(self, answered: Question) -> None:
        """Bring a stored answer to its turn: at once if that is loaded here, and else soon."""
        if not (thread := self._threads.loaded.get(answered.thread_id)):
            self.start().wake()
        elif thread.turn and (request := thread.turn.progress.requests.get(answered.id)):
            request.settle(answered.answer or b"")

    def stored_approvals(self) -> int:
        """How many approvals waited, at the last count, in threads that are not loaded here.

        Any thread may call it. The store is asked only once something has.
        """
        self._is_count_wanted = True
        loaded = self._threads.loaded
        return sum(count for thread_id, count in self._approvals.items() if thread_id not in loaded)

    async def stop_the_rest(self) -> None:
        """Stop the work that this server had yet to recover. A node leaves it to others."""
        if self._worker and not self._threads.node and (server := await self.server()):
            with contextlib.suppress(StoreError):
                woken = [each.thread_id for each in await self._checkpoints.answered(server)]
                if due := await self._threads.unclaimed([*woken, *await self._found(server)]):
                    await self._checkpoints.doom(due, "shutdown")
                    await self._threads.store.database.write(lambda db: agendas.hold(db, due))

    async def _look(self) -> None:
        loaded = self._threads.loaded
        server = await self.server()
        is_needed = server or any(thread.open_requests for thread in loaded.values())
        if not (is_needed and self._phase.ready):
            return
        answered = await self._checkpoints.answered(self._resuming.server)
        for question in answered:
            if question.thread_id in loaded:
                self.deliver(question)
        if not server:
            return
        if self._is_count_wanted and time.monotonic() >= self._count_at:
            self._count_at = time.monotonic() + _COUNT_SECONDS
            self._approvals = await self._checkpoints.approvals_by_thread(server)
        woken = await self._without_a_server([each.thread_id for each in answered])
        due = await self._without_a_server(await self._found(server))
        # A node leaves it to the thread's clients for a moment, so that they miss no event.
        ripe = [each for each in due if each in self._seen or not self._threads.node]
        self._seen = set(due)
        look_again_at = time.monotonic() + self._seconds
        for thread_id in dict.fromkeys([*woken, *ripe]):
            if time.monotonic() > look_again_at:  # answers may have come, and they go first
                self.start().wake()
                return
            await self._places.acquire()
            self._loading.add(thread_id)
            self._tasks.spawn(f"pace {thread_id}", self._recover_in_place(thread_id))

    async def _recover_in_place(self, thread_id: str) -> None:
        """Hold a place until the model has answered the turn, but not through a slow answer."""
        recovering = self._tasks.spawn(f"recover {thread_id}", self._recover(thread_id))
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PLACE_SECONDS):
                    await asyncio.wait([recovering])
                    if (thread := self._threads.loaded.get(thread_id)) and thread.turn:
                        await thread.turn.progress.was_answered.wait()
        finally:
            self._places.release()

    async def _found(self, server: str) -> list[str]:
        """The threads that have work to do for this kind of server, apart from taking an answer."""
        return [
            *await self._checkpoints.running(server),
            *await self._checkpoints.overdue(server),
            *await self._between_turns(server),
        ]

    async def _between_turns(self, server: str) -> list[str]:
        since = now_ms() - OLDEST_MS
        return await self._threads.store.database.read(lambda db: agendas.due(db, server, since))

    async def _without_a_server(self, thread_ids: list[str]) -> list[str]:
        now = time.monotonic()
        self._retry_at = {each: at for each, at in self._retry_at.items() if at > now}
        busy = self._threads.loaded.keys() | self._loading | self._retry_at.keys()
        return await self._threads.unclaimed([each for each in thread_ids if each not in busy])

    async def _recover(self, thread_id: str) -> None:
        try:
            await self._opener.recover(thread_id)
        except RpcError as error:
            if error.reason not in _WILL_PASS:
                log.warning("thread %s cannot go on for now: %s", thread_id, error.message)
                self._retry_at[thread_id] = time.monotonic() + _RETRY_SECONDS
        finally:
            self._loading.discard(thread_id)
