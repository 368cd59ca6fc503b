"""The prompts that wait behind a thread's running turn. Each change is on disk at return."""

import msgspec
from msgspec.structs import replace

from turngate.core.next_turn import NextTurn, params_of, waiting_entry
from turngate.core.opening import ThreadOpener
from turngate.core.threads import NOT_FOUND, Threads
from turngate.limits import MIB
from turngate.protocol.encoding import encode
from turngate.protocol.errors import RpcError, invalid_params
from turngate.protocol.items import UserInput
from turngate.protocol.queue import QueueChanged
from turngate.protocol.runs import QueuedTurn
from turngate.protocol.settings import ThreadSetup
from turngate.protocol.turns import TurnStartParams
from turngate.protocol.wire import new_id
from turngate.store import agendas
from turngate.store.agendas import Dequeue, QueueEntry, QueueOrder
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.agenda import RUN_PREFIX
from turngate.threads.input import read_input
from turngate.threads.thread import Thread

MAX_ENTRIES = 100
MAX_BYTES = 64 * MIB
MAX_CLIENT_ID_CHARS = 256
_PAGE_BYTES = 4 * MIB


class PromptQueue:
    """Keeps whole requests for a turn, so an entry may have its own settings and output schema."""

    def __init__(self, threads: Threads, next_turn: NextTurn, opener: ThreadOpener) -> None:
        self._opener = opener
        self._threads = threads
        self._next_turn = next_turn

    async def add(self, params: TurnStartParams, *, run_id: str | None = None) -> QueueEntry:
        """Queue a turn. A client id that is known gives its first entry, which may have run."""
        client_id = params.client_user_message_id or new_id()
        if len(client_id) > MAX_CLIENT_ID_CHARS:
            raise invalid_params(f"`clientUserMessageId` is over {MAX_CLIENT_ID_CHARS} characters")
        async with self._next_turn.changing(params.thread_id, for_run=bool(run_id)) as thread:
            entry = await thread.log.store.database.read(
                lambda db: agendas.entry_of_client(db, thread.id, client_id)
            )
            entry = entry or await self._append(thread, params, client_id, run_id or new_id())
        if not (entry.turn_id or thread.id in self._threads.loaded):
            await self._load_to_run(thread)
        return entry

    async def update(self, thread_id: str, entry_id: str, given: list[UserInput]) -> QueueEntry:
        async with self._next_turn.changing(thread_id) as thread:
            entry = await waiting_entry(thread, entry_id)
            return await self._put(thread, entry, replace(params_of(entry), input=given))

    async def delete(self, thread_id: str, entry_id: str) -> bool:
        """Remove an entry, and free its client id. False if no such entry waits."""
        is_run = entry_id.startswith(RUN_PREFIX)
        async with self._next_turn.changing(thread_id, for_run=is_run) as thread:
            if entry_id not in thread.agenda.waiting:
                return False
            await thread.commit(Dequeue(entry_id, None))
            del thread.agenda.waiting[entry_id]
            thread.notify(QueueChanged(thread.id))
        await self._threads.store.database.reclaim()
        return True

    async def reorder(self, thread_id: str, entry_ids: list[str]) -> None:
        async with self._next_turn.changing(thread_id) as thread:
            waiting = thread.agenda.waiting
            if len(entry_ids) != len(waiting) or set(entry_ids) != waiting.keys():
                raise RpcError("the new order must name every entry once", "queueChanged")
            await thread.commit(QueueOrder(entry_ids))
            thread.agenda.waiting = {entry_id: waiting[entry_id] for entry_id in entry_ids}
            thread.notify(QueueChanged(thread.id))

    async def start(self, thread_id: str, entry_id: str | None) -> ActiveTurn:
        """Run an entry now, by default the first. The others follow, even if they were paused."""
        async with self._threads.for_work(thread_id) as thread:
            if await thread.running_turn():
                raise RpcError("a turn is running; interrupt it, or wait for its end", "turnActive")
            turn = await self._next_turn.start_entry(thread, await waiting_entry(thread, entry_id))
            thread.agenda.update(paused=False)
            return turn

    async def page(self, thread_id: str, start: int, limit: int) -> tuple[list[QueueEntry], bool]:
        """Waiting entries from a position on, and whether more follow. It loads no thread."""
        store = (await self._threads.reader(thread_id, NOT_FOUND, history=False)).store
        return await store.database.read(
            lambda db: agendas.page(db, thread_id, start=start, limit=limit, max_bytes=_PAGE_BYTES)
        )

    async def _append(
        self, thread: Thread, params: TurnStartParams, client_id: str, entry_id: str
    ) -> QueueEntry:
        if len(thread.agenda.waiting) >= MAX_ENTRIES:
            raise RpcError(f"the queue is full: it takes {MAX_ENTRIES} entries", "queueFull")
        place = await thread.log.store.database.read(lambda db: agendas.next_place(db, thread.id))
        queued = msgspec.json.decode(encode(params), type=QueuedTurn)
        queued = replace(queued, client_user_message_id=client_id)
        return await self._put(thread, QueueEntry(client_id, entry_id, place), queued)

    async def _load_to_run(self, stored: Thread) -> None:
        """Resume a thread for its queue, unless that is paused or must wait for an open turn."""
        # A sub-agent loads under its parent's queue, which must be taken before its own.
        if not stored.agenda.next_entry_id or stored.record.spawn:
            return
        if await self._threads.checkpoints.of(stored.id):  # loading could end another server's turn
            return
        try:
            opened = await self._opener.resume(stored.id, ThreadSetup())
        except RpcError as error:
            problem = f"the prompt is queued, and runs once the thread is resumed: {error.message}"
            raise RpcError(problem, "threadNotResumed") from error
        await opened.thread.save_if_possible()  # the note that its next turn is due

    async def _put(self, thread: Thread, entry: QueueEntry, params: QueuedTurn) -> QueueEntry:
        """Store an entry with these params and their images, unless a turn would refuse them."""
        async with read_input(
            params,
            params.cwd or thread.settings.cwd,
            images=thread.images,
            filesystem=thread.filesystem,
            waiting=0,
        ) as given:
            encoded = encode(replace(params, local_images=given.local_images))
        agenda = thread.agenda
        waiting = agenda.waiting | {entry.id: len(encoded)}
        if sum(waiting.values()) > MAX_BYTES:
            raise RpcError(f"the queue is full: it takes {MAX_BYTES // MIB} MiB", "queueFull")
        if not agenda.waiting:  # like any new prompt, it ends the pause of a goal
            agenda.update(paused=False)
        if not agenda.record.paused or entry.id.startswith(RUN_PREFIX):
            self._next_turn.expect(thread)
        entry = replace(entry, params=encoded)
        await thread.commit(entry)
        agenda.waiting = waiting
        thread.notify(QueueChanged(thread.id))
        return entry
