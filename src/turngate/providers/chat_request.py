"""Requests to Chat Completions, shaped for the strictest chat templates.

There is one system message, then the user and the assistant take turns.
"""

import hashlib
import re

import msgspec

from turngate.protocol.wire import Json
from turngate.providers import caching, replay, think_tags
from turngate.providers.history import (
    Entry,
    Image,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolOutput,
    text_of,
)
from turngate.providers.model import ModelRequest
from turngate.providers.recipient import LONG_CALL_IDS, Recipient

PATH = "/chat/completions"
IMAGES_OF = "Images from tool call "
"""The heading of a tool's images. They go in the user's message, as a tool's holds only text."""
_CALL_ID = r".{1,40}"
_MISTRAL = re.compile(r"stral|(mix|pix|vox)tral")
_GEMINI = re.compile(r"^(models/)?gemini|googleapis")
_DEMAND_REASONING = re.compile(r"deepseek|kimi")
_CACHE_BY_KEY = re.compile(r"mistral|api\.openai\.com")
_SESSION_HEADERS = {"openrouter": "x-session-id", "xai": "x-grok-conv-id", "x.ai": "x-grok-conv-id"}
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""What Gemini takes in place of a signature, on a call that it did not make itself."""


class Echo(msgspec.Struct, omit_defaults=True):
    """What a server wants back with an assistant's message. It is a reasoning's `opaque`."""

    field: str | None = None
    """The name under which the reasoning's text came."""
    details: list[Json] = []
    """OpenRouter's `reasoning_details`."""
    extras: dict[str, Json] = {}
    """Gemini's `extra_content`, by call id. The message's own is under the empty id."""
    chunk: Json | None = None
    """Mistral's thinking chunk, without its text."""
    tag: str | None = None
    """The tag that opened the reasoning, if it came as text."""


class _Dialect(msgspec.Struct, frozen=True, kw_only=True):
    """How one server's messages differ from OpenAI's."""

    to: Recipient
    short_ids: bool
    signed_calls: bool
    reasoning_in_each_step: bool
    marks: bool


def headers(request: ModelRequest, to: Recipient) -> dict[str, str]:
    """The header that keeps a thread's requests on the machine that has its cache."""
    names = [name for vendor, name in _SESSION_HEADERS.items() if vendor in to.place]
    return dict.fromkeys(names, request.cache_key or request.thread_id)


