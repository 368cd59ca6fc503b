"""An item between `item/started` and `item/completed`, with the text streamed into it so far."""

from collections.abc import Iterable, Sequence
from typing import Any, Generic, Literal, TypeVar

from msgspec.structs import replace

from turngate.limits import MIB
from turngate.protocol import items
from turngate.protocol.deltas import Deltas, DeltaStream
from turngate.protocol.encoding import encode
from turngate.protocol.questions import TextContent
from turngate.protocol.turns import (
    AgentMessageDelta,
    CommandOutputDelta,
    ItemCompleted,
    ItemStarted,
    PlanDelta,
    ReasoningSummaryDelta,
    ReasoningTextDelta,
    SummaryPartAdded,
)
from turngate.protocol.wire import now_ms
from turngate.store.records import ItemRecord, abandoned
from turngate.threads.clipped import ClippedText
from turngate.threads.log import ThreadLog
from turngate.threads.shortened import shortened
from turngate.threads.subscriber import Hearer, Subscriber, send

ItemT = TypeVar("ItemT", bound=items.Item)
Section = tuple[Literal["summary", "content"], int]
"""Which text of a reasoning item. Other items have one text."""

KEPT_OUTPUT_CHARS = MIB
STREAMED_CHARS = 16 * MIB
_LARGEST_ITEM_BYTES = 64 * MIB
"""Half of what the official UI takes in one message."""
_ONLY_TEXT: Section = ("content", 0)
_METHODS = {
    items.AgentMessage: AgentMessageDelta.method,
    items.Plan: PlanDelta.method,
    items.CommandExecution: CommandOutputDelta.method,
}
_REASONING_METHODS = {
    "summary": ReasoningSummaryDelta.method,
    "content": ReasoningTextDelta.method,
}
_WITHOUT_TEXT = (
    items.FileChange,
    items.ImageView,
    items.WebSearch,
    items.ContextCompaction,
    items.CollabAgentToolCall,
)


def item_record(
    seq: int, turn_id: str, item: items.Item, started: int, ended: int | None
) -> ItemRecord:
    return ItemRecord(
        seq=seq,
        id=item.id,
        turn_id=turn_id,
        kind=str(item.__struct_config__.tag),
        started_ms=started,
        completed_ms=ended,
        body=shortened(encode(item), _LARGEST_ITEM_BYTES),
    )


def start_and_end(thread_id: str, item: ItemRecord) -> tuple[ItemStarted, ItemCompleted]:
    """The two events that show an item which is complete already."""
    shown = thread_id, item.turn_id, items.encoded_item(item.body)
    return ItemStarted(*shown, item.started_ms), ItemCompleted(*shown, item.completed_ms or 0)


