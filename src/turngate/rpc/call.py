"""One request, from its place in the queue to its only reply."""

import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from turngate.protocol.errors import INTERNAL_ERROR, RpcError, reply_too_large
from turngate.protocol.nodes import Detached
from turngate.protocol.wire import Params
from turngate.rpc.envelope import Envelope, RequestId, error_frame, result_frame
from turngate.rpc.registry import Method
from turngate.rpc.timing import Timing
from turngate.runtime import DeadlockError, Job
from turngate.runtime.journal import Outcome

if TYPE_CHECKING:
    from turngate.rpc.connection import Connection

S = TypeVar("S")
log = logging.getLogger(__name__)
STATUS = "turngate/status"
"""The one method that passes a closed gate and a full queue."""


class Call(Generic[S]):
    __slots__ = (
        "_after",
        "_answered",
        "_id",
        "_job",
        "_size",
        "connection",
        "message",
        "method",
        "params",
        "timing",
    )

    def __init__(
        self,
        connection: "Connection",
        request_id: RequestId,
        method: Method,
        params: Params,
        size: int,
    ) -> None:
        self.connection = connection
        self._id, self.method, self.params, self._size = request_id, method, params, size
        self._after: Callable[[], object] | None = None
        self._answered = False
        self._job: Job | None = None
        self.timing: Timing | None = None
        self.message: Envelope | None = None
        """As it came, if it may have to be passed on."""

    @property
    def services(self) -> S:
        services: S = self.connection.hub.services
        return services

    def after_reply(self, action: Callable[[], object]) -> None:
        """Act right behind a successful handler's reply, with nothing in between."""
        self._after = action

    def detach(self) -> None:
        """Free this request's place in its queue and its gate, and reply later.

        What remains of the handler belongs to the connection, and is cancelled when that ends.
        """
        assert self._job
        assert self._job.task
        if self._job.holding:
            self.connection.hub.scheduler.release(self._job)
            self.connection.own(self._job.task)
            if self.connection.is_relay:
                self.connection.notify(Detached(self._id))

    async def perform(self) -> object:
        return await self.method.handler(self, self.params)

    def reply(self, result: object) -> None:
        frame = result_frame(self._id, result)
        if len(frame) > (limit := self.connection.hub.limits.reply_bytes):
            self._fail(reply_too_large(limit))
        else:
            self._reply(frame)

    def follow_up(self) -> None:
        if self._after:
            self._after()

    def submit(self) -> None:
        connection, name = self.connection, self.method.name
        scope = self.method.scope_of(self.params)
        if scope and scope.per_connection:
            scope = scope._replace(key=(*scope.key, connection.id))
        self._job = Job(name, scope, self._run, connection.tasks, connection.gate, self._ended)
        self._job.origin = connection.label
        if name == STATUS:
            self._job.owner, self._job.gate = connection.hub.status_tasks, None
            self._job.origin = ""  # or watching would push out what is to be seen
            connection.status_requests += 1
        connection.hub.scheduler.submit(self._job)
        connection.pending_requests += 1
        connection.pending_bytes += self._size

    async def _run(self) -> None:
        if self.timing:
            self.timing.started_ns = time.time_ns()
        route = self.connection.hub.route
        try:
            result = await (route(self) if route else self.method.handler(self, self.params))
            if not self._answered:
                self.reply(result)
        except Exception as error:
            self._fail(as_rpc_error(error, self.method.name))
        else:
            self.follow_up()

    def _reply(self, frame: bytes, outcome: Outcome = "answered") -> None:
        assert self._job
        self._answered = True
        self._job.outcome = "unheard" if self.connection.closed else outcome
        self.connection.outbox.send(frame)

    def _fail(self, error: RpcError) -> None:
        if self.timing:
            self.timing.failure = error.reason
        assert self._job
        self._job.reason = error.reason
        self._reply(error_frame(self._id, error), "failed")

    def _ended(self) -> None:
        assert self._job
        if self._job.task and not self._answered:
            error = RpcError(f"{self.method.name} was cancelled", "cancelled", INTERNAL_ERROR)
            self._fail(error)
        elif not self._answered and self.connection.is_relay:
            self.connection.outbox.send(error_frame(self._id, node_is_stopping()))
        if self.timing and (on_timed := self.connection.hub.on_timed):
            self.timing.ended_ns = time.time_ns()
            on_timed(self.timing)
        self._job = self._after = None  # they refer back here; without the cycle no GC run is due
        if self.method.name == STATUS:
            self.connection.status_requests -= 1
        self.connection.pending_requests -= 1
        self.connection.pending_bytes -= self._size


def node_is_stopping() -> RpcError:
    """For a relayed request that a closed gate keeps from starting. Its node sends it anew."""
    return RpcError("the thread's node is stopping; try again", "notOwner")


def as_rpc_error(error: Exception, method: str) -> RpcError:
    if isinstance(error, RpcError):
        return error
    if isinstance(error, DeadlockError):
        return RpcError(str(error), "deadlock", INTERNAL_ERROR)
    log.error("%s failed", method, exc_info=error)
    return RpcError(f"{method} failed: {error}", "internalError", INTERNAL_ERROR)
