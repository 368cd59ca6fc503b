"""A running turn, as a backend sees it. The built-in agent uses nothing more than this."""

import asyncio
from collections.abc import AsyncIterable
from typing import Literal, Protocol, TypeVar

import msgspec
from msgspec.structs import replace

from turngate.protocol.items import AgentMessage, Item
from turngate.protocol.questions import ApprovalAnswer, CommandApproval, Decision, TurnRequest
from turngate.protocol.threads import Waiting
from turngate.protocol.turns import TokenCounts, TokenUsage, TokenUsageUpdated, TurnError
from turngate.protocol.wire import Json, new_id, now_ms
from turngate.providers.history import Entry, Message, Text
from turngate.store.records import TurnRecord
from turngate.threads.inbox import Inbox
from turngate.threads.input import Input
from turngate.threads.open_item import ItemT, OpenItem
from turngate.threads.settings import Settings
from turngate.threads.thread import Thread

T = TypeVar("T")
TurnKind = Literal["prompt", "shell", "compact", "review"]


class Backend(Protocol):
    async def run_turn(self, turn: "Turn") -> None:
        """Answer `turn.take_input()`. An interrupt cancels this; an exception fails the turn."""


class ModelResponse(msgspec.Struct):
    """One completed model request."""

    id: str | None
    model: str
    used: TokenCounts | None


class TurnObserver:
    """Sees each turn of every thread. Only `before_request` may wait, or raise."""

    def turn_started(self, turn: "Turn") -> None: ...

    async def before_request(self, turn: "Turn") -> None: ...

    def responded(self, turn: "Turn", response: ModelResponse) -> None: ...

    def turn_ending(self, turn: "Turn") -> None:
        """`turn.record` has the outcome. What is appended to the log now is saved with it."""


class TurnFailedError(Exception):
    """Fails the turn with this message and `codexErrorInfo`, and is not logged as a bug."""

    def __init__(self, message: str, info: str | Json = "other") -> None:
        super().__init__(message)
        self.error = TurnError(message, info)


class Turn:
    def __init__(
        self, thread: Thread, kind: TurnKind, settings: Settings, output_schema: Json | None = None
    ) -> None:
        self.thread, self.kind, self.output_schema = thread, kind, output_schema
        self.settings = settings
        """As they were at the start. A change applies to the next turn."""
        self.id = new_id()
        self.ids = thread.id, self.id
        """The first two fields of every event and request of this turn."""
        self.record = TurnRecord(thread.log.next_seq(), self.id, "inProgress", now_ms())
        self.tasks = thread.tasks.child("turn")
        """Tasks that end with the turn."""
        self.inbox = Inbox(thread, self.id)
        self.last_message: OpenItem[AgentMessage] | None = None
        self.over = asyncio.Event()
        """Set once the outcome is decided. `ended` follows when it is recorded and announced."""
        self.ended = asyncio.Event()
        self.error: TurnError | None = None
        self.interrupted = False
        self.refused_to_stop = False

    @property
    def history(self) -> list[Entry]:
        """What the model has seen of this thread. Add to it with `remember`."""
        assert self.thread.history is not None
        return self.thread.history

    def take_input(self) -> list[Input]:
        """What the user has said since the last call. It is in `history` from now on."""
        return self.inbox.take()

    def start(self, item: ItemT) -> OpenItem[ItemT]:
        """Show an item. If it is still open when the turn ends, it is completed as it stands."""
        self._check_running()
        opened = OpenItem(self.thread, self.id, item, self.thread.log.next_seq())
        if isinstance(item, AgentMessage):
            self.last_message = opened  # type: ignore[assignment]
        return opened

    def show(self, item: Item) -> None:
        self.start(item).complete()

    async def say(self, text: str | AsyncIterable[str]) -> None:
        """Stream one message to the clients and add it to the history, even if it is cut off."""
        message = self.start(AgentMessage(new_id()))
        try:
            if isinstance(text, str):
                message.append([text])
            else:
                async for fragment in text:
                    message.append([fragment])
                    await self.thread.keep_pace()
        finally:
            message.complete()
            self.remember(Message("assistant", [Text(message.item.text)]))

    async def confirm(self, action: str, reason: str | None = None) -> bool:
        """Ask the user for approval. It is no if the thread's policy rules out asking a person."""
        settings = self.settings
        if settings.approval_policy == "never" or settings.approvals_reviewer != "user":
            return False
        choices: list[Decision] = ["accept", "decline", "cancel"]
        asking = *self.ids, new_id(), now_ms(), reason
        request = CommandApproval(*asking, action, settings.cwd, [], choices)
        answer = await self.ask(request, ApprovalAnswer, "waitingOnApproval")
        if answer and answer.decision == "cancel":
            self.interrupt()
        return bool(answer and answer.decision in ("accept", "acceptForSession"))

    def remember(self, *entries: Entry) -> None:
        self._check_running()
        self.thread.remember(*entries)

    async def save(self) -> None:
        """Put all that has happened on disk. Do so before any step that a crash cannot undo."""
        await self.thread.log.commit()

    async def ask(self, request: TurnRequest, answer: type[T], waiting: Waiting | None) -> T | None:
        """Wait for a client's answer, however long. None if it is an error or makes no sense."""
        await self.save()
        raw = await self.thread.ask(request, waiting)
        try:
            return msgspec.json.decode(raw, type=answer) if raw else None
        except msgspec.DecodeError:
            return None

    async def before_request(self) -> None:
        """Call before each model request. It raises if the thread's budget is spent."""
        for observer in self.thread.observers:
            await observer.before_request(self)

    def responded(
        self, response: ModelResponse, window: int | None, *, aside: bool = False
    ) -> None:
        """Count a model request. One made `aside` says nothing of the history's size."""
        if used := response.used:
            usage = self.thread.record.usage
            self._show_usage(TokenUsage(usage.total + used, usage.last if aside else used, window))
        for observer in self.thread.observers:
            observer.responded(self, response)

    def restart_history(self, entries: list[Entry], tokens: int) -> None:
        """Give the model another history, of about this size. Clients keep theirs."""
        self.thread.restart_history(entries)
        self._show_usage(replace(self.thread.record.usage, last=TokenCounts(tokens)))

    def interrupt(self) -> None:
        if not self.over.is_set():
            self.interrupted = True
            self.over.set()
            self.tasks.cancel()

    def _show_usage(self, usage: TokenUsage) -> None:
        self.thread.update(usage=usage)
        self.thread.notify(TokenUsageUpdated(*self.ids, usage))

    def _check_running(self) -> None:
        if self.thread.turn is not self:
            raise RuntimeError(f"turn {self.id} has ended")
