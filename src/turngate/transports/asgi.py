"""The WebSocket endpoint as an ASGI application, for a host that has a web server of its own."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Collection, MutableMapping
from functools import partial
from typing import Any
from urllib.parse import parse_qs

from turngate.principal import Principal
from turngate.protocol.errors import RpcError
from turngate.rpc.hub import Hub
from turngate.runtime import Supervisor
from turngate.transports.frames import ACCESS_ENDED, SHUTTING_DOWN, TOO_FAR_BEHIND, TRY_AGAIN_LATER
from turngate.transports.listener import connect

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Authenticate = Callable[[Message], Awaitable[Principal | bool | None]]
"""Says from the ASGI scope which user connects. True lets a client act as this process's user."""

_HELD_BYTES = 1 << 20


class AsgiEndpoint:
    """An ASGI application that turns each WebSocket which the host lets in into a connection."""

    url = "asgi"
    reconnects = True

    def __init__(
        self,
        hub: Hub,
        tasks: Supervisor,
        authenticate: Authenticate,
        origins: Collection[str],
        admit: Callable[[Principal], Awaitable[Principal]],
    ) -> None:
        if not callable(authenticate) or isinstance(origins, str):
            raise TypeError("pass `async def authenticate(scope) -> bool`, and origins as a list")
        self.finished = asyncio.Event()
        self._hub = hub
        self._authenticate = authenticate
        self._admit_user = admit
        self._origins = {origin.encode() for origin in origins}
        self._tasks = tasks
        self._sessions: set[_Session] = set()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            status, text = await self._plain_reply(scope["path"].rpartition("/")[2])
            headers = [(b"content-type", b"text/plain")]
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": f"{text}\n".encode()})
        if scope["type"] != "websocket":
            return
        await receive()
        # A browser sends its cookies along from any page, so the host's check alone is not enough.
        origins = {value for name, value in scope["headers"] if name == b"origin"}
        if origins <= self._origins and (who := await self._identify(scope)):
            await self._admit(scope, receive, send, who if isinstance(who, Principal) else None)
        else:
            await send({"type": "websocket.close"})  # before an accept, the client sees 403

    async def close(self, timeout: float) -> None:
        for session in self._sessions:
            self._tasks.spawn("goodbye", session.see_off())
        await self._tasks.join(timeout)
        await self._tasks.stop()
        self.finished.set()

    async def _plain_reply(self, name: str) -> tuple[int, str]:
        if name == "readyz" and (problem := await self._hub.why_not_ready()):
            return 503, problem
        if name in ("readyz", "healthz"):
            return 200, "ok"
        return 426, "connect with a WebSocket client"

    async def _identify(self, scope: Message) -> Principal | bool:
        who = await self._authenticate(scope)
        if not isinstance(who, Principal):
            return who is True
        try:
            return await self._admit_user(who)
        except RpcError as error:
            if error.reason == "userRemoved":
                return False
            raise

    async def _admit(
        self, scope: Message, receive: Receive, send: Send, user: Principal | None
    ) -> None:
        query = parse_qs(scope.get("query_string", b"").decode("latin-1"), keep_blank_values=True)
        try:
            session = _Session(self._hub, for_status="status" in query, user=user)
        except RpcError as error:  # full or shutting down: a 403 would blame the client's token
            await send({"type": "websocket.accept"})
            await send(_closing(TRY_AGAIN_LATER, error.message))
        else:
            await self._serve(session, receive, send)

    async def _serve(self, session: "_Session", receive: Receive, send: Send) -> None:
        self._sessions.add(session)
        tasks = self._tasks.child(str(session.connection.id))
        try:
            await send({"type": "websocket.accept"})
            both = (
                tasks.spawn("read", session.read(receive)),
                tasks.spawn("write", session.pump(send)),
            )
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._sessions.remove(session)
            session.connection.close()
            await tasks.stop()


class _Session:
    """One accepted WebSocket. It holds frames until the host's server has taken them."""

    reconnects = True

    def __init__(self, hub: Hub, for_status: bool, user: Principal | None) -> None:
        self.connection = connect(hub, self, "in-process", for_status=for_status, user=user)
        self.connection.expel = partial(self._end, *ACCESS_ENDED)
        self._frames: deque[bytes] = deque()
        self._held = 0
        self._news = asyncio.Event()
        self._goodbye: Message | None = None

    def write(self, frames: list[bytes]) -> None:
        self._frames += frames
        self._held += sum(map(len, frames))
        self._news.set()
        if self._held > _HELD_BYTES:
            self.connection.outbox.pause()

    def overflowed(self) -> None:
        self._frames.clear()
        self._end(*TOO_FAR_BEHIND)

    async def see_off(self) -> None:
        await self.connection.outbox.flushed()
        self._end(*SHUTTING_DOWN)

    async def read(self, receive: Receive) -> None:
        while (message := await receive())["type"] == "websocket.receive":
            frame = message.get("bytes") or (message.get("text") or "").encode()
            await self.connection.receive_whole(frame)
            if share := self.connection.share:
                share.count_message()
                if seconds := share.pause_seconds():
                    await asyncio.sleep(seconds)

    async def pump(self, send: Send) -> None:
        with contextlib.suppress(OSError):  # how ASGI says that the client has gone
            while self._frames or not self._goodbye:
                await self._news.wait()
                self._news.clear()
                while self._frames:
                    frame = self._frames.popleft()
                    self._held -= len(frame)
                    await send({"type": "websocket.send", "text": frame.decode()})
                self.connection.outbox.resume()
            await send(self._goodbye)

    def _end(self, code: int, reason: str) -> None:
        self.connection.close()
        self._goodbye = _closing(code, reason)
        self._news.set()


def _closing(code: int, reason: str) -> Message:
    return {"type": "websocket.close", "code": code, "reason": reason}
