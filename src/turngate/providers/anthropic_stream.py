"""The stream of Anthropic's Messages API."""

from collections.abc import Sequence
from typing import Any

import msgspec

from turngate.protocol.wire import Json
from turngate.providers import anthropic_search, failures, reader, replay, usage
from turngate.providers.history import Entry
from turngate.providers.model import SearchEnded, SearchStarted, Usage
from turngate.text import CHARS_PER_TOKEN


class _Delta(msgspec.Struct, gc=False):
    """A piece of a content block, or the reason why the message stopped."""

    text: str = ""
    thinking: str = ""
    signature: str = ""
    partial_json: str = ""
    citation: Json | None = None
    stop_reason: str | None = None
    stop_details: Json | None = None


class _Event(msgspec.Struct, gc=False):
    """The members that we read of any of this API's events."""

    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: Json | None = None
    usage: Json | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class AnthropicReader(reader.StreamReader):
    """Reads a message that arrives as numbered blocks of text, thinking, tool use and searches."""

    def __init__(self, origin: str, history: Sequence[Entry]) -> None:
        super().__init__(origin, history)
        self._calls_owed = 0
        """How many calls have begun and are not given out."""
        self._called = False
        self._stop_reason: str | None = None
        self._usage: Json = {}
        self._blocks: dict[int, tuple[Json, list[str]]] = {}
        """Each open block, and the pieces of its text, signature or input."""
        self._held: tuple[Json, str] | None = None
        """The last call, until we know that the token limit did not cut it."""
        self._texts: list[Json] = []
        """The text blocks of the open message, which citations split in mid-sentence."""
        self._prompt_tokens = 0
        self._found_chars = 0

    def read(self, data: bytes) -> None:
        event = _decode(data)
        match event.type:
            case "content_block_delta" if delta := event.delta:
                if delta.text:
                    self.say(delta.text)
                    if event.index in self._blocks:  # a gateway may never open it
                        self._blocks[event.index][1].append(delta.text)
                elif delta.citation:
                    self.count_kept(len(data))
                    cited = self._blocks[event.index][0]
                    cited["citations"] = [*(cited.get("citations") or ()), delta.citation]
                else:
                    self.think(delta.thinking, "summary")
                    piece = delta.signature or delta.partial_json
                    self.count_kept(len(piece))
                    if piece:
                        self._blocks[event.index][1].append(piece)
            case "content_block_start" if block := event.content_block:
                self.count_kept(len(data))
                self._release_call()
                if block["type"] != "text":
                    self._finish_text()
                if block["type"] == "web_search_tool_result":
                    self._found_chars += len(data)
                self._blocks[event.index] = (block, [])
                if block["type"] == "tool_use":
                    self._calls_owed += 1
                    self.start_call(block.get("name"))
                self.say(block.get("text", ""))
                self.think(block.get("thinking", ""), "summary")
            case "content_block_stop" if event.index in self._blocks:
                block, pieces = self._blocks.pop(event.index)
                self._finish_block(block, pieces)
            case "message_start" if event.message:
                self.completed.response_id = event.message.get("id")
                self._usage = event.message.get("usage") or {}
                self._prompt_tokens = _tokens(self._usage).input_tokens
            case "message_delta":
                self._usage |= {key: value for key, value in (event.usage or {}).items() if value}
                self._read_stop(event.delta or _Delta())
            case "message_stop":
                self._complete()
            case kind if kind == "error" or event.error:
                raise failures.classify(msgspec.json.decode(data))

    def read_end(self) -> None:
        if self._stop_reason:
            self._complete()

    def _complete(self) -> None:
        self._release_call()
        self._finish_text()
        self._read_usage()
        if self._calls_owed:
            self.lose_call()
        self.complete()

    def _finish_block(self, block: Json, pieces: list[str]) -> None:
        self._release_call()
        if block["type"] == "text":
            self._texts.append(block | {"text": block.get("text", "") + "".join(pieces)})
        elif block["type"] == "thinking":
            signature = "".join(pieces) or block.get("signature", "")
            thinking = "".join(self.thoughts("summary"))
            self.finish_reasoning(
                {"type": "thinking", "thinking": thinking, "signature": signature}
            )
        elif block["type"] == "redacted_thinking":
            self.finish_reasoning(block)
        elif block["type"] == "tool_use":
            self._held = (block, "".join(pieces) or reader.as_text(block.get("input") or None))
        elif block["type"] == "server_tool_use" and block["name"] == anthropic_search.NAME:
            asked = replay.parse_arguments("".join(pieces) or reader.as_text(block.get("input")))
            if asked is not None:  # else the token limit cut it
                action = {"type": "search", "query": asked.get("query")}
                self.events.append(SearchStarted(block["id"], action))
                self.finish_search_step(block["id"], "call", block | {"input": asked})
        elif block["type"] == "web_search_tool_result":
            found = block["content"] if isinstance(block["content"], list) else []  # or an error
            results = [{"url": each.get("url"), "title": each.get("title")} for each in found]
            self.events.append(SearchEnded(block["tool_use_id"], results=results))
            self.finish_search_step(block["tool_use_id"], "result", block)

    def _finish_text(self) -> None:
        """Close the open message. Unless it is JSON, it ends with the pages that it cites."""
        blocks = self._texts
        self._texts = []
        citations = [each for block in blocks for each in block.get("citations") or ()]
        if citations:
            self.finish_search_step("", "citations", blocks)
            urls = dict.fromkeys(each["url"] for each in citations if each.get("url"))
            if urls and replay.parse_arguments("".join(each["text"] for each in blocks)) is None:
                self.say("\n\nSources:" + "".join(f"\n- {url}" for url in urls))
        if blocks:
            self.finish_message()

    def _read_usage(self) -> None:
        completed = self.completed
        completed.usage = _tokens(self._usage) if self._usage else None
        completed.cost_usd = usage.reported_cost(self._usage)
        completed.searches = usage.count(self._usage, "server_tool_use.web_search_requests")
        if completed.usage and self._found_chars and self._prompt_tokens:
            added = self._found_chars // CHARS_PER_TOKEN + completed.usage.output_tokens
            billed = completed.usage.input_tokens + completed.usage.output_tokens
            completed.history_tokens = min(self._prompt_tokens + added, billed)

    def _read_stop(self, delta: _Delta) -> None:
        reason = delta.stop_reason
        self._stop_reason = reason or self._stop_reason
        if reason == "refusal":
            details = delta.stop_details or {}
            said = filter(None, [details.get("category"), details.get("explanation")])
            self.stop("refused", ": ".join(said) or reason)
        elif reason in ("max_tokens", "model_context_window_exceeded"):
            self.stop("length")
            if self._held and replay.parse_arguments(self._held[1]) is None:
                self._held = None
        elif reason == "pause_turn":
            self.stop("paused")
        elif reason == "tool_use" and not (self._held or self._called):
            self.lose_call()
        elif reason == "schema_enforcement_failed":
            raise failures.classify("The model's answer does not fit the output schema.")

    def _release_call(self) -> None:
        if self._held:
            block, arguments = self._held
            self._held = None
            self._calls_owed -= 1
            self._called = True
            self.finish_call(self.unique_id(block.get("id")), block["name"], arguments)


def _tokens(counts: Json) -> Usage:
    """The usage in our terms. This API counts cached tokens beside the input, not in it."""
    cached = usage.count(counts, "cache_read_input_tokens")
    written = usage.count(counts, "cache_creation_input_tokens")
    return Usage(
        input_tokens=usage.count(counts, "input_tokens") + cached + written,
        cached_input_tokens=cached,
        cache_write_input_tokens=written,
        output_tokens=usage.count(counts, "output_tokens"),
        reasoning_output_tokens=usage.count(counts, "output_tokens_details.thinking_tokens"),
    )
