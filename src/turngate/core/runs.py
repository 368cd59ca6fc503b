"""Runs: entries of a thread's queue whose outcome a caller asks for by its key."""

import hashlib

from msgspec.structs import replace

from turngate.core.queue import PromptQueue
from turngate.core.threads import NOT_FOUND, Threads
from turngate.core.turns import Turns
from turngate.costs.costs import Costs
from turngate.protocol.encoding import encode
from turngate.protocol.errors import RpcError
from turngate.protocol.runs import RunStartParams, RunState
from turngate.store import agendas
from turngate.store.agendas import QueueEntry
from turngate.threads.agenda import RUN_PREFIX
from turngate.threads.views import turn_view


class KeyedRuns:
    """Starts, reads and stops runs. Each call needs the thread's queue, and is safe to repeat."""

    def __init__(self, threads: Threads, *, queue: PromptQueue, turns: Turns, costs: Costs) -> None:
        self._threads = threads
        self._queue = queue
        self._turns = turns
        self._costs = costs

    async def start(self, params: RunStartParams) -> RunState:
        """Queue a run, unless its key is known. A known key must come with the same input."""
        # An entry keeps only its id once it has become a turn, so the id stands for the input.
        entry_id = RUN_PREFIX + hashlib.sha256(encode([params.key, params.input])).hexdigest()
        keyed = replace(params, client_user_message_id=params.key)
        entry = await self._queue.add(keyed, run_id=entry_id)
        if entry.id != entry_id:
            raise RpcError(f"the key {params.key!r} was used with other input", "keyReused")
        return await self._state(params.thread_id, entry)

    async def read(self, thread_id: str, key: str) -> RunState:
        return await self._state(thread_id, await self._entry(thread_id, key))

    async def stop(self, thread_id: str, key: str, *, timed_out: bool) -> RunState:
        """Take a run out of the queue, or interrupt its turn and wait for the end of that."""
        entry = await self._entry(thread_id, key)
        turn = (await self._state(thread_id, entry)).turn
        if turn is None:
            await self._queue.delete(thread_id, entry.id)
        elif turn.status == "inProgress":
            thread = self._threads.loaded.get(thread_id)
            active = thread.turn if thread else None
            if active and timed_out:
                active.interrupt("timeout")
            if active or not thread:
                await self._turns.interrupt(thread_id, turn.id)
            if active:
                await active.ended()
        return await self._state(thread_id, entry)

    async def _entry(self, thread_id: str, key: str) -> QueueEntry:
        store = (await self._threads.reader(thread_id, NOT_FOUND)).store
        entry = await store.database.read(lambda db: agendas.entry_of_client(db, thread_id, key))
        if entry is None:
            raise RpcError(f"no run has the key {key!r}; it may have been removed", "runNotFound")
        return entry

    async def _state(self, thread_id: str, entry: QueueEntry) -> RunState:
        if entry.turn_id is None:
            return RunState(None)
        turn = await (await self._threads.reader(thread_id)).turn(entry.turn_id)
        cost = await self._costs.of_turn(thread_id, turn) if turn.status == "completed" else None
        return RunState(turn_view(turn), cost)
