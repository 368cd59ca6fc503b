"""What holds on every wire API."""

import asyncio
import contextlib

import msgspec
import pytest

from tests.providers.exchange import ask, entries, failure, request, said
from turngate.providers.history import Entry, Image, Message, Reasoning, Text, ToolCall, ToolOutput
from turngate.providers.model import ReasoningDelta, TextDelta, Usage
from turngate.testing import (
    call,
    cut,
    fail,
    length_stop,
    overflow,
    pause,
    raw_call,
    refuse,
    say,
    think,
    usage,
)

PICTURE = Image("data:image/png;base64,aGk=")


def fragments(events, kind):
    return [each for event in events if isinstance(event, kind) for each in event.fragments]


async def test_text_reasoning_and_usage_arrive_in_order(provider, model):
    model.reply(think("let ", "me"), say("hé", "llo\n"), usage(input=100, output=7, cached=60))
    events = await ask(provider)
    assert fragments(events, ReasoningDelta) == ["let ", "me"]
    assert fragments(events, TextDelta) == ["hé", "llo\n"]
    reasoning, message = entries(events)
    assert reasoning.summary + reasoning.content == ["let me"]
    assert message == said("assistant", "héllo\n")
    assert (events[-1].usage, events[-1].stop) == (Usage(100, 60, 0, 7, 0), "end")
    assert (model.requests[0].instructions, model.requests[0].tools) == ("Be brief.", ["read"])


async def test_a_stored_step_with_parallel_calls_goes_back_whole(provider, model):
    model.reply(think("hm"), say("Looking."), call("read", path="a"), call("read", path="b"))
    step = entries(await ask(provider))
    step = msgspec.json.decode(msgspec.json.encode(step), type=list[Entry])
    assert [each.arguments for each in step[2:]] == ['{"path": "a"}', '{"path": "b"}']
    outputs = [
        ToolOutput(step[2].call_id, [Text("A"), PICTURE]),
        ToolOutput(step[3].call_id, [Text("B")]),
    ]
    await ask(provider, said("user", "hi"), *step, *outputs)
    history = model.requests[1].history
    assert [type(each) for each in history[:5]] == [Message, Reasoning, Message, ToolCall, ToolCall]
    assert history[5:] == outputs


async def test_developer_notes_and_images_keep_their_place(provider, model):
    history = [
        said("developer", "rules"),
        said("user", "context"),
        Message("user", [Text("look"), PICTURE]),
        said("assistant", "seen"),
        said("developer", "new rules"),
    ]
    await ask(provider, *history)
    history.append(said("user", "go on"))
    await ask(provider, *history)
    assert [each.history for each in model.requests] == [history[:-1], history]
    assert model.requests[1].instructions == "Be brief."


async def test_a_history_from_anywhere_is_accepted(provider, model):
    odd_id = "functions.read:0|" + "x" * 80
    await ask(
        provider,
        said("assistant", "I spoke first"),
        said("user", " "),
        said("user", "hi"),
        Reasoning(["theirs"], [], "elsewhere", msgspec.Raw(b'{"signature":"demo-signature"}')),
        said("assistant", ""),
        ToolCall(odd_id, "made.up name", '{"path": '),
        ToolCall("b", "read", ""),
        ToolOutput(odd_id, [Text("not JSON")], failed=True),
        ToolOutput("b", [Text("")]),
        said("user", "stop"),
        said("assistant", "I was cut"),
    )
    assert "demo-signature" not in str(model.requests[0].body)
    assert model.requests[0].outputs == ["not JSON", ""]


async def test_reasoning_goes_back_only_to_its_model_and_with_its_answer(provider, model):
    model.reply(think("hm"), say("yes"))
    reasoning, answer = entries(await ask(provider))
    await ask(provider, said("user", "a"), reasoning, answer, said("user", "b"), model="other")
    await ask(provider, said("user", "a"), reasoning, said("user", "b"))
    assert not [e for each in model.requests for e in each.history if isinstance(e, Reasoning)]


async def test_a_repeated_call_id_is_replaced_and_bad_arguments_are_kept(provider, model):
    model.reply(raw_call("read", "{oops", "call_0"))
    past = [said("user", "hi"), ToolCall("call_0", "read", "{}"), ToolOutput("call_0", [Text("x")])]
    (made,) = entries(await ask(provider, *past))
    assert made.call_id != "call_0"
    assert made.arguments == "{oops"


async def test_a_length_stop_keeps_the_text(provider, model):
    model.reply(say("so far"), length_stop())
    events = await ask(provider)
    assert (entries(events), events[-1].stop) == ([said("assistant", "so far")], "length")


async def test_text_arrives_while_the_stream_is_open(provider, model):
    model.reply(say("a", "b"), pause(gate := asyncio.Event()), say("c"))
    async with contextlib.aclosing(provider.stream(request())) as events:
        assert (await anext(events)).fragments == ["a", "b"]
        gate.set()
        assert entries([each async for each in events]) == [said("assistant", "abc")]


@pytest.mark.parametrize(
    ("steps", "kind", "words"),
    [
        ([refuse(400, "no such field")], "badRequest", "no such field"),
        ([refuse(401, "who?")], "unauthorized", "who?"),
        ([refuse(500, "disk on fire")], "serverError", "disk on fire"),
        ([overflow()], "contextOverflow", ""),
        ([say("a"), fail("it broke")], "serverError", "it broke"),
        ([say("a"), cut()], "streamCut", "broke"),
    ],
)
async def test_a_failure_has_its_kind_and_the_providers_words(provider, model, steps, kind, words):
    model.reply(*steps)
    error = await failure(provider)
    assert error.kind == kind
    assert words in str(error)
    assert len(model.requests) == 1


async def test_a_rate_limit_says_how_long_to_wait(provider, model):
    model.reply(refuse(429, "slow down", retry_after=1.5))
    error = await failure(provider)
    assert (error.kind, error.status, error.retry_after) == ("rateLimited", 429, 1.5)


@pytest.mark.parametrize(
    "tail", [[ToolCall("a", "read", "{}"), said("user", "next")], [ToolOutput("a", [Text("x")])]]
)
async def test_the_scripted_model_rejects_an_unpaired_call_or_output(provider, model, tail):
    assert (await failure(provider, said("user", "hi"), *tail)).kind == "badRequest"
    assert (len(model.rejections), model.requests) == (1, [])


async def test_a_request_of_megabytes_goes_through(provider, model):
    await ask(provider, said("user", "x" * 3_000_000))
    assert len(model.requests[0].texts("user")[0]) == 3_000_000
