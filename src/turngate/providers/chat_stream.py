"""Chat Completions' stream, as its many servers send it."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from turngate.protocol.wire import Json
from turngate.providers import failures, reader, replay, usage
from turngate.providers.chat_request import Echo
from turngate.providers.history import Entry
from turngate.providers.model import Stop
from turngate.regex import lazy_regex


class _Function(msgspec.Struct):
    """A call's name, and a piece of its arguments as text or the whole as an object."""

    name: str | None = None
    arguments: Any = None


class _CallDelta(msgspec.Struct):
    """A piece of one tool call. Servers differ in which members identify the call."""

    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Json | None = None


class _Delta(msgspec.Struct, gc=False):
    """What one chunk adds to the answer, under each name that servers use for it."""

    content: str | list[Json] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[_CallDelta] | None = None
    extra_content: Json | None = None


class _Choice(msgspec.Struct, gc=False):
    """One answer's share of a chunk. We ask for one answer only."""

    delta: _Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    """The upstream's own reason, from OpenRouter."""
    usage: Json | None = None
    error: Any = None


class _Chunk(msgspec.Struct, gc=False):
    """One event of the stream. The usage comes in the last."""

    id: str | None = None
    choices: list[_Choice] | None = None
    usage: Json | None = None
    x_groq: Json | None = None
    error: Any = None


class _Call(msgspec.Struct):
    """A tool call that is being put together from its pieces."""

    id: str | None = None
    name: str = ""
    fragments: list[str] = []
    extra: Json | None = None


_DETAIL_TEXTS = {"reasoning.text": "text", "reasoning.summary": "summary"}
_STOPS: dict[Stop, re.Pattern[str]] = {
    # Gemini gives its own reason after a filter's name: `content_filter: PROHIBITED_CONTENT`.
    "badCall": lazy_regex(r"malformed|unexpected_tool_call|function_call_filter"),
    "refused": lazy_regex(
        r"content_filter|refusal|safety|sensitive|recitation|blocklist|prohibited|spii|escalation"
        r"|guardrail|pup_limited"
    ),
    "length": lazy_regex(r"length|max_tokens|context_window"),
}
_decode = msgspec.json.Decoder(_Chunk).decode


