"""What the three stream readers share: gathering fragments into deltas and whole entries."""

import contextlib
from collections.abc import Sequence
from typing import Literal

import msgspec

from turngate.providers import mending, replay, think_tags
from turngate.providers.history import Entry, Message, Reasoning, SearchStep, Text, ToolCall
from turngate.providers.model import (
    CallStarted,
    Completed,
    Event,
    Finished,
    ProviderError,
    ReasoningDelta,
    Stop,
    TextDelta,
)

MAX_RESPONSE_CHARS = 16 << 20
_CHARS_A_FRAGMENT = 4
"""What it costs to keep a fragment, so that a stream of empty ones ends too."""
_GRAVITY: tuple[Stop, ...] = ("end", "paused", "length", "cutCall", "badCall", "refused")
_UNREADABLE = (
    msgspec.DecodeError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
)
_MOST_MENDS = 8


class StreamReader:
    """Turns one response's event data into `events`, which the caller takes after each chunk."""

    def __init__(self, origin: str, history: Sequence[Entry]) -> None:
        self.events: list[Event] = []
        self.done = False
        self.completed = Completed(None, None)
        self.phase: str | None = None
        self._origin = origin
        self._history = history
        self._text: list[str] = []
        self._thoughts: dict[tuple[str, int], list[str]] = {}
        self._call_ids: set[str] | None = None
        self._room = MAX_RESPONSE_CHARS
        self._tags = think_tags.ThinkTags()
        self._tagged: list[str] = []
        """The thinking that has come between tags."""
        self._has_reasoned = False
        self._refusal: list[str] = []
        self._pairs = mending.SurrogatePairs()

    def feed(self, data: bytes) -> None:
        """Read one event's data. An unreadable one may hold part of the answer, so it is a cut."""
        try:
            try:
                self.read(data)
            except (msgspec.DecodeError, UnicodeError):
                if b"{" in data:
                    self._read_mended(self._pairs.joined(data))
                else:  # a keep-alive, such as `ping`
                    self.count_kept(len(data))
        except _UNREADABLE as error:
            problem = f"An event of the provider's stream cannot be read ({type(error).__name__})."
            raise ProviderError("streamCut", problem) from None

    def feed_end(self) -> None:
        """Take note that the body has ended. Raises unless that completes the response."""
        with contextlib.suppress(*_UNREADABLE):
            self.read_end()
        if not self.done:
            raise ProviderError("streamCut", "The provider's stream ended before the response did.")

    def _read_mended(self, data: bytes) -> None:
        for _ in range(_MOST_MENDS):
            try:
                self.read(data)
                return
            except (msgspec.DecodeError, UnicodeError) as error:
                data = mending.mended(data, error)
        self.read(data)

    def read(self, data: bytes) -> None:
        raise NotImplementedError

    def read_end(self) -> None:
        """Complete the response, if all that it lacks is its last event."""

    def take(self) -> list[Event]:
        events = self.events
        self.events = []
        return events

    def count_kept(self, chars: int) -> None:
        """Count a fragment that stays in memory, and end a response that has too many."""
        self._room -= chars + _CHARS_A_FRAGMENT
        if self._room < 0:
            problem = f"The model's response passed {MAX_RESPONSE_CHARS} characters."
            raise ProviderError("badRequest", problem)

    def say(self, fragment: str) -> None:
        if not fragment:
            return
        self.count_kept(len(fragment))
        if self._tags.in_answer:
            self._add_text(fragment)
        else:
            self._sort_tagged(fragment)

    def _sort_tagged(self, fragment: str, *, last: bool = False) -> None:
        thinking, answer = self._tags.feed(fragment, last=last)
        if thinking and (self._tagged or not thinking.isspace()):
            self._tagged.append(thinking)
            self.events.append(ReasoningDelta([thinking], "content"))
        if self._tagged and (answer or last):
            thinking = "".join(self._tagged)
            self._tagged = []
            if self._tags.is_open and thinking.startswith(" ") and self.completed.stop == "end":
                answer = f"{self._tags.opening}{thinking}"  # a sentence about the tag
            self.finish_tagged(thinking, self._tags.opening)
        if answer:
            self._add_text(answer)

    def finish_tagged(self, thinking: str, opening: str | None) -> None:
        """Give out thinking that came as text. It has no origin, so it is never sent back."""
        self.events.append(Finished(Reasoning([], [thinking], "")))

    def _add_text(self, fragment: str) -> None:
        self._text.append(fragment)
        if self.events and type(last := self.events[-1]) is TextDelta:
            last.fragments.append(fragment)
        else:
            self.events.append(TextDelta([fragment], self.phase))

    def think(self, fragment: str, kind: Literal["summary", "content"], index: int = 0) -> None:
        if not fragment:
            return
        self.count_kept(len(fragment))
        self._thoughts.setdefault((kind, index), []).append(fragment)
        last = self.events[-1] if self.events else None
        if type(last) is ReasoningDelta and (last.kind, last.index) == (kind, index):
            last.fragments.append(fragment)
        else:
            self.events.append(ReasoningDelta([fragment], kind, index))

    def thoughts(self, kind: str) -> list[str]:
        return ["".join(parts) for key, parts in self._thoughts.items() if key[0] == kind]

    def finish_message(self, whole: str = "") -> None:
        """Close the open message. `whole` is its text, where the API sends that again."""
        if whole and not (self._text or self._tags.opening):
            self._tags = think_tags.ThinkTags()
            self._sort_tagged(whole, last=True)
        elif not self._tags.in_answer:
            self._sort_tagged("", last=True)
        text = "".join(self._text)
        if whole:
            text = think_tags.ThinkTags().feed(whole, last=True)[1] or text
        if text and not (self._tags.opening or self._has_reasoned):
            thinking, text = think_tags.split_at_lone_closing(text)
            if thinking.strip():
                self.finish_tagged(thinking, None)
        if text or self._text:
            self.events.append(Finished(Message("assistant", [Text(text)], self.phase)))
        self._tags = think_tags.ThinkTags()
        self._text = []
        self.phase = None

    def finish_reasoning(
        self, opaque: object, summary: Sequence[str] = (), content: Sequence[str] = ()
    ) -> None:
        entry = Reasoning(
            summary=list(summary) or self.thoughts("summary"),
            content=list(content) or self.thoughts("content"),
            origin=self._origin,
            opaque=msgspec.Raw(msgspec.json.encode(opaque)),
        )
        self.events.append(Finished(entry))
        self._has_reasoned = self._has_reasoned or bool(entry.summary or entry.content)
        self._thoughts = {}

    def finish_search_step(
        self, search_id: str, stage: Literal["whole", "call", "result", "citations"], opaque: object
    ) -> None:
        kept = msgspec.Raw(msgspec.json.encode(opaque))
        step = SearchStep([], [], self._origin, kept, id=search_id, stage=stage)
        self.events.append(Finished(step))

    def unique_id(self, call_id: str | None) -> str:
        """A call's id, or a new one if the server gave none or has given this one before."""
        if self._call_ids is None:
            self._call_ids = {each.call_id for each in self._history if type(each) is ToolCall}
        if not call_id or call_id in self._call_ids:
            call_id = replay.new_call_id()
        self._call_ids.add(call_id)
        return call_id

    def start_call(self, name: object) -> None:
        if name and isinstance(name, str):
            self.events.append(CallStarted(name))

    def finish_call(self, call_id: str, name: str, arguments: str) -> None:
        self.events.append(Finished(ToolCall(call_id, name, arguments or "{}")))

    def stop(self, stop: Stop, reason: str = "") -> None:
        """Note why the answer ends. Of several causes, the gravest counts."""
        if _GRAVITY.index(stop) > _GRAVITY.index(self.completed.stop):
            self.completed.stop = stop
            self.completed.reason = reason

    def decline(self, fragment: str) -> None:
        """Keep a piece of the model's refusal, which is the reason for the stop and no message."""
        self.count_kept(len(fragment))
        self._refusal.append(fragment)
        self.stop("refused")

    def lose_call(self) -> None:
        """Note that a call was begun or announced, and did not come whole."""
        if self.completed.stop in ("length", "cutCall"):
            self.stop("cutCall")
        else:
            self.stop("badCall", "The tool call was left unfinished.")

    def complete(self) -> None:
        if self._thoughts:
            self._origin = ""  # cut short, so no provider would take it back
            self.finish_reasoning(None)
        self.finish_message()
        self.completed.reason = "".join(self._refusal) or self.completed.reason
        self.events.append(self.completed)
        self.done = True


def as_text(arguments: object) -> str:
    """A call's arguments as text. Some servers send an object instead."""
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return msgspec.json.encode(arguments).decode()
