import json
import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turngate.providers.failures import classify, from_reply


def error(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (400, error("too big", type="exceed_context_size_error", code=400), "contextOverflow"),
        (500, error("Context size has been exceeded.", code=500), "contextOverflow"),
        (400, {"message": "This model's maximum context length is 4096"}, "contextOverflow"),
        (
            400,
            [error("The input token count exceeds the maximum number of tokens")],
            "contextOverflow",
        ),
        (429, error("pay up", type="insufficient_quota"), "quotaExceeded"),
        (400, error("Your credit balance is too low"), "quotaExceeded"),
        (402, error("Insufficient Balance"), "quotaExceeded"),
        (404, {"error": "model 'x' not found"}, "modelNotFound"),
        (404, error("model: claude-x", type="not_found_error"), "modelNotFound"),
        (404, {"detail": "Not Found"}, "badRequest"),
        (529, error("Overloaded", type="overloaded_error"), "overloaded"),
        (200, error("upstream is busy", code=429), "rateLimited"),
        (None, error("flagged", code="invalid_prompt"), "badRequest"),
        (502, "<html>Bad gateway</html>", "serverError"),
    ],
)
def test_each_servers_wording_gets_its_kind(status, body, kind):
    assert classify(body, status).kind == kind


@pytest.mark.parametrize(
    ("headers", "message", "seconds"),
    [
        ({"retry-after": "3", "retry-after-ms": "250"}, "", 0.25),
        ({"retry-after": "0"}, "Please try again in 2s", 0),
        ({"retry-after": "nan"}, "Please try again in 20ms.", 0.02),
        ({"retry-after": "soon"}, "", None),
    ],
)
def test_the_wait_comes_from_the_headers_or_the_message(headers, message, seconds):
    assert from_reply(429, json.dumps(error(message)).encode(), headers).retry_after == seconds


def test_the_wait_can_be_a_date():
    headers = {"retry-after": formatdate(time.time() + 60, usegmt=True)}
    assert 50 < from_reply(503, b"", headers).retry_after <= 60


keys = st.sampled_from(["error", "message", "code", "type", "detail", "metadata", "raw"])
bodies = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)


@given(bodies.map(lambda body: json.dumps(body).encode()) | st.binary(), st.text())
def test_any_reply_gives_an_error_with_its_status(body, wait):
    assert from_reply(500, body, {"retry-after": wait}).status == 500


@pytest.mark.parametrize(
    ("message", "seconds"),
    [
        ("You exceeded your current quota.\nPlease retry in 34.5s.", 34.5),
        ("Please try again in 1m12.5s. Visit", 72.5),
        ("Please try again in 2h0m0s.", 7200),
        ("Please retry after 20 seconds.", 20),
        ("Please try again in 2 minutes.", 120),
        ("Please try again in 250ms.", 0.25),
        ("Please try again in a while.", None),
    ],
)
def test_a_wait_is_read_from_each_servers_wording(message, seconds):
    assert classify(error(message), 429).retry_after == seconds
