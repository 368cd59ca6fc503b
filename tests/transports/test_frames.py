import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turngate.transports import frames
from turngate.transports.upgrade import PlainReply, UpgradeRequest


class Recorder:
    def __init__(self):
        self.messages, self.controls, self.partial = [], [], b""
        self.feed = frames.FrameReader(self).feed

    def data(self, piece, last):
        self.partial += piece
        if last:
            self.messages.append(self.partial)
            self.partial = b""

    def control(self, opcode, payload):
        self.controls.append((opcode, payload))


def masked(first, payload, mask=b"\x01\x80\xfe\x37"):
    size = len(payload)
    if size < 126:
        length = bytes([0x80 | size])
    else:
        length = b"\xfe" + size.to_bytes(2) if size < 65536 else b"\xff" + size.to_bytes(8)
    body = bytes(a ^ b for a, b in zip(payload, itertools.cycle(mask)))
    return bytes([first]) + length + mask + body


fragment = st.binary(max_size=9) | st.sampled_from([b"a" * 125, b"b" * 126, b"cde" * 100])


@given(st.lists(st.lists(fragment, min_size=1, max_size=3), max_size=4), st.integers(1, 140))
def test_messages_survive_any_fragments_pings_and_reads(messages, step):
    wire = b""
    for parts in messages:
        for index, part in enumerate(parts):
            wire += masked((0x80 if index == len(parts) - 1 else 0) | (index == 0), part)
            wire += masked(0x89, b"ping")
    recorder = Recorder()
    for at in range(0, len(wire), step):
        recorder.feed(wire[at : at + step])
    assert recorder.messages == [b"".join(parts) for parts in messages]
    assert recorder.controls == [(frames.PING, b"ping")] * sum(map(len, messages))


@pytest.mark.parametrize(
    ("size", "header"),
    [
        (125, "817d"),
        (126, "817e007e"),
        (65535, "817effff"),
        (65536, "817f0000000000010000"),
    ],
)
def test_each_form_of_length_is_written_and_read(size, header):
    assert frames.encode([b"x" * size]) == bytes.fromhex(header) + b"x" * size
    (recorder := Recorder()).feed(masked(0x81, b"x" * size))
    assert recorder.messages == [b"x" * size]


@pytest.mark.parametrize(
    "wire",
    [
        b"\x81\x01a",
        masked(0xC1, b"compressed"),
        masked(0x83, b"reserved"),
        masked(0x80, b"continues nothing"),
        masked(0x01, b"unfinished") + masked(0x81, b"another"),
        masked(0x09, b"a ping in parts"),
        masked(0x89, b"x" * 126),
    ],
)
def test_a_frame_that_breaks_the_rules_is_refused(wire):
    with pytest.raises(frames.FrameError):
        Recorder().feed(wire)


@given(st.binary())
def test_noise_yields_no_more_than_was_sent(noise):
    recorder = Recorder()
    try:
        recorder.feed(noise)
    except frames.FrameError:
        return
    assert len(b"".join(recorder.messages) + recorder.partial) <= len(noise)


HANDSHAKE = (
    b"Upgrade: WebSocket\r\nSec-WebSocket-Version: 13\r\n"
    b"sec-websocket-key: dGhlIHNhbXBsZSBub25jZQ=="
)


def test_the_handshake_gives_the_proof_of_the_standard():
    reply = UpgradeRequest(b"GET /rpc HTTP/1.1\r\n" + HANDSHAKE).acceptance()
    assert b"Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n" in reply


@given(st.binary(max_size=30) | st.sampled_from([b"", b"\n", b"no colon", b"A: \xff", b" b"]))
def test_no_header_hides_a_later_origin(noise):
    try:
        request = UpgradeRequest(b"GET / HTTP/1.1\r\n%s\r\n%s\r\nOrigin: null" % (HANDSHAKE, noise))
    except PlainReply as reply:
        status = reply.status
    else:
        status = 403 if "origin" in request.headers else 101
    assert status in (400, 403)
