"""Streams as particular servers send them."""

import json

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from tests.providers.exchange import (
    HERE,
    ask,
    chunk,
    custom,
    entries,
    failure,
    piece,
    read_chat,
    request,
    said,
    serving,
    sse,
)
from turngate.providers import anthropic_request, chat_request
from turngate.providers.history import Reasoning, Text, ToolCall, ToolOutput
from turngate.providers.model import CallStarted, ProviderError, Usage
from turngate.testing import call


@given(st.lists(st.text(), min_size=1, max_size=4), st.integers(1, 9))
def test_interleaved_fragments_of_calls_come_together(values, size):
    calls = [ToolCall(f"id{i}", "read", json.dumps({"v": value})) for i, value in enumerate(values)]
    pieces = [piece("read", None, index=i, id=each.call_id) for i, each in enumerate(calls)]
    for at in range(0, max(len(each.arguments) for each in calls), size):
        pieces += [
            piece(None, each.arguments[at : at + size], index=i) for i, each in enumerate(calls)
        ]
    assert entries(read_chat(*pieces)) == calls


@pytest.mark.parametrize("fields", [{}, {"index": 0}, {"index": 0, "id": ""}, {"id": "same"}])
def test_whole_calls_with_no_id_or_index_of_their_own_stay_apart(fields):
    first, second = entries(
        read_chat(piece("a", '{"n":1}', **fields), piece("b", {"n": 2}, **fields))
    )
    assert (first.name, first.arguments, second.name, second.arguments) == (
        "a",
        '{"n":1}',
        "b",
        '{"n":2}',
    )
    assert len({first.call_id, second.call_id} - {""}) == 2


def test_a_name_repeated_in_each_fragment_is_one_call():
    pieces = [piece("read", part, index=0, id="a") for part in ('{"v":', "{}", "}")]
    assert entries(read_chat(*pieces)) == [ToolCall("a", "read", '{"v":{}}')]


def test_signatures_go_back_with_the_step_that_they_sign():
    detail, extra = {"type": "reasoning.text", "index": 0}, {"google": {"thought_signature": "g"}}
    step = entries(
        read_chat(
            chunk(reasoning="h", reasoning_details=[detail | {"text": "h"}]),
            chunk(reasoning="m", reasoning_details=[detail | {"text": "m"}]),
            chunk(content="Reading.", reasoning_details=[detail | {"signature": "s"}]),
            piece("read", "{}", id="a", extra_content=extra),
        )
    )
    asked = request(said("user", "hi"), *step, ToolOutput("a", [Text("x")]))
    message = json.loads(b"".join(chat_request.encode(asked, HERE)))["messages"][2]
    assert message["reasoning"] == "hm"
    assert message["reasoning_details"] == [detail | {"text": "hm", "signature": "s"}]
    assert message["tool_calls"][0]["extra_content"] == extra


async def test_a_chat_stream_may_end_without_its_marker_or_last_blank_line(hear):
    counts = {"prompt_tokens": 9, "prompt_cache_hit_tokens": 4, "completion_tokens_details": None}
    body = sse(chunk(content="hi"), chunk("stop"), {"choices": [], "usage": counts}).rstrip()
    events = await hear("chat", body)
    assert (entries(events), events[-1].usage) == ([said("assistant", "hi")], Usage(9, 4))


CUT_CALL = {"type": "function_call", "name": "read", "arguments": '{"pa', "status": "incomplete"}
AT_THE_LIMIT = {
    "responses": sse(
        {"type": "response.output_item.done", "item": CUT_CALL}, {"type": "response.incomplete"}
    ),
    "chat": sse(piece("read", '{"pa', id="a"), chunk("length"), "[DONE]"),
    "anthropic": sse(
        {"type": "content_block_start", "content_block": {"type": "tool_use", "name": "read"}},
        {"type": "content_block_delta", "delta": {"partial_json": '{"pa'}},
        {"type": "content_block_stop"},
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}},
        {"type": "message_stop"},
    ),
}


