"""One client on standard input and output, a message a line. It is never dropped for slowness."""

import asyncio
import contextlib
import os
import stat
import sys
import threading

from turngate.rpc.hub import Hub
from turngate.transports.listener import STDIO
from turngate.transports.message_buffer import MessageBuffer

_READ_BYTES = 1 << 16


class Stdio:
    """The listener for standard input and output, and the writer of its only connection."""

    url = STDIO
    reconnects = False

    def __init__(self, hub: Hub) -> None:
        self.finished = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._connection = hub.connect(self, "stdio")
        self._message = MessageBuffer(self._connection)
        self._unwritten = memoryview(b"")
        self._written = asyncio.Event()
        self._written.set()
        self._reading = False
        # Neither a stray print nor a child process may touch the wire.
        with open(os.devnull, "rb") as nothing:
            self._input = _PrivateStream(0, nothing.fileno())
        self._output = _PrivateStream(1, 2)
        self._set_reading(True)

    def write(self, frames: list[bytes]) -> None:
        self._send(b"\n".join([*frames, b""]))

    def overflowed(self) -> None:
        self._set_reading(False)

    async def close(self, timeout: float) -> None:
        self._end()
        deadline = self._loop.time() + timeout
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await self._connection.outbox.flushed()
                    await self._written.wait()
        finally:
            self._lost()
            sys.stdout.flush()  # what was printed meanwhile belongs to stderr
            self._input.restore()
            self._output.restore()
        if relay := self._output.relay:
            await asyncio.to_thread(relay.join, max(0, deadline - self._loop.time()))

    def _read(self) -> None:
        try:
            data = os.read(self._input.fd, _READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._message.finish(b"")
            self._end()
            return
        *lines, rest = data.split(b"\n")
        for line in lines:
            self._message.finish(line)
        if rest:
            self._message.add(rest)

    def _send(self, data: bytes | memoryview) -> None:
        try:
            sent = os.write(self._output.fd, data)
        except BlockingIOError:
            sent = 0
        except OSError:
            self._lost()
            return
        if sent < len(data):
            self._unwritten = memoryview(data)[sent:]
            if self._written.is_set():
                self._written.clear()
                self._connection.outbox.pause()
                self._loop.add_writer(self._output.fd, lambda: self._send(self._unwritten))
        elif not self._written.is_set():
            self._stop_writing()
            self._connection.outbox.resume()
            if self._connection.outbox.backlog <= self._connection.limits.backlog_bytes:
                self._set_reading(not self.finished.is_set())

    def _set_reading(self, reading: bool) -> None:
        if reading and not self._reading:
            self._loop.add_reader(self._input.fd, self._read)
        elif self._reading and not reading:
            self._loop.remove_reader(self._input.fd)
        self._reading = reading

    def _stop_writing(self) -> None:
        self._loop.remove_writer(self._output.fd)
        self._unwritten = memoryview(b"")
        self._written.set()

    def _end(self) -> None:
        self._set_reading(False)
        self.finished.set()

    def _lost(self) -> None:
        self._stop_writing()
        self._connection.close()
        self._end()


class _PrivateStream:
    """Takes over a standard descriptor, and gives the loop one that it can poll."""

    def __init__(self, number: int, stand_in: int) -> None:
        self._number = number
        self._original = os.dup(number)
        self._was_blocking = os.get_blocking(number)
        self.relay: threading.Thread | None = None
        mode = os.fstat(number).st_mode
        if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            self.fd = os.dup(number)
        else:
            # A file cannot be polled, and a terminal made non-blocking would break its shell.
            read_end, write_end = os.pipe()
            self.fd = read_end if number == 0 else write_end
            ends = (os.dup(0), write_end) if number == 0 else (read_end, os.dup(1))
            self.relay = threading.Thread(target=_copy, args=ends, name="stdio", daemon=True)
            self.relay.start()
        os.set_blocking(self.fd, False)
        os.dup2(stand_in, number)

    def restore(self) -> None:
        if self._was_blocking:
            os.set_blocking(self._original, True)
        os.dup2(self._original, self._number)
        os.close(self._original)
        os.close(self.fd)


def _copy(source: int, target: int) -> None:
    with (
        contextlib.suppress(OSError),
        open(source, "rb", 0) as reader,
        open(target, "wb") as writer,
    ):
        while data := reader.read(_READ_BYTES):
            writer.write(data)
            writer.flush()
