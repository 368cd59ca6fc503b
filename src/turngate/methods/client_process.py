"""A process that a connection holds, with its limits on time and output."""

import asyncio
import codecs
import json
from collections.abc import Callable, Mapping
from typing import ClassVar, Self, cast

import msgspec

from turngate.exec.launcher import Command, Launcher, Process, SandboxUnavailableError
from turngate.exec.sandbox.policy import Sandbox
from turngate.protocol.encoding import encode
from turngate.protocol.errors import INTERNAL_ERROR, RpcError, invalid_params, overloaded
from turngate.protocol.processes import OutputStream, StartParams, StdinParams, TerminalSize
from turngate.protocol.wire import Notification
from turngate.rpc.connection import Connection

PROCESSES_PER_CONNECTION = 256
TIMED_OUT = 124
_LONGEST_TIMEOUT_MS = 10**12  # what an event loop's timers can hold
_SLICE_BYTES = 256 << 10

MakeDelta = Callable[[str, OutputStream, bytes, bool], Notification]


class Capture:
    """One output stream. What comes past the cap is read and dropped."""

    def __init__(self, cap: int | None) -> None:
        self.kept = bytearray()
        self.text = ""
        """For a string field of a message. After `finish` it is JSON already, and no real `str`."""
        self.cap_reached = False
        self._room = cap

    def admit(self, data: bytes) -> bytes:
        """The part of the data that is within the cap."""
        if self._room is not None:
            self.cap_reached = len(data) > self._room
            data = data[: self._room]
            self._room -= len(data)
        return data

    async def finish(self) -> None:
        """Make `text` of what was kept, in slices, so that the event loop goes on meanwhile.

        Not as it comes: as JSON it can be six times as large, and a process may run for long.
        """
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        pieces = []
        while self.kept:
            piece = self.kept[:_SLICE_BYTES]
            del self.kept[:_SLICE_BYTES]
            pieces.append(encode(decoder.decode(piece, final=not self.kept))[1:-1])
            if self.kept:
                await asyncio.sleep(0)
        self.text = cast(str, msgspec.Raw(b"".join([b'"', *pieces, b'"'])))


class ClientProcess:
    """A process that a client started and controls by name. Each subclass has its own names."""

    duplicate: ClassVar[str]
    missing: ClassVar[str]
    _process: Process

    def __init__(self, connection: Connection, name: str, params: StartParams) -> None:
        """Take the name and a place under the limit at once, before anything is awaited."""
        if not params.command:
            raise RpcError("command must not be empty", "emptyCommand")
        if params.size and not params.tty:
            raise invalid_params("size requires tty: true")
        if connection.resources.get(type(self), name):
            raise RpcError(f"{self.duplicate} {json.dumps(name)}", "duplicateProcess")
        if connection.resources.count(type(self)) >= PROCESSES_PER_CONNECTION:
            raise overloaded("processes")
        self._connection = connection
        self._name = name
        self._params = params
        self._writing = asyncio.Lock()
        self._started = False
        self._closed = False
        self._timed_out = False
        self.streams = params.tty or params.stream_stdout_stderr
        connection.resources.add(name, self)

    @classmethod
    def find(cls, connection: Connection, name: str) -> Self:
        if (found := connection.resources.get(cls, name)) is None:
            raise RpcError(f"{cls.missing} {json.dumps(name)}", "processNotFound")
        return found

    async def start(
        self, launcher: Launcher, cwd: str, environ: Mapping[str, str], sandbox: Sandbox | None
    ) -> None:
        params = self._params
        merged = {**environ, **(params.env or {})}
        env = {name: value for name, value in merged.items() if value is not None}
        size = params.size or TerminalSize(24, 80)
        tty = (size.rows, size.cols) if params.tty else None
        command = Command(
            params.command,
            cwd,
            env,
            sandbox=sandbox,
            tty=tty,
            stdin=params.stream_stdin,
            search="as given",
        )
        try:
            self._process = await launcher.start(command)
        except SandboxUnavailableError as error:
            raise RpcError(str(error), "sandboxUnavailable", INTERNAL_ERROR) from None
        except OSError as error:
            problem = f"failed to spawn command: {error}"
            raise RpcError(problem, "spawnFailed", INTERNAL_ERROR) from None
        self._started = True
        if self._closed:
            self.close()

    async def finish(
        self, timeout_ms: int | None, cap: int | None, delta: MakeDelta, stop_at_cap: bool = False
    ) -> tuple[int, Capture, Capture]:
        """Stream or keep the output until the exit. Returns the exit code, stdout and stderr."""
        captures = {"stdout": Capture(cap), "stderr": Capture(cap)}
        delay = _LONGEST_TIMEOUT_MS if timeout_ms is None else min(timeout_ms, _LONGEST_TIMEOUT_MS)
        timer = asyncio.get_running_loop().call_later(delay / 1000, self._time_out)
        try:
            while chunk := await self._process.read():
                stream, data = chunk
                if (capture := captures[stream]).cap_reached:
                    continue
                data = capture.admit(data)
                if self.streams:
                    self._connection.notify(delta(self._name, stream, data, capture.cap_reached))
                    await self._connection.outbox.writable()
                else:
                    capture.kept += data
                if capture.cap_reached and stop_at_cap:
                    self.close()
        finally:
            timer.cancel()
        exit_code = TIMED_OUT if self._timed_out else await self._process.wait()
        for capture in captures.values():
            await capture.finish()
        return exit_code, captures["stdout"], captures["stderr"]

    async def write(self, params: StdinParams) -> None:
        if params.delta_base64 is None and not params.close_stdin:
            raise invalid_params("a write requires deltaBase64 or closeStdin")
        if not (self._params.tty or self._params.stream_stdin):
            raise RpcError("stdin streaming is not enabled for this process", "stdinNotStreamed")
        async with self._writing:  # a close must not overtake the writes before it
            try:
                await self._process.write(params.delta_base64 or b"")
            except BrokenPipeError:
                raise RpcError("stdin is already closed", "stdinClosed") from None
            if params.close_stdin:
                self._process.close_stdin()

    def resize(self, size: TerminalSize) -> None:
        if not self._params.tty:
            raise RpcError("failed to resize PTY: the process has none; start it with tty", "noTty")
        self._process.resize(size.rows, size.cols)

    def close(self) -> None:
        self._closed = True
        if self._started:
            self._process.close()

    def release(self) -> None:
        """End what is left of it and free its name."""
        self._connection.resources.release(type(self), self._name)

    def _time_out(self) -> None:
        self._timed_out = self._process.exit_code is None and not self._closed
        self.close()
