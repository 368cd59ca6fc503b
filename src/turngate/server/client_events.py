"""What a client in the server's process hears, kept until its host reads it."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Self

import msgspec

from turngate.protocol.wire import Json

if TYPE_CHECKING:
    from turngate.events import Event


class Events:
    """Notifications and server requests as they are on the wire. It ends with the connection."""

    def __init__(self, limit: int) -> None:
        self._frames: deque[bytes] = deque()
        self._room = limit
        self._news = asyncio.Event()
        self._ended = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Json:
        while not self._frames:
            if self._room < 0:
                raise ConnectionError("the events were not read in time; resume the thread")
            if self._ended:
                raise StopAsyncIteration
            self._news.clear()
            await self._news.wait()
        frame = self._frames.popleft()
        self._room += len(frame)
        message: Json = msgspec.json.decode(frame)
        return message

    async def typed(self) -> "AsyncIterator[Event]":
        """The same events as objects of `turngate.events`."""
        from turngate.events import typed

        async for message in self:
            yield typed(message)

    def put(self, frame: bytes) -> None:
        self._room -= len(frame)
        self._frames.append(frame)
        if self._room < 0:
            self._frames.clear()
        self._news.set()

    def end(self) -> None:
        self._ended = True
        self._news.set()