async def test_a_call_that_the_token_limit_cut_is_not_made(hear, wire):
    *hints, completed = await hear(wire, AT_THE_LIMIT[wire])
    assert completed.stop == "cutCall"
    assert all(isinstance(each, CallStarted) for each in hints)


async def test_a_call_is_named_once_before_it_is_whole(provider, model):
    model.reply(call("read", path="a"))
    started, finished, _ = await ask(provider)
    assert (started, finished.entry.name) == (CallStarted("read"), "read")


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (sse({"type": "unheard-of"}), "streamCut"),
        (b'data: {"ty', "streamCut"),
        (sse("not JSON"), "streamCut"),
        (sse({"error": {"code": 429, "message": "busy"}}), "rateLimited"),
    ],
)
async def test_a_stream_that_goes_wrong_is_never_a_success(hear, wire, body, kind):
    assert (await hear(wire, body, failure)).kind == kind


async def test_an_event_of_megabytes_arrives_whole(hear):
    events = await hear("chat", sse(chunk("stop", content="é" * 2_000_000)))
    assert entries(events) == [said("assistant", "é" * 2_000_000)]


async def test_a_web_page_in_place_of_a_stream_names_the_setting(open_provider):
    async def page(_):
        return web.Response(text="<h1>Welcome</h1>", content_type="text/html")

    async with serving(page) as url:
        error = await failure(await open_provider(custom(url)))
    assert (error.kind, "base_url" in str(error)) == ("badRequest", True)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("claude-sonnet-5-6", "adaptive"),
        ("claude-opus-4-6", "adaptive"),
        ("claude-haiku-4-5-20251001", "enabled"),
        ("claude-sonnet-4-20250514", "enabled"),
        ("local", "enabled"),
    ],
)
async def test_claude_thinks_in_its_own_way_and_the_prompt_is_cached(
    open_provider, model, name, kind
):
    await ask(await open_provider(model.config("anthropic")), model=name, effort="low")
    body = model.requests[0].body
    assert body["thinking"]["type"] == kind
    assert body.get("output_config") == ({"effort": "low"} if kind == "adaptive" else None)
    assert "cache_control" in body["system"][-1]
    assert "cache_control" in body["messages"][-1]["content"][-1]


@pytest.mark.parametrize(("origin", "thinks"), [("here", True), ("elsewhere", False)])
def test_budgeted_thinking_does_not_start_amid_tool_calls(origin, thinks):
    step = [
        Reasoning(["hm"], [], origin),
        ToolCall("a", "read", "{}"),
        ToolOutput("a", [Text("x")]),
    ]
    body = b"".join(
        anthropic_request.encode(request(said("user", "hi"), *step, effort="low"), HERE)
    )
    assert ("thinking" in json.loads(body)) == thinks


def test_deepseek_alone_gets_a_reasoning_field_on_a_step_without_reasoning():
    history = [said("user", "hi"), ToolCall("a", "read", "{}"), ToolOutput("a", [Text("x")])]
    for name, expected in [("other", None), ("DeepSeek-V4", ""), ("other", None)]:
        body = json.loads(b"".join(chat_request.encode(request(*history, model=name), HERE)))
        assert body["messages"][2].get("reasoning_content") == expected


@pytest.mark.parametrize(
    "endless",
    [
        chunk(content="a"),
        chunk(reasoning="a"),
        chunk(reasoning_details=[{"type": "reasoning.text", "text": "a"}]),
        piece("f", "a", index=0),
        piece("", "", index=0),
    ],
)
def test_a_response_without_end_fails_at_its_limit(monkeypatch, endless):
    monkeypatch.setattr("turngate.providers.reader.MAX_RESPONSE_CHARS", 1000)
    with pytest.raises(ProviderError, match="passed 1000 characters"):
        read_chat(*[endless] * 300)
