"""One request, from its place in the queue to its only reply."""

import logging
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from turngate.principal import Principal
from turngate.protocol.errors import INTERNAL_ERROR, RpcError, describe_failure, reply_too_large
from turngate.protocol.wire import Params
from turngate.rpc.connection import Connection
from turngate.rpc.envelope import RequestId, error_frame, result_frame
from turngate.rpc.registry import Method
from turngate.runtime import DeadlockError, Job, Scheduler, Supervisor
from turngate.runtime.job import Outcome
from turngate.timing import Timing

S = TypeVar("S")
RequestWork = Callable[[], Awaitable[object]]
log = logging.getLogger(__name__)


class Request(Generic[S]):
    """What a built-in handler gets: the client's connection, and the server's parts."""

    __slots__ = (
        *("connection", "method", "params", "services", "timing"),
        *("_after", "_answered", "_id", "_job", "_scheduler", "_size", "_work"),
    )

    def __init__(
        self,
        request_id: RequestId,
        method: Method,
        params: Params,
        connection: Connection,
        services: S,
        scheduler: Scheduler,
        size: int = 0,
        timing: Timing | None = None,
    ) -> None:
        self.method = method
        self.params = params
        self.connection = connection
        self.services = services
        self.timing = timing
        self._id = request_id
        self._scheduler = scheduler
        self._size = size
        self._after: tuple[Callable[[], object], ...] = ()
        self._answered = False
        self._job: Job | None = None
        self._work: RequestWork | None = None

    @property
    def user(self) -> Principal | None:
        return self.connection.user

    def after_reply(self, action: Callable[[], object]) -> None:
        """Act right behind a successful handler's reply, with nothing in between."""
        self._after += (action,)

    def detach(self) -> None:
        """Free this request's place in its queue and its gate, and reply later.

        What remains of the handler belongs to the connection, and is cancelled when that ends.
        """
        assert self._job
        assert self._job.task
        if self._job.holding:
            self._scheduler.release(self._job)
            self.connection.own(self._job.task)
            if detached := self.connection.role.detached:
                self.connection.notify(detached(self._id))

    async def perform(self) -> object:
        result = self.method.handler(self, self.params)
        return await result if self.method.waits else result

    def reply(self, result: object) -> None:
        frame = result_frame(self._id, result)
        if len(frame) > self.connection.limits.reply_bytes:
            self._fail(reply_too_large(self.connection.limits.reply_bytes))
        else:
            self._reply(frame)

    def follow_up(self) -> None:
        """Run the actions of `after_reply`, in order."""
        for action in self._after:
            action()

    def submit(self, work: RequestWork | None, reserve_tasks: Supervisor) -> None:
        """Queue the handler, or `work` in its place. `reserve_tasks` own a reserved request."""
        connection = self.connection
        scope = self.method.scope_of(self.params) if self.method.scope else None
        if scope and scope.per_connection:
            scope = scope._replace(key=(*scope.key, connection.id))
        elif scope and connection.user and self.method.is_queued_by_user(scope):
            scope = scope._replace(key=(*scope.key, f"of {connection.user.name}"))
        reserved = self.method.reserve is not None
        owner = reserve_tasks if reserved else connection.tasks
        gate = None if reserved else connection.gate
        origin = "" if reserved else connection.label
        self._work = work
        waits = self.method.waits or work is not None
        # By position, like the request itself: keywords would cost each request a tenth more.
        self._job = Job(self.method.name, scope, self._run, owner, gate, self._ended, origin, waits)
        self._count_pending(1)
        try:
            self._scheduler.submit(self._job)
        except DeadlockError:
            self._count_pending(-1)
            raise

    def _count_pending(self, change: int) -> None:
        connection = self.connection
        connection.pending_requests += change
        connection.pending_bytes += change * self._size
        if self.method.reserve:
            connection.reserved_requests += change

    async def _run(self) -> None:
        if self.timing:
            self.timing.started_ns = time.time_ns()
        try:
            if self._work or self.method.waits:
                result = await (self._work or self.perform)()
            else:
                result = self.method.handler(self, self.params)
            if not self._answered:
                self.reply(result)
        except Exception as error:
            self._fail(as_rpc_error(error, self.method.name))
        else:
            if self._after:
                self.follow_up()

    def _reply(self, frame: bytes, outcome: Outcome = "answered") -> None:
        assert self._job
        self._answered = True
        self._job.outcome = "unheard" if self.connection.closed else outcome
        self.connection.outbox.send(frame)

    def _fail(self, error: RpcError) -> None:
        assert self._job
        if self.timing:
            self.timing.failure = error.reason
        self._job.reason = error.reason
        self._reply(error_frame(self._id, error), "failed")

    def _ended(self) -> None:
        assert self._job
        connection = self.connection
        if self._job.task and not self._answered:
            self._fail(RpcError(f"{self.method.name} was cancelled", "cancelled", INTERNAL_ERROR))
        elif not self._answered and connection.role.refusal:
            connection.outbox.send(error_frame(self._id, connection.role.refusal()))
        if self.timing:
            self.timing.end()
        # These refer back to this request. Breaking the cycles spares the garbage collector.
        self._job = None
        self._work = None
        self._after = ()
        self._count_pending(-1)


def as_rpc_error(error: Exception, method: str) -> RpcError:
    if isinstance(error, RpcError):
        return error
    if isinstance(error, DeadlockError):
        return RpcError(str(error), "deadlock", INTERNAL_ERROR)
    log.error("%s failed", method, exc_info=error)
    return RpcError(f"{method} failed: {describe_failure(error)}", "internalError", INTERNAL_ERROR)