def encode(request: ModelRequest, to: Recipient) -> list[bytes]:
    names = f"{request.model} {to.place}".lower()
    dialect = _Dialect(
        to=to,
        short_ids=bool(_MISTRAL.search(names)) or LONG_CALL_IDS in to.refused,
        signed_calls=bool(_GEMINI.search(names)),
        reasoning_in_each_step=bool(_DEMAND_REASONING.search(names)),
        marks=caching.needs_marks(request.model, to),
    )
    cache_key = request.cache_key or request.thread_id
    fields: Json = {
        "model": request.model,
        "tools": [{"type": "function", "function": tool} for tool in request.tools] or None,
        "tool_choice": "none" if request.tools and request.tool_choice == "none" else None,
        "reasoning_effort": request.effort,
        "verbosity": request.verbosity,
        "service_tier": request.service_tier,
        "stream": True,
        "stream_options": None if "mistral" in to.place else {"include_usage": True},
        "prompt_cache_key": cache_key if _CACHE_BY_KEY.search(to.place) else None,
    }
    history = request.history
    if request.output_schema is not None and "deepseek" in to.place:  # it takes no schema
        fields["response_format"] = {"type": "json_object"}
        text = msgspec.json.encode(request.output_schema).decode()
        history = [*history, Message("developer", [Text(f"Answer in JSON of this schema: {text}")])]
    elif request.output_schema is not None:
        schema = {"name": "output", "strict": True, "schema": request.output_schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    notes, runs = replay.alternate(replay.runs_of(history, to.origin, request.memo))
    marked = caching.marked_runs(request, len(runs)) if dialect.marks else ()

    def render(at: int) -> bytes:
        messages = _messages(dialect, runs[at])
        return _encode_marked(messages) if at in marked else msgspec.json.encode(messages)[1:-1]

    messages = replay.encode_runs(runs, render, request.memo, form=dialect, marked=marked)
    if system := "\n\n".join(filter(None, [request.instructions, *notes])):
        first = {"role": "system", "content": _content([Text(system)], dialect)}
        messages.insert(0, _encode_marked([first]) + b",")
    return replay.encode_body(fields, "messages", messages, to)


def _encode_marked(messages: list[Json]) -> bytes:
    """Messages with a cache mark on their last text part. Plain strings can have none."""
    parts = [
        part for each in messages if isinstance(each["content"], list) for part in each["content"]
    ]
    if texts := [part for part in parts if part["type"] == "text"]:
        texts[-1].update(caching.MARK)
    return msgspec.json.encode(messages)[1:-1]


def _messages(dialect: _Dialect, run: list[Entry]) -> list[Json]:
    messages = [_assistant(run, dialect)] if replay.by_model(run[0]) else _others(run, dialect)
    for message in messages:
        if dialect.reasoning_in_each_step and message["role"] == "assistant":
            message.setdefault("reasoning_content", "")
    return [dialect.to.fitted(message) for message in messages]


def _others(run: list[Entry], dialect: _Dialect) -> list[Json]:
    messages: list[Json] = []
    parts: list[Part] = []
    for entry in run:
        if isinstance(entry, Message):
            parts += replay.spoken(entry)
        elif isinstance(entry, ToolOutput):
            call_id = _call_id(entry.call_id, dialect)
            content = _content([Text(text_of(entry.content))], dialect)
            messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
            if images := [part for part in entry.content if isinstance(part, Image)]:
                parts += [Text(IMAGES_OF + call_id), *images]
    if parts and messages:
        messages.append({"role": "assistant", "content": replay.BRIDGE})
    if parts:
        messages.append({"role": "user", "content": _content(parts, dialect)})
    return messages


def _assistant(run: list[Entry], dialect: _Dialect) -> Json:
    text = "\n\n".join(text_of(entry.content) for entry in run if isinstance(entry, Message))
    calls = [entry for entry in run if isinstance(entry, ToolCall)]
    message: Json = {"role": "assistant"}
    extras: dict[str, Json] = {}
    chunks: list[Json] = []
    tagged = ""
    for entry in run:
        if isinstance(entry, Reasoning):
            echo = msgspec.json.decode(entry.opaque, type=Echo)
            thinking = "".join(entry.content)
            extras |= echo.extras
            if echo.field:
                message[echo.field] = message.get(echo.field, "") + thinking
            if echo.details:
                message.setdefault("reasoning_details", []).extend(echo.details)
            if echo.chunk:
                chunks.append(echo.chunk | {"thinking": [_part(Text(thinking))]})
            if echo.tag and calls:  # a model goes on from its thinking only until it has answered
                tagged += f"{echo.tag}{thinking}{think_tags.TAGS[echo.tag]}"
    text = tagged + text
    message["content"] = [*chunks, *([_part(Text(text))] if text else [])] if chunks else text
    if "" in extras:
        message["extra_content"] = extras[""]
    if calls and dialect.signed_calls:
        extras.setdefault(calls[0].call_id, _UNSIGNED)
    if calls:
        message["tool_calls"] = [_call(each, extras.get(each.call_id), dialect) for each in calls]
    return message


def _call(call: ToolCall, extra: Json | None, dialect: _Dialect) -> Json:
    function = {"name": replay.tool_name(call), "arguments": replay.object_arguments(call)}
    sent = {"id": _call_id(call.call_id, dialect), "type": "function", "function": function}
    return sent | {"extra_content": extra} if extra else sent


def _call_id(call_id: str, dialect: _Dialect) -> str:
    if not dialect.short_ids:
        return replay.fitting_id(call_id, _CALL_ID)
    fits = re.fullmatch(r"[a-zA-Z0-9]{9}", call_id)
    return call_id if fits else hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _content(parts: list[Part], dialect: _Dialect) -> str | list[Json]:
    """One text as a string, which every server takes, unless it may have to carry a mark."""
    first = parts[0]
    if len(parts) == 1 and isinstance(first, Text) and not (dialect.marks and first.text.strip()):
        return first.text
    return [_part(part) for part in parts]


def _part(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    detail = {"detail": part.detail} if part.detail in ("low", "high") else {}
    return {"type": "image_url", "image_url": {"url": part.url, **detail}}
