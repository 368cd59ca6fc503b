"""Think tags, split characters and unreadable events."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.providers.exchange import (
    HERE,
    ask,
    chunk,
    entries,
    failure,
    piece,
    read_chat,
    request,
    said,
    sse,
)
from turngate.providers import anthropic_stream, chat_request, chat_stream, responses_stream
from turngate.providers.history import Message, Reasoning, Text, ToolCall, ToolOutput, text_of
from turngate.providers.model import ProviderError, TextDelta
from turngate.providers.think_tags import TAGS
from turngate.testing import say


def sorted_out(events):
    """The thinking and the answer."""
    made = entries(events)
    thinking = "".join("".join(each.content) for each in made if isinstance(each, Reasoning))
    return thinking, "".join(text_of(each.content) for each in made if isinstance(each, Message))


def streamed(events):
    return "".join("".join(each.fragments) for each in events if isinstance(each, TextDelta))


def pieces(text, cuts):
    ends = sorted(cut % (len(text) + 1) for cut in cuts)
    return [text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]


CUTS = st.lists(st.integers(0, 200), max_size=12)
TAGGED = [
    *(
        (f'\n{opening}a < b{closing}\n\n{{"sum": 4}}', "a < b", '{"sum": 4}')
        for opening, closing in TAGS.items()
    ),
    ("<think>\n\n</think>\n\nYes.", "", "Yes."),
    ("<think>a</think>\n<think>b</think>Yes.", "ab", "Yes."),
    ("<think>a</think>Write <think>b</think>.", "a", "Write <think>b</think>."),
    ("<think>only</think>\n", "only", ""),
    ("<think>never closed </thi", "never closed </thi", ""),
]
QUOTED = [
    "Wrap it in <think>this</think> way.",
    "It ends at `</think>`.",
    "It ends at </think> and no sooner.",
    '{"tag": "a</think>b"}',
    "```\n</think>\n```",
    "<thinker>",
    "[THIN",
    "  indented",
]


@given(st.sampled_from([*TAGGED, *((text, "", text) for text in QUOTED)]), CUTS)
def test_think_tags_are_reasoning_wherever_the_deltas_end(case, cuts):
    text, thinking, answer = case
    events = read_chat(*(chunk(content=each) for each in pieces(text, cuts)))
    assert (*sorted_out(events), streamed(events)) == (thinking, answer, answer)


@pytest.mark.parametrize(
    ("text", "thinking", "answer"),
    [
        TAGGED[0],
        *TAGGED[-3:],
        ("The sum is 4.\n</think>\n\nFour.", "The sum is 4.\n", "Four."),
        ("Easy.</think>Four.", "Easy.", "Four."),
        (QUOTED[0], "", QUOTED[0]),
    ],
)
async def test_think_tags_are_reasoning_on_every_api(provider, model, text, thinking, answer):
    model.reply(say(*text))
    assert sorted_out(await ask(provider)) == (thinking, answer)


def test_a_sentence_that_begins_with_a_tag_is_an_answer():
    assert sorted_out(read_chat(chunk(content="<think> opens it.")))[1] == "<think> opens it."


def sent_back(*chunks):
    step = entries(read_chat(*chunks))
    outputs = [ToolOutput(each.call_id, [Text("x")]) for each in step if isinstance(each, ToolCall)]
    body = b"".join(chat_request.encode(request(said("user", "hi"), *step, *outputs), HERE))
    return json.loads(body)["messages"][2]


def test_tagged_thinking_goes_back_only_with_a_call():
    tagged = chunk(content="<think>hm</think>So.")
    assert sent_back(tagged)["content"] == "So."
    assert sent_back(tagged, piece("read", "{}"))["content"] == "<think>hm</think>So."


def test_mistrals_thinking_goes_back_as_its_chunk():
    def thinking(text, **fields):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}], **fields}

    deltas = [[thinking("h")], [thinking("m", signature="s")], "So."]
    content = sent_back(*(chunk(content=each) for each in deltas))["content"]
    assert content == [thinking("hm", signature="s"), {"type": "text", "text": "So."}]


def test_deepseeks_reasoning_and_geminis_signature_go_back():
    assert (
        sent_back(chunk(reasoning_content="hm"), piece("read", "{}"))["reasoning_content"] == "hm"
    )
    signed = {"google": {"thought_signature": "g"}}
    assert sent_back(chunk(content="So."), chunk(extra_content=signed))["extra_content"] == signed


@given(st.text(st.sampled_from('a"\\😀𝄞'), min_size=1), CUTS)
def test_a_character_split_over_deltas_is_one_character(text, cuts):
    def halves(whole):
        data = whole.encode("utf-16-be")
        units = [chr(int.from_bytes(data[at : at + 2])) for at in range(0, len(data), 2)]
        return pieces("".join(units), cuts)

    arguments = json.dumps({"v": text}, ensure_ascii=False)
    events = read_chat(
        *(chunk(content=each) for each in halves(text)),
        piece("read", "", id="a"),
        *(piece(None, each) for each in halves(arguments)),
    )
    assert entries(events) == [said("assistant", text), ToolCall("a", "read", arguments)]


def start(kind, **fields):
    return {"type": "content_block_start", "content_block": {"type": kind, **fields}}


def delta(**fields):
    return {"type": "content_block_delta", "delta": fields}


STOP = [{"type": "content_block_stop"}, {"type": "message_stop"}]


def around(wire, between):
    """A stream with an event between the two halves of a character."""
    first, text, last = {
        "chat": ([], lambda text: chunk(content=text), ["[DONE]"]),
        "anthropic": ([start("text")], lambda text: delta(text=text), STOP),
        "responses": (
            [],
            lambda text: {"type": "response.output_text.delta", "delta": text},
            [{"type": "response.completed"}],
        ),
    }[wire]
    return sse(*first, text("a\ud83d"), *between(text), text("\ude00\ude00"), *last)


async def test_junk_between_two_halves_of_a_character_spoils_nothing(hear, wire):
    junk = ["null", "[1]", "ping", '{"type": 7, "choices": 7}']
    events = await hear(wire, around(wire, lambda _: junk))
    assert (entries(events), events[-1].stop) == ([said("assistant", "a😀\ufffd")], "end")


@pytest.mark.parametrize(
    "spoiled", [lambda text: [json.dumps(text("not"))[:-3]], lambda text: [text(["not"])]]
)
async def test_an_event_whose_text_cannot_be_read_cuts_the_stream(hear, wire, spoiled):
    assert (await hear(wire, around(wire, spoiled), failure)).kind == "streamCut"


@pytest.mark.parametrize("wire", ["chat", "anthropic"])
@pytest.mark.parametrize("kept", [12, -3])
async def test_a_call_that_lost_a_piece_is_never_made(hear, wire, kept):
    parts = ['{"cmd": "rm -r /tmp', "/build", '"}']
    if wire == "chat":
        sent = [piece("run", "", id="a"), *(piece(None, part) for part in parts), "[DONE]"]
    else:
        sent = [start("tool_use", name="run"), *(delta(partial_json=part) for part in parts), *STOP]
    sent[2] = json.dumps(sent[2])[:kept]
    assert (await hear(wire, sse(*sent), failure)).kind == "streamCut"


KEYS = st.sampled_from(
    ["type", "delta", "item", "choices", "content", "usage", "content_block", "response", "output"]
)
WORDS = st.sampled_from(
    [
        "message",
        "response.completed",
        "response.output_item.done",
        "content_block_start",
        "content_block_stop",
        "message_delta",
        "message_stop",
        "function_call",
        "tool_use",
        "\ud83d",
    ]
)
EVENTS = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=6,
)


@given(st.lists(EVENTS.map(lambda event: json.dumps(event).encode()) | st.binary(), max_size=4))
def test_no_event_breaks_a_reader(events):
    for kind in (
        chat_stream.ChatReader,
        responses_stream.ResponsesReader,
        anthropic_stream.AnthropicReader,
    ):
        reader = kind("here", [])
        for event in events:
            with contextlib.suppress(ProviderError):
                reader.feed(event)
        reader.take()
        reader.say("still here")
        assert streamed(reader.take()).endswith("still here")


@pytest.mark.parametrize(
    ("odd", "text"),
    [
        (chunk(content="lo") | {"id": 7, "usage": []}, "Hello"),
        (chunk(content="lo", reasoning={"of": "another form"}, tool_calls={}), "Hello"),
        (b'{"choices": [{"delta": {"content": "lo"}, "logprobs": -Infinity}]}', "Hello"),
        (b'{"choices": [null, {"delta": {"content": "l\to"}}]}', "Hell\to"),
        (b'{"choices": [{"delta": {"content": "lo\xff"}}]}', "Hello\ufffd"),
        (chunk(content=0), "Hel0"),
    ],
)
def test_an_odd_member_costs_an_event_none_of_its_text(odd, text):
    events = read_chat(chunk(content="Hel"), odd, chunk("stop"))
    assert (sorted_out(events)[1], events[-1].stop) == (text, "end")


@pytest.mark.parametrize(
    "odd",
    [
        chunk(tool_calls=[{"index": "1", "function": {"arguments": "a"}}]),
        b'{"choices": [{"delta": {"tool_calls": [{"function": {"arguments": "\xff"}}]}}]}',
    ],
)
def test_a_piece_of_a_call_is_never_guessed(odd):
    with pytest.raises(ProviderError, match="cannot be read"):
        read_chat(piece("read", '{"path": "'), odd, piece(None, '"}'), chunk("tool_calls"))


HELLO = {"type": "message", "content": [{"type": "output_text", "text": "Hello"}]}
GATEWAY_ENDINGS = {
    "responses": [
        {
            "type": "response.done",
            "delta": None,
            "response": {"output": [HELLO], "status": "incomplete"},
        }
    ],
    "anthropic": [
        {"type": "content_block_start", "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "delta": {"text": "Hello", "thinking": None}},
        {"type": "content_block_stop"},
        {"type": "message_delta", "index": None, "delta": {"stop_reason": "max_tokens"}},
    ],
}


@pytest.mark.parametrize("wire", GATEWAY_ENDINGS)
async def test_a_gateways_nulls_and_its_own_ending_are_understood(hear, wire):
    events = await hear(wire, sse(*GATEWAY_ENDINGS[wire], "[DONE]"))
    assert (sorted_out(events)[1], events[-1].stop) == ("Hello", "length")