class ChatReader(reader.StreamReader):
    """Reads a completion. Its calls are given out at the end, since no event closes one."""

    def __init__(self, origin: str, history: Sequence[Entry]) -> None:
        super().__init__(origin, history)
        self._echo = Echo()
        self._finish_reason: str | None = None
        self._thinking = False
        self._calls: list[_Call] = []
        self._slots: dict[int | None, _Call] = {}
        self._detail_text: list[str] = []
        """The pieces of the last reasoning detail's text."""

    def read(self, data: bytes) -> None:
        if data.startswith(b"[DONE]"):
            self._complete()
            return
        chunk = _decode(data)
        if chunk.error:
            raise failures.classify(chunk.error)
        if chunk.id:
            self.completed.response_id = chunk.id
        if chunk.x_groq:
            if chunk.x_groq.get("error"):
                raise failures.classify(chunk.x_groq)
            chunk.usage = chunk.usage or chunk.x_groq.get("usage")
        if chunk.usage:
            self._read_usage(chunk.usage)
        for choice in chunk.choices or ():
            if choice.usage:  # Kimi
                self._read_usage(choice.usage)
            if choice.delta:
                self._read_delta(choice.delta)
            if choice.error:
                raise failures.classify(choice.error)
            if choice.finish_reason:
                self._read_finish(choice.finish_reason, choice.native_finish_reason or "")

    def finish_tagged(self, thinking: str, opening: str | None) -> None:
        self.finish_reasoning(Echo(tag=opening), content=[thinking])

    def _read_usage(self, counts: Json) -> None:
        """Take the latest counts and cost. Some gateways end with a chunk that lacks them."""
        tokens = usage.tokens(counts)
        if tokens.input_tokens or tokens.output_tokens or not self.completed.usage:
            self.completed.usage = tokens
        if (cost := usage.reported_cost(counts)) is not None:
            self.completed.cost_usd = cost

    def _read_finish(self, reason: str, native: str) -> None:
        self._finish_reason = reason
        said = reason if native in ("", reason) else f"{reason}: {native}"
        stops = (stop for stop, words in _STOPS.items() if words.search(said.lower()))
        if stop := next(stops, None):
            self.stop(stop, said)
        elif reason in ("error", "network_error", "insufficient_system_resource"):
            raise failures.classify(f"Ended with {said}.")

    def read_end(self) -> None:
        if self._finish_reason:
            self._complete()

    def _read_delta(self, delta: _Delta) -> None:
        if thought := delta.reasoning_content or delta.reasoning:
            self._echo.field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self._think(thought)
        for detail in delta.reasoning_details or ():
            self._read_detail(detail)
        if isinstance(delta.content, list):  # Mistral's reasoning models
            for part in delta.content:
                if part.get("type") == "thinking":
                    self._read_chunk(part)
                self._say(part.get("text"))
        else:
            self._say(delta.content)
        if delta.refusal:
            self.decline(delta.refusal)
        for piece in delta.tool_calls or ():
            self._read_call(piece)
        if delta.extra_content and "thought_signature" in delta.extra_content.get("google", ()):
            self._echo.extras[""] = delta.extra_content

    def _read_chunk(self, part: Json) -> None:
        thinking = part.get("thinking") or ""
        if not isinstance(thinking, str):
            thinking = "".join(inner.get("text", "") for inner in thinking)
        self._think(thinking)
        self._echo.chunk = self._echo.chunk or {"type": "thinking"}
        if part.get("signature"):
            self._echo.chunk["signature"] = part["signature"]

    def _read_detail(self, detail: Json) -> None:
        """Keep a reasoning detail. Its text comes in pieces, and must go back as one."""
        self.count_kept(len(msgspec.json.encode(detail)))
        details = self._echo.details
        key = _DETAIL_TEXTS.get(detail.get("type", ""))
        if key and details and all(details[-1].get(k) == detail.get(k) for k in ("type", "index")):
            details[-1] |= {name: value for name, value in detail.items() if value}
        else:
            self._finish_detail()
            details.append(detail)
        if key:
            self._detail_text.append(detail.get(key) or "")

    def _finish_detail(self) -> None:
        if len(self._detail_text) > 1:
            detail = self._echo.details[-1]
            detail[_DETAIL_TEXTS[detail["type"]]] = "".join(self._detail_text)
        self._detail_text = []

    def _think(self, fragment: str) -> None:
        self._thinking = True
        self.think(fragment, "content")

    def _say(self, fragment: str | None) -> None:
        if fragment:
            if self._thinking:
                self._finish_thinking(Echo(self._echo.field, chunk=self._echo.chunk))
            self.say(fragment)

    def _finish_thinking(self, echo: Echo) -> None:
        self.finish_reasoning(echo)
        self._thinking = False
        self._echo.field = None
        self._echo.chunk = None

    def _read_call(self, piece: _CallDelta) -> None:
        function = piece.function or _Function()
        fragment = reader.as_text(function.arguments)
        call = self._slots.get(piece.index)
        if call is None or (function.name and call.name and _is_another(call, piece.id, fragment)):
            call = _Call()
            self._slots[piece.index] = call
            self._calls.append(call)
        call.id = call.id or piece.id
        if function.name and not call.name:
            call.name = function.name
            self.start_call(call.name)
        call.extra = piece.extra_content or call.extra
        self.count_kept(len(fragment) + len(function.name or ""))
        if fragment:
            call.fragments.append(fragment)

    def _complete(self) -> None:
        self._finish_detail()
        begun = len(self._calls) or self._finish_reason in ("tool_calls", "function_call")
        ended_well = self.completed.stop == "end"
        self._calls = [
            call for call in self._calls if call.name and (ended_well or _is_whole(call))
        ]
        if len(self._calls) < begun:
            self.lose_call()
        ids = [self.unique_id(call.id) for call in self._calls]
        calls = dict(zip(ids, self._calls, strict=True))
        self._echo.extras |= {call_id: call.extra for call_id, call in calls.items() if call.extra}
        if self._thinking or self._echo.details or self._echo.extras:
            self._finish_thinking(self._echo)
        self.finish_message()
        for call_id, call in calls.items():
            self.finish_call(call_id, call.name, "".join(call.fragments))
        self.complete()


def _is_whole(call: _Call) -> bool:
    """Whether a call's arguments are an object. Its end is looked at first, which costs less."""
    last = next((each for each in reversed(call.fragments) if not each.isspace()), "")
    if not last.rstrip().endswith("}"):
        return False
    return replay.parse_arguments("".join(call.fragments)) is not None


def _is_another(call: _Call, call_id: str | None, fragment: str) -> bool:
    """Whether a named piece begins a new call.

    Some servers give every call the same index, or none. Others repeat a call's name.
    """
    if call_id and call.id and call_id != call.id:
        return True
    return fragment.startswith("{") and _is_whole(call)
