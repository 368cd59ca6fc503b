"""What each vendor is sent: cache marks, its own dialect, and nothing that it has refused."""

import json
import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.providers.exchange import HERE, ask, failure, request, said
from turngate.providers import anthropic_request, chat_request, responses_request
from turngate.providers.failures import classify
from turngate.providers.history import Image, Message, Reasoning, Text, ToolCall, ToolOutput
from turngate.providers.model import ToolSpec
from turngate.providers.recipient import Recipient, refused_fields
from turngate.providers.replay import by_model
from turngate.testing import refuse, say

PICTURE = Image("data:image/png;base64,aGk=")
STEP = [said("user", "hi"), ToolCall("call_1", "read", "{}"), ToolOutput("call_1", [Text("x")])]
CLAUDE = "anthropic/claude-sonnet-5.6"


def sent(wire, *history, to=HERE, **options):
    return json.loads(b"".join(wire.encode(request(*history, **options), to)))


def blocks(body):
    """The prompt as a cache sees it: each block with its role, and the places of the marks."""
    found = [("system", each) for each in body.get("system", ())]
    for message in body.get("messages") or body["input"]:
        content = message.pop("content", None) or message.pop("output", None) or []
        if isinstance(content, str):
            content = [{"type": "input_text" if "input" in body else "text", "text": content}]
        found += [(message, each) for each in content or [{}]]
    marks = [
        at
        for at, (_, block) in enumerate(found)
        if block.pop("cache_control", None) or block.pop("prompt_cache_breakpoint", None)
    ]
    return found, marks


@st.composite
def histories(draw):
    history = [said("developer", "rules"), said("user", "hi")]
    for number, kind in enumerate(draw(st.lists(st.integers(0, 8), max_size=12))):
        ids = [f"{number}-{each}" for each in range(25 if kind == 8 else 1)]
        parts = draw(st.sampled_from([[Text("x")], [Text("")], [Text("x"), PICTURE]]))
        history += [
            [said("user", f"u{number}")],
            [said("developer", f"d{number}")],
            [said("assistant", f"a{number}")],
            [said("assistant", " ")],
            [Message("user", [PICTURE])],
            [Reasoning([], ["hm"], "here", msgspec.Raw(b'{"field": "reasoning"}'))],
            [Reasoning([], ["hm"], "elsewhere")],
            [*(ToolCall(id, "read", "{}") for id in ids), *(ToolOutput(id, parts) for id in ids)],
        ][min(kind, 7)]
    return history


@pytest.mark.parametrize(
    ("wire", "name"),
    [
        (responses_request, "gpt-6.2-sol"),
        (chat_request, "gemini-3-pro"),
        (chat_request, CLAUDE),
        (anthropic_request, "claude-sonnet-5-6"),
    ],
)
@given(histories(), st.data())
def test_each_request_extends_the_one_before(wire, name, history, data):
    ends = [
        end
        for end, (last, following) in enumerate(zip(history, [*history[1:], None], strict=True), 1)
        if end > 1 and not by_model(last) and not isinstance(following, ToolOutput)
    ]
    end = data.draw(st.sampled_from(ends))
    before, _ = blocks(sent(wire, *history[:end], model=name))
    after, marks = blocks(sent(wire, *history, model=name))
    assert after[: len(before)] == before
    assert len(marks) <= 4


@pytest.mark.parametrize(
    ("wire", "name"),
    [
        (anthropic_request, "claude-sonnet-5-6"),
        (chat_request, CLAUDE),
        (chat_request, "claude-sonnet-5-6"),
        (chat_request, "qwen/qwen3-coder-plus"),
        (chat_request, "qwen3-max"),
    ],
)
def test_the_last_requests_end_is_marked_however_many_blocks_follow(wire, name):
    calls = [ToolCall(str(n), "read", "{}") for n in range(30)]
    longer = [*STEP, *calls, *(ToolOutput(each.call_id, [Text("x")]) for each in calls)]
    first, _ = blocks(sent(wire, *STEP, model=name))
    second, marks = blocks(sent(wire, *longer, model=name))
    assert marks == [0, len(first) - 1, len(second) - 1]
    assert blocks(sent(wire, *longer, model=name, writes_cache=False))[1] == marks[:2]


@pytest.mark.parametrize(
    ("name", "place"), [("qwen3:8b", ""), ("qwen/qwen3-32b", "groq"), ("google/gemini-3-pro", "")]
)
def test_a_model_that_caches_unasked_gets_no_mark(name, place):
    body = sent(chat_request, *STEP, model=name, to=Recipient("here", place))
    assert all(isinstance(message["content"], str) for message in body["messages"])


