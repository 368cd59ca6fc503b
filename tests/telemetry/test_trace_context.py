import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.trace import INVALID_SPAN_CONTEXT

from turngate.telemetry.records import Context
from turngate.telemetry.settings import Otel
from turngate.telemetry.w3c import headers, resolve

TRACE, SPAN = "ab" * 16, "cd" * 8


def member(**fields):
    return json.dumps(fields).encode()


def parse(**fields):
    return resolve(member(**fields))


@given(st.binary(min_size=16, max_size=16).filter(any), st.booleans())
def test_a_context_survives_its_headers(trace_id, sampled):
    parent = f"00-{trace_id.hex()}-{SPAN}-{sampled:02x}"
    context = Context(member(traceparent=parent, tracestate="a=b"))
    ids = parse(**headers(context))
    assert (ids.trace_id, ids.span_id) == (int.from_bytes(trace_id), resolve(context).span_id)
    assert (ids.trace_flags.sampled, ids.trace_state.to_header()) == (sampled, "a=b")


def test_configured_fields_join_those_of_the_caller():
    caller = member(traceparent=f"00-{TRACE}-{SPAN}-01", tracestate="a=b,us=x:1;y:2")
    sent = headers(Context(caller, {"us": {"x": "3", "z": "4"}, "empty": {}}))
    assert sent["tracestate"] == "us=y:2;x:3;z:4,a=b"


@pytest.mark.parametrize("members", [{"Us": {}}, {"us": {"a:b": "1"}}, {"us": {"a": "1,b=2"}}])
def test_a_tracestate_that_no_header_can_hold_is_refused(members):
    with pytest.raises(msgspec.ValidationError, match="tracestate"):
        msgspec.convert({"tracestate": members}, Otel)


@given(st.text())
def test_no_tracestate_can_break_a_header(state):
    kept = parse(traceparent=f"00-{TRACE}-{SPAN}-01", tracestate=state).trace_state.to_header()
    assert (kept.isascii(), kept.isprintable()) == (True, True)


@given(st.binary())
def test_noise_starts_a_new_trace(raw):
    assert resolve(raw) == INVALID_SPAN_CONTEXT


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
    assert parse(traceparent=parent, tracestate="a=b") == INVALID_SPAN_CONTEXT


def test_a_later_version_may_add_fields():
    assert parse(traceparent=f"01-{TRACE}-{SPAN}-03-more").trace_id == int(TRACE, 16)
