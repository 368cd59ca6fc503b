"""A rollout's lines as our records. Events are what clients saw, and items what the model saw.

Codex has written two forms: an event for each kind of item, and later `item_completed` for all.
"""

import contextlib
import re
import shlex
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from turngate.importer.codex.files import Line
from turngate.importer.recorder import Call, Recorder, Result, State
from turngate.protocol import changes, items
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
_KINDS: dict[str, type[changes.AddKind | changes.DeleteKind]] = {
    "add": changes.AddKind,
    "delete": changes.DeleteKind,
}


def prompt_of(event: Json) -> str | None:
    if event.get("type") == "user_message":
        return str(event.get("message") or "")
    item = event.get("item") if event.get("type") == "item_completed" else None
    return _text(item) if isinstance(item, dict) and item.get("type") == "UserMessage" else None


class Replay(Recorder):
    def __init__(self, cwd: str, next_seq: Callable[[], int]) -> None:
        super().__init__(cwd, next_seq, State())
        self.settings: Json = {}
        """Of the latest turn."""
        self.usage = TokenUsage()
        self._changes: list[HistoryRecord | Erase] = []
        self._turn_seqs: list[int] = []
        self._announced = False
        """Whether the current turn had an event of its own, and has not ended."""

    def changes(self) -> list[HistoryRecord | Erase]:
        made, self._changes = [*self._changes, *self.take()], []
        return made

    def read(self, line: Line) -> None:
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            match line.type:
                case "event_msg":
                    self._event(line.payload, line.at_ms)
                case "response_item" if self.state.turn:
                    self._model_item(entry_of(line.payload), line.at_ms)
                case "response_item":
                    self._remember_said(entry_of(line.payload))
                case "turn_context":
                    self.settings = line.payload
                case "compacted":
                    self._compacted(line.payload)

    def _event(self, event: Json, at: int) -> None:
        if (prompt := prompt_of(event)) is not None:
            if not self._announced:
                self._begin(new_id(), "completed", at)
            self._show(items.UserMessage(new_id(), [items.TextInput(prompt)]), at)
            return
        match event["type"]:
            case "task_started" | "turn_started":
                self._begin(event.get("turn_id") or new_id(), "interrupted", at)
                self._announced = True
            case "task_complete" | "turn_complete":
                failure = event.get("error") and TurnError(str(event["error"].get("message")))
                self._end("failed" if failure else "completed", at, failure or None)
            case "turn_aborted":
                self._end("interrupted", at, None)
            case "thread_rolled_back" if gone := self._turn_seqs[-event["num_turns"] or END :]:
                del self._turn_seqs[-len(gone) :]
                self._changes += [*self.take(), Erase(gone[0], END)]
                self.state.turn, self.state.mark, self._announced = None, 0, False
            case "token_count" if info := event.get("info"):
                total, last = _counts(info["total_token_usage"]), _counts(info["last_token_usage"])
                window = msgspec.convert(info.get("model_context_window"), int | None)
                self.usage = TokenUsage(total, last, window)
            case "patch_apply_end" if self.state.turn:
                self._replace_call(event["call_id"], _file_change(event), at)
            case "item_completed" if self.state.turn and event["item"]["type"] == "FileChange":
                self._replace_call(event["item"]["id"], _file_change(event["item"]), at)
            case "item_completed" if (
                self.state.turn and event["item"]["type"] == "CommandExecution"
            ):
                self._replace_call(event["item"]["id"], self._command(event["item"], at), at)
            case _ if self.state.turn and (item := _plain_item(event)):
                self._show(item, at)

    def _begin(self, turn_id: str, status: TurnStatus, at: int) -> None:
        self.state.turn = TurnRecord(self._next_seq(), str(turn_id), status, at, at)
        self._turn_seqs.append(self.state.turn.seq)
        self.state.awaited.clear()
        self._keep(self.state.turn)

    def _end(self, status: TurnStatus, at: int, error: TurnError | None) -> None:
        if self.state.turn:
            self._keep(replace(self.state.turn, status=status, completed_ms=at, error=error))
        self._announced = False

    def _model_item(self, entry: Entry, at: int) -> None:
        if isinstance(entry, ToolCall):
            self._call(Call(at, entry.call_id, entry.name, entry.arguments, _script(entry)))
        elif isinstance(entry, ToolOutput):
            if awaited := self.state.awaited.pop(entry.call_id, None):
                text = text_of(entry.content)
                self._close(
                    awaited, Result(at, entry.call_id, text, bool(_FAILED.search(text[:300])))
                )
        else:
            self._remember_said(entry)

    def _replace_call(self, call_id: str, item: items.Item, at: int) -> None:
        """Codex's own item says more than we can tell from the call."""
        if (awaited := self.state.awaited.get(call_id)) is None:
            self._show(item, at)
            return
        assert self.state.turn
        self._keep(item_record(awaited.seq, self.state.turn.id, item, awaited.call.at_ms, at))
        awaited.seq = 0

    def _keep(self, record: HistoryRecord) -> None:
        if record.seq:  # zero: the item of a call that has been replaced
            super()._keep(record)

    def _remember_said(self, entry: Entry) -> None:
        is_context = isinstance(entry, Message) and (
            entry.role == "developer" or _CONTEXT.match(text_of(entry.content))
        )
        if not is_context:
            self._remember(entry)

    def _compacted(self, payload: Json) -> None:
        summary = {"type": "message", "role": "user", "content": payload.get("message") or ""}
        history = payload.get("replacement_history") or [summary]
        if not payload.get("message"):
            return  # only the vendor can read that summary, so the model keeps what it sums up
        self._keep(ContextRecord(self._next_seq(), None))
        self.state.context_bytes = self.state.mark = self.state.bytes_since_mark = 0
        for raw in history:
            with contextlib.suppress(msgspec.ValidationError):
                self._remember_said(entry_of(raw))

    def _command(self, raw: Json, at: int) -> items.Item:
        call = Call(at, None, "", "", shlex.join(raw["command"]))
        item = self._call_item(
            new_id(), call, str(raw.get("aggregated_output") or ""), raw["status"] != "completed"
        )
        assert isinstance(item, items.CommandExecution)
        item.exit_code = msgspec.convert(raw.get("exit_code"), int | None)
        return item


