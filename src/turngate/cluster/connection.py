"""One client's WebSocket to another node, which treats it like any other connection.

So the owner's gate, queues and subscriptions work as usual, and end when the client leaves.
"""

import asyncio
import itertools
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, NamedTuple, Protocol

import aiohttp
import msgspec
from msgspec import Raw

from turngate.protocol.encoding import encode
from turngate.protocol.errors import INTERNAL_ERROR, RpcError
from turngate.protocol.nodes import Detached
from turngate.protocol.wire import Json
from turngate.rpc.envelope import Envelope
from turngate.runtime import Supervisor
from turngate.store.node import Owner
from turngate.transports.tokens import Auth, node_token

IDLE_SECONDS = 60
_GOODBYE = aiohttp.ClientWSTimeout(ws_close=1)
_decode = msgspec.json.Decoder(Envelope).decode


class Dialer:
    """Opens WebSockets to other nodes: directly, with no proxy and no redirect."""

    def __init__(self, lease_seconds: float) -> None:
        self._auth: Auth | None = None
        self.patience = lease_seconds / 2
        connector = aiohttp.TCPConnector(limit=0, use_dns_cache=False)
        self._session = aiohttp.ClientSession(connector=connector, middlewares=[_no_redirect])
        self.close = self._session.close

    def sign_with(self, auth: Auth) -> None:
        """Show other nodes a token that is derived from this credential."""
        self._auth = auth

    async def connect(self, owner: Owner) -> "aiohttp.ClientWebSocketResponse[Any]":
        token = self._auth and node_token(self._auth, owner.salt)
        return await self._session.ws_connect(
            owner.address or "",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=_GOODBYE,
            heartbeat=self.patience,
            max_msg_size=0,
            decode_text=False,
        )


