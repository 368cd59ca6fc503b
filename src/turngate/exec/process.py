"""One running command. The kernel's pipes are its only buffers, so an unread command waits."""

import asyncio
import contextlib
import errno
import os
import signal
import socket
import termios
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

from turngate.exec.sandbox.layout import Layout

Stream = Literal["stdout", "stderr"]

_CHUNK_BYTES = 1 << 16
_LARGEST_PIPE_BYTES = 1 << 20
_END_OF_FILE = b"\x04"


class CommandResult(NamedTuple):
    """How a short command ended, and the start of each of its streams."""

    exit_code: int
    stdout: bytes
    stderr: bytes
    truncated: bool = False


class Process:
    """The server's ends of a running command: its input, its output and the line to its keeper."""

    def __init__(
        self, line: socket.socket, stdin: int | None, outputs: dict[int, Stream], tty: int | None
    ) -> None:
        """Take over the descriptors. `line` leads to the command's keeper (guardian/keeper.py)."""
        self.pid = 0
        self.exit_code: int | None = None
        self.layout: Layout | None = None
        """The rules that its sandbox had at the start, if it has one."""
        self._line = line
        self._stdin = stdin
        self._outputs = outputs
        self._tty = tty
        self._loop = asyncio.get_running_loop()
        self._last_output: deque[tuple[Stream, bytes]] = deque()
        self._started = asyncio.Event()
        self._exited = asyncio.Event()
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._writing = asyncio.Lock()
        self._mid_line = False

    @property
    def gone(self) -> bool:
        """Whether the command has ended, and all that it started too."""
        return self._line.fileno() < 0

    async def read(self) -> tuple[Stream, bytes] | None:
        """The next output, or None after the last that came before the exit. Safe to cancel."""
        while self.exit_code is None:
            await self._until_readable()
            for descriptor, stream in list(self._outputs.items()):
                if self.exit_code is None and (data := self._take(descriptor)):
                    self._outputs[descriptor] = self._outputs.pop(descriptor)  # take turns
                    return stream, data
        return self._last_output.popleft() if self._last_output else None

    async def write(self, data: bytes) -> None:
        """Wait until the command has taken it all. BrokenPipeError if its stdin is closed."""
        rest = memoryview(data)
        async with self._writing:
            while rest:
                if self._stdin is None:
                    raise BrokenPipeError(errno.EPIPE, "stdin is closed")
                try:
                    rest = rest[os.write(self._stdin, rest) :]
                    self._mid_line = not data.endswith((b"\n", b"\r"))
                except BlockingIOError:
                    self._writable.clear()
                    self._loop.add_writer(self._stdin, self._wake_writer)
                    await self._writable.wait()
                except OSError:
                    self._drop_stdin()

    async def feed(self, data: bytes) -> None:
        """Write all of its input, which it need not read."""
        with contextlib.suppress(BrokenPipeError):
            await self.write(data)
        self.close_stdin()

    def close_stdin(self) -> None:
        if self._tty is not None and self._stdin is not None:
            with contextlib.suppress(OSError):  # within a line, the first only ends the line
                os.write(self._stdin, _END_OF_FILE * (1 + self._mid_line))
        self._drop_stdin()

    def resize(self, rows: int, cols: int) -> None:
        if self._tty is not None:
            termios.tcsetwinsize(self._tty, (rows, cols))

    async def wait(self) -> int:
        """The exit code, which is 128 plus the signal if one ended it."""
        await self._exited.wait()
        assert self.exit_code is not None
        return self.exit_code

    async def finish(self, max_bytes: int) -> CommandResult:
        """Wait for its end, keeping `max_bytes` of each stream, and close it."""
        kept = {"stdout": bytearray(), "stderr": bytearray()}
        truncated = False
        with contextlib.closing(self):
            while chunk := await self.read():
                stream, data = chunk
                room = max_bytes - len(kept[stream])
                kept[stream] += data[:room]
                truncated |= len(data) > room
            exit_code = await self.wait()
        return CommandResult(exit_code, bytes(kept["stdout"]), bytes(kept["stderr"]), truncated)

    def close(self) -> None:
        """End the command and all that it started. `read` and `wait` still tell how it ended."""
        with contextlib.suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)

    async def wait_started(self) -> None:
        """Wait for the keeper's first report. OSError if the command cannot start."""
        await self._started.wait()
        if self.pid <= 0:
            code = -self.pid or errno.ECHILD
            raise OSError(code, os.strerror(code))

    async def follow(self, before_exit: Callable[[bool], Awaitable[None]]) -> None:
        """The launcher's task: take the keeper's reports until the whole tree is gone.

        `before_exit` is told whether it is gone already.
        """
        with contextlib.suppress(ConnectionError):
            while reports := await self._loop.sock_recv(self._line, 64):
                for report in reports.split():
                    number = int(report.rstrip(b"."))
                    if self.pid:
                        is_gone = report.endswith(b".")
                        await before_exit(is_gone)
                        if is_gone:  # the keeper hangs up once the placeholders are gone too
                            await self._loop.sock_recv(self._line, 1)
                        self._exit(number)
                    else:
                        self.pid = number
                        self._started.set()
        if self.pid > 0 and self.exit_code is None:  # somebody killed the keeper
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)

    def release(self) -> None:
        """Free the descriptors, once `follow` has ended."""
        self._exit(128 + signal.SIGKILL)
        self._started.set()
        self._line.close()
        if self._tty is not None:  # held until now, since closing it hangs up on the command
            os.close(self._tty)
            self._tty = None
        while self._outputs:
            descriptor, _ = self._outputs.popitem()
            self._loop.remove_reader(descriptor)
            os.close(descriptor)

    def _exit(self, code: int) -> None:
        if self.exit_code is not None:
            return
        self.exit_code = code
        self._drop_stdin()
        for descriptor, stream in list(self._outputs.items()):
            room = _LARGEST_PIPE_BYTES  # a background job may write on for ever
            while room > 0 and (data := self._take(descriptor)):
                self._last_output.append((stream, data))
                room -= len(data)
        self._discard_later_output()
        self._exited.set()
        self._readable.set()

    def _take(self, descriptor: int) -> bytes:
        try:
            if data := os.read(descriptor, _CHUNK_BYTES):
                return data
        except BlockingIOError:
            return b""
        except OSError:  # a terminal's end of file
            pass
        self._loop.remove_reader(descriptor)
        del self._outputs[descriptor]
        os.close(descriptor)
        return b""

    async def _until_readable(self) -> None:
        self._readable.clear()
        for descriptor in self._outputs:
            self._loop.add_reader(descriptor, self._wake_reader)
        await self._readable.wait()

    def _wake_reader(self) -> None:
        for descriptor in self._outputs:
            self._loop.remove_reader(descriptor)
        self._readable.set()
        if self.exit_code is not None:
            for descriptor in list(self._outputs):
                self._take(descriptor)
            self._loop.call_later(0.01, self._discard_later_output)

    def _discard_later_output(self) -> None:
        """Drain what a background job prints, so that it neither stalls nor keeps the loop busy."""
        for descriptor in self._outputs:
            self._loop.add_reader(descriptor, self._wake_reader)

    def _wake_writer(self) -> None:
        if self._stdin is not None:
            self._loop.remove_writer(self._stdin)
        self._writable.set()

    def _drop_stdin(self) -> None:
        if self._stdin is not None:
            self._wake_writer()
            os.close(self._stdin)
            self._stdin = None
