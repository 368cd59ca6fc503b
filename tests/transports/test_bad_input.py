import asyncio
import json

import psutil
from hypothesis import given
from hypothesis import strategies as st

from turngate import Limits
from turngate.transports.message_buffer import MessageBuffer

MIB = 1 << 20


async def test_bad_input_gets_a_reply_and_the_connection_goes_on(server, remote):
    memory = psutil.Process(server.pid).memory_info().rss
    for frame in (b"{oops", b'{"id":"a","method":"x","params":"\xff"}'):
        remote.send(frame)
    remote.send(b'{"method":"x","params":"%s","id":"big"}' % (b"x" * 40 * MIB))
    assert (await remote.error("no/such"))["code"] == -32601
    replies = [(each["id"], each["error"]["data"]["reason"]) for each in remote.messages[1:4]]
    assert replies == [(None, "parseError"), (None, "parseError"), ("big", "messageTooLarge")]
    assert psutil.Process(server.pid).memory_info().rss < memory + 40 * MIB


async def test_every_request_of_a_flood_is_answered(remote):
    replies = await asyncio.gather(*(remote.request("no/such") for _ in range(3000)))
    assert {reply["error"]["code"] for reply in replies} == {-32601}


class Taker:
    limits = Limits(message_bytes=600)

    def __init__(self):
        self.taken = []

    def receive(self, frame, is_checked):
        self.taken.append(frame)

    def refuse(self, ends, error):
        assert len(ends) <= self.limits.message_bytes
        self.taken.append((ends[:256], ends[-256:], error.reason))


@given(st.lists(st.integers(1, 400), min_size=1, max_size=4), st.integers(1, 599))
def test_a_message_arrives_whole_or_as_its_two_ends(counts, step):
    inbox, expected = MessageBuffer(taker := Taker()), []
    for count in counts:
        message = json.dumps(list(range(count))).encode()
        *pieces, last = (message[at : at + step] for at in range(0, len(message), step))
        for piece in pieces:
            inbox.add(piece)
        inbox.finish(last)
        ends = (message[:256], message[-256:], "messageTooLarge")
        expected.append(message if len(message) <= 600 else ends)
    assert taker.taken == expected


def test_a_message_in_pieces_is_checked_as_they_come():
    inbox = MessageBuffer(taker := Taker())
    for message in ('"é"'.encode(), b'"\xc3"', b"[" * 129):
        for at in range(len(message)):
            inbox.add(message[at : at + 1])
        inbox.finish(b"")
    assert taker.taken[0] == '"é"'.encode()
    assert [reason for *_, reason in taker.taken[1:]] == ["parseError", "nestingTooDeep"]
