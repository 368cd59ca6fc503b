"""A client inside the server's own process. It speaks the same frames as any other."""

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any, Self

import msgspec

from turngate.protocol.errors import RpcError
from turngate.protocol.wire import Json
from turngate.rpc.envelope import encode
from turngate.rpc.hub import Hub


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
        self._room += len(frame := self._frames.popleft())
        message: Json = msgspec.json.decode(frame)
        return message

    def put(self, frame: bytes) -> None:
        self._room -= len(frame)
        self._frames.append(frame)
        if self._room < 0:
            self._frames.clear()
        self._news.set()

    def end(self) -> None:
        self._ended = True
        self._news.set()


class Client:
    reconnects = True

    def __init__(self, hub: Hub) -> None:
        self._connection = hub.connect(self)
        self._ids = itertools.count(1)
        self._pending: dict[int, asyncio.Future[Json]] = {}
        self._listeners: set[Events] = set()

    async def call(self, method: str, params: object = None) -> Any:
        """The result as plain JSON values. Raises `RpcError`, or `ConnectionError` once closed."""
        if self._connection.gate.closed:
            raise ConnectionError("the connection is closed")
        request_id = next(self._ids)
        self._pending[request_id] = answered = asyncio.get_running_loop().create_future()
        try:
            self._connection.receive(encode({"id": request_id, "method": method, "params": params}))
            reply = await answered
        finally:
            del self._pending[request_id]
        if error := reply.get("error"):
            raise RpcError(error["message"], code=error["code"], **error["data"])
        return reply["result"]

    def answer(self, request_id: int, result: object) -> None:
        self._connection.receive(encode({"id": request_id, "result": result}))

    @contextlib.contextmanager
    def listen(self) -> Iterator[Events]:
        self._listeners.add(events := Events(self._connection.hub.limits.backlog_bytes))
        try:
            yield events
        finally:
            self._listeners.remove(events)

    def close(self) -> None:
        self._connection.close()
        for answered in self._pending.values():
            if not answered.done():
                answered.set_exception(ConnectionError("the connection is closed"))
        for events in self._listeners:
            events.end()

    def write(self, frames: list[bytes]) -> None:
        for frame in frames:
            head = _decode_head(frame)
            if head.method:
                for events in self._listeners:
                    events.put(frame)
            elif (answered := self._pending.get(head.id or 0)) and not answered.done():
                answered.set_result(msgspec.json.decode(frame))

    def overflowed(self) -> None:
        self.close()


class _Head(msgspec.Struct):
    id: int | None = None
    method: str | None = None


_decode_head = msgspec.json.Decoder(_Head).decode
