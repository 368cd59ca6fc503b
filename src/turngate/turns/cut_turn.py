"""A turn that its server left open. Its thread's next writer ends it, or has it go on."""

from typing import Self

import msgspec
from msgspec.structs import replace

from turngate.protocol.items import AgentMessage, FunctionCallOutput, Item, UserMessage
from turngate.protocol.turns import EndReason, TurnCompleted, TurnError
from turngate.protocol.wire import now_ms
from turngate.providers.history import Entry, Message, Text, ToolOutput
from turngate.store import rows
from turngate.store.checkpoints import Checkpoints, Closure, StoredProgress
from turngate.store.records import (
    LARGEST_BODY,
    ContextRecord,
    ItemRecord,
    RequestRecord,
    SeqRange,
    TurnRecord,
    abandoned,
)
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.clipped import clip
from turngate.threads.input import Input
from turngate.threads.open_item import CarriedItem, OpenItem
from turngate.threads.profile import PROFILES
from turngate.threads.progress import FOR_SUBAGENTS, CallState, Progress, ProgressState, Setup
from turngate.threads.settings import Settings, decode_settings
from turngate.threads.thread import Thread
from turngate.threads.views import turn_view
from turngate.turns.goal import skip_downtime
from turngate.turns.lifecycle import active_turn, outputs_of_unbegun
from turngate.turns.questions import ask_again

_OUTPUT_CHARS = 8000
_UNKNOWN = (
    "The server was restarted while this call ran, so its outcome is unknown: it may have taken"
    " effect wholly, partly or not at all. It was not repeated. Check before you repeat it."
)
_COMMANDS_GONE = "The server was restarted. Commands that ran in the background have been stopped."


def _is_asking(state: ProgressState, stored: StoredProgress) -> bool:
    """Whether a question holds the turn up, which its call may have had yet to take up again."""
    calls = [call for call in state.calls if call.stage != "ended"]
    asked = (each for call in calls for each in call.questions if not each.needs_watcher)
    is_open = any(each.id in stored.questions for each in asked)
    return is_open and all(call.can_enter for call in calls)


