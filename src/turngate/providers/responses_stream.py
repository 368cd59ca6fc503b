"""The stream of OpenAI's Responses API."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from turngate.protocol.wire import Json
from turngate.providers import failures, reader, replay, usage
from turngate.providers.history import Entry
from turngate.providers.model import EmptyMessage, SearchEnded, SearchStarted

_CALLS = ("function_call", "custom_tool_call")


class _Outcome(msgspec.Struct):
    """How a response ended, from its last event."""

    id: str | None = None
    status: str | None = None
    output: list[Json] | None = None
    usage: Json | None = None
    tool_usage: Any = None
    error: Any = None
    incomplete_details: Json | None = None


class _Event(msgspec.Struct, gc=False):
    """The members that we read of any of this API's events."""

    type: str = ""
    delta: str = ""
    summary_index: int = 0
    content_index: int = 0
    item: Json | None = None
    response: _Outcome | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class ResponsesReader(reader.StreamReader):
    """Reads a response whose items stream as deltas and then arrive whole."""

    def __init__(self, origin: str, history: Sequence[Entry]) -> None:
        super().__init__(origin, history)
        self._items: list[Json] = []
        """The items that have arrived whole."""
        self._calls_begun = 0
        self._calls_made = 0
        self._searches_begun: set[str] = set()

    def read(self, data: bytes) -> None:
        if data == b"[DONE]":
            return
        event = _decode(data)
        match event.type:
            case "response.output_text.delta":
                self.say(event.delta)
            case "response.refusal.delta" if event.delta:
                self.decline(event.delta)
            case "response.reasoning_summary_text.delta":
                self.think(event.delta, "summary", event.summary_index)
            case "response.reasoning_text.delta" | "response.reasoning.delta":
                self.think(event.delta, "content", event.content_index)
            case "response.output_item.added" if event.item:
                if event.item["type"] in _CALLS:
                    self._calls_begun += 1
                    self.start_call(event.item.get("name"))
                elif event.item["type"] == "message":
                    self.phase = event.item.get("phase")
                elif event.item["type"] == "web_search_call":
                    self.count_kept(len(data))
                    self._begin_search(event.item)
            case "response.output_item.done" if event.item:
                self.count_kept(len(data))
                self._read_item(event.item)
            case "response.completed" | "response.incomplete" | "response.failed" | "response.done":
                self._read_outcome(event.type, event.response or _Outcome())
            case kind if kind == "error" or event.error:
                raise failures.classify(msgspec.json.decode(data))

    def _read_item(self, item: Json) -> None:
        status = item.pop("status", None)
        self._items.append(item)
        if item["type"] == "message":
            self.phase = item.get("phase") or self.phase
            for part in item.get("content") or ():
                if part.get("type") == "refusal":
                    self.stop("refused", part.get("refusal") or "")
            whole = "".join(_texts(item.get("content")))
            before = len(self.events)
            self.finish_message(whole)
            if not whole and len(self.events) == before:
                self.events.append(EmptyMessage(item.get("phase")))
        elif item["type"] == "reasoning":
            opaque = {key: value for key, value in item.items() if value is not None}
            self.finish_reasoning(opaque, _texts(item.get("summary")), _texts(item.get("content")))
        elif item["type"] in _CALLS and status != "incomplete":
            call_id = self.unique_id(item.get("call_id"))
            self.finish_call(call_id, item["name"], _arguments(item))
            self._calls_made += 1
        elif item["type"] == "web_search_call":
            self._end_search(item, status or "completed")

    def _begin_search(self, item: Json) -> str:
        if (search_id := str(item.get("id") or "")) not in self._searches_begun:
            self._searches_begun.add(search_id)
            self.events.append(SearchStarted(search_id, dict(item.get("action") or {})))
        return search_id

    def _end_search(self, item: Json, status: str) -> None:
        search_id = self._begin_search(item)
        self._searches_begun.discard(search_id)
        action = dict(item.get("action") or {})
        self.events.append(SearchEnded(search_id, action))
        if status in ("completed", "failed"):
            self.finish_search_step(search_id, "whole", item | {"status": status})
        # To open a page or look through it is free.
        self.completed.searches += status == "completed" and action.get("type") in (None, "search")

    def _read_outcome(self, kind: str, outcome: _Outcome) -> None:
        states = kind.removeprefix("response."), outcome.status  # gateways set only one of them
        if outcome.error or "failed" in states:
            raise failures.classify(outcome.error or "The response failed, with no reason given.")
        self.completed.response_id = outcome.id
        if outcome.usage:
            self.completed.usage = usage.tokens(outcome.usage)
            self.completed.cost_usd = usage.reported_cost(outcome.usage)
        for item in _missed(outcome.output or [], self._items):
            self._read_item(item)
        if isinstance(outcome.tool_usage, dict) and outcome.tool_usage.get("web_search"):
            self.completed.searches = usage.count(outcome.tool_usage, "web_search.num_requests")
        reason = (outcome.incomplete_details or {}).get("reason")
        if reason == "content_filter":
            self.stop("refused", reason)
        elif reason or "incomplete" in states:
            self.stop("length")
        calls = sum(item["type"] in _CALLS for item in self._items)
        if max(calls, self._calls_begun) > self._calls_made:
            self.lose_call()
        self.complete()


def _arguments(call: Json) -> str:
    """A call's arguments as JSON. The plain text of a custom call becomes the argument `input`."""
    if call["type"] == "function_call":
        return reader.as_text(call.get("arguments"))
    text = reader.as_text(call.get("input"))
    # A gateway that has made a function of the tool may pass on that function's arguments.
    return text if replay.parse_arguments(text) else reader.as_text({"input": text})


def _missed(output: list[Json], streamed: list[Json]) -> list[Json]:
    """The items of the last event that had no event of their own.

    Gateways change ids between events, so only a type with more items than were streamed has any.
    """

    def identity(item: Json) -> object:
        return (
            item.get("call_id")
            or item.get("action")
            or _texts(item.get("content") or item.get("summary"))
        )

    if [item["type"] for item in output] in ([], [item["type"] for item in streamed]):
        return []
    surplus = Counter(item["type"] for item in output) - Counter(item["type"] for item in streamed)
    known = [identity(item) for item in streamed]
    missed = []
    for item in reversed(output):
        if surplus[item["type"]] and identity(item) not in known:
            surplus[item["type"]] -= 1
            missed.append(item)
    return missed[::-1]


def _texts(parts: list[Json] | None) -> list[str]:
    return [part.get("text") or "" for part in parts or ()]
