"""A rollout's lines as our records. Events are what clients saw, and items what the model saw."""

import contextlib
import re
import shlex
from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from turngate.importer.codex.files import RolloutLine
from turngate.importer.codex.shown import MALFORMED, item_of
from turngate.importer.recorder import ChatCall, ChatResult, Recorder, State
from turngate.protocol import items
from turngate.protocol.turns import TokenCounts, TokenUsage, TurnError, TurnStatus
from turngate.protocol.wire import Json, new_id
from turngate.providers.history import Entry, Message, ToolCall, ToolOutput, text_of
from turngate.providers.replay import parse_arguments
from turngate.store.records import END, ContextRecord, Erase, HistoryRecord, TurnRecord
from turngate.threads.open_item import item_record
from turngate.threads.response_items import entry_of

# Codex's own context. Ours is built for each turn.
_CONTEXT = re.compile(r"\s*(<environment_context>|<user_instructions>|# AGENTS\.md instructions)")
_FAILED = re.compile(r'(?:exited with code|Exit code:|"exit_code":) ?-?[1-9]')
_SHELLS = ("exec_command", "shell", "shell_command", "local_shell")
_BATCH_LINES = 200
_BATCH_BYTES = 1 << 20
_REMEMBERED_CALLS = 1000


class Replay:
    """Makes a thread's records out of the lines of a rollout, a batch at a time."""

    def __init__(self, cwd: str, next_seq: Callable[[], int]) -> None:
        self.state = State()
        self._recorder = Recorder(cwd, next_seq, self.state)
        self._next_seq = next_seq
        self.settings: Json = {}
        """The settings of the latest turn."""
        self.usage = TokenUsage()
        self._changes: list[HistoryRecord | Erase] = []
        self._turn_seqs: list[int] = []
        self._calls: dict[str, tuple[int, str, int]] = {}
        """The number, turn and start of each call's item, which may end long after the call."""
        self._announced = False
        """Whether the current turn had an event of its own, and has not ended."""
        self._reviewing = False
        self._prompt_seq = 0
        """The number kept for a turn whose prompt reached the model before its first event."""

    def batch(self, lines: Iterator[RolloutLine]) -> list[HistoryRecord | Erase] | None:
        """What the next lines change, or None at the end. It blocks."""
        count = 0
        full_at = self._recorder.made_bytes + _BATCH_BYTES
        while count < _BATCH_LINES and self._recorder.made_bytes < full_at:
            if (line := next(lines, None)) is None:
                break
            count += 1
            with contextlib.suppress(*MALFORMED):
                self._read(line)
        made = [*self._changes, *self._recorder.take()]
        self._changes = []
        return made if count else None

    def _read(self, line: RolloutLine) -> None:
        match line.type:
            case "event_msg":
                self._event(line.payload, line.at_ms)
            case "response_item":
                self._model_item(entry_of(line.payload), line.at_ms)
            case "turn_context":
                self.settings = line.payload
            case "compacted":
                self._compacted(line.payload)

    def _event(self, event: Json, at: int) -> None:
        match event["type"]:
            case "task_started" | "turn_started":
                if not (self._reviewing and event.get("root_turn_id") != event.get("turn_id", "")):
                    self._begin(event.get("turn_id"), "interrupted", at)
            case "task_complete" | "turn_complete":
                failure = event.get("error") and TurnError(str(event["error"].get("message")))
                self._end("failed" if failure else "completed", at, failure or None)
            case "turn_aborted":
                self._end("interrupted", at, None)
            case "thread_rolled_back" if gone := self._turn_seqs[-event["num_turns"] or END :]:
                del self._turn_seqs[-len(gone) :]
                self._changes += [*self._recorder.take(), Erase(gone[0], END)]
                self.state.turn = None
                self.state.mark = 0
                self._announced = False
                self._calls.clear()
            case "token_count" if info := event.get("info"):
                total = _counts(info["total_token_usage"])
                last = _counts(info["last_token_usage"])
                window = msgspec.convert(info.get("model_context_window"), int | None)
                self.usage = TokenUsage(total, last, window)
            case _:
                item, call_id = item_of(event)
                if item:
                    self._client_item(item, at, call_id=str(call_id), turn_id=event.get("turn_id"))

    def _client_item(self, item: items.Item, at: int, *, call_id: str, turn_id: str | None) -> None:
        if isinstance(item, items.UserMessage):
            if self._reviewing:
                return  # what Codex told its reviewer
            if not self._announced:
                self._begin(None, "completed", at)
        elif isinstance(item, items.EnteredReviewMode):
            if not self._announced:
                self._begin(turn_id, "interrupted", at)
            self._reviewing = True
        elif isinstance(item, items.ExitedReviewMode):
            self._reviewing = False
        if call := self._calls.pop(call_id, None):  # Codex's item says more than the call does
            seq, its_turn_id, started = call
            self._recorder.keep(item_record(seq, its_turn_id, item, started=started, ended=at))
            if awaited := self.state.awaited.get(call_id):
                awaited.seq = 0
        elif self.state.turn:
            self._prompt_seq = 0
            self._recorder.show(item, at)

    def _begin(self, turn_id: object, status: TurnStatus, at: int) -> None:
        seq = self._prompt_seq or self._next_seq()
        self._prompt_seq = 0
        self.state.turn = TurnRecord(
            seq, str(turn_id or new_id()), status, started_ms=at, completed_ms=at
        )
        self._announced = status != "completed"
        self._reviewing = False
        self._turn_seqs.append(seq)
        self.state.awaited.clear()
        self._recorder.keep(self.state.turn)

    def _end(self, status: TurnStatus, at: int, error: TurnError | None) -> None:
        if self.state.turn:
            self._recorder.keep(
                replace(self.state.turn, status=status, completed_ms=at, error=error)
            )
        self._announced = False
        self._reviewing = False

    def _model_item(self, entry: Entry, at: int) -> None:
        self._prompt_seq = 0
        if isinstance(entry, ToolCall) and (turn := self.state.turn):
            self._recorder.add_call(
                ChatCall(
                    at,
                    id=entry.call_id,
                    name=entry.name,
                    arguments=entry.arguments,
                    command=_script(entry),
                )
            )
            self._calls[entry.call_id] = self.state.awaited[entry.call_id].seq, turn.id, at
            if len(self._calls) > _REMEMBERED_CALLS:
                del self._calls[next(iter(self._calls))]
        elif isinstance(entry, ToolOutput) and entry.call_id in self.state.awaited:
            text = text_of(entry.content)
            result = ChatResult(at, entry.call_id, text, failed=bool(_FAILED.search(text[:300])))
            self._recorder.close_call(self.state.awaited.pop(entry.call_id), result, entry.content)
        else:
            if isinstance(entry, Message) and entry.role == "user" and not self._announced:
                self._prompt_seq = self._next_seq()
            self._remember_said(entry)

    def _remember_said(self, entry: Entry) -> None:
        is_context = isinstance(entry, Message) and (
            entry.role == "developer" or _CONTEXT.match(text_of(entry.content))
        )
        if not is_context:
            self._recorder.remember(entry)

    def _compacted(self, payload: Json) -> None:
        if not payload.get("message"):
            return  # only the vendor can read that summary, so the model keeps what it sums up
        summary = {"type": "message", "role": "user", "content": payload["message"]}
        self._recorder.keep(ContextRecord(self._next_seq(), None))
        self.state.start_context()
        for raw in payload.get("replacement_history") or [summary]:
            with contextlib.suppress(msgspec.ValidationError):
                self._remember_said(entry_of(raw))


def _script(call: ToolCall) -> str | None:
    arguments = parse_arguments(call.arguments) if call.name in _SHELLS else None
    command = (arguments or {}).get("cmd") or (arguments or {}).get("command")
    return shlex.join(map(str, command)) if isinstance(command, list) else command and str(command)


def _counts(raw: Json) -> TokenCounts:
    return TokenCounts(**{name: int(raw.get(name) or 0) for name in TokenCounts.__struct_fields__})