class CutTurn:
    """An open turn as the store has it. Its thread is claimed."""

    def __init__(
        self, thread: Thread, record: TurnRecord, stored: StoredProgress, items: list[ItemRecord]
    ) -> None:
        self.record = record
        self.server = stored.checkpoint.server
        self.fate = stored.standing.fate
        self.settings = decode_settings(stored.checkpoint.settings)
        self.setup = msgspec.json.decode(stored.checkpoint.setup, type=Setup)
        self.state = msgspec.json.decode(stored.standing.state, type=ProgressState)
        is_at_rest = stored.standing.waits or self.state.is_parked
        self.has_crashed = not (is_at_rest or self.state.is_suspended)
        """Whether its server died while it was at work."""
        self.was_waiting = is_at_rest or _is_asking(self.state, stored)
        """Whether it did nothing but wait for an answer, its own or one in its tree."""
        self._thread = thread
        self._store = thread.log.store
        self._stored = stored
        self._open_items = items
        self.had_place = bool(stored.questions) or not self._waits_for_others
        """For a sub-agent, whether it was among those of its tree that were at work."""

    @classmethod
    async def of(cls, thread: Thread) -> Self | None:
        store = thread.log.store
        checkpoints = Checkpoints(store.database)
        if not (stored := await checkpoints.of(thread.id)):
            return None
        span = await store.turn_range(thread.id, stored.checkpoint.turn_id)
        assert span  # a claim drops a checkpoint whose turn is not open
        (record,) = await store.turns(thread.id, span)
        items = await store.database.read(lambda db: rows.open_items(db, thread.id))
        cut = cls(thread, record, stored, items)
        if not cut.was_waiting and cut._waits_for_others:
            cut.was_waiting = await checkpoints.is_tree_asking(thread.record.root_id)
        return cut

    @property
    def _waits_for_others(self) -> bool:
        """Whether it waited for its sub-agents, or as one for a place to begin in."""
        first = next((call for call in self.state.calls if call.stage != "ended"), None)
        if first:
            return first.resume_with == FOR_SUBAGENTS
        return bool(self._thread.record.spawn) and self.state.task is None

    async def end(self, reason: EndReason, message: str = "") -> None:
        """Record the turn as interrupted, with all that was open in it."""
        thread = self._thread
        if reason == "stopped":
            thread.agenda.pause()
        thread.history.add(*outputs_of_unbegun(self.state.calls))
        for item in self._open_items:
            thread.log.append(abandoned(item))
        self._settle_accounts()
        error = TurnError(message) if message else None
        ended = replace(self.record, status="interrupted", error=error, end_reason=reason)
        thread.log.append(ended)
        thread.log.append(Closure(self.record.id))
        await thread.log.commit()
        thread.notify(TurnCompleted(thread.id, turn_view(ended)))

    async def revive(self, settings: Settings) -> ActiveTurn:
        """Make it a turn that can be launched, with its input, its items and its questions."""
        thread = self._thread
        state = self.state
        inputs = [each for span in state.inputs if (each := await self._input(*span))]
        await thread.history.load(
            without={each.seq for _, _, context in inputs for each in context}
        )
        lost = [call for call in state.calls if call.stage == "begun" and not call.can_enter]
        outputs = [await self._unknown_outcome(call) for call in lost if call.confirms is None]
        last_message = await self._last_message()
        # An answer may have come while the thread was loading.
        stored = await Checkpoints(self._store.database).of(thread.id) or self._stored

        # Nothing waits from here to the commit, so that it saves all of this or none.
        self._settle_accounts()
        progress = Progress(
            self._stored.checkpoint,
            fate=None,
            log=thread.log,
            on_rest=thread.note_activity,
            state=state,
            notes=self._stored.notes,
        )
        thread.history.add(*outputs)
        self._close_or_carry_items()
        for call in lost:
            progress.end(call)
        profile = PROFILES[self.setup.profile]
        turn = active_turn(
            thread, self.record, progress, profile, settings, self.setup.output_schema
        )
        turn.last_message = last_message
        turn.inbox.restore(inputs, is_first_shown=state.task is None)
        ask_again(thread, progress, stored.questions)
        recoveries = state.recoveries + self.has_crashed
        progress.update(recoveries=recoveries, is_suspended=False, is_parked=False)
        await thread.log.commit()
        return turn

    def _close_or_carry_items(self) -> None:
        thread = self._thread
        calls = {call.id: call for call in self.state.calls if call.stage != "ended"}
        had_background = False
        for item in self._open_items:
            call = calls.get(item.id) if item.seq > self.state.calls_seq else None
            if call and call.can_enter:
                CarriedItem(
                    Item(item.id),
                    item.turn_id,
                    stored=item,
                    log=thread.log,
                    audience=thread.audience,
                    open_items=thread.open_items,
                )
            else:
                thread.log.append(abandoned(item))
                had_background |= not call and item.kind == "commandExecution"
        if had_background:
            thread.history.add(Message("user", [Text(_COMMANDS_GONE)], topic="interruption"))

    def _settle_accounts(self) -> None:
        """Enter the turn's time in its goal, and the requests on their way in the ledger."""
        state = self.state
        skip_downtime(self._thread, self.record, state.alive_ms)
        count = state.asked - state.answered
        is_between_steps = all(call.stage == "ended" for call in state.calls)
        if self.has_crashed and is_between_steps and not (state.has_answer or self.setup.backend):
            count = max(count, 1)  # no commit precedes a request, so the count may lag
        for _ in range(count):
            request = RequestRecord(
                turn_ms=self.record.started_ms,
                turn_id=self.record.id,
                number=state.answered + state.cut,
                thread_id=self._thread.id,
                at_ms=now_ms(),
                provider=self.settings.model_provider,
                vendor_url=None,
                model=self.settings.model,
                service_tier=self.settings.service_tier,
                used=None,
                price=None,
                cut=True,
            )
            self._thread.log.append(request)
            state.cut += 1
        state.asked = state.answered

    async def _input(
        self, seq: int, count: int
    ) -> tuple[Input, ItemRecord, list[ContextRecord]] | None:
        """Input that was waiting. None if the commit that would have stored it failed."""
        records = await self._store.history(self._thread.id, SeqRange(seq, seq + count - 1))
        if not records or not isinstance(item := records[0], ItemRecord):
            return None
        context = [each for each in records if isinstance(each, ContextRecord)]
        entries = [msgspec.json.decode(each.body or b"", type=Entry) for each in context]
        shown = msgspec.json.decode(item.body, type=UserMessage | FunctionCallOutput)
        return Input(shown, entries), item, context

    async def _unknown_outcome(self, call: CallState) -> ToolOutput:
        words = _UNKNOWN
        span = SeqRange(self.state.calls_seq)
        seq = await self._store.item_seq(self._thread.id, span, call.id)
        if seq is not None and not call.is_screened:
            (item,) = await self._store.items(self._thread.id, SeqRange(seq, seq), LARGEST_BODY)
            if output := msgspec.json.decode(item.body).get("aggregatedOutput"):
                words += f"\nOutput so far:\n{clip(output, _OUTPUT_CHARS)}"
        return ToolOutput(call.id, [Text(words)], failed=True)

    async def _last_message(self) -> OpenItem[AgentMessage] | None:
        thread = self._thread
        found = await self._store.database.read(
            lambda db: rows.last_message(db, thread.id, self.record)
        )
        if not found:
            return None
        return OpenItem(
            msgspec.json.decode(found.body, type=AgentMessage),
            found.turn_id,
            log=thread.log,
            audience=(),
            open_items={},
            stored=abandoned(found),
        )
