import asyncio
import json
import random

from turngate.limits import MIB
from turngate.protocol.deltas import Deltas, DeltaStream
from turngate.rpc.outbox import Outbox

STREAMS = {name: DeltaStream("delta", itemId=name) for name in "ab"}


class Reader:
    reconnects = True

    def __init__(self, limit=64 * MIB, fills_up=lambda: False):
        self.outbox, self.fills_up = Outbox(self, limit), fills_up
        self.writes, self.overflows = [], 0

    def write(self, frames):
        self.writes.append([json.loads(frame) for frame in frames])
        if self.fills_up():
            self.outbox.pause()

    def overflowed(self):
        self.overflows += 1

    def texts(self):
        """Each stream's text between one ordinary frame and the next."""
        texts = [dict.fromkeys(STREAMS, "")]
        for message in (each for write in self.writes for each in write):
            if "params" in message:
                texts[-1][message["params"]["itemId"]] += message["params"]["delta"]
            else:
                assert message["id"] == len(texts)
                texts.append(dict.fromkeys(STREAMS, ""))
        return texts


async def test_merging_keeps_text_and_order_under_any_pauses():
    for seed in range(200):
        chance = random.Random(seed)
        reader = Reader(fills_up=lambda chance=chance: chance.random() < 0.3)
        outbox, sent = reader.outbox, [dict.fromkeys(STREAMS, "")]
        for action in chance.choices(["a", "b", "a", "frame", "pause", "resume", "tick"], k=60):
            if action in STREAMS:
                fragments = chance.choices(["x", "", '"', "\\", "\n", "😀", "0}}"], k=3)
                outbox.send_deltas(Deltas(STREAMS[action], fragments))
                sent[-1][action] += "".join(fragments)
            elif action == "frame":
                outbox.send(b'{"id":%d}' % len(sent))
                sent.append(dict.fromkeys(STREAMS, ""))
            elif action == "tick":
                await asyncio.sleep(0)
            else:
                getattr(outbox, action)()
        outbox.resume()
        await outbox.flushed()
        assert (reader.texts(), outbox.backlog) == (sent, 0), seed


async def test_a_slow_client_catches_up_in_a_few_bounded_frames():
    reader = Reader()
    reader.outbox.pause()
    for _ in range(2000):
        reader.outbox.send_deltas(Deltas(STREAMS["a"], ["x" * 1000]))
    reader.outbox.resume()
    await reader.outbox.flushed()
    assert sum(map(len, reader.writes)) == 4
    assert reader.texts() == [{"a": "x" * 2_000_000, "b": ""}]


async def test_one_ticks_frames_go_in_one_write():
    reader = Reader()
    for number in range(3):
        reader.outbox.send(b"%d" % number)
    await reader.outbox.flushed()
    assert reader.writes == [[0, 1, 2]]


async def test_only_a_slow_client_past_the_limit_overflows():
    reader = Reader(limit=10)
    reader.outbox.send(b"1" * 20)
    await reader.outbox.flushed()
    reader.outbox.pause()
    reader.outbox.send(b"1" * 10)
    assert reader.overflows == 0
    reader.outbox.send(b"1")
    assert reader.overflows == 1


async def test_closing_frees_a_waiting_producer_and_forgets_the_backlog():
    reader = Reader()
    reader.outbox.pause()
    reader.outbox.send(b" " * 2 * MIB)
    producer = asyncio.ensure_future(reader.outbox.writable())
    await asyncio.sleep(0)
    assert not producer.done()
    reader.outbox.close()
    reader.outbox.send(b"1")
    await producer
    assert (reader.outbox.backlog, reader.writes) == (0, [])
