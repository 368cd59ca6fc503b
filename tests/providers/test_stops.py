"""Why an answer ended, in each API's and each vendor's form."""

import pytest

from tests.providers.exchange import ask, chunk, entries, piece, read_chat, said, sse
from turngate.providers.history import ToolCall
from turngate.providers.model import CallStarted
from turngate.testing import call, cut_call, decline, missing_call, refuse, rejected_call, say


@pytest.mark.parametrize(
    ("step", "stop", "reason"),
    [
        (decline("Not this."), "refused", "Not this."),
        (cut_call("read"), "cutCall", ""),
        (missing_call(), "badCall", "unfinished"),
        (rejected_call("No such tool."), "badCall", "No such tool."),
    ],
)
async def test_a_stumble_keeps_the_text_and_says_what_went_wrong(
    provider, model, step, stop, reason
):
    model.reply(say("Reading."), step)
    events = await ask(provider)
    assert entries(events) == [said("assistant", "Reading.")]
    assert events[-1].stop == stop
    assert reason in events[-1].reason


async def test_whole_calls_before_a_cut_one_are_kept(provider, model):
    model.reply(call("read", path="a"), cut_call("read"))
    events = await ask(provider)
    assert [each.arguments for each in entries(events)] == ['{"path": "a"}']
    assert events[-1].stop == "cutCall"


@pytest.mark.parametrize(
    ("status", "message", "code"),
    [
        (400, "Failed to call a function. Please adjust your prompt.", "tool_use_failed"),
        (500, "error parsing tool call: raw='{', err=unexpected end of JSON input", None),
        (500, "XML syntax error on line 8: element <function> closed by </parameter>", None),
        (500, "The model produced output that does not match the expected peg-native format", None),
    ],
)
async def test_a_call_that_the_provider_rejects_is_no_failure(
    open_provider, model, status, message, code
):
    model.reply(refuse(status, message, code))
    (completed,) = await ask(await open_provider(model.config("chat")))
    assert (completed.stop, completed.reason) == ("badCall", message)


@pytest.mark.parametrize(
    ("reason", "native", "stop"),
    [
        ("content_filter", None, "refused"),
        ("content_filter: PROHIBITED_CONTENT", None, "refused"),
        ("sensitive", None, "refused"),
        ("stop", "refusal", "refused"),
        ("error", "SAFETY", "refused"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", None, "badCall"),
        ("error", "MALFORMED_FUNCTION_CALL", "badCall"),
        ("model_length", None, "cutCall"),
    ],
)
def test_each_vendors_finish_reason_is_understood(reason, native, stop):
    last = chunk(reason)
    last["choices"][0]["native_finish_reason"] = native
    started, completed = read_chat(piece("read", '{"pa', id="a"), last)
    assert (started, completed.stop) == (CallStarted("read"), stop)
    assert stop == "cutCall" or (native or reason) in completed.reason


async def test_no_call_is_asked_for_with_the_tools_unchanged(provider, model):
    await ask(provider)
    await ask(provider, tool_choice="none")
    await ask(provider, tool_choice="none", tools=[])
    assert [each.tool_choice for each in model.requests] == ["auto", "none", "auto"]
    assert model.requests[0].body["tools"] == model.requests[1].body["tools"]


MESSAGE = {"type": "message", "content": [{"type": "output_text", "text": "Reading."}]}
CALLS = [{"type": "function_call", "call_id": id, "name": "read", "arguments": "{}"} for id in "ab"]


@pytest.mark.parametrize("streamed", range(4))
async def test_items_that_are_only_in_the_last_event_count_once(hear, streamed):
    output = [MESSAGE, *CALLS]
    done = [{"type": "response.output_item.done", "item": item} for item in output[:streamed]]
    last = {"type": "response.completed", "response": {"output": output}}
    events = await hear("responses", sse(*done, last))
    calls = [ToolCall("a", "read", "{}"), ToolCall("b", "read", "{}")]
    assert (entries(events), events[-1].stop) == ([said("assistant", "Reading."), *calls], "end")


async def test_a_call_whose_id_changes_in_the_last_event_runs_once(hear):
    done = {"type": "response.output_item.done", "item": CALLS[0]}
    last = {"type": "response.completed", "response": {"output": CALLS[1:]}}
    assert entries(await hear("responses", sse(done, last))) == [ToolCall("a", "read", "{}")]


async def test_a_refusal_that_comes_only_as_deltas_is_a_refusal(hear):
    deltas = [{"type": "response.refusal.delta", "delta": each} for each in ("No", ".")]
    (completed,) = await hear("responses", sse(*deltas, {"type": "response.completed"}))
    assert (completed.stop, completed.reason) == ("refused", "No.")