def test_a_new_gpt_gets_its_instructions_where_they_are_cached():
    body = sent(responses_request, *STEP, model="gpt-6.2-sol")
    assert not body.keys() & {"instructions", "prompt_cache_options"}
    found, marks = blocks(body)
    assert (found[0][0]["role"], found[0][1]["text"], marks) == ("developer", "Be brief.", [0])
    for name in ("gpt-5.5", "gpt-oss-20b", "qwen3"):
        assert sent(responses_request, model=name)["instructions"] == "Be brief."


def test_a_side_request_to_gpt_reads_the_cache_and_writes_nothing():
    history = [*STEP, said("assistant", "done"), said("user", "sum up")]
    options = {"model": "gpt-6.2-sol", "writes_cache": False}
    body = sent(responses_request, *history, **options)
    assert (body["prompt_cache_options"], blocks(body)[1]) == ({"mode": "explicit"}, [0, 3])
    chatgpt = Recipient("here", "openai chatgpt.com/backend-api/codex")
    body = sent(responses_request, *history, to=chatgpt, **options)
    assert (body["instructions"], "prompt_cache_options" in body, blocks(body)[1]) == (
        "",
        False,
        [],
    )


def test_mistral_gets_ids_of_nine_characters_and_no_stream_options():
    body = sent(chat_request, *STEP, to=Recipient("here", "mine api.mistral.ai/v1"))
    call_id = body["messages"][2]["tool_calls"][0]["id"]
    assert re.fullmatch("[a-zA-Z0-9]{9}", call_id)
    assert (body["messages"][3]["tool_call_id"], "stream_options" in body) == (call_id, False)


def test_gemini_is_told_that_another_models_call_has_no_signature():
    (call,) = sent(chat_request, *STEP, model="models/gemini-3-pro")["messages"][2]["tool_calls"]
    assert call["extra_content"]["google"]["thought_signature"].startswith("skip_")


def test_deepseek_gets_an_output_schema_in_words():
    to = Recipient("here", "deepseek api.deepseek.com")
    body = sent(chat_request, to=to, output_schema={"title": "Sum"})
    assert body["response_format"] == {"type": "json_object"}
    assert "Sum" in str(body["messages"][-1])


async def test_anthropic_gets_an_output_schemas_constraints_in_words(open_provider, model):
    ages = {"type": "array", "minItems": 1, "items": {"type": "integer", "minimum": 0}}
    schema = {"type": "object", "properties": {"minimum": ages}}
    await ask(await open_provider(model.config("anthropic")), output_schema=schema)
    taken = model.requests[0].body["output_config"]["format"]["schema"]["properties"]["minimum"]
    assert taken["minItems"] == 1
    assert taken["items"] == {"type": "integer", "description": 'It must also fit: {"minimum":0}'}


def has(body, field):
    return f'"{field}":' in json.dumps(body | {"tools": None})


ADAPTIVE = "claude-sonnet-5-6"
MISTRAL_422 = {
    "detail": [
        {
            "loc": ["body", "stream_options"],
            "msg": "Extra inputs are not permitted",
            "input": {"reasoning_effort": "low"},
        }
    ]
}


