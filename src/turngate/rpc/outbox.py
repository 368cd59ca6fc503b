"""What waits to be written to one client: in order, bounded in bytes, written once a loop tick."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

from turngate.limits import MIB
from turngate.protocol.deltas import Deltas, DeltaStream, MergedDeltas
from turngate.rpc.backlogs import SHARED_FRAME_BYTES, STALLED_SECONDS, Backlogs

_WRITE_BYTES = MIB // 4
_MERGED_FRAME_BYTES = MIB // 2
_COMFORTABLE_BYTES = MIB


class Sink(Protocol):
    """A transport's writing end. It calls `pause` and `resume` on the outbox as it fills."""

    @property
    def reconnects(self) -> bool:
        """Whether a dropped client can come back. If it cannot, producers wait for it."""

    def write(self, frames: list[bytes]) -> None: ...

    def overflowed(self) -> None:
        """React to a backlog past its limit: drop the client with a reason, or stop reading."""


class Outbox:
    """Queues one client's frames for its sink, and merges deltas while the client lags."""

    def __init__(self, sink: Sink, limit: int, backlogs: Backlogs) -> None:
        self.sink = sink
        self.backlog = 0
        """The bytes that the sink has yet to be given."""
        self.shared_backlog: Callable[[], int] | None = None
        """Gives the backlog of all connections that are under the limit together."""
        self._limit = limit
        self._backlogs = backlogs
        self._loop = asyncio.get_running_loop()
        self._queue: deque[bytes | Deltas | MergedDeltas] = deque()
        self._merging: dict[DeltaStream, MergedDeltas] = {}
        self._in_sink: list[bytes | Deltas | MergedDeltas] = []
        """What the sink was last given, for as long as it is full. It counts in the total."""
        self._paused = False
        self._closed = False
        self._flush_due = False
        self._progress = asyncio.Event()
        self._read_at = float("-inf")
        self._second_look: asyncio.TimerHandle | None = None

    def send(self, frame: bytes) -> None:
        if self._closed:
            return
        self._merging.clear()  # later text must not move ahead of this frame
        self._queue.append(frame)
        if len(frame) >= SHARED_FRAME_BYTES:
            self._backlogs.hold(frame)
        else:
            self._backlogs.total += len(frame)
        self._grew(len(frame))

    def send_deltas(self, deltas: Deltas) -> None:
        if self._closed:
            return
        if deltas.size >= SHARED_FRAME_BYTES * len(deltas.frames):  # merging would only copy them
            for frame in deltas.frames:
                self.send(frame)
            return
        if self._paused and self.sink.reconnects:  # producers wait for the others
            size = self._merge(deltas)
        else:
            self._queue.append(deltas)
            size = deltas.size
        self._backlogs.total += size
        self._grew(size)

    def pause(self) -> None:
        """The sink is full."""
        self._paused = True
        if self.sink.reconnects and not self._closed:
            self._backlogs.fell_behind(self.sink.overflowed)

    def still_full(self) -> None:
        """The client has read a part of a long frame, and the sink holds more of it."""
        self._note_reading()
        self.pause()

    def resume(self) -> None:
        """The sink has room again."""
        self._note_reading()
        self._paused = False
        self._merging.clear()
        self._release_written()
        self._grew(0)

    def close(self) -> None:
        """Forget what waits, and all that is sent later, since the client is gone."""
        self._closed = True
        self._in_sink += self._queue
        self._release_written()
        self._queue.clear()
        self._merging.clear()
        self.backlog = 0
        self._backlogs.caught_up(self.sink.overflowed)
        if self._second_look:
            self._second_look.cancel()
        self._progress.set()

    async def writable(self) -> None:
        """Wait until a producer may go on without piling up a backlog."""
        while self.backlog > _COMFORTABLE_BYTES:
            self._progress.clear()
            await self._progress.wait()

    async def flushed(self) -> None:
        """Wait until the sink has passed everything on."""
        while self._queue or self._in_sink:
            self._progress.clear()
            await self._progress.wait()

    def _merge(self, deltas: Deltas) -> int:
        """Add deltas to their stream's waiting frame, and say by how much the backlog grows."""
        merged = self._merging.get(deltas.stream)
        if merged is None or merged.size > _MERGED_FRAME_BYTES:
            merged = MergedDeltas(deltas.stream)
            self._merging[deltas.stream] = merged
            self._queue.append(merged)
            before = 0
        else:
            before = merged.size
        merged.add(deltas)
        return merged.size - before

    def _note_reading(self) -> None:
        self._read_at = time.monotonic()
        self._backlogs.caught_up(self.sink.overflowed)

    def _release_written(self) -> None:
        shared = []
        for entry in self._in_sink:
            if not isinstance(entry, bytes):
                self._backlogs.total -= entry.size
            elif len(entry) < SHARED_FRAME_BYTES:
                self._backlogs.total -= len(entry)
            else:
                shared.append(entry)
        self._backlogs.release(shared)
        self._in_sink.clear()

    def _grew(self, size: int) -> None:
        self.backlog += size
        if self._paused:
            self._check_limit()
        elif not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self._flush)
        self._backlogs.enforce()

    def _check_limit(self) -> None:
        """Act on a backlog past the limit, unless the client is busy reading it."""
        if (self.shared_backlog() if self.shared_backlog else self.backlog) <= self._limit:
            return
        if not self.sink.reconnects or time.monotonic() - self._read_at >= STALLED_SECONDS:
            self.sink.overflowed()
        elif not self._second_look:
            self._second_look = self._loop.call_later(STALLED_SECONDS, self._look_again)

    def _look_again(self) -> None:
        self._second_look = None
        self._check_limit()

    def _flush(self) -> None:
        self._flush_due = False
        queue = self._queue
        # In slices, so that what a slow client cannot take yet stays here, where deltas merge.
        while queue and not self._paused:
            frames: list[bytes] = []
            size = 0
            while queue and size < _WRITE_BYTES:
                entry = queue.popleft()
                self._in_sink.append(entry)
                if isinstance(entry, bytes):
                    frames.append(entry)
                    size += len(entry)
                else:
                    frames += entry.frames
                    size += entry.size
            self.backlog -= size
            self.sink.write(frames)
            if not self._paused:
                self._release_written()
        self._progress.set()
