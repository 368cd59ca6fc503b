"""Follows the turns of sub-agents: queues them, tells how each stands, and waits for their ends."""

import asyncio
import contextlib
import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from typing import NamedTuple

import msgspec

from turngate.protocol.items import AgentMessage, AgentState
from turngate.providers.history import Message, Text
from turngate.store import rows
from turngate.store.checkpoints import fate
from turngate.store.records import SeqRange
from turngate.store.sql import Sql
from turngate.subagents.places import PlaceClaim
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.clipped import clip
from turngate.threads.thread import Thread
from turngate.turns.lifecycle import Work

_POLL_SECONDS = 1
"""How often the store is asked about a sub-agent that runs elsewhere, or has yet to go on."""
_decode_message = msgspec.json.Decoder(AgentMessage).decode


def is_busy(state: AgentState) -> bool:
    return state.status in ("pendingInit", "running")


class _Run(NamedTuple):
    """A sub-agent's turn that has yet to end."""

    place: PlaceClaim
    ended: asyncio.Task[None]


class Runs:
    """The turns that sub-agents run on this server. How the others ended is read from the store."""

    def __init__(self, places_of_a_user: int) -> None:
        self._runs: dict[str, _Run] = {}
        self._places_of_a_user = places_of_a_user
        self._places = weakref.WeakValueDictionary[tuple[str, str], asyncio.Semaphore]()
        """The places of each tree and each team's user, for as long as a turn refers to them."""
        self._awaited = Counter[str]()

    def supervise(
        self, child: Thread, turn: ActiveTurn, work: Work, *, before: Work | None, places: int
    ) -> Work:
        """The work of a sub-agent's turn, which first waits for `before` and then for a place."""
        bounds = {("tree", child.record.root_id): places}
        if owner := child.record.owner:
            bounds["user", owner] = self._places_of_a_user
        shared = [self._places.setdefault(key, asyncio.Semaphore(n)) for key, n in bounds.items()]
        place = PlaceClaim(shared, lambda: turn.is_running)
        ended = child.tasks.spawn("tell the parent", self._tell_parent_of_end(child, turn))
        self._runs[child.id] = _Run(place, ended)

        async def work_in_a_place() -> None:
            async with contextlib.AsyncExitStack() as stack:
                with turn.progress.standing_still():
                    if before:
                        await before()
                    await stack.enter_async_context(place.held())
                await work()

        return work_in_a_place

    async def states(
        self, parent: Thread, ids: Collection[str], *, chars: int
    ) -> dict[str, AgentState]:
        """How these sub-agents stand at the moment of return, with this much of each answer."""
        stored: dict[str, AgentState] = {}
        while unread := [each for each in ids if each not in self._runs and each not in stored]:
            loaded = filter(None, map(parent.children.get, unread))
            here = {child.id for child in loaded if not child.log.is_sealed}
            job = partial(_stored_states, ids=unread, loaded=here, chars=chars)
            stored |= await parent.log.store.database.read(job)
        for each in self._runs.keys() & ids:
            stored[each] = AgentState(
                "running" if self._runs[each].place.has_begun else "pendingInit"
            )
        return {each: stored[each] for each in ids}

    async def wait(self, parent: Thread, ids: Collection[str], *, for_all: bool) -> None:
        """Wait until one of these sub-agents has no turn running, or until none has."""
        when = asyncio.ALL_COMPLETED if for_all else asyncio.FIRST_COMPLETED
        with self._awaiting(ids):
            while True:
                states = await self.states(parent, ids, chars=0)
                busy = [each for each in ids if is_busy(states[each])]
                if not busy or (len(busy) < len(ids) and not for_all):
                    return
                if here := [self._runs[each].ended for each in busy if each in self._runs]:
                    patience = None if len(here) == len(busy) else _POLL_SECONDS
                    await asyncio.wait(here, timeout=patience, return_when=when)
                else:
                    await asyncio.sleep(_POLL_SECONDS)

    def place_lent(self, thread: Thread) -> contextlib.AbstractAsyncContextManager[None]:
        """Free the place of a thread's turn, if it has one, for a block in which it only waits."""
        run = self._runs.get(thread.id)
        return run.place.lent() if run else contextlib.nullcontext()

    @contextlib.contextmanager
    def _awaiting(self, ids: Collection[str]) -> Iterator[None]:
        self._awaited.update(ids)
        try:
            yield
        finally:
            self._awaited -= Counter(ids)

    async def _tell_parent_of_end(self, child: Thread, turn: ActiveTurn) -> None:
        """Leave a note for a parent that is not waiting. The answer comes only as an output."""
        try:
            await turn.ended()
        finally:
            if self._runs[child.id].ended is asyncio.current_task():
                del self._runs[child.id]
        parent = None if turn.is_suspended else child.parent
        if parent and child.id not in self._awaited and turn.record.status != "interrupted":
            note = (
                f"The sub-agent {child.id} has {turn.record.status}. wait_agent gives its result."
            )
            parent.history.add(Message("user", [Text(note)], topic="subagent"))
        for above in {parent, parent.root} if parent else ():
            if not above.turn:  # the note, and the tokens that its goal was charged
                await above.save_if_possible()


async def _stored_states(
    db: Sql, ids: list[str], loaded: set[str], chars: int
) -> dict[str, AgentState]:
    states = {}
    for each in ids:
        match await rows.turns(db, each, SeqRange(descending=True, limit=1)):
            case [turn] if turn.status == "completed":
                last = await rows.last_message(db, each, turn) if chars else None
                answer = _decode_message(last.body).text if last and last.body else ""
                states[each] = AgentState("completed", clip(answer, chars))
            case [turn] if turn.error:
                states[each] = AgentState("errored", clip(turn.error.message, chars))
            case [turn] if turn.status == "inProgress" and each not in loaded:
                states[each] = AgentState("interrupted" if await fate(db, each) else "running")
            case [_]:
                states[each] = AgentState("interrupted")
            case _:
                states[each] = AgentState("notFound")
    return states
