"""Requests to OpenAI's Responses API. They use no stored state, so each has the whole history."""

import re
from typing import Any

import msgspec

from turngate.protocol.wire import Json
from turngate.providers import caching, replay
from turngate.providers.history import (
    Entry,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolOutput,
    text_of,
)
from turngate.providers.memo import Run
from turngate.providers.model import ModelRequest, SearchTool, ToolSpec
from turngate.providers.recipient import CUSTOM_TOOLS, WEB_SEARCH, Recipient

PATH = "/responses"
_CALL_ID = r".{1,64}"
_FROM_GPT_5_6 = re.compile(r"gpt-(5\.[6-9]|[6-9])")
"""These models bill cache writes, and some bill top-level instructions uncached every time."""
_CACHE_FIELDS = {"prompt_cache_options", "prompt_cache_breakpoint"}
_ITEM_FIELDS = {"phase", "detail"}
_TURN_METADATA = "x-codex-turn-metadata"


def headers(request: ModelRequest, to: Recipient) -> dict[str, str]:
    """The headers that name the thread and the turn, by which a backend prices the request."""
    ids = dict.fromkeys(("session-id", "thread-id", "x-client-request-id"), request.thread_id)
    return ids | {_TURN_METADATA: _turn_metadata(request)}


def _turn_metadata(request: ModelRequest) -> str:
    return msgspec.json.encode({"turn_id": request.turn_id}).decode()


def encode(request: ModelRequest, to: Recipient) -> list[bytes]:
    takes_custom = CUSTOM_TOOLS not in to.refused
    custom = {tool.name for tool in request.tools if tool.grammar and takes_custom}
    fields = _fields(request, to, custom)
    runs = replay.runs_of(request.history, to.origin, request.memo)
    leading: list[bytes] = []
    marked: dict[int, int] = {}
    if _FROM_GPT_5_6.search(request.model):
        at_chatgpt = to.place.endswith("/codex")  # it demands this field, and refuses breakpoints
        takes_marks = not (at_chatgpt or to.refused & _CACHE_FIELDS)
        fields["instructions"] = "" if at_chatgpt else None
        if request.instructions:
            item = _item(Message("developer", [Text(request.instructions)]), is_custom=False)
            first = msgspec.json.encode(_with_breakpoint(item) if takes_marks else item)
            leading = [first, b","] if runs else [first]
        if takes_marks and not request.writes_cache:
            fields["prompt_cache_options"] = {"mode": "explicit"}
            marked = _last_requests_end(runs)
    if caching.is_claude(request.model):
        fields |= caching.MARK  # a router moves it to the last block
    left_out = to.refused & _ITEM_FIELDS

    def render(at: int) -> bytes:
        items = _items(runs[at], before=runs[at - 1] if at else [], custom=custom)
        if left_out:
            items = to.fitted(items)
        if at in marked:
            items[marked[at]] = _with_breakpoint(items[marked[at]])
        return msgspec.json.encode(items)[1:-1]

    form = tuple(sorted(custom)), to.refused if left_out else None
    members = replay.encode_runs(runs, render, request.memo, form=form, marked=marked)
    return replay.encode_body(fields, "input", [*leading, *members], to)


def _fields(request: ModelRequest, to: Recipient, custom: set[str]) -> Json:
    """All of the body but its input."""
    reasoning = {}
    text: Json = {}
    if request.effort:
        reasoning["effort"] = request.effort
    if request.summary not in (None, "none"):
        reasoning["summary"] = str(request.summary)
    if request.verbosity:
        text["verbosity"] = request.verbosity
    if (schema := request.output_schema) is not None:
        text["format"] = {"type": "json_schema", "name": "output", "strict": True, "schema": schema}
    tools = [_tool(tool, is_custom=tool.name in custom) for tool in request.tools]
    if tools and request.search and WEB_SEARCH not in to.refused:
        tools.append(_search_tool(request.search))
    return {
        "model": request.model,
        "instructions": request.instructions or None,
        "tools": tools or None,
        "tool_choice": "none" if tools and request.tool_choice == "none" else None,
        "parallel_tool_calls": True if tools else None,
        "reasoning": reasoning or None,
        "text": text or None,
        "service_tier": request.service_tier,
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": request.cache_key or request.thread_id,
        "client_metadata": {"turn_id": request.turn_id, _TURN_METADATA: _turn_metadata(request)},
    }


def _last_requests_end(runs: list[Run]) -> dict[int, int]:
    """Where the request before the model's latest answer was cached: a run, and its entry."""
    for at in reversed(range(len(runs) - 1)):
        for index, entry in reversed(list(enumerate(runs[at]))):
            is_note = isinstance(entry, Message) and entry.role == "developer"
            if not (is_note or replay.by_model(entry)):
                return {at: index}
    return {}


def _with_breakpoint(item: Any) -> Any:
    if isinstance(item.get("output"), str):
        item["output"] = [_part(Text(item["output"]))]
    item.get("output", item.get("content"))[-1]["prompt_cache_breakpoint"] = {"mode": "explicit"}
    return item


def _tool(tool: ToolSpec, *, is_custom: bool) -> Json:
    named = {"name": tool.name, "description": tool.description}
    if is_custom:
        grammar = {"type": "grammar", "syntax": "lark", "definition": tool.grammar}
        return {"type": "custom", **named, "format": grammar}
    # Strict is this API's default, and would make every optional parameter required.
    return {"type": "function", **named, "parameters": tool.parameters, "strict": False}


def _search_tool(search: SearchTool) -> Json:
    domains = search.options.allowed_domains
    fields = {
        "type": "web_search",
        "external_web_access": search.mode != "cached",
        "indexed_web_access": True if search.mode == "indexed" else None,
        "filters": {"allowed_domains": domains} if domains else None,
        "user_location": search.location,
        "search_context_size": search.options.context_size,
    }
    return {key: value for key, value in fields.items() if value is not None}


def _items(run: Run, *, before: Run, custom: set[str]) -> list[object]:
    """A run's items. Calls of the `custom` tools take their form, whoever made them."""
    calls = (each for each in (*before, *run) if type(each) is ToolCall)
    custom_ids = {call.call_id for call in calls if call.name in custom}
    return [
        _item(
            each, is_custom=isinstance(each, ToolCall | ToolOutput) and each.call_id in custom_ids
        )
        for each in run
    ]


def _item(entry: Entry, *, is_custom: bool) -> object:
    if isinstance(entry, Reasoning):
        return entry.opaque
    if isinstance(entry, Message):
        item: Json = {"type": "message", "role": entry.role}
        if entry.role != "assistant":
            return item | {"content": [_part(part) for part in entry.content]}
        item["content"] = [{"type": "output_text", "text": text_of(entry.content)}]
        return item | {"phase": entry.phase} if entry.phase else item
    call_id = replay.fitting_id(entry.call_id, _CALL_ID)
    if isinstance(entry, ToolCall):
        name = replay.tool_name(entry)
        if is_custom:
            text = (replay.parse_arguments(entry.arguments) or {}).get("input")
            text = text if isinstance(text, str) else entry.arguments
            return {"type": "custom_tool_call", "call_id": call_id, "name": name, "input": text}
        arguments = replay.object_arguments(entry)
        return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
    plain = all(isinstance(part, Text) for part in entry.content)
    output = text_of(entry.content) if plain else [_part(part) for part in entry.content]
    kind = "custom_tool_call_output" if is_custom else "function_call_output"
    return {"type": kind, "call_id": call_id, "output": output}


def _part(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    return {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
