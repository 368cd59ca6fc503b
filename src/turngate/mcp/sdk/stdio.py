"""A server on standard input and output. The launcher starts it, so its whole tree ends with it."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage

from turngate.config.settings import ShellEnvironmentPolicy
from turngate.exec.environment import command_environment
from turngate.exec.launcher import Command, Launcher, Process
from turngate.exec.outside.detach import detached_server
from turngate.mcp.definition import McpDefinition
from turngate.mcp.sdk.health import MAX_MESSAGE_BYTES, TOO_LARGE, TransportHealth
from turngate.mcp.sdk.mending import mended_message, parse_message
from turngate.mcp.sdk.screening import screened
from turngate.mcp.secrets import own_variables
from turngate.user_home import expand_home

Incoming = SessionMessage | Exception
Streams = tuple[MemoryObjectReceiveStream[Incoming], MemoryObjectSendStream[SessionMessage]]

_GOODBYE_SECONDS = 0.5
_KEPT_STDERR_CHARS = 16_000  # more than is shown, since half a secret would go unrecognised
_QUEUED_MESSAGES = 64
_NOISE_BYTES_A_SECOND = 4 << 20


def command_of(definition: McpDefinition, environ: Mapping[str, str], home: str) -> Command:
    config = definition.config
    env = command_environment(environ, ShellEnvironmentPolicy(inherit="core"), ())
    env |= own_variables(config, environ)
    cwd = os.path.join(definition.folder, expand_home(config.cwd or "", home))
    command = Command([config.command or "", *config.args], cwd, env, stdin=True)
    if not (config.cwd or definition.from_project):
        return detached_server(command)
    runs_elsewhere = (config.cwd or "").startswith(("/", "~"))
    return replace(command, search="installed") if runs_elsewhere else command


@contextlib.asynccontextmanager
async def stdio_transport(
    launcher: Launcher, command: Command, health: TransportHealth
) -> AsyncIterator[Streams]:
    process = await launcher.start(command)
    received, incoming = anyio.create_memory_object_stream[Incoming]()
    # With room, so that a server that has stopped reading does not hold up a cancellation.
    outgoing, unsent = anyio.create_memory_object_stream[SessionMessage](_QUEUED_MESSAGES)
    try:
        with received, incoming, outgoing, unsent:
            async with anyio.create_task_group() as pumps:
                pumps.start_soon(_read, process, received, health)
                pumps.start_soon(_write, process, unsent)
                yield incoming, outgoing
                pumps.cancel_scope.cancel()
    finally:
        with contextlib.closing(process), contextlib.suppress(TimeoutError):
            process.close_stdin()
            async with asyncio.timeout(_GOODBYE_SECONDS):
                await process.wait()
        await process.wait()


async def _write(process: Process, unsent: MemoryObjectReceiveStream[SessionMessage]) -> None:
    async for each in unsent:
        text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
        try:
            await process.write(f"{text}\n".encode())
        except BrokenPipeError:  # it can never be asked again, and the reader reports its end
            process.close()


async def _read(
    process: Process, received: MemoryObjectSendStream[Incoming], health: TransportHealth
) -> None:
    partial = bytearray()
    with received, contextlib.suppress(anyio.BrokenResourceError):
        while chunk := await process.read():
            stream, data = chunk
            noise = 0
            if stream == "stderr":
                health.note = (health.note + data.decode(errors="replace"))[-_KEPT_STDERR_CHARS:]
                noise = len(data)
            elif len(partial) + len(data.partition(b"\n")[0]) > MAX_MESSAGE_BYTES:
                health.lose(health.failure(TOO_LARGE))
                return
            else:
                partial += data
                *whole, partial = partial.split(b"\n") if b"\n" in data else [partial]
                for text in whole:
                    if message := parse(await screened(bytes(text))):
                        await received.send(message)
                    else:
                        noise += len(text) + 16
            await asyncio.sleep(noise / _NOISE_BYTES_A_SECOND)  # a flood slows only its source
        health.lose(health.failure(f"it exited with status {process.exit_code}"))


def parse(text: bytes) -> SessionMessage | None:
    """A line as a message, or None for junk."""
    if b"jsonrpc" not in text:
        return None
    with contextlib.suppress(ValueError):
        return SessionMessage(parse_message(text))
    with contextlib.suppress(ValueError):
        return SessionMessage(parse_message(mended_message(text)))
    return None
