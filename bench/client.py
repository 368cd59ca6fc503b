"""A minimal JSON-RPC client for the stdio and WebSocket transports."""

import asyncio
import contextlib
import itertools
import json
import socket
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from typing import IO, Any

import aiohttp

Json = dict[str, Any]
CHEAP = "thread/loaded/list"
OVERLOADED = "-32001"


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
        if b'"item/agentMessage/delta"' in frame:
            self.raw_deltas.append((now, frame))
            return
        message = json.loads(frame)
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
            frames.append(
                json.dumps({"id": request_id, "method": method, "params": params}).encode()
            )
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


class WsClient(Client):
    def __init__(self, session: aiohttp.ClientSession, ws: aiohttp.ClientWebSocketResponse) -> None:
        super().__init__()
        self._session, self._ws = session, ws
        self._task = asyncio.create_task(self._read())

    @classmethod
    async def connect(cls, url: str, token: str | None = None) -> "WsClient":
        headers = {"Authorization": f"Bearer {token}"} if token else None
        session = aiohttp.ClientSession(headers=headers)
        try:
            return cls(session, await session.ws_connect(url, max_msg_size=0))
        except BaseException:
            await session.close()
            raise

    async def _read(self) -> None:
        try:
            async for message in self._ws:
                if message.type is aiohttp.WSMsgType.TEXT:
                    self._receive(message.data.encode(), time.monotonic())
        finally:
            self._disconnected()

    async def send(self, *frames: bytes) -> None:
        for frame in frames:
            await self._ws.send_frame(frame, aiohttp.WSMsgType.TEXT)

    async def close(self) -> None:
        """Drop the connection without a closing handshake."""
        self._task.cancel()
        if sock := self._ws.get_extra_info("socket"):
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._ws.close(), 0.2)
        await self._session.close()
