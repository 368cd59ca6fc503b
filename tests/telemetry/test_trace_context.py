import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turngate.telemetry.records import Context, caller_context

TRACE, SPAN = "ab" * 16, "cd" * 8


def parse(**fields):
    return caller_context(json.dumps(fields).encode())


@given(st.binary(min_size=16, max_size=16).filter(any), st.booleans())
def test_a_context_survives_its_headers(trace_id, sampled):
    context = Context(trace_id, b"12345678", b"", sampled, "a=b")
    assert parse(**context.headers()) == context


@given(st.text())
def test_no_tracestate_can_break_a_header(state):
    kept = parse(traceparent=f"00-{TRACE}-{SPAN}-01", tracestate=state).state
    assert (kept.isascii(), kept.isprintable()) == (True, True)


@given(st.binary())
def test_noise_starts_a_new_trace(raw):
    assert caller_context(raw) == Context()


@pytest.mark.parametrize(
    "parent",
    [
        f"ff-{TRACE}-{SPAN}-01",
        f"00-{'0' * 32}-{SPAN}-01",
        f"00-{TRACE}-{'0' * 16}-01",
        f"00-{TRACE.upper()}-{SPAN}-01",
        f"00-{TRACE}-{SPAN}-01-more",
        7,
    ],
)
def test_an_invalid_parent_starts_a_new_trace(parent):
    assert parse(traceparent=parent, tracestate="a=b") == Context()


def test_a_later_version_may_add_fields():
    assert parse(traceparent=f"01-{TRACE}-{SPAN}-03-more").trace_id.hex() == TRACE
