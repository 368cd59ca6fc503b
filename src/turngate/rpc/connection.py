"""One client. Requests are queued straight from the read loop: arrival order is queue order."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import msgspec

from turngate.protocol.encoding import notification_frame
from turngate.protocol.errors import (
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    RpcError,
    invalid_params,
    overloaded,
)
from turngate.protocol.handshake import Capabilities, ClientInfo, InitializeParams
from turngate.protocol.open_request import OpenRequest
from turngate.protocol.wire import Notification
from turngate.rpc import envelope
from turngate.rpc.call import STATUS, Call, as_rpc_error, node_is_stopping
from turngate.rpc.envelope import Envelope, RequestId
from turngate.rpc.outbox import Outbox, Sink
from turngate.rpc.resources import Resources
from turngate.rpc.timing import TRACE_BYTES, Timing
from turngate.runtime import Gate
from turngate.runtime.journal import NAME_CHARACTERS, Outcome

if TYPE_CHECKING:
    from turngate.rpc.hub import Hub

log = logging.getLogger(__name__)
STATUS_REQUESTS = 4


class Connection:
    def __init__(self, hub: "Hub", connection_id: int, sink: Sink) -> None:
        self.hub, self.id = hub, connection_id
        self.label = f"#{connection_id}"
        """With the client's name, once that is known."""
        self.closed = False
        self.gate = Gate()
        self.outbox = Outbox(sink, hub.limits.backlog_bytes)
        self.tasks = hub.tasks.child(str(connection_id))
        self.resources = Resources()
        self.client: ClientInfo | None = None
        self.experimental_api = self.is_relay = False
        self.muted: frozenset[str] = frozenset()
        """Notification methods that the client opted out of."""
        self.pending_requests = self.pending_bytes = self.status_requests = 0
        self._bulk = asyncio.Lock()
        self._open_requests: dict[RequestId, OpenRequest] = {}

    def receive(self, frame: bytes) -> None:
        """Take one frame from the transport. Whatever it holds, this neither raises nor waits."""
        try:
            message = envelope.decode(frame, self.hub.limits)
        except RpcError as error:
            self.refuse(frame, error)
            return
        request_id = message.id
        if message.method is None and (message.result or message.error):
            # Answers bypass the queues, and the gate: a turn in its grace period may need one.
            if isinstance(request_id, int) and (
                open_request := self._open_requests.get(request_id)
            ):
                open_request.settle(bytes(message.result))
        elif message.method is None or request_id is None:
            problem = "Invalid request: it needs a method, and an integer or a string as its id"
            self.refuse(frame, RpcError(problem, "invalidRequest"))
        elif request_id is not msgspec.UNSET:
            try:
                self._dispatch(request_id, message.method, message, len(frame))
            except Exception as error:
                failure = as_rpc_error(error, message.method)
                self._note(message.method, "refused", failure.reason)
                self.outbox.send(envelope.error_frame(request_id, failure))

    def refuse(self, frame: bytes, error: RpcError) -> None:
        """Answer a frame that cannot be taken. Its two ends are enough to give here."""
        request_id = None if error.code == PARSE_ERROR else envelope.salvage_id(frame)
        if request_id is not None and (open_request := self._open_requests.get(request_id)):
            open_request.settle(b"")  # it was an answer, and its asker must not wait on
            request_id = None
        self._note("(unreadable)", "refused", error.reason)
        self.outbox.send(envelope.error_frame(request_id, error))

    def notify(self, notification: Notification) -> None:
        if notification.method not in self.muted:
            self.outbox.send(notification_frame(notification))

    def ask(self, open_request: OpenRequest) -> None:
        self._open_requests[open_request.id] = open_request
        open_request.answer.add_done_callback(
            lambda _: self._open_requests.pop(open_request.id, None)
        )
        self.outbox.send(open_request.frame)

    @contextlib.asynccontextmanager
    async def room_for_bulk(self) -> AsyncIterator[None]:
        """Make a reply that may be large: one at a time, and once the client has read the last."""
        async with self._bulk:
            await self.outbox.writable()
            yield

    def own(self, task: asyncio.Task[Any]) -> None:
        """Cancel this task when the connection's holdings are released."""
        name = str(id(task))
        self.resources.add(name, _OwnedTask(task))
        task.add_done_callback(lambda _: self.resources.release(_OwnedTask, name))

    def close(self) -> None:
        """The transport has lost the client. Returns at once; the hub owns the clean-up."""
        self.closed = True
        self.outbox.close()
        self.hub.disconnected(self)

    async def drain(self, timeout: float) -> None:
        """Close the gate, wait for running handlers without cancelling them, release the rest."""
        try:
            await self.gate.drain(timeout)
        finally:
            if self.gate.running:
                log.warning("handlers outlast their connection: %s", ", ".join(self.tasks.names()))
            self.resources.release_all()

    def _dispatch(self, request_id: RequestId, name: str, message: Envelope, size: int) -> None:
        if self.gate.closed and (self.closed or name not in ("initialize", STATUS)):
            if self in self.hub.status_connections:
                raise RpcError(f"this connection serves only {STATUS}", "statusOnly")
            if self.is_relay:
                raise node_is_stopping()
            self._note(name, "dropped")
            return
        if name == "initialize":
            self._initialize(request_id, message.params)
            return
        if self.client is None:
            raise RpcError("Not initialized", "notInitialized")
        if (method := self.hub.registry.find(name)) is None:
            raise RpcError(f"Method not found: {name}", "methodNotFound", METHOD_NOT_FOUND)
        if name == STATUS:
            if self.status_requests >= STATUS_REQUESTS:
                raise overloaded("statusRequests")
        elif self.pending_requests >= self.hub.limits.pending_requests:
            raise overloaded("pendingRequests")
        elif self.pending_bytes + size > self.hub.limits.pending_bytes:
            raise overloaded("pendingBytes")
        params = method.parse(message.params, self.experimental_api)
        call: Call[Any] = Call(self, request_id, method, params, size)
        if self.hub.route:
            call.message = message
        if self.hub.on_timed:
            trace = bytes(message.trace) if len(message.trace) <= TRACE_BYTES else b""
            call.timing = Timing(name, str(request_id)[:128], self, trace)
        call.submit()

    def _note(self, method: str, outcome: Outcome, reason: str | None = None) -> None:
        self.hub.scheduler.journal.never_queued(method, self.label, outcome, reason)

    def _initialize(self, request_id: RequestId, raw: msgspec.Raw) -> None:
        if self.client:
            raise RpcError("Already initialized", "alreadyInitialized")
        try:
            params = msgspec.json.decode(raw or b"{}", type=InitializeParams)
        except msgspec.DecodeError as error:
            raise invalid_params(error) from None
        capabilities = params.capabilities or Capabilities()
        if capabilities.turngate_relay_to not in (None, self.hub.node_id):
            raise RpcError("this is another node", "notOwner")
        self.client, self.is_relay = params.client_info, bool(capabilities.turngate_relay_to)
        self.label = f"{self.client.name[:NAME_CHARACTERS]} #{self.id}"
        self.experimental_api = bool(capabilities.experimental_api)
        self.muted = capabilities.opt_out_notification_methods or frozenset()
        self.outbox.send(envelope.result_frame(request_id, self.hub.greet(self, self.client)))


class _OwnedTask:
    def __init__(self, task: asyncio.Task[Any]) -> None:
        self._task = task

    def close(self) -> None:
        self._task.cancel()
