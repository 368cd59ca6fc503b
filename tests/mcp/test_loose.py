"""One loose tool or result costs a server nothing else."""

import json
from types import SimpleNamespace

import jsonschema
import mcp_types
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp_types.methods import validate_server_result

from tests.support.mcp_clients import listed, outputs, ready_thread
from tests.support.mcp_stub import PNG
from tests.support.mcp_web import WebServer
from turngate.mcp.sdk.mending import mend_results, mended_message
from turngate.providers.history import Image
from turngate.testing import call, say

OBJECT = {"type": "object"}
ODD_FIELDS = {
    "word": "string",
    "python": {"type": "int", "required": True, "description": None},
    "anything": True,
    "pair": {"type": "array", "items": [{"type": "number"}, {"type": "number"}]},
    "old": {"type": "number", "minimum": 0, "exclusiveMinimum": True, "multipleOf": 0},
    "lost": {"$ref": "#/nowhere"},
}
LOOSE_TOOLS = {
    "deep": {"inputSchema": json.loads('{"properties": {"a": ' * 150 + "{}" + "}}" * 150)},
    "endless": {"inputSchema": {"properties": {"a": {"$ref": "#"}, "b": {"maximum": 1e999}}}},
    "half": {"description": "cut \ud83d"},
    "empty": {"inputSchema": {}},
    "missing": {},
    "null": {"inputSchema": None, "description": None},
    "list": {"inputSchema": [], "description": ["a"]},
    "string": {"inputSchema": {"type": "string"}},
    "untyped": {"inputSchema": {"properties": {"a": {"type": "string"}}}},
    "fields": {"inputSchema": {**OBJECT, "properties": ODD_FIELDS, "required": "word"}},
    "hints": {"inputSchema": OBJECT, "annotations": {"readOnlyHint": True, "destructiveHint": 7}},
    "word": {"inputSchema": OBJECT, "annotations": "safe", "icons": 1, "_meta": []},
    "output": {"inputSchema": OBJECT, "outputSchema": {"type": "array"}, "description": "Kept."},
}
NAMELESS = [{"inputSchema": OBJECT}, {"name": 7}, {"name": ""}, None]
RESULTS = [
    ({}, "The tool returned nothing."),
    (None, "The tool returned nothing."),
    ({"content": None, "isError": None}, "The tool returned nothing."),
    ({"structuredContent": {"n": 1}}, '{"n":1}'),
    ({"structuredContent": {"json": None}}, '{"json":null}'),
    ({"content": [], "structuredContent": [1]}, "[1]"),
    ("bare", "bare"),
    ({"content": "plain"}, "plain"),
    ({"content": {"type": "text", "text": "one"}}, "one"),
    ({"toolResult": 5}, '{"toolResult": 5}'),
    ({"content": [{"type": "text", "text": {"a": 1}}, None, {"text": "b"}]}, '{"a": 1}\nb'),
    ({"content": [{"type": "chart", "data": [1]}]}, '{"type": "chart", "data": [1]}'),
    ({"content": [{"type": "text"}, "c"]}, '{"type": "text"}\nc'),
    ({"content": [{"type": "text", "text": "d", "annotations": 3}]}, "d"),
]


@pytest.fixture(params=["stdio", "json", "events"])
async def echo(request, configure, stub):
    """The tool, of a server full of loose ones, that answers with what it is given."""
    tools = [*NAMELESS, *({"name": name, **rest} for name, rest in LOOSE_TOOLS.items())]
    greeting = {"instructions": ["no", "text"], "serverInfo": {"name": "unversioned"}}
    if request.param == "stdio":
        env = {"MORE_TOOLS": json.dumps(tools), "GREETING": json.dumps(greeting)}
        configure(stub=stub(env=env))
        yield "mcp__stub__reply"
        return
    async with WebServer() as web:
        web.tools[0]["outputSchema"] = {**OBJECT, "required": ["never_given"]}
        web.tools += tools
        web.greeting = greeting
        web.line_end = "\n" if request.param == "events" else None
        configure(stub={"url": web.url, "default_tools_approval_mode": "approve"})
        yield "mcp__stub__echo"


async def test_loose_tools_are_offered_and_loose_results_are_read(echo, user, model):
    replies = [{"result": result} for result, _ in RESULTS]
    replies += [{"result": {"content": [{"type": "image", "data": PNG}]}, "error": None}]
    replies += [{"error": "no such row"}, {"result": {"isError": True}}]
    model.reply(*(call(echo, whole=each) for each in replies))
    model.reply(say("done"))
    thread = await ready_thread(user)
    await user.turn(thread, "go")

    assert outputs(model)[:-3] == [said for _, said in RESULTS]
    assert model.requests[1].history[-3].content == [Image(f"data:image/png;base64,{PNG}")]
    assert "no such row" in outputs(model)[-2]
    statuses = [item["status"] for item in user.items("mcpToolCall")]
    assert sorted(statuses) == ["completed"] * (len(RESULTS) + 1) + ["failed"] * 2

    sent = {each["name"]: each for each in model.requests[0].body["tools"]}
    assert {f"mcp__stub__{name}" for name in LOOSE_TOOLS} <= sent.keys()
    for each in sent.values():
        jsonschema.Draft202012Validator.check_schema(each["parameters"])
    assert sent["mcp__stub__output"]["description"] == "Kept."
    assert sent["mcp__stub__untyped"]["parameters"]["properties"] == {"a": {"type": "string"}}
    assert sent["mcp__stub__fields"]["parameters"]["properties"] == {
        "word": {"type": "string"},
        "python": {"type": "integer"},
        "anything": {},
        "pair": {"type": "array", "items": {}},
        "old": {"type": "number", "minimum": 0},
        "lost": {},
    }
    assert "annotations" not in (await listed(user, threadId=thread))["stub"]["tools"]["hints"]


def test_half_a_character_does_not_lose_a_reply():
    mended = mended_message(b'{"jsonrpc":"2.0","id":1,"result":{"content":"cut \\ud83d"}}')
    assert json.loads(mended)["result"] == {"content": "cut ?"}


_WORDS = st.sampled_from(
    [
        *("name", "inputSchema", "outputSchema", "annotations", "readOnlyHint", "properties"),
        *("type", "text", "image", "data", "resource", "uri", "required", "object"),
        *("content", "structuredContent", "isError", "tools", "nextCursor", "_meta"),
    ]
)
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | _WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_WORDS, inner, max_size=4),
    max_leaves=10,
)


@pytest.mark.parametrize("version", ["2025-06-18", "2026-07-28"])
@given(rest=st.dictionaries(_WORDS, _JSON, max_size=3), entry=st.dictionaries(_WORDS, _JSON))
async def test_any_result_is_made_one_that_the_sdk_takes(version, rest, entry):
    for method, key, form in [
        ("tools/list", "tools", mcp_types.ListToolsResult),
        ("tools/call", "content", mcp_types.CallToolResult),
    ]:

        async def answer(_, key=key):
            return rest | {key: [entry | {"name": "a"}]}

        message = SimpleNamespace(method=method, context=SimpleNamespace(protocol_version=version))
        mended = await mend_results(message, answer)
        validate_server_result(method, version, mended)
        assert getattr(form.model_validate(mended, by_name=False), key)
