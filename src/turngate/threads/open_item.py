"""An item between `item/started` and `item/completed`, with the text streamed into it so far."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

from msgspec import Raw

from turngate.limits import MIB
from turngate.protocol import items
from turngate.protocol.deltas import Deltas, DeltaStream
from turngate.protocol.encoding import encode
from turngate.protocol.turns import ItemCompleted, ItemStarted, SummaryPartAdded
from turngate.protocol.wire import now_ms
from turngate.rpc.connection import Connection
from turngate.rpc.hub import send
from turngate.store.records import ItemRecord
from turngate.threads.clipped import ClippedText

if TYPE_CHECKING:
    from turngate.threads.thread import Thread

ItemT = TypeVar("ItemT", bound=items.Item)
Section = tuple[Literal["summary", "content"], int]
"""Which text of a reasoning item. Other items have one text."""

KEPT_OUTPUT_CHARS = MIB
STREAMED_CHARS = 16 * MIB
_ONLY_TEXT: Section = ("content", 0)
_METHODS = {
    items.AgentMessage: "item/agentMessage/delta",
    items.Plan: "item/plan/delta",
    items.CommandExecution: "item/commandExecution/outputDelta",
}
_REASONING_METHODS = {
    "summary": "item/reasoning/summaryTextDelta",
    "content": "item/reasoning/textDelta",
}


def item_record(
    seq: int, turn_id: str, item: items.Item, started: int, ended: int | None
) -> ItemRecord:
    return ItemRecord(
        seq, item.id, turn_id, str(item.__struct_config__.tag), started, ended, encode(item)
    )


class OpenItem(Generic[ItemT]):
    def __init__(self, thread: "Thread", turn_id: str, item: ItemT, seq: int) -> None:
        self.item, self.turn_id = item, turn_id
        self.outlives_turn = False
        self._thread, self._grown = thread, False
        self._texts: dict[Section, tuple[DeltaStream, ClippedText]] = {}
        self.record = item_record(seq, turn_id, item, now_ms(), None)
        """As it started, and once it is complete, as it ended."""
        thread.open_items[seq] = self
        thread.log.append(self.record)
        self._announce(thread.subscribers)

    @property
    def is_open(self) -> bool:
        return self._thread.open_items.get(self.record.seq) is self

    def append(self, fragments: Sequence[str], section: Section = _ONLY_TEXT) -> None:
        """Stream more text. Each fragment is one notification."""
        if not self.is_open:
            return
        if section not in self._texts:
            self._open_section(section)
        stream, text = self._texts[section]
        if text.length < STREAMED_CHARS:
            _send_deltas(Deltas(stream, fragments), self._thread.subscribers)
        text.add("".join(fragments))
        self._grown = True

    def complete(self) -> None:
        if not self.is_open:
            return
        if isinstance(self.item, items.Action) and self.item.status == "inProgress":
            self.item.status = "failed"
        thread, ended = self._thread, now_ms()
        del thread.open_items[self.record.seq]  # first, in case a backend's item cannot be encoded
        self.record = self.snapshot(ended)
        self._texts.clear()
        thread.log.append(self.record)
        thread.notify(ItemCompleted(thread.id, self.turn_id, Raw(self.record.body), ended))

    def checkpoint(self) -> int:
        """Log the text so far, if it has grown. Returns how many bytes that was."""
        if not self._grown:
            return 0
        self._grown = False
        self._thread.log.append(record := self.snapshot())
        return len(record.body)

    def snapshot(self, ended: int | None = None) -> ItemRecord:
        """The item with its text so far."""
        item, texts = self.item, {key: str(text) for key, (_, text) in self._texts.items()}
        if texts and isinstance(item, items.Reasoning):
            item.summary = [texts[key] for key in sorted(texts) if key[0] == "summary"]
            item.content = [texts[key] for key in sorted(texts) if key[0] == "content"]
        elif texts and isinstance(item, items.CommandExecution):
            item.aggregated_output = texts[_ONLY_TEXT]
        elif texts and isinstance(item, items.AgentMessage | items.Plan):
            item.text = texts[_ONLY_TEXT]
        return item_record(self.record.seq, self.turn_id, item, self.record.started_ms, ended)

    def replay(self, connection: Connection) -> None:
        """Bring a client that has just joined up to date."""
        self._announce([connection])
        for section, (stream, text) in self._texts.items():
            self._announce_section(section, [connection])
            _send_deltas(Deltas(stream, [str(text)]), [connection])

    def _announce(self, audience: Collection[Connection]) -> None:
        body, started = Raw(self.record.body), self.record.started_ms
        send(ItemStarted(self._thread.id, self.turn_id, body, started), audience)

    def _announce_section(self, section: Section, audience: Collection[Connection]) -> None:
        if section[0] == "summary":
            send(
                SummaryPartAdded(self._thread.id, self.turn_id, self.item.id, section[1]), audience
            )

    def _open_section(self, section: Section) -> None:
        ids = {"threadId": self._thread.id, "turnId": self.turn_id, "itemId": self.item.id}
        kind, index = section
        if isinstance(self.item, items.Reasoning):
            stream = DeltaStream(_REASONING_METHODS[kind], **ids, **{f"{kind}Index": index})
        else:
            stream = DeltaStream(_METHODS[type(self.item)], **ids)
        is_output = isinstance(self.item, items.CommandExecution)
        self._texts[section] = (
            stream,
            ClippedText(KEPT_OUTPUT_CHARS if is_output else STREAMED_CHARS),
        )
        self._announce_section(section, self._thread.subscribers)


def _send_deltas(deltas: Deltas, audience: Collection[Connection]) -> None:
    for connection in list(audience):
        if deltas.stream.method not in connection.muted:
            connection.outbox.send_deltas(deltas)