async def _no_redirect(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    if (response := await handler(request)).status // 100 == 3:
        response.close()
        raise aiohttp.ClientConnectionError("it redirects")
    return response


class NodeListener(Protocol):
    """Receives a `NodeConnection`'s events, and decides whether an idle one stays open."""

    async def heard(
        self, node_connection: "NodeConnection", message: Envelope, frame: bytes
    ) -> None: ...

    def is_using(self, node_connection: "NodeConnection") -> bool: ...

    def ended(self, node_connection: "NodeConnection") -> None: ...


class _Pending(NamedTuple):
    """A relayed request that waits for its reply."""

    done: asyncio.Future[RpcError | None]
    on_result: Callable[[Raw], None]
    on_detached: Callable[[], None]


class NodeConnection:
    """Sends one client's requests to the node that owns a thread, and matches up the replies.

    It dials at once, and closes itself after a minute in which nothing has used it.
    """

    def __init__(
        self, owner: Owner, dialer: Dialer, hello: Json, listener: NodeListener, tasks: Supervisor
    ) -> None:
        self.owner = owner
        self._listener = listener
        self._tasks = tasks
        self._outgoing = asyncio.Queue[bytes | None]()
        """Bounded by the client's limits on pending requests and open questions."""
        self._pending: dict[object, _Pending] = {}
        self._ids = itertools.count(1)
        self._dialled = asyncio.Event()
        self._refusal: RpcError | None = None
        self._task = tasks.spawn(f"link to {owner.address}", self._run(dialer, hello))
        self._task.add_done_callback(lambda _: self._end())

    async def request(
        self,
        message: Envelope,
        on_result: Callable[[Raw], None],
        on_detached: Callable[[], None],
    ) -> None:
        """Send a request and wait for its reply. An error in the reply is raised.

        `on_result` is called before the listener hears any event that follows the reply.
        """
        await self._dialled.wait()
        if self._refusal:
            raise self._refusal.with_traceback(None)
        pending = _Pending(asyncio.get_running_loop().create_future(), on_result, on_detached)
        self._pending[request_id := next(self._ids)] = pending
        parts = {"params": message.params, "trace": message.trace}
        given = {name: part for name, part in parts.items() if part}
        self.send({"id": request_id, "method": message.method, **given})
        if error := await pending.done:
            raise error

    def send(self, message: Json) -> None:
        self._outgoing.put_nowait(encode(message))

    def close(self) -> None:
        """Hang up, after writing all that was sent so far."""
        self._outgoing.put_nowait(None)
        self._end()

    async def _run(self, dialer: Dialer, hello: Json) -> None:
        socket = None
        try:
            async with asyncio.timeout(dialer.patience):
                socket = await dialer.connect(self.owner)
                await socket.send_json({"id": 0, "method": "initialize", "params": hello})
                if not _is_welcome(await socket.receive()):
                    raise ConnectionError("another server answers there")
            self._dialled.set()
            await self._converse(socket)
        except (aiohttp.ClientError, OSError) as error:
            self._end(error)
        finally:
            self._end()
            if socket:
                await socket.close()

    async def _converse(self, socket: "aiohttp.ClientWebSocketResponse[Any]") -> None:
        writer = self._tasks.spawn(f"write to {self.owner.address}", self._write(socket))
        try:
            async for frame in socket:
                if frame.type is aiohttp.WSMsgType.TEXT and not self._refusal:
                    await self._receive(_decode(frame.data), frame.data)
        finally:
            writer.cancel()

    async def _write(self, socket: "aiohttp.ClientWebSocketResponse[Any]") -> None:
        while True:
            try:
                async with asyncio.timeout(IDLE_SECONDS):
                    frame = await self._outgoing.get()
                if frame is None:
                    break
                await socket.send_frame(frame, aiohttp.WSMsgType.TEXT)
            except TimeoutError:
                if not (self._pending or self._listener.is_using(self)):
                    self.close()
            except (aiohttp.ClientError, OSError):
                break
        self._task.cancel()

    async def _receive(self, message: Envelope, frame: bytes) -> None:
        if message.method == Detached.method:
            self._pending[msgspec.json.decode(message.params, type=Detached).id].on_detached()
        elif message.method:
            await self._listener.heard(self, message, frame)
        elif (pending := self._pending.pop(message.id, None)) and not pending.done.done():
            if message.result:
                pending.on_result(message.result)
            pending.done.set_result(_error(message.error) if message.error else None)

    def _end(self, cause: Exception | None = None) -> None:
        if self._refusal:
            return
        self._refusal = _refusal(self.owner, cause)
        self._dialled.set()
        problem = (
            f"the thread's node at {self.owner.address} was lost before it answered;"
            " the request may have taken effect, so look before you repeat it"
        )
        for pending in self._pending.values():
            if not pending.done.done():
                pending.done.set_result(RpcError(problem, "ownerLost", INTERNAL_ERROR))
        self._listener.ended(self)


def _is_welcome(frame: Any) -> bool:
    return frame.type is aiohttp.WSMsgType.TEXT and frame.data.startswith(b'{"id":0,"result"')


def _error(raw: Raw) -> RpcError:
    error = msgspec.json.decode(raw)
    passed_on = RpcError(error["message"], error["data"]["reason"], error["code"])
    passed_on.data = error["data"]
    return passed_on


def _refusal(owner: Owner, cause: Exception | None) -> RpcError:
    """The error for requests to a node that cannot be reached.

    Even after a 401 they are tried again, since the node may have been restarted at its address.
    """
    status = cause.status if isinstance(cause, aiohttp.ClientResponseError) else None
    why = f"HTTP {status}" if status else str(cause or "") or "no answer"
    advice = "check its --advertise address, and that all nodes have the same --ws-auth flags"
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        advice = "it is stopping or at its connection limit, so try again later"
    problem = f"the thread's node at {owner.address} cannot be reached ({why}): {advice}"
    return RpcError(problem, "ownerUnreachable", INTERNAL_ERROR)
