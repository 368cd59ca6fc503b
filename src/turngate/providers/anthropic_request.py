"""Requests to Anthropic's Messages API."""

import re

import msgspec

from turngate.protocol.wire import Json
from turngate.providers import anthropic_search, caching, output_schemas, replay
from turngate.providers.history import Entry, Message, Part, Reasoning, Text, ToolCall, ToolOutput
from turngate.providers.model import ModelRequest
from turngate.providers.recipient import LONG_ANSWERS, WEB_SEARCH, Recipient

PATH = "/messages"
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_CALL_ID = r"[\w-]{1,64}"
_BEFORE_ADAPTIVE = re.compile(r"claude-(3|[a-z]+-4([-.][015]\b|-\d{8}|$))")
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192}
_LARGEST_BUDGET = 16_384
_SHORT_ANSWER_TOKENS = 8192


def _is_adaptive(model: str) -> bool:
    """Whether a model takes an effort in place of a thinking budget, as Claude does from 4.6 on."""
    return "claude" in model and not _BEFORE_ADAPTIVE.search(model)


def headers(request: ModelRequest, to: Recipient) -> dict[str, str]:
    binds = _is_adaptive(request.model) and not to.refused & {"block_binding", "thinking"}
    return {"anthropic-beta": _BINDING_BETA} if binds else {}


def encode(request: ModelRequest, to: Recipient) -> list[bytes]:
    search = request.search if request.tools and WEB_SEARCH not in to.refused else None
    history = anthropic_search.without_broken_searches(
        request.history, to.origin, can_search=bool(search) and request.tool_choice == "auto"
    )
    notes, runs = replay.alternate(replay.runs_of(history, to.origin, request.memo))
    marked = caching.marked_runs(request, len(runs))
    if len(runs) > 1 and runs[-1][0] is replay.CONTINUE and anthropic_search.is_paused(runs[-2]):
        runs.pop()  # a paused answer is sent back as the last message

    def render(at: int) -> bytes:
        run = runs[at]
        return _encode_marked(run, to) if at in marked else msgspec.json.encode(_message(run))

    messages = replay.encode_runs(runs, render, request.memo, form="anthropic", marked=marked)
    system = "\n\n".join(filter(None, [request.instructions, *notes]))
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in request.tools
    ]
    if search:
        tools.append(anthropic_search.tool(search))
    output: Json = {}
    if request.effort and _is_adaptive(request.model):
        output["effort"] = "low" if request.effort == "minimal" else request.effort
    if request.output_schema is not None:
        output["format"] = {
            "type": "json_schema",
            "schema": output_schemas.unconstrained(request.output_schema),
        }
    max_tokens = 64_000 if _is_adaptive(request.model) else 32_000
    if LONG_ANSWERS in to.refused:
        max_tokens = _SHORT_ANSWER_TOKENS
    fields = {
        "model": request.model,
        "max_tokens": max_tokens,
        "system": [{"type": "text", "text": system, **caching.MARK}] if system.strip() else None,
        "tools": tools or None,
        "tool_choice": {"type": "none"} if tools and request.tool_choice == "none" else None,
        "thinking": _thinking(request, runs, max_tokens),
        "output_config": output or None,
        "stream": True,
    }
    return replay.encode_body(fields, "messages", messages, to)


def _encode_marked(run: list[Entry], to: Recipient) -> bytes:
    message = _message(run)
    message["content"][-1] |= caching.MARK
    return msgspec.json.encode(to.fitted(message))


def _thinking(request: ModelRequest, runs: list[list[Entry]], max_tokens: int) -> Json | None:
    if _is_adaptive(request.model):
        return {
            "type": "adaptive",
            "display": "omitted" if request.summary == "none" else "summarized",
            # Thinking is bound to all that preceded it, which a compaction or a new tool changes.
            "block_binding": {"prefix_mismatch_behavior": "drop_block"},
        }
    if not request.effort:
        return None
    start = (len(runs) - 1) // 2 * 2  # the user's last run, which a paused answer may follow
    while start and isinstance(runs[start][0], ToolOutput):
        start -= 2
    if start < len(runs) - 1 and type(runs[start + 1][0]) is not Reasoning:
        return None  # a run of tool calls that began without thinking must end without it
    budget = _BUDGETS.get(request.effort, _LARGEST_BUDGET)
    return {"type": "enabled", "budget_tokens": min(budget, max_tokens * 3 // 4)}


def _message(run: list[Entry]) -> Json:
    if not replay.by_model(run[0]):
        return {"role": "user", "content": [block for each in run for block in _blocks(each)]}
    said = list(anthropic_search.with_citations(run))
    # Only thinking and searches must keep their place; text after a call would part it from its
    # result.
    last = max((at for at, each in enumerate(said) if isinstance(each, Reasoning)), default=0)
    said[last:] = sorted(said[last:], key=lambda each: isinstance(each, ToolCall))
    return {"role": "assistant", "content": [block for each in said for block in _blocks(each)]}


def _blocks(entry: Entry | Json) -> list[object]:
    if isinstance(entry, dict):
        return [entry]
    if isinstance(entry, Message):
        return [_part(part) for part in replay.spoken(entry)]
    if isinstance(entry, Reasoning):
        return [entry.opaque]
    call_id = replay.fitting_id(entry.call_id, _CALL_ID)
    if isinstance(entry, ToolCall):
        name = replay.tool_name(entry)
        arguments = msgspec.Raw(replay.object_arguments(entry))
        return [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}]
    parts = [part for part in entry.content if not isinstance(part, Text) or part.text.strip()]
    result: Json = {"type": "tool_result", "tool_use_id": call_id}
    if parts:
        result["content"] = [_part(part) for part in parts]
        result["is_error"] = entry.failed  # which the API refuses on an empty result
    return [result]


def _part(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if not part.url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": part.url}}
    header, _, data = part.url.removeprefix("data:").partition(",")
    source = {"type": "base64", "media_type": header.partition(";")[0].lower(), "data": data}
    return {"type": "image", "source": source}