@pytest.mark.parametrize(
    ("wire", "name", "field", "status", "message"),
    [
        (
            "anthropic",
            ADAPTIVE,
            "block_binding",
            400,
            "thinking.adaptive.block_binding: Extra inputs are not permitted",
        ),
        ("anthropic", ADAPTIVE, "block_binding", 400, "invalid beta flag"),
        ("anthropic", ADAPTIVE, "cache_control", 400, "Unknown field system.0.cache_control"),
        ("anthropic", ADAPTIVE, "effort", 400, "This model does not support the effort parameter."),
        ("anthropic", ADAPTIVE, "effort", 400, "output_config.effort: Input should be 'max'"),
        ("chat", "any", "stream_options", 422, MISTRAL_422),
        ("chat", "any", "stream_options", 400, "`stream_options` cannot be used here"),
        ("chat", "any", "reasoning_effort", 400, "reasoning_effort is not enabled for this model"),
        ("chat", "any", "reasoning_effort", 400, "Thinking level LOW is not supported."),
        (
            "chat",
            "any",
            "reasoning_effort",
            400,
            "Model does not support parameter reasoningEffort.",
        ),
        ("chat", "any", "reasoning_effort", 400, '"llama3" does not support thinking'),
        ("chat", "any", "reasoning_effort", 400, "`reasoning_effort` must be one of `none`"),
        ("chat", CLAUDE, "cache_control", 400, "property 'cache_control' is unsupported"),
        (
            "responses",
            "any",
            "prompt_cache_key",
            400,
            'Unknown name "prompt_cache_key": Cannot find field.',
        ),
        ("responses", "any", "effort", 400, "Unsupported parameter: 'reasoning.effort'"),
        ("responses", "any", "include", 400, "Encrypted content is not supported with this model."),
        (
            "responses",
            "gpt-6.2-sol",
            "prompt_cache_breakpoint",
            400,
            "Unknown parameter: 'input[0].content[0].prompt_cache_breakpoint'.",
        ),
    ],
)
async def test_a_field_that_is_refused_by_name_is_left_out_from_then_on(
    provider, model, name, field, status, message
):
    model.respond = lambda asked: refuse(status, message) if has(asked.body, field) else say("ok")
    tool = ToolSpec("read", "", {"type": "object", "properties": {field: {"type": "string"}}})
    for each in (name, name, f"{name}-other"):
        await ask(provider, *STEP, model=each, effort="low", tools=[tool])
    bodies = [each.body for each in model.requests]
    assert [has(body, field) for body in bodies] == [True, False, False, True, False]
    assert bodies[1]["tools"] == bodies[0]["tools"]
    assert bodies[0].keys() - bodies[1].keys() <= {field, "reasoning", "output_config"}
    assert ("anthropic-beta" in model.requests[1].headers) == has(bodies[1], "block_binding")


async def test_a_gateway_that_wants_short_call_ids_gets_them(open_provider, model):
    wish = "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9."
    model.reply(refuse(400, wish))
    await ask(await open_provider(model.config("chat")), *STEP)
    assert len(model.requests[1].history[1].call_id) == 9


@pytest.mark.parametrize("wire", ["anthropic"])
@pytest.mark.parametrize(
    "message",
    [
        "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens for it",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        "'max_tokens' is too large: 32000. This model's maximum context length is 32768 tokens",
    ],
)
async def test_a_server_that_refuses_long_answers_is_asked_for_short_ones(provider, model, message):
    model.reply(refuse(400, message))
    for _ in range(2):
        await ask(provider, effort="high")
    assert [each.body["max_tokens"] for each in model.requests] == [32_000, 8192, 8192]


@pytest.mark.parametrize(
    ("wire", "message"),
    [
        (
            "responses",
            "Invalid schema for response_format 'output': In context=(), 'additionalProperties'"
            " is required to be supplied and to be false.",
        ),
        ("chat", "This model does not support response format `json_schema`."),
        ("anthropic", "output_config.format: Extra inputs are not permitted"),
    ],
)
async def test_a_refused_output_schema_goes_in_words_and_no_other_does(provider, model, message):
    refused = {"type": "object", "properties": {"sum": {"type": "integer"}}}
    model.reply(refuse(400, message))
    for schema in (refused, refused, {"type": "object", "additionalProperties": False}):
        await ask(provider, output_schema=schema)
    as_field = ["json_schema" in json.dumps(each.body) for each in model.requests]
    in_words = ['"sum"' in each.instructions for each in model.requests]
    assert (as_field, in_words) == ([True, False, False, True], [False, True, True, False])


@pytest.mark.parametrize(
    "message",
    [
        "Unknown parameter: 'store'.",
        "Unsupported parameter: tools",
        "Invalid `signature` in `thinking` block",
        "Unknown role in {'stream_options': {}, 'prompt_cache_key': 'a', 'cache_control': {}}",
    ],
)
async def test_nothing_else_is_left_out(provider, model, message):
    model.respond = lambda _: refuse(400, message)
    with pytest.raises(Exception, match=re.escape(message)):
        await ask(provider, effort="low")
    assert len(model.requests) == 1


async def test_a_field_is_remembered_only_if_leaving_it_out_helped(open_provider, model):
    provider = await open_provider(model.config("chat"))
    for _ in range(2):
        model.reply(refuse(400, "Unknown field stream_options"))
    assert (await failure(provider)).kind == "badRequest"
    await ask(provider)
    assert [has(each.body, "stream_options") for each in model.requests] == [True, False, True]


def test_the_param_of_an_error_names_the_field():
    message = "Your organization must be verified to generate reasoning summaries."
    error = classify({"error": {"message": message, "param": "reasoning.summary"}}, 400)
    body = b"".join(responses_request.encode(request(effort="low", summary="auto"), HERE))
    assert refused_fields(error, body) == {"summary"}
