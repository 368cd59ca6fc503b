"""A thread's memo spares each request the old history, and never changes what is sent."""

import itertools
import json
import sys

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from turngate.agent.estimates import estimate_history, estimate_tokens
from turngate.agent.model_view import as_read
from turngate.agent.pairing import paired
from turngate.agent.state_notes import in_reading_order
from turngate.providers import anthropic_request, chat_request, replay, responses_request
from turngate.providers.history import Message, Reasoning, Text, ToolCall, ToolOutput
from turngate.providers.memo import HistoryMemo
from turngate.providers.model import ModelRequest, ToolSpec
from turngate.providers.recipient import Recipient

APIS = [responses_request, chat_request, anthropic_request]
PATCH = ToolSpec("patch", "", {"type": "object"}, grammar="start: /.+/")
ENTRIES = st.one_of(
    st.builds(
        Message,
        st.sampled_from(["user", "assistant", "user", "assistant", "developer"]),
        st.sampled_from([[Text(each)] for each in ("a", "b", " ", "c" * 100_000, "d" * 140_000)]),
    ),
    st.builds(Message, st.just("developer"), st.just([Text("note")]), topic=st.just("state:x")),
    st.builds(
        Reasoning, st.just([]), st.just([]), st.sampled_from("xy"), st.just(msgspec.Raw(b"{}"))
    ),
    st.builds(ToolCall, st.sampled_from("ab"), st.sampled_from(["f", "patch"]), st.just("{}")),
    st.builds(ToolOutput, st.sampled_from("ab"), st.just([Text("out")])),
)
TERMS = st.fixed_dictionaries(
    {"origin": st.sampled_from("xxxy"), "tools": st.sampled_from([[PATCH], [PATCH], []])},
    optional={"writes_cache": st.just(False)},
)


def request_of(api, history, memo, **terms):
    return ModelRequest(
        model="gpt-6" if api is responses_request else "claude",
        instructions="Help.",
        history=as_read(history, memo),
        thread_id="t",
        turn_id="t",
        memo=memo,
        **terms,
    )


def body(api, history, memo, origin="x", **terms):
    return api.encode(request_of(api, history, memo, **terms), Recipient(origin))


@given(
    st.sampled_from(APIS),
    st.lists(st.tuples(st.sampled_from([0, 0, 0, 3]), st.lists(ENTRIES, max_size=8), TERMS)),
)
def test_a_request_is_the_same_with_a_used_memo_as_with_a_new_one(api, steps):
    memo, history = HistoryMemo(), []
    for reverted, added, terms in steps:
        history[max(len(history) - reverted, 0) :] = added
        used, new = (b"".join(body(api, history, each, **terms)) for each in (memo, HistoryMemo()))
        assert json.loads(used) == json.loads(new)
        request = request_of(api, history, memo)
        assert estimate_history(request) == estimate_tokens(request.history)


@given(st.lists(st.lists(ENTRIES, max_size=8)))
def test_a_history_comes_to_the_same_in_pieces_as_whole(steps):
    memo, history = HistoryMemo(), []
    for added in steps:
        history += added
        read = as_read(history, memo)
        assert read == paired(in_reading_order(history))
        runs = itertools.groupby(replay.sendable(read, "x"), replay.by_model)
        assert replay.runs_of(read, "x", memo) == [list(run) for _, run in runs]


@pytest.mark.parametrize("api", APIS)
def test_a_late_request_makes_no_more_calls_than_an_early_one_and_copies_no_old_block(api):
    def next_request():
        history.extend(Message(role, [Text("x" * 2000)]) for role in ("assistant", "user"))
        calls = []
        sys.setprofile(lambda _, event, __: event == "call" and calls.append(event))
        try:
            return body(api, history, memo), len(calls)
        finally:
            sys.setprofile(None)

    memo, history = HistoryMemo(), [Message("developer", [Text("note")], topic="state:x")]
    requests = [next_request() for _ in range(200)]
    assert min(calls for _, calls in requests[-5:]) <= requests[10][1]
    assert requests[-1][0][2] is requests[-2][0][2]


def test_a_request_keeps_its_history_when_the_next_is_made_and_old_runs_are_not_copied():
    memo = HistoryMemo()
    history = [Message(role, [Text("x")]) for role in ("user", "assistant") * 4]
    early = as_read(history[:5], memo)
    runs = replay.runs_of(early, "x", memo)
    assert replay.runs_of(as_read(history, memo), "x", memo) is runs
    assert early == history[:5]
