"""What waits to be written to one client: in order, bounded in bytes, written once a loop tick."""

import asyncio
from collections import deque
from typing import Protocol

from turngate.limits import MIB
from turngate.protocol.deltas import Deltas, DeltaStream, MergedDeltas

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
        """The backlog is past its limit: drop the client with a reason, or stop reading from it."""


class Outbox:
    def __init__(self, sink: Sink, limit: int) -> None:
        self.sink = sink
        self.backlog = 0
        self._limit = limit
        self._loop = asyncio.get_running_loop()
        self._queue: deque[bytes | Deltas | MergedDeltas] = deque()
        self._merging: dict[DeltaStream, MergedDeltas] = {}
        self._paused = self._closed = self._flush_due = False
        self._progress = asyncio.Event()

    def send(self, frame: bytes) -> None:
        if not self._closed:
            self._merging.clear()  # later text must not move ahead of this frame
            self._queue.append(frame)
            self._grew(len(frame))

    def send_deltas(self, deltas: Deltas) -> None:
        if self._closed:
            return
        if not (self._paused and self.sink.reconnects):  # producers wait for the others
            self._queue.append(deltas)
            self._grew(deltas.size)
            return
        merged = self._merging.get(deltas.stream)
        if merged is None or merged.size > _MERGED_FRAME_BYTES:
            merged = self._merging[deltas.stream] = MergedDeltas(deltas.stream)
            self._queue.append(merged)
            self.backlog += merged.size
        before = merged.size
        merged.add(deltas)
        self._grew(merged.size - before)

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self._merging.clear()
        self._grew(0)

    def close(self) -> None:
        """The client is gone: forget what waits, and what is sent later."""
        self._closed = True
        self._queue.clear()
        self._merging.clear()
        self.backlog = 0
        self._progress.set()

    async def writable(self) -> None:
        """Wait until a producer may go on without piling up a backlog."""
        while self.backlog > _COMFORTABLE_BYTES:
            self._progress.clear()
            await self._progress.wait()

    async def flushed(self) -> None:
        """Wait until the sink has taken everything."""
        while self._queue:
            self._progress.clear()
            await self._progress.wait()

    def _grew(self, size: int) -> None:
        self.backlog += size
        if self._paused:
            if self.backlog > self._limit:
                self.sink.overflowed()
        elif not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        queue = self._queue
        # In slices, so that what a slow client cannot take yet stays here, where it is counted.
        while queue and not self._paused:
            frames: list[bytes] = []
            size = 0
            while queue and size < _WRITE_BYTES:
                entry = queue.popleft()
                if isinstance(entry, bytes):
                    frames.append(entry)
                    size += len(entry)
                else:
                    frames += entry.frames
                    size += entry.size
            self.backlog -= size
            self.sink.write(frames)
        self._progress.set()
