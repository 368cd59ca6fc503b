"""A minimal JSON-RPC client for the stdio and WebSocket transports."""

import asyncio
import itertools
import json
import struct
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from typing import IO, Any
from urllib.parse import urlsplit

import msgspec

Json = dict[str, Any]
CHEAP = "thread/loaded/list"
OVERLOADED = "-32001"
_DELTA = b'"item/agentMessage/delta"'
_UPGRADE = (
    "GET / HTTP/1.1\r\nHost: {}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n{}\r\n"
)
_MASKED = 0x80
# Not 0, which turngate would remove more quickly than a real client's mask.
_MASK = b"\xa5" * 4
_MASKED_BYTES = bytes(byte ^ _MASK[0] for byte in range(256))
# The first byte of a WebSocket frame.
_LAST_FRAGMENT = 0x80
_WHOLE_TEXT = 0x81
_CLOSE = 0x88
_PING = 0x89
_PONG = 0x8A


class RpcError(Exception):
    """The server answered with an error, or a turn did not complete."""


def outcome(response: Json) -> str:
    return "ok" if "result" in response else str(response["error"]["code"])


class Client(ABC):
    def __init__(self) -> None:
        self.notifications: list[Json] = []
        self.raw_deltas: list[tuple[float, bytes]] = []
        """Arrival time and bytes; parsed later, so the client stays out of the timings."""
        self.closed = False
        self._answered = 0.0
        self._ids = itertools.count(1)
        self._pending: dict[int, asyncio.Future[Json]] = {}
        self._watchers: dict[asyncio.Future[Json], Callable[[Json], bool]] = {}

    @abstractmethod
    async def send(self, *frames: bytes) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    def _receive(self, frame: bytes, now: float) -> None:
        if frame.find(_DELTA) >= 0:
            self.raw_deltas.append((now, frame))
            return
        message = msgspec.json.decode(frame)
        if "method" in message:
            self.notifications.append(message)
            for watcher, matches in self._watchers.items():
                if not watcher.done() and matches(message):
                    watcher.set_result(message["params"])
        elif not (future := self._pending.pop(message["id"])).done():
            self._answered = now
            future.set_result(message)

    def _disconnected(self) -> None:
        self.closed = True
        for future in (*self._pending.values(), *self._watchers):
            if not future.done():
                future.set_exception(ConnectionError("connection closed"))
                future.exception()  # Nobody is obliged to await it.

    async def pipeline(self, requests: Iterable[tuple[str, Json]]) -> list[asyncio.Future[Json]]:
        """Send requests back to back. Each future yields the whole response envelope."""
        if self.closed:
            raise ConnectionError("connection closed")
        loop = asyncio.get_running_loop()
        frames, futures = [], []
        for method, params in requests:
            request_id = next(self._ids)
            self._pending[request_id] = future = loop.create_future()
            futures.append(future)
            text = json.dumps(params) if params else "{}"
            frames.append(f'{{"id":{request_id},"method":"{method}","params":{text}}}'.encode())
        await self.send(*frames)
        return futures

    async def flood(self, method: str, count: int, quiet: float = 2) -> tuple[Counter[str], float]:
        """Pipeline `count` requests: their outcomes, and the seconds until the last response.

        Requests still open after `quiet` seconds without any response are "unanswered".
        """
        start = time.monotonic()
        futures = await self.pipeline([(method, {})] * count)
        for future in futures:
            while not future.done() and time.monotonic() < max(start, self._answered) + quiet:
                await asyncio.wait([future], timeout=0.2)
        outcomes = Counter(
            outcome(f.result()) if f.done() and not f.exception() else "unanswered" for f in futures
        )
        return outcomes, self._answered - start

    async def call(self, method: str, **params: Any) -> Json:
        (future,) = await self.pipeline([(method, params)])
        response = await future
        if "error" in response:
            raise RpcError(f"{method}: {response['error']}")
        result: Json = response["result"]
        return result

    async def notified(self, method: str, since: int = 0, **expected: Any) -> Json:
        """Params of the first matching notification at index `since` or later."""

        def matches(message: Json) -> bool:
            return message["method"] == method and all(
                message["params"].get(key) == value for key, value in expected.items()
            )

        for message in filter(matches, self.notifications[since:]):
            return dict(message["params"])
        if self.closed:
            raise ConnectionError("connection closed")
        watcher: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._watchers[watcher] = matches
        try:
            return await watcher
        finally:
            del self._watchers[watcher]

    async def initialize(self, **capabilities: bool) -> None:
        info = {"name": "probe", "version": "0"}
        await self.call("initialize", clientInfo=info, capabilities=capabilities or None)
        await self.send(b'{"method":"initialized"}')

    async def start_thread(self) -> str:
        return str((await self.call("thread/start"))["thread"]["id"])

    async def start_turn(self, thread: str, text: str, **params: object) -> None:
        said = [{"type": "text", "text": text}]
        await self.call("turn/start", threadId=thread, input=said, **params)

    async def turn(self, thread: str, text: str, **params: object) -> str:
        """Run one turn to completion and return the final answer."""
        since = len(self.notifications)
        await self.start_turn(thread, text, **params)
        turn = (await self.notified("turn/completed", since, threadId=thread))["turn"]
        if turn["status"] != "completed":
            raise RpcError(f"turn {turn['status']}: {turn.get('error')}")
        for message in reversed(self.notifications[since:]):
            if message["method"] != "item/completed" or message["params"]["threadId"] != thread:
                continue
            if (item := message["params"]["item"])["type"] == "agentMessage":
                return str(item["text"])
        raise RpcError("turn completed without an answer")

    def take_deltas(self) -> list[tuple[float, Json]]:
        raw, self.raw_deltas = self.raw_deltas, []
        return [(arrived, json.loads(frame)["params"]) for arrived, frame in raw]

    def take_text(self) -> str:
        return "".join(params["delta"] for _, params in self.take_deltas())