def _plain_item(event: Json) -> items.Item | None:
    raw = event["item"] if event["type"] == "item_completed" else event
    match raw["type"]:
        case "agent_message" | "AgentMessage":
            phase = raw.get("phase") if raw.get("phase") in ("commentary", "final_answer") else None
            return items.AgentMessage(new_id(), str(raw.get("message") or _text(raw)), phase)
        case "agent_reasoning" | "Reasoning":
            summary = [*map(str, raw.get("summary_text") or filter(None, [raw.get("text")]))]
            return items.Reasoning(new_id(), summary) if summary else None
        case "Plan":
            return items.Plan(new_id(), str(raw["text"]))
        case "context_compacted" | "ContextCompaction":
            return items.ContextCompaction(new_id())
    return None


def _file_change(raw: Json) -> items.FileChange:
    described = [
        changes.FileUpdateChange(
            path,
            _KINDS[each["type"]]()
            if each["type"] in _KINDS
            else changes.UpdateKind(each.get("move_path")),
            str(each.get("unified_diff") or each.get("content") or ""),
        )
        for path, each in raw["changes"].items()
    ]
    applied = raw.get("success", raw.get("status") == "completed")
    return items.FileChange(new_id(), described, status="completed" if applied else "failed")


def _script(call: ToolCall) -> str | None:
    arguments = parse_arguments(call.arguments) if call.name in _SHELLS else None
    command = (arguments or {}).get("cmd") or (arguments or {}).get("command")
    return shlex.join(map(str, command)) if isinstance(command, list) else command and str(command)


def _text(item: Json) -> str:
    parts: list[Any] = item.get("content") or []
    return "".join(str(part.get("text", "")) for part in parts if isinstance(part, dict))


def _counts(raw: Json) -> TokenCounts:
    return TokenCounts(*(int(raw.get(name) or 0) for name in TokenCounts.__struct_fields__))
