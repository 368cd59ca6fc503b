"""Turns one model step into items for clients and entries for the history.

A retry sends the same request again, so the new answer may begin with text that clients have
already seen. That text is held back. If the answer goes on from it, so does the same item; if it
departs from it, the cut message ends as commentary and a new one begins.
"""

from collections import deque
from collections.abc import Callable

from turngate.agent.answer import ModelAnswer
from turngate.agent.streamed_message import StreamedMessage
from turngate.agent.web_search import SearchItems
from turngate.protocol import items
from turngate.protocol.wire import new_id
from turngate.providers.history import Entry, Message, Reasoning, Text, ToolCall, text_of
from turngate.providers.model import (
    CallStarted,
    EmptyMessage,
    Event,
    Finished,
    ReasoningDelta,
    SearchEnded,
    SearchStarted,
    TextDelta,
)
from turngate.threads.open_item import OpenItem
from turngate.turns.turn import Turn


class ItemWriter:
    """Shows a model's stream as it comes, and collects the entries that it finishes."""

    def __init__(
        self, turn: Turn, *, streams: bool = True, on_call: Callable[[str], None] = lambda _: None
    ) -> None:
        """`on_call` gets a tool's name as soon as the stream has it, and maybe again."""
        self.entries: list[Entry] = []
        """What the current attempt has finished."""
        self._turn = turn
        self._on_call = on_call
        self._streams = streams
        """False if each message waits for the end of the response."""
        self._message: StreamedMessage | None = None
        self._shown: list[StreamedMessage] = []
        self._seen_before: deque[StreamedMessage] = deque()
        self._repeated = 0
        """How many characters of the first message that was seen before have come again."""
        self._reasoning: OpenItem[items.Reasoning] | None = None
        self._has_reasoned = False
        self._hides_reasoning = False
        self._searches = SearchItems(turn)
        self._empty_ending: EmptyMessage | None = None

    def on_event(self, event: Event) -> None:
        match event:
            case TextDelta():
                self._write(event.fragments, event.phase)
            case ReasoningDelta(fragments, kind, index) if not self._hides_reasoning:
                self._open_reasoning().append(fragments, (kind, index))
            case CallStarted(name):
                self._on_call(name)
            case SearchStarted():
                self._searches.start(event)
            case SearchEnded():
                self._searches.end(event)
            case EmptyMessage():
                self._empty_ending = event
            case Finished(entry):
                self.entries.append(entry)
                if isinstance(entry, Message):
                    self._empty_ending = None
                    self._finish_message(text_of(entry.content), entry.phase)
                elif isinstance(entry, Reasoning):
                    self._finish_reasoning(entry)
                elif isinstance(entry, ToolCall):
                    self._on_call(entry.name)

    def reset_for_retry(self) -> None:
        self._end_reasoning()
        self._searches.close()
        self._hides_reasoning = self._has_reasoned
        self._seen_before = deque([*self._shown, *self._seen_before])
        self.entries = []
        self._shown = []
        self._message = None
        self._repeated = 0
        self._empty_ending = None

    def close(self, answer: ModelAnswer | None) -> list[Entry]:
        """End all items, and give the entries. With no whole answer, text is kept but no call."""
        self._end_reasoning()
        self._searches.close()
        if answer:
            entries = answer.entries
            self._settle(answer)
        else:
            entries = [entry for entry in self.entries if not isinstance(entry, ToolCall)]
            for message in [self._message] if self._message else self._seen_before:
                entries.append(Message("assistant", [Text(message.text)]))
        for message in self._shown:
            message.close()
        self._forget_earlier_attempts()
        if answer:
            self._show_empty_ending(answer)
        return entries

    def _show_empty_ending(self, answer: ModelAnswer) -> None:
        """Show an empty message that follows the answer's text, as the model's last word.

        Not where clients need the last message to be the findings, or to fit a schema.
        """
        is_free = self._streams and self._turn.output_schema is None
        if self._empty_ending and answer.text and is_free and not answer.goes_on:
            self._turn.start(
                items.AgentMessage(new_id(), phase=self._empty_ending.phase)
            ).complete()

    def _settle(self, answer: ModelAnswer) -> None:
        """End the last message, which may have held text back, as the answer has it."""
        last = next((each for each in reversed(self._shown) if each.text.strip()), None)
        if last and answer.shown is not None and not last.reword(answer.shown):
            last.close("commentary")
            self._go_on_with(StreamedMessage(self._turn, None)).write([answer.shown])
        elif last and answer.goes_on:
            last.close("commentary")

    def _write(self, fragments: list[str], phase: str | None) -> None:
        if not self._message and self._seen_before:
            text = "".join(fragments)
            earlier = self._seen_before[0]
            if earlier.text.startswith(text, self._repeated):
                self._repeated += len(text)
                return
            fragments = [earlier.text[: self._repeated] + text]
            self._repeated = 0
            if earlier.is_open and fragments[0].startswith(earlier.text):
                fragments = [fragments[0].removeprefix(earlier.text)]
                self._go_on_with(self._seen_before.popleft())
            else:
                self._forget_earlier_attempts()
        message = self._message or self._go_on_with(
            StreamedMessage(self._turn, phase, streams=self._streams)
        )
        message.write(fragments)

    def _finish_message(self, text: str, phase: str | None) -> None:
        if not self._message and self._seen_before:
            if text == self._seen_before[0].text:
                self._go_on_with(self._seen_before.popleft())
            elif self._seen_before[0].text.startswith(text):
                self._forget_earlier_attempts()
        self._repeated = 0
        streamed = self._message.text if self._message else ""
        if self._message and text.strip() != streamed.strip() and streamed.endswith(text):
            self._message.close("commentary")  # its start has turned out to be thinking
            self._message = None
            streamed = ""
        if len(text) > len(streamed) and text.startswith(streamed):
            self._write([text[len(streamed) :]], phase)
        if self._message:
            self._message.finish(phase)
            self._message = None

    def _go_on_with(self, message: StreamedMessage) -> StreamedMessage:
        if self._shown:
            self._shown[-1].close()
        self._message = message
        self._shown.append(message)
        return message

    def _forget_earlier_attempts(self) -> None:
        while self._seen_before:
            self._seen_before.popleft().close("commentary")

    def _open_reasoning(self) -> OpenItem[items.Reasoning]:
        self._has_reasoned = True
        self._reasoning = self._reasoning or self._turn.start(items.Reasoning(new_id()))
        return self._reasoning

    def _finish_reasoning(self, entry: Reasoning) -> None:
        if not (self._reasoning or self._hides_reasoning) and (entry.summary or entry.content):
            item = self._open_reasoning().item
            item.summary = entry.summary
            item.content = entry.content
        self._end_reasoning()

    def _end_reasoning(self) -> None:
        if self._reasoning:
            self._reasoning.complete()
            self._reasoning = None
