import json

from hypothesis import given
from hypothesis import strategies as st

from turngate.mcp.sdk import screening

TEXTS = st.text('a"\\,[{', max_size=6)


def reply(**result):
    return json.dumps({"jsonrpc": "2.0", "result": result, "id": 7}).encode()


@given(st.lists(TEXTS, min_size=1, max_size=5), st.integers(1, 9))
def test_values_are_counted_wherever_the_slices_end(texts, size):
    usual, screening._SLICE_BYTES = screening._SLICE_BYTES, size
    try:
        assert screening._count_values(json.dumps(texts).encode()) == len(texts)
    finally:
        screening._SLICE_BYTES = usual


async def test_a_reply_of_too_many_values_becomes_an_error_under_its_id():
    refusal = json.loads(await screening.screened(reply(structuredContent={"a": [0] * 100_000})))
    assert (refusal["id"], "100000 values" in refusal["error"]["message"]) == (7, True)


async def test_json_inside_a_text_is_one_value():
    message = reply(content=[{"type": "text", "text": json.dumps([{"a": "b"}] * 100_000)}])
    assert await screening.screened(message) == message


async def test_events_pass_unchanged_however_they_arrive():
    stream = b": hi\r\n\r\nid: 1\ndata: {}\n\ndata: 1\r\rdata: cut"

    async def chunks(size):
        for start in range(0, len(stream), size):
            yield stream[start : start + size]

    for size in range(1, 9):
        events = [each async for each in screening.screened_events(chunks(size))]
        assert (b"".join(events), len(events)) == (stream, 4)
