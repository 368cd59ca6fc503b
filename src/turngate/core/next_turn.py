"""Starts what is next on an idle thread: the first entry of its queue, or a turn of its goal."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import msgspec

from turngate.config.resolved import Config
from turngate.core.reconfiguring import Reconfigurer
from turngate.core.resuming import Resuming
from turngate.core.threads import Threads
from turngate.core.turns import Turns
from turngate.protocol.errors import RpcError
from turngate.protocol.items import UserMessage
from turngate.protocol.queue import QueueChanged
from turngate.protocol.runs import QueuedTurn
from turngate.protocol.settings import SettingsChange
from turngate.protocol.wire import new_id, now_ms
from turngate.runtime import Supervisor
from turngate.store import agendas
from turngate.store.agendas import Goal, QueueEntry
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.input import Input
from turngate.threads.thread import Thread
from turngate.turns.goal import goal_input, judge_turn

RETRY_SECONDS = 5
_WILL_PASS = ("storeFailed", "serverOverloaded", "serverShuttingDown")


class NextTurn:
    """The one route by which a turn starts with no request for it.

    Work that cannot start becomes a failed turn, which says why and holds nothing up. If the cause
    will pass, the work stays where it is and is tried again.
    """

    def __init__(
        self,
        threads: Threads,
        *,
        turns: Turns,
        reconfigurer: Reconfigurer,
        resuming: Resuming,
        workers: Supervisor,
        is_on: bool,
    ) -> None:
        self._is_on = is_on
        self._threads = threads
        self._turns = turns
        self._reconfigurer = reconfigurer
        self._resuming = resuming
        self._workers = workers
        self._retrying: set[Thread] = set()

    def wake(self, thread: Thread) -> None:
        """Start the thread's next turn, if it has one, once the caller has left its queue."""
        if not _has_next(thread):
            thread.agenda.update(server=None)
            return
        self.expect(thread)
        if self._can_go_on(thread):
            self._threads.reset_idle_timer(thread)  # an unload may be ahead in the queue
            self._threads.in_queue("next turn", self._start_next, thread)

    def expect(self, thread: Thread) -> None:
        """Note that a turn is about to start, so that the next server starts it if this one dies.

        The next commit saves the note, and the start of a turn removes it.
        """
        if self._is_here(thread) and not (thread.turn and thread.turn.is_running):
            thread.agenda.update(server=self._resuming.successor)
            thread.update(updated_ms=now_ms())

    def turn_ending(self, thread: Thread, turn: ActiveTurn) -> None:
        """Decide what follows a turn. The decision is saved with the turn's outcome."""
        judge_turn(thread, turn)
        if turn.record.status != "interrupted":
            if turn.profile.pursues_goal:
                thread.agenda.update(paused=False)
        elif turn.record.end_reason == "stopped":
            thread.agenda.pause()
        elif turn.record.end_reason != "timeout":
            return  # the thread is leaving this server
        self.wake(thread)

    @contextlib.asynccontextmanager
    async def changing(self, thread_id: str, *, for_run: bool = False) -> AsyncIterator[Thread]:
        """Yield a thread, loaded or not, to change its goal or its queue. Then wake it."""
        threads = self._threads
        threads.check_open()
        async with threads.queue_of(thread_id), threads.writing(thread_id) as thread:
            if thread.ephemeral and not for_run:
                problem = f"thread {thread.id} is ephemeral, so it has no goal and no queue"
                raise RpcError(problem, "threadEphemeral")
            thread.check_not_archived()
            await self._resuming.is_on()  # read the setting now, since `expect` cannot wait
            await thread.running_turn()  # a Stop that came first pauses only what it found
            yield thread
            self.wake(thread)

    async def start_entry(self, thread: Thread, entry: QueueEntry) -> ActiveTurn:
        """Make an entry the turn of an idle thread, in one commit, or raise and leave it."""
        turn = await self._turns.start(params_of(entry), queued=entry.id)
        _taken(thread, entry)
        return turn

    def _is_here(self, thread: Thread) -> bool:
        is_leaving = thread.log.lost or thread.log.is_sealed
        return self._threads.loaded.get(thread.id) is thread and not is_leaving

    def _can_go_on(self, thread: Thread) -> bool:
        is_open = self._is_on and self._threads.is_open
        return is_open and _has_next(thread) and self._is_here(thread)

    async def _start_next(self, thread: Thread) -> None:
        if await thread.running_turn() or not self._can_go_on(thread):
            return
        try:
            if entry_id := thread.agenda.next_entry_id:
                await self._take(thread, await waiting_entry(thread, entry_id))
            elif goal := thread.agenda.active_goal:
                await self._pursue(thread, goal)
        except RpcError as error:
            self.expect(thread)
            if self._can_go_on(thread) and thread not in self._retrying:
                self._retrying.add(thread)
                thread.warn(f"The next turn could not start, and is tried again: {error.message}")
                self._workers.spawn(f"next turn of {thread.id}", self._wake_later(thread))

    async def _wake_later(self, thread: Thread) -> None:
        await asyncio.sleep(RETRY_SECONDS)
        self._retrying.remove(thread)
        self.wake(thread)

    async def _take(self, thread: Thread, entry: QueueEntry) -> None:
        try:
            await self.start_entry(thread, entry)
        except RpcError as error:
            if error.reason in _WILL_PASS:
                raise
            unread = Input(UserMessage(new_id(), params_of(entry).input, entry.client_id), [])
            await self._turns.start_with(thread.id, unread, queued=entry.id, failure=error)
            _taken(thread, entry)

    async def _pursue(self, thread: Thread, goal: Goal) -> None:
        failure = None
        try:  # as for any prompt, the configuration and the permission profile are read anew
            await self._reconfigurer.update_settings(SettingsChange(thread_id=thread.id))
            if config := self._threads.resources[thread.id].config:
                check_goals_allowed(config)
        except RpcError as error:
            if error.reason in _WILL_PASS:
                raise
            failure = error
        await self._turns.start_with(thread.id, goal_input(goal), failure=failure)


def check_goals_allowed(config: Config) -> None:
    if config.restrictions.features.goals is False:
        raise RpcError("goals are switched off by `features.goals`", "goalsDisabled")


def params_of(entry: QueueEntry) -> QueuedTurn:
    """The request that a waiting entry stands for."""
    assert entry.params
    return msgspec.json.decode(entry.params, type=QueuedTurn)


async def waiting_entry(thread: Thread, entry_id: str | None) -> QueueEntry:
    """The entry that waits under this id, or without an id the first."""
    wanted = next(iter(thread.agenda.waiting), None) if entry_id is None else entry_id
    if wanted is None:
        raise RpcError("the queue is empty", "queueEmpty")
    database = thread.log.store.database
    entry = await database.read(lambda db: agendas.waiting_entry(db, thread.id, wanted))
    if entry is None:
        raise RpcError(f"queued submission not found: {wanted}", "queuedSubmissionNotFound")
    return entry


def _has_next(thread: Thread) -> bool:
    agenda = thread.agenda
    pursues = agenda.active_goal and thread.settings.mode != "plan"
    return bool(agenda.next_entry_id or (pursues and not agenda.record.paused))


def _taken(thread: Thread, entry: QueueEntry) -> None:
    del thread.agenda.waiting[entry.id]
    thread.notify(QueueChanged(thread.id))
