"""One client: its gate, its outbox, and all that is released when it leaves."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from turngate.limits import Limits
from turngate.principal import Principal
from turngate.protocol.deltas import Deltas
from turngate.protocol.encoding import notification_frame
from turngate.protocol.errors import PARSE_ERROR, RpcError
from turngate.protocol.handshake import TERMINAL_UI, Capabilities, ClientInfo, InitializeParams
from turngate.protocol.open_request import OpenRequest
from turngate.protocol.wire import Notification
from turngate.rpc import envelope
from turngate.rpc.backlogs import Backlogs
from turngate.rpc.envelope import Envelope, RequestId
from turngate.rpc.outbox import Outbox, Sink
from turngate.rpc.repeats import Repeats
from turngate.rpc.resources import Resources
from turngate.runtime import Gate, Supervisor
from turngate.runtime.journal import NAME_CHARACTERS, Journal

if TYPE_CHECKING:
    from turngate.protocol.config import ConfigWarning
    from turngate.rpc.share import Share

_REMEMBERED_WARNINGS = 100
log = logging.getLogger(__name__)
_LONG_FRAME_BYTES = 256 << 10


class Role(NamedTuple):
    """How a kind of connection differs from that of an ordinary client."""

    refusal: Callable[[], RpcError] | None = None
    """The answer to a request that a closed gate keeps from starting. Usually there is none."""
    detached: Callable[[RequestId], Notification] | None = None
    """Tells the other end that a request has left its queue."""
    is_local: bool = True
    """Whether news of this server itself is meant for the other end."""


CLIENT = Role()


class Connection:
    """A client's end of the server. Its transport calls `receive` and `close`."""

    def __init__(
        self,
        connection_id: int,
        sink: Sink,
        *,
        transport: str,
        role: Role,
        limits: Limits,
        backlogs: Backlogs,
        server_has_room: Callable[[int], bool],
        tasks: Supervisor,
        journal: Journal,
        on_request: Callable[["Connection", Envelope, int], None],
        on_answer: Callable[[str, OpenRequest, bytes], None],
        on_close: Callable[["Connection"], None],
    ) -> None:
        self.id = connection_id
        self.label = f"#{connection_id}"
        """Its name in the log and the status, which gains the client's once that is known."""
        self.transport = transport
        self.role = role
        self.user: Principal | None = None
        """Whom it acts for. None: the server's own user, who reaches everything."""
        self.share: Share[Connection] | None = None
        self.expel: Callable[[], None] = self.close
        """Drops a client whose user has lost their access. Its transport sets this."""
        self.limits = limits
        self.tasks = tasks
        self.closed = False
        self.gate = Gate()
        self.outbox = Outbox(sink, limits.backlog_bytes, backlogs)
        self.resources = Resources()
        self.subscriptions: dict[str, Callable[[], object]] = {}
        """The id of each thread that it follows, with the way to stop."""
        self.client: ClientInfo | None = None
        self.experimental_api = False
        self.muted: frozenset[str] = frozenset()
        """Notification methods that the client opted out of."""
        self.pending_requests = 0
        self.pending_bytes = 0
        self.arriving_bytes = 0
        """How much it holds of a message that has yet to end."""
        self.reserved_requests = 0
        """How many of the pending requests have a reserved place."""
        self.repeats = Repeats()
        self._server_has_room = server_has_room
        self._journal = journal
        self._on_request = on_request
        self._on_answer = on_answer
        self._on_close = on_close
        self._warned_of: deque[str] = deque(maxlen=_REMEMBERED_WARNINGS)
        self._bulk = asyncio.Lock()
        self._open_requests: dict[RequestId, OpenRequest] = {}

    def receive(self, frame: bytes, *, is_checked: bool = False) -> None:
        """Take one frame from the transport. Whatever it holds, this neither raises nor waits."""
        try:
            message = envelope.decode(frame, self.limits, is_checked=is_checked)
        except RpcError as error:
            self.refuse(frame, error)
            return
        if message.method is None and (message.result or message.error):
            # Answers bypass the queues, and the gate: a turn in its grace period may need one.
            if isinstance(message.id, int) and message.id in self._open_requests:
                self._settle(self._open_requests[message.id], bytes(message.result))
        elif message.method is None or message.id is None:
            problem = "Invalid request: it needs a method, and an integer or a string as its id"
            self.refuse(frame, RpcError(problem, "invalidRequest"))
        elif message.id is not msgspec.UNSET:
            self._on_request(self, message, len(frame))

    async def receive_whole(self, frame: bytes) -> None:
        """Take a frame that did not come in pieces. A long one is checked off the event loop."""
        is_long = _LONG_FRAME_BYTES < len(frame) <= self.limits.message_bytes
        if is_long:
            try:
                await asyncio.to_thread(envelope.FrameCheck(self.limits).add, frame)
            except RpcError as error:
                self.refuse(frame, error)
                return
        self.receive(frame, is_checked=is_long)

    def refuse(self, frame: bytes, error: RpcError) -> None:
        """Answer a frame that cannot be taken. `frame` may be just its start and its end."""
        request_id = None if error.code == PARSE_ERROR else envelope.salvage_id(frame)
        if request_id is not None and request_id in self._open_requests:
            self._open_requests[request_id].settle(b"")  # it was an answer, which is waited for
            request_id = None
        self._journal.never_queued("(unreadable)", self.label, "refused", reason=error.reason)
        self.outbox.send(envelope.error_frame(request_id, error))

    def initialize(self, params: InitializeParams, role: Role) -> None:
        capabilities = params.capabilities or Capabilities()
        self.client = params.client_info
        self.role = role
        self.label = f"{self.client.name[:NAME_CHARACTERS]} #{self.id}"
        if self.user:
            self.label += f" ({self.user.name})"
        self.experimental_api = bool(capabilities.experimental_api)
        self.muted = capabilities.opt_out_notification_methods or frozenset()

    def act_for(self, user: Principal, share: "Share[Connection]") -> None:
        self.user = user
        self.share = share
        self.outbox.shared_backlog = share.backlog
        share.connections.add(self)

    def has_room(self, size: int) -> bool:
        """Whether the server, and its user's share, can hold this many more bytes of requests."""
        return (not self.share or self.share.has_room(size)) and self._server_has_room(size)

    @property
    def is_terminal_ui(self) -> bool:
        return self.client is not None and self.client.name == TERMINAL_UI

    def notify(self, notification: Notification) -> None:
        self.deliver(notification.method, notification_frame(notification))

    def warn_of_config(self, warnings: Iterable["ConfigWarning"]) -> None:
        """Send those warnings that this client has not had yet."""
        for warning in warnings:
            if warning.summary not in self._warned_of:
                self._warned_of.append(warning.summary)
                self.notify(warning)

    def deliver(self, method: str, frame: bytes) -> None:
        if not self.repeats.is_repeat(method, frame) and method not in self.muted:
            self.outbox.send(frame)

    def deliver_deltas(self, deltas: Deltas) -> None:
        if deltas.stream.method not in self.muted:
            self.outbox.send_deltas(deltas)

    def ask(self, request: OpenRequest) -> None:
        self._open_requests[request.id] = request
        request.answer.add_done_callback(lambda _: self._open_requests.pop(request.id, None))
        self.outbox.send(request.frame)

    async def keep_pace(self) -> None:
        """Wait while the client lags, if it is one that cannot be dropped and come back."""
        if not self.outbox.sink.reconnects:
            await self.outbox.writable()

    def subscribed(self, thread_id: str, unsubscribe: Callable[[], object]) -> None:
        self.subscriptions[thread_id] = unsubscribe
        if self.closed and self.resources.released:  # by a handler that outlasted its client
            unsubscribe()

    def unsubscribed(self, thread_id: str) -> None:
        self.repeats.forget(thread_id)
        self.subscriptions.pop(thread_id, None)

    @contextlib.asynccontextmanager
    async def room_for_bulk(self) -> AsyncIterator[None]:
        """Wait for room for a large reply: one at a time, once the client has read the last."""
        async with self._bulk:
            await self.outbox.writable()
            yield

    def own(self, task: asyncio.Task[Any]) -> None:
        """Cancel this task when the connection's resources are released."""
        name = str(id(task))
        self.resources.add(name, _OwnedTask(task))
        task.add_done_callback(lambda _: self.resources.release(_OwnedTask, name))

    def close(self) -> None:
        """Note that the transport has lost the client. The hub owns the clean-up."""
        self.closed = True
        self.outbox.close()
        self._on_close(self)

    async def drain(self, timeout: float) -> None:
        """Close the gate, wait for running handlers without cancelling them, release the rest."""
        try:
            await self.gate.drain(timeout)
        finally:
            if self.gate.running:
                log.warning("handlers outlast their connection: %s", ", ".join(self.tasks.names()))
            self.release()

    def release(self) -> None:
        self.resources.release_all()
        if self.closed:  # a client that stays through a shutdown must hear its turns end
            for unsubscribe in list(self.subscriptions.values()):
                unsubscribe()

    def _settle(self, request: OpenRequest, result: bytes) -> None:
        if self.user and self.role.is_local and not request.answer.done():
            self._on_answer(self.user.name, request, result)
        request.settle(result)


class _OwnedTask:
    """A task as a resource, whose release cancels it."""

    def __init__(self, task: asyncio.Task[Any]) -> None:
        self._task = task

    def close(self) -> None:
        self._task.cancel()
