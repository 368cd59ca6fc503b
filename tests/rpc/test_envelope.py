import json
from types import SimpleNamespace

from hypothesis import example, given, settings
from hypothesis import strategies as st

from turngate import Limits, RpcError
from turngate.json_shape import JsonShape
from turngate.rpc.envelope import decode, salvage_id

TEXT = st.text('a"\\[]{},:é', max_size=5)
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=12,
)
IDS = st.integers(-(2**63), 2**63 - 1) | st.text("abc-1", max_size=36)


def measure(value):
    """Depth and number of values, by a walk."""
    if not isinstance(value, list | dict):
        return 0, 1
    parts = [measure(each) for each in (value.values() if isinstance(value, dict) else value)]
    return 1 + max((depth for depth, _ in parts), default=0), 1 + sum(count for _, count in parts)


def refusal(message, **limits):
    try:
        decode(json.dumps(message).encode(), Limits(**limits))
    except RpcError as error:
        return error.data["reason"]
    return None


@given(VALUES)
def test_the_depth_limit_agrees_with_a_walk(params):
    depth, _ = measure(message := {"method": "m", "params": params})
    assert refusal(message, message_depth=depth) is None
    assert refusal(message, message_depth=depth - 1) == "nestingTooDeep"


@given(VALUES)
@example([[[[[[]]]]]])
def test_the_value_limit_spares_what_is_within_it_and_refuses_twice_as_much(params):
    _, count = measure(message := {"method": "m", "params": params})
    assert refusal(message, message_values=count) is None
    assert refusal(message, message_values=(count - 1) // 2) == "tooManyValues"


@given(st.lists(TEXT, min_size=1, max_size=5), st.integers(1, 9))
def test_a_shape_is_the_same_wherever_the_pieces_end(texts, size):
    text, shape = json.dumps([texts]).encode(), JsonShape()
    for start in range(0, len(text), size):
        shape.add(text[start : start + size])
    assert (shape.values, shape.depth) == (len(texts) + 1, 2)


@given(st.sampled_from(["\ud800", "\udc00", "\ud800\ud800"]), TEXT, TEXT, st.booleans())
def test_half_a_character_is_named_wherever_it_stands(half, before, after, as_method):
    text = f"😀{before}{half}{after}"
    assert refusal({"method": text} if as_method else {"params": text}) == "invalidText"


@given(IDS, VALUES, st.permutations(["jsonrpc", "method", "id"]), st.booleans())
def test_the_id_is_salvaged_from_either_end_of_a_frame(request_id, value, order, leading):
    members = {key: request_id if key == "id" else "a/b" for key in order}
    params = {"params": {"id": "inner", "bulk": ["x" * 300, value], "last": {"a": 1, "id": 7}}}
    frame = json.dumps(members | params if leading else params | members)
    assert salvage_id(frame.encode()) == request_id


@given(VALUES, IDS)
def test_an_id_inside_the_params_is_never_salvaged(value, inner):
    frame = json.dumps({"method": "m", "params": {"a": value, "id": inner}})
    assert salvage_id(frame.encode()) is None


@st.composite
def frames(draw):
    members = {"id": IDS | VALUES, "method": st.just("no/such") | VALUES}
    members |= dict.fromkeys(["params", "result", "error"], VALUES)
    frame = json.dumps(draw(st.fixed_dictionaries({}, optional=members))).encode()
    at, cut = draw(st.integers(0, len(frame))), draw(st.integers(0, 2))
    noise = st.binary(max_size=2) | st.sampled_from([b"\\ud800", b"9" * 30, b"[" * 200])
    return draw(st.sampled_from([frame, frame[:at] + draw(noise) + frame[at + cut :]]))


async def test_any_bytes_get_one_reply_unless_they_are_a_notification_or_an_answer(client):
    connection, outbox = client.connection, client.connection.outbox

    @settings(max_examples=200)
    @given(frames() | st.binary())
    @example(b'{"id":1,"method":"\\ud800"}')
    @example(b'{"id":' + b"9" * 5000 + b',"method":"m"}')
    @example(b"[" * 100_000)
    def check(frame):
        sent = []
        connection.outbox = SimpleNamespace(send=sent.append)
        connection.receive(frame)
        if sent:
            [reply] = map(json.loads, sent)
            assert reply.keys() == {"id", "error"}
            assert reply["error"]["code"] in (-32700, -32600, -32601)
            assert reply["error"]["code"] != -32601 or reply["id"] == json.loads(frame)["id"]
        elif (message := json.loads(frame)).get("method") is None:
            assert message.keys() & {"result", "error"}
        else:
            assert "id" not in message

    try:
        check()
    finally:
        connection.outbox = outbox
