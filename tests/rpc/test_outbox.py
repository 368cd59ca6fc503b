import asyncio
import json
import random

import pytest

from turngate.limits import MIB
from turngate.protocol.deltas import Deltas, DeltaStream
from turngate.protocol.errors import RpcError
from turngate.rpc import backlogs as backlogs_module
from turngate.rpc.backlogs import Backlogs
from turngate.rpc.outbox import Outbox

STREAMS = {name: DeltaStream("delta", itemId=name) for name in "ab"}


class Reader:
    reconnects = True

    def __init__(self, limit=64 * MIB, fills_up=lambda: False, backlogs=None):
        self.backlogs = backlogs or Backlogs(256 * MIB)
        self.outbox = Outbox(self, limit, self.backlogs)
        self.fills_up = fills_up
        self.writes, self.overflows = [], 0

    def write(self, frames):
        self.writes.append([json.loads(frame) for frame in frames])
        if self.fills_up():
            self.outbox.pause()

    def overflowed(self):
        self.overflows += 1
        self.outbox.close()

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
                fragments += ["long" * 20_000] * (chance.random() < 0.02)
                outbox.send_deltas(Deltas(STREAMS[action], fragments))
                sent[-1][action] += "".join(fragments)
            elif action == "frame":
                outbox.send(b'{"id":%d}' % len(sent))
                sent.append(dict.fromkeys(STREAMS, ""))
            elif action == "tick":
                await asyncio.sleep(0)
            else:
                getattr(outbox, action)()
        reader.fills_up = lambda: False
        outbox.resume()
        await outbox.flushed()
        assert (reader.texts(), outbox.backlog, reader.backlogs.total) == (sent, 0, 0), seed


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


def behind(backlogs, size=0):
    reader = Reader(backlogs=backlogs)
    reader.outbox.pause()
    reader.outbox.send(b"1" * size)
    return reader


async def test_past_the_total_the_client_that_read_least_lately_goes_and_not_the_fullest():
    backlogs = Backlogs(10 * MIB)
    reading, stalled = behind(backlogs, 7 * MIB), behind(backlogs, 2 * MIB)
    reading.outbox.still_full()
    reading.outbox.send(b"1" * 2 * MIB)
    assert (reading.overflows, stalled.overflows, backlogs.total) == (0, 1, 9 * MIB)


async def test_a_frame_for_many_clients_counts_once_until_the_last_has_read_it():
    backlogs, frame = Backlogs(2 * MIB), b'"%s"' % (b"x" * MIB)
    readers = [Reader(backlogs=backlogs, fills_up=lambda: True) for _ in range(16)]
    for reader in readers:
        reader.outbox.send(frame)
    await asyncio.sleep(0)
    for reader in readers:
        assert (backlogs.total, reader.overflows) == (len(frame), 0)
        reader.outbox.resume()
    assert backlogs.total == 0


async def test_a_client_past_its_own_limit_stays_for_as_long_as_it_reads(monkeypatch):
    monkeypatch.setattr("turngate.rpc.outbox.STALLED_SECONDS", 0.05)
    reader = Reader(limit=10)
    reader.outbox.still_full()
    reader.outbox.send(b"1" * 20)
    assert reader.overflows == 0
    await reader.outbox.flushed()
    assert (reader.overflows, reader.writes) == (1, [])


async def test_a_large_reply_takes_the_room_of_a_stalled_client_and_never_a_readers(monkeypatch):
    monkeypatch.setattr(backlogs_module, "_PATIENCE_SECONDS", 0.05)
    backlogs = Backlogs(8 * MIB)
    client = behind(backlogs, 4 * MIB)
    with pytest.raises(RpcError) as refused:
        async with backlogs.room_for(4 * MIB):
            pass
    assert (refused.value.data["limit"], client.overflows) == ("totalBacklogBytes", 0)
    monkeypatch.setattr(backlogs_module, "STALLED_SECONDS", 0)
    async with backlogs.room_for(4 * MIB):
        assert (backlogs.total, client.overflows) == (0, 1)
