"""Searches in the forms that the scripted model does not send, and in any state of repair."""

import json

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from turngate.agent.pairing import paired
from turngate.config.web_search import SearchOptions
from turngate.providers import anthropic_request
from turngate.providers.anthropic_stream import AnthropicReader
from turngate.providers.history import Message, SearchStep, Text, ToolCall, ToolOutput
from turngate.providers.model import ModelRequest, SearchEnded, SearchTool, ToolSpec
from turngate.providers.recipient import Recipient
from turngate.providers.responses_stream import ResponsesReader
from turngate.testing.anthropic import AnthropicApi
from turngate.testing.anthropic_search import Searches
from turngate.testing.wire import RecordedRequest


def read(reader_type, *events):
    reader = reader_type("here", [])
    for event in events:
        reader.feed(json.dumps(event).encode())
    return reader.take()


def test_openai_bills_only_whole_searches_unless_it_gives_a_count():
    kinds = [("search", "completed"), ("open_page", "completed"), ("search", "failed")]
    output = [
        {"type": "web_search_call", "id": f"ws_{at}", "status": status, "action": {"type": kind}}
        for at, (kind, status) in enumerate(kinds)
    ]
    for more, billed in [({}, 1), ({"tool_usage": {"web_search": {"num_requests": 4}}}, 4)]:
        last = {"type": "response.completed", "response": {"output": output, **more}}
        *events, completed = read(ResponsesReader, last)
        assert sum(isinstance(each, SearchEnded) for each in events) == 3
        assert completed.searches == billed


def test_a_search_that_fails_at_anthropic_is_kept_with_its_error():
    error = {"type": "web_search_tool_result_error", "error_code": "too_many_requests"}
    block = {"type": "web_search_tool_result", "tool_use_id": "s", "content": error}
    ended, kept = read(
        AnthropicReader,
        {"type": "content_block_start", "content_block": block},
        {"type": "content_block_stop"},
    )
    assert (ended.results, json.loads(bytes(kept.entry.opaque))) == ([], block)


def history_of(moves, searches):
    def step(search_id, stage, opaque):
        return SearchStep(
            [], [], "here", msgspec.Raw(json.dumps(opaque)), id=search_id, stage=stage
        )

    history = [Message("user", [Text("go")])]
    answered = None
    for at, move in enumerate(moves):
        if move == "search":
            searches.waiting.append(f"s{at}")
            block = {"type": "server_tool_use", "id": f"s{at}", "name": "web_search", "input": {}}
            history.append(step(f"s{at}", "call", block))
        elif move == "result" and searches.waiting:
            answered = searches.waiting[0]
            history.append(step(answered, "result", searches.result(answered)))
        elif move == "cite" and answered:
            cited = {"type": "text", "text": "So", "citations": [searches.citation(answered)]}
            history.append(step("", "citations", [cited, {"type": "text", "text": " "}]))
            history.append(Message("assistant", [Text("So ")]))
        elif move == "tool":
            history += [ToolCall(f"c{at}", "tool", "{}"), ToolOutput(f"c{at}", [Text("ok")])]
        elif move in ("user", "developer", "assistant"):
            history.append(Message(move, [Text("words")]))
    return paired(history)


@given(
    st.lists(
        st.sampled_from(["search", "result", "cite", "tool", "user", "developer", "assistant"])
    ),
    st.sampled_from([None, SearchTool("live", SearchOptions())]),
)
def test_anthropic_takes_any_history_of_searches(moves, search):
    issued = set()
    request = ModelRequest(
        model="claude-sonnet-5-6",
        instructions="",
        history=history_of(moves, Searches(issued)),
        thread_id="t",
        turn_id="t",
        tools=[ToolSpec("tool", "", {"type": "object", "properties": {}})],
        search=search,
    )
    to = Recipient("here")
    headers = anthropic_request.headers(request, to) | {"anthropic-version": "2023-06-01"}
    sent = RecordedRequest(
        "anthropic", json.loads(b"".join(anthropic_request.encode(request, to))), headers, {}
    )
    api = AnthropicApi(issued)
    api.decode(sent)
    api.check(sent)
    assert len(sent.outputs) == moves.count("tool")
