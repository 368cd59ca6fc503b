"""Keeps messages of too many values from the SDK, which would parse them on the event loop.

Such a reply is replaced by an error, so its call fails with the cause and the server stays on.
"""

import asyncio
import re
from collections.abc import AsyncIterable, AsyncIterator

import msgspec
from msgspec import Raw

from turngate.json_shape import JsonShape
from turngate.mcp.sdk.health import MAX_MESSAGE_BYTES
from turngate.mcp.sdk.mending import mended_message
from turngate.protocol.errors import INTERNAL_ERROR
from turngate.runtime.fairness import let_others_reply

MAX_VALUES = 100_000
MAX_PARTS = 2000
_SLICE_BYTES = 256 << 10
_EVENT_END = re.compile(rb"\n\n|\r\r|\n\r\n")


class _Result(msgspec.Struct):
    """The members of a result that list its parts."""

    content: list[Raw] = []
    contents: list[Raw] = []


class _Reply(msgspec.Struct):
    """A message with its result still unparsed."""

    id: int | str | None = None
    method: str | None = None
    result: Raw = Raw(b"{}")


async def screened(message: bytes) -> bytes:
    """The message, or if it holds too much, an error reply in its place or nothing at all."""
    if len(message) <= 2 * MAX_PARTS:
        return message
    if len(message) <= _SLICE_BYTES:
        return _screened(message)
    return await asyncio.to_thread(_screened, message)


async def screened_and_mended(message: bytes) -> bytes:
    """The message as the SDK's own HTTP transport is to parse it."""
    mended = mended_message(await screened(message))
    if len(mended) > _SLICE_BYTES:
        await let_others_reply()
    return mended


async def screened_events(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """A stream of server-sent events, with the message in each one screened and mended."""
    held = bytearray()
    async for chunk in chunks:
        searched = max(0, len(held) - 2)
        held += chunk
        while end := _EVENT_END.search(held, searched):
            event = bytes(held[: end.end()])
            del held[: end.end()]
            searched = 0
            yield await _screened_event(event)
        if len(held) > MAX_MESSAGE_BYTES + _SLICE_BYTES:  # the SDK refuses it unparsed
            break
    yield bytes(held)


async def _screened_event(event: bytes) -> bytes:
    lines = event.splitlines()
    message = b"\n".join(line[5:] for line in lines if line.startswith(b"data:"))
    passed = await screened_and_mended(message)
    if passed is message:
        return event
    others = [line for line in lines if line and not line.startswith(b"data:")]
    return b"\n".join([*others, b"data:" + passed, b"\n"])


def _screened(message: bytes) -> bytes:
    values = JsonShape(message).values
    if values <= MAX_PARTS:
        return message
    try:
        reply = msgspec.json.decode(message, type=_Reply)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return message if values <= MAX_VALUES else b""  # its Unicode may yet be mended
    if values > MAX_VALUES:
        excess = f"{MAX_VALUES} values"
    elif _count_parts(reply.result) > MAX_PARTS:
        excess = f"{MAX_PARTS} parts"
    else:
        return message
    if reply.method or reply.id is None:
        return b""
    problem = f"its reply has more than {excess}, so it was not read; ask for less at a time"
    error = {"code": INTERNAL_ERROR, "message": problem}
    return msgspec.json.encode({"jsonrpc": "2.0", "id": reply.id, "error": error})


def _count_parts(result: Raw) -> int:
    try:
        lists = msgspec.json.decode(result, type=_Result)
    except (msgspec.DecodeError, UnicodeError):
        return 0
    return len(lists.content) + len(lists.contents)