class StdioClient(Client, asyncio.Protocol):
    _reader: asyncio.ReadTransport
    _writer: asyncio.WriteTransport

    def __init__(self) -> None:
        super().__init__()
        self._partial: list[bytes] = []

    @classmethod
    async def attach(cls, stdin: IO[bytes], stdout: IO[bytes]) -> "StdioClient":
        self, loop = cls(), asyncio.get_running_loop()
        self._reader, _ = await loop.connect_read_pipe(lambda: self, stdout)
        self._writer, _ = await loop.connect_write_pipe(asyncio.Protocol, stdin)
        return self

    def data_received(self, data: bytes) -> None:
        self._partial.append(data)
        if b"\n" in data:
            now = time.monotonic()
            *lines, rest = b"".join(self._partial).split(b"\n")
            self._partial = [rest]
            for line in lines:
                self._receive(line, now)

    def connection_lost(self, exc: Exception | None) -> None:
        self._disconnected()

    async def send(self, *frames: bytes) -> None:
        self._writer.write(b"\n".join(frames) + b"\n")

    def send_eof(self) -> None:
        self._writer.close()

    async def close(self) -> None:
        if not self._writer.is_closing():
            self._writer.abort()
        self._reader.close()


class WsClient(Client, asyncio.Protocol):
    """Reads frames itself: a library's client takes longer for a delta than a server does."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        super().__init__()
        self._opened = asyncio.Event()
        self._head = b""
        self._unread = bytearray()
        self._fragments: list[bytes] = []

    @classmethod
    async def connect(cls, url: str, token: str | None = None) -> "WsClient":
        parts = urlsplit(url)
        loop = asyncio.get_running_loop()
        transport, self = await loop.create_connection(cls, parts.hostname or "", parts.port or 80)
        self._transport = transport
        authorization = f"Authorization: Bearer {token}\r\n" if token else ""
        transport.write(_UPGRADE.format(parts.netloc, authorization).encode())
        await self._opened.wait()
        if not self._head.startswith(b"HTTP/1.1 101"):
            transport.abort()
            raise ConnectionError(f"the handshake was refused: {self._head!r}")
        return self

    def data_received(self, data: bytes) -> None:
        self._unread += data
        if not self._opened.is_set():
            head, complete, rest = self._unread.partition(b"\r\n\r\n")
            if not complete:
                return
            self._head = bytes(head)
            self._unread = rest
            self._opened.set()
        del self._unread[: self._read_frames(self._unread, time.monotonic())]

    def connection_lost(self, exc: Exception | None) -> None:
        self._opened.set()
        self._disconnected()

    async def send(self, *frames: bytes) -> None:
        self._transport.write(b"".join([_framed(_WHOLE_TEXT, each) for each in frames]))

    async def close(self) -> None:
        """Drop the connection without a closing handshake."""
        self._transport.abort()

    def _read_frames(self, data: bytearray, now: float) -> int:
        """Take the whole frames, and say how many bytes they were."""
        at = 0
        length = len(data)
        while at + 2 <= length:
            start = at + 2
            size = data[at + 1]
            if size > 125:
                start += 2 if size == 126 else 8
                size = int.from_bytes(data[at + 2 : start])
            if start + size > length:
                break
            kind = data[at]
            at = start + size
            if kind == _WHOLE_TEXT:
                self._receive(bytes(data[start:at]), now)
            else:
                self._other_frame(kind, bytes(data[start:at]), now)
        return at

    def _other_frame(self, kind: int, payload: bytes, now: float) -> None:
        if kind == _PING:
            self._transport.write(_framed(_PONG, payload))
        elif kind == _CLOSE:
            self._transport.close()
        else:
            self._fragments.append(payload)
            if kind == _LAST_FRAGMENT:
                self._receive(b"".join(self._fragments), now)
                self._fragments.clear()


def _framed(kind: int, payload: bytes) -> bytes:
    """A client's frame."""
    size = len(payload)
    if size < 126:
        header = struct.pack("!BB", kind, _MASKED | size)
    elif size < 1 << 16:
        header = struct.pack("!BBH", kind, _MASKED | 126, size)
    else:
        header = struct.pack("!BBQ", kind, _MASKED | 127, size)
    return header + _MASK + payload.translate(_MASKED_BYTES)