class OpenItem(Generic[ItemT]):
    """An item that clients have seen start. `append` to it or change `item`, then `complete`."""

    def __init__(
        self,
        item: ItemT,
        turn_id: str,
        *,
        log: ThreadLog,
        audience: Iterable[Hearer],
        open_items: dict[int, "OpenItem[Any]"],
        stored: ItemRecord | None = None,
    ) -> None:
        """An item that is `stored` already was started by an earlier process."""
        self.item = item
        self.turn_id = turn_id
        self.outlives_turn = False
        self.record = stored or item_record(
            log.next_seq(), turn_id, item, started=now_ms(), ended=None
        )
        """The stored form of the item as it started or, once it is complete, as it ended."""
        self._log = log
        self._audience = audience
        self._open_items = open_items
        self._grown = False
        self._texts: dict[Section, tuple[DeltaStream | None, ClippedText]] = {}
        open_items[self.record.seq] = self
        if not stored:
            log.append(self.record)
            self._announce(audience)

    @property
    def is_open(self) -> bool:
        """Whether the item has yet to complete. After that, `append` and `complete` do nothing."""
        return self._open_items.get(self.record.seq) is self

    def append(self, fragments: Sequence[str], section: Section = _ONLY_TEXT) -> None:
        """Add to the item's text. Each fragment is one notification, if the item's kind has any."""
        if not self.is_open:
            return
        if section not in self._texts:
            self._open_section(section)
        stream, text = self._texts[section]
        if stream and text.length < STREAMED_CHARS:
            deltas = Deltas(stream, fragments)
            for subscriber in list(self._audience):
                subscriber.deliver_deltas(deltas)
        text.add("".join(fragments))
        self._grown = True

    def complete(self) -> None:
        """End the item as it stands. An action that is still in progress has failed."""
        if not self.is_open:
            return
        if isinstance(self.item, items.Action) and self.item.status == "inProgress":
            self.item.status = "failed"
        del self._open_items[self.record.seq]  # first, in case a backend's item cannot be encoded
        ended = now_ms()
        self.record = self.snapshot(ended)
        self._texts.clear()
        self._log.append(self.record)
        item = items.encoded_item(self.record.body)
        completed = ItemCompleted(self._log.thread_id, self.turn_id, item, completed_at_ms=ended)
        send(completed, self._audience)

    def checkpoint(self) -> int:
        """Log the text so far, if it has grown. Returns how many bytes that was."""
        if not self._grown:
            return 0
        self._grown = False
        record = self.snapshot()
        self._log.append(record)
        return len(record.body)

    def snapshot(self, ended: int | None = None) -> ItemRecord:
        """The item with its text so far."""
        if self._texts:
            _set_text(self.item, {key: str(text) for key, (_, text) in self._texts.items()})
        started = self.record.started_ms
        return item_record(self.record.seq, self.turn_id, self.item, started=started, ended=ended)

    def replay(self, subscriber: Subscriber) -> None:
        """Bring a subscriber that has just joined up to date."""
        self._announce([subscriber])
        for section, (stream, text) in self._texts.items():
            self._announce_section(section, [subscriber])
            if stream:
                subscriber.deliver_deltas(Deltas(stream, [str(text)]))

    def _announce(self, audience: Iterable[Hearer]) -> None:
        body = items.encoded_item(self.record.body)
        started = ItemStarted(
            self._log.thread_id, self.turn_id, item=body, started_at_ms=self.record.started_ms
        )
        send(started, audience)

    def _announce_section(self, section: Section, audience: Iterable[Hearer]) -> None:
        kind, index = section
        if kind == "summary":
            added = SummaryPartAdded(
                self._log.thread_id, self.turn_id, item_id=self.item.id, summary_index=index
            )
            send(added, audience)

    def _open_section(self, section: Section) -> None:
        if isinstance(self.item, _WITHOUT_TEXT):
            raise TypeError(f"{type(self.item).__name__} has no text to append to; set its fields")
        ids = {"threadId": self._log.thread_id, "turnId": self.turn_id, "itemId": self.item.id}
        kind, index = section
        stream = None
        if isinstance(self.item, items.Reasoning):
            stream = DeltaStream(_REASONING_METHODS[kind], **ids, **{f"{kind}Index": index})
        elif method := _METHODS.get(type(self.item)):
            stream = DeltaStream(method, **ids)
        limit = KEPT_OUTPUT_CHARS if isinstance(self.item, items.Action) else STREAMED_CHARS
        self._texts[section] = stream, ClippedText(limit)
        self._announce_section(section, self._audience)


class CarriedItem(OpenItem[items.Item]):
    """An item that an earlier process left open, until its call shows the same item again."""

    def snapshot(self, ended: int | None = None) -> ItemRecord:
        return replace(abandoned(self.record), completed_ms=ended) if ended else self.record


def _set_text(item: items.Item, texts: dict[Section, str]) -> None:
    text = texts.get(_ONLY_TEXT, "")
    match item:
        case items.AgentMessage() | items.Plan():
            item.text = text
        case items.Reasoning():
            item.summary = [texts[key] for key in sorted(texts) if key[0] == "summary"]
            item.content = [texts[key] for key in sorted(texts) if key[0] == "content"]
        case items.CommandExecution():
            item.aggregated_output = text
        case items.DynamicToolCall():
            item.content_items = [TextContent(text)]
        case items.FunctionCallOutput():
            item.output = text
        case items.UserMessage():
            item.content = [items.TextInput(text)]
        case items.EnteredReviewMode() | items.ExitedReviewMode():
            item.review = text
