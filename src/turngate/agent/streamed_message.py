"""A message of the model's, as clients see it. In plan mode, its plan is an item of its own."""

from collections.abc import Iterator, Sequence
from typing import Any

from turngate.agent.written_calls import CallFilter
from turngate.limits import MODEL_TEXT_CHARS
from turngate.protocol.items import AgentMessage, Plan
from turngate.protocol.wire import new_id
from turngate.threads.open_item import OpenItem
from turngate.turns.errors import TurnFailedError
from turngate.turns.turn import Turn

_TAGS = {False: "<proposed_plan>", True: "</proposed_plan>"}


class PlanSplitter:
    """Tells the plan from the text around it, however the tags are split over fragments."""

    def __init__(self) -> None:
        self._held = ""
        self._inside = False

    def feed(self, text: str, *, last: bool = False) -> Iterator[tuple[bool, str]]:
        """Pieces of text, each with whether it is part of the plan."""
        text = self._held + text
        self._held = ""
        while text:
            tag = _TAGS[self._inside]
            before, found, text = text.partition(tag)
            if not (found or last) and tag.startswith(before[(start := before.rfind("<")) :]):
                self._held = before[start:]
                before = before[:start]
            if before:
                yield self._inside, before
            self._inside ^= bool(found)


class StreamedMessage:
    """One message of the model's, with the items that show it."""

    def __init__(self, turn: Turn, phase: str | None, *, streams: bool = True) -> None:
        self.is_open = True
        self._turn = turn
        self._phase = phase
        self._written: list[str] = []
        self._length = 0
        self._filter = CallFilter(holds_all=not streams)
        self._splitter = PlanSplitter() if turn.settings.mode == "plan" else None
        self._items: dict[bool, OpenItem[Any]] = {}

    @property
    def text(self) -> str:
        self._written = ["".join(self._written)]
        return self._written[0]

    def write(self, fragments: Sequence[str]) -> None:
        text = "".join(fragments)
        self._written.append(text)
        self._length += len(text)
        if self._length > MODEL_TEXT_CHARS:
            raise TurnFailedError(f"The model's message passed {MODEL_TEXT_CHARS} characters.")
        self._show(self._filter.feed(fragments))

    def finish(self, phase: str | None) -> None:
        """Note that all of the text has come. If some is held back, that waits for `close`."""
        self._phase = phase or self._phase
        if not self._filter.held:
            self.close()

    def reword(self, text: str) -> bool:
        """Put other words in place of what is held back. False if clients have seen too much."""
        seen = self.text.removesuffix("".join(self._filter.held))
        self._filter.held = [text[len(seen) :]] if text.startswith(seen) and text != seen else []
        return seen.startswith(text) or (self.is_open and text.startswith(seen))

    def close(self, phase: str | None = None) -> None:
        if not self.is_open:
            return
        if self._items or "".join(self._filter.held).strip():  # a blank message is no message
            self._show(self._filter.held)
        if self._splitter:
            self._route(self._splitter.feed("", last=True))
        if message := self._items.get(False):
            message.item.phase = phase or self._phase
        for item in self._items.values():
            item.complete()
        self.is_open = False

    def _show(self, fragments: Sequence[str]) -> None:
        if self._splitter:
            self._route(self._splitter.feed("".join(fragments)))
        elif fragments:
            self._item(False).append(fragments)

    def _route(self, pieces: Iterator[tuple[bool, str]]) -> None:
        for is_plan, text in pieces:
            if text := text if is_plan in self._items else text.lstrip():
                self._item(is_plan).append([text])

    def _item(self, is_plan: bool) -> OpenItem[Any]:
        if is_plan not in self._items:
            item = Plan(new_id()) if is_plan else AgentMessage(new_id(), phase=self._phase)
            self._items[is_plan] = self._turn.start(item)
        return self._items[is_plan]
