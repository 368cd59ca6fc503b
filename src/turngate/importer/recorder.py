"""Turns what happened in a conversation elsewhere into a thread's records, a batch at a time.

Every record is closed as it is made, and made again if a later event adds to it. So the thread is
whole after any batch, and `Recorder.state` is all that it takes to go on later.
"""

from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from turngate.protocol import items
from turngate.protocol.changes import CommandAction
from turngate.protocol.encoding import encode
from turngate.protocol.questions import TextContent
from turngate.protocol.wire import new_id
from turngate.providers.history import Entry, Message, Part, Text, ToolCall, ToolOutput
from turngate.providers.replay import parse_arguments
from turngate.store.records import ContextRecord, HistoryRecord, TurnRecord
from turngate.threads.open_item import item_record
from turngate.tools.commands import describe

CONTEXT_BYTES = 4 << 20
"""The model keeps at least this much of the end, and at most twice that: more than any window."""
NO_RESULT = "The imported history holds no result for this call."
_REWOUND = (
    "[The user rewound the chat here, and took back the last {} of their prompts above. Do not act"
    " on those or rely on the answers to them. Files that were changed may have been restored.]"
)
_AWAITED_CALLS = 256
_AWAITED_CHARS = 4 << 20
_DESCRIBED_CHARS = 4000


class ChatEvent(msgspec.Struct):
    """Something that happened in another agent's conversation, and when."""

    at_ms: int


class Prompt(ChatEvent):
    """What the user said, which starts a turn."""

    text: str


class Answer(ChatEvent):
    """What the model said to the user."""

    text: str


class ChatCall(ChatEvent):
    """The model's call of a tool, with its arguments as JSON text."""

    id: str | None
    """The id that its result will name, or None if no result will come."""
    name: str
    arguments: str
    command: str | None = None
    """The script, if the tool is a shell."""


class ChatResult(ChatEvent):
    """The output of the call that has this `id`."""

    id: str
    text: str
    failed: bool


class Summary(ChatEvent):
    """A compaction: from here on the model sees this text in place of all that came before."""

    text: str


class Rewind(ChatEvent):
    """The user's return to an earlier point, which takes back this many of the latest prompts."""

    prompts: int


class Interruption(ChatEvent):
    """The user's stop of the current turn."""


class _Awaited(msgspec.Struct):
    """A call that has no result yet, and the item that shows it."""

    call: ChatCall
    seq: int
    """Zero once another item has taken the place of this one."""
    item_id: str


class State(msgspec.Struct):
    """What a recorder must remember to go on with a conversation later."""

    turn: TurnRecord | None = None
    awaited: dict[str, _Awaited] = msgspec.field(default_factory=dict)
    context_bytes: int = 0
    """The size of the model's history."""
    mark: int = 0
    """Where the model's history is to start once it has grown too long."""
    bytes_since_mark: int = 0

    def start_context(self) -> None:
        """Count the model's history from here, as after a compaction."""
        self.context_bytes = 0
        self.mark = 0
        self.bytes_since_mark = 0


def actions_of(script: str, cwd: str) -> list[CommandAction]:
    """What a script does, for display. A very long one is not looked into."""
    return describe(script, Path(cwd)) if len(script) < _DESCRIBED_CHARS else []


