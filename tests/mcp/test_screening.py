import json

from turngate.mcp.sdk import screening


def reply(**result):
    return json.dumps({"jsonrpc": "2.0", "result": result, "id": 7}).encode()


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