class Recorder:
    """Makes a thread's turns, items and model history out of chat events."""

    def __init__(self, cwd: str, next_seq: Callable[[], int], state: State) -> None:
        self.state = state
        self._cwd = cwd
        self._next_seq = next_seq
        self.shortened = False
        """Whether the model's history lost its start."""
        self.stray_results = 0
        self.made_bytes = 0
        """The size of all the bodies that it has made."""
        self._records: dict[tuple[type, int], HistoryRecord] = {}

    def take(self) -> list[HistoryRecord]:
        """The records made since the last call."""
        records = self._records
        self._records = {}
        return list(records.values())

    def add(self, event: ChatEvent) -> None:
        state = self.state
        at = event.at_ms
        if isinstance(event, ChatResult) and event.id not in state.awaited:
            self.stray_results += 1
            return
        if isinstance(event, Prompt) or not state.turn:
            state.turn = TurnRecord(
                self._next_seq(), new_id(), "completed", started_ms=at, completed_ms=at
            )
            state.awaited.clear()
        if not isinstance(event, Rewind):  # it has the time of the next turn
            state.turn = replace(state.turn, completed_ms=max(at, state.turn.completed_ms or at))
        match event:
            case Prompt(_, text):
                self.show(items.UserMessage(new_id(), [items.TextInput(text)]), at)
                self.remember(Message("user", [Text(text)]))
            case Answer(_, text):
                self.show(items.AgentMessage(new_id(), text), at)
                self.remember(Message("assistant", [Text(text)]))
            case ChatCall():
                self.add_call(event)
            case ChatResult():
                self.close_call(state.awaited.pop(event.id), event)
            case Summary(_, text):
                self.keep(ContextRecord(self.show(items.ContextCompaction(new_id()), at), None))
                state.start_context()
                self.remember(Message("user", [Text(text)], topic="summary"))
            case Rewind(_, prompts):
                self.remember(Message("user", [Text(_REWOUND.format(prompts))]))
            case Interruption():
                state.turn.status = "interrupted"
        self.keep(state.turn)

    def add_call(self, call: ChatCall) -> None:
        # Ids of our own, since a provider refuses one that comes twice.
        item_id = f"call_{new_id().replace('-', '')}"
        awaited = self.state.awaited
        seq = self.show(self._call_item(item_id, call, output=NO_RESULT, failed=True), call.at_ms)
        self.remember(ToolCall(item_id, call.name, call.arguments))
        if call.id is None:
            self.remember(ToolOutput(item_id, [Text(NO_RESULT)]))
            return
        while len(awaited) >= _AWAITED_CALLS or (
            sum(len(each.call.arguments) for each in awaited.values()) > _AWAITED_CHARS
        ):
            del awaited[next(iter(awaited))]
        awaited[call.id] = _Awaited(call, seq, item_id)

    def close_call(
        self, awaited: _Awaited, result: ChatResult, parts: list[Part] | None = None
    ) -> None:
        assert self.state.turn
        item = self._call_item(
            awaited.item_id, awaited.call, output=result.text, failed=result.failed
        )
        started = awaited.call.at_ms
        ended = max(started, result.at_ms)
        if awaited.seq:
            turn_id = self.state.turn.id
            self.keep(item_record(awaited.seq, turn_id, item, started=started, ended=ended))
        self.remember(ToolOutput(awaited.item_id, parts or [Text(result.text)], result.failed))

    def _call_item(self, item_id: str, call: ChatCall, *, output: str, failed: bool) -> items.Item:
        status: items.Outcome = "failed" if failed else "completed"
        if (script := call.command) is not None:
            actions = actions_of(script, self._cwd)
            return items.CommandExecution(
                item_id,
                command=script,
                cwd=self._cwd,
                command_actions=actions,
                aggregated_output=output,
                status=status,
            )
        arguments = parse_arguments(call.arguments)
        shown = call.arguments if arguments is None else arguments
        return items.DynamicToolCall(
            item_id,
            tool=call.name,
            namespace=None,
            arguments=shown,
            content_items=[TextContent(output)],
            success=not failed,
            status=status,
        )

    def show(self, item: items.Item, at: int) -> int:
        """Record an item for clients, and return its number."""
        state = self.state
        seq = self._next_seq()
        assert state.turn
        self.keep(item_record(seq, state.turn.id, item, started=at, ended=at))
        if state.bytes_since_mark > CONTEXT_BYTES:
            if state.mark:  # an item's number is free among the context records
                self.keep(ContextRecord(state.mark, None))
                state.context_bytes = state.bytes_since_mark
                self.shortened = True
            state.mark = seq
            state.bytes_since_mark = 0
        return seq

    def remember(self, entry: Entry) -> None:
        """Add an entry to the model's history."""
        body = encode(entry)
        self.keep(ContextRecord(self._next_seq(), body))
        self.state.context_bytes += len(body)
        self.state.bytes_since_mark += len(body)

    def keep(self, record: HistoryRecord) -> None:
        """Add a record for the next `take`, in place of one with its number."""
        self._records[type(record), record.seq] = record
        if not isinstance(record, TurnRecord):
            self.made_bytes += len(record.body or b"")
