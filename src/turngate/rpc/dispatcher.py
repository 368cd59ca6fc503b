"""Takes each request from the read loop straight to its queue, so arrival order is queue order."""

from collections.abc import Callable
from typing import Any

import msgspec

from turngate.limits import SMALL_MESSAGE_BYTES
from turngate.principal import name_of
from turngate.protocol.errors import RpcError, invalid_params, overloaded
from turngate.protocol.handshake import InitializeParams, InitializeResult
from turngate.rpc.connection import Connection, Role
from turngate.rpc.envelope import Envelope, RequestId, error_frame, result_frame
from turngate.rpc.registry import Method, Registry
from turngate.rpc.request import Request, RequestWork, as_rpc_error
from turngate.runtime import Scheduler, Supervisor
from turngate.timing import TRACE_BYTES, Timing, Timings

Greet = Callable[[Connection, InitializeParams], tuple[InitializeResult, Role]]
"""Gives the reply to `initialize` and the connection's role, or raises to refuse the client."""
Refuse = Callable[[Connection, Envelope], RpcError]
"""Gives the error for a request that has no handler."""
Route = Callable[[Request[Any], Envelope], RequestWork | None]
"""Gives the work that answers a request in place of its handler, if there is any."""


class Dispatcher:
    """Checks each request and puts it in its queue. It knows no method but `initialize`."""

    def __init__(
        self,
        registry: Registry,
        *,
        scheduler: Scheduler,
        timings: Timings,
        reserve_tasks: Supervisor,
        services: object,
        greet: Greet,
        refuse: Refuse,
        route: Route,
        guard: Callable[[Request[Any], RequestWork], RequestWork],
    ) -> None:
        self._registry = registry
        self._scheduler = scheduler
        self._timings = timings
        self._reserve_tasks = reserve_tasks
        self._services = services
        self._greet = greet
        self._refuse = refuse
        self._route = route
        self._guard = guard
        """Gives the work of a user's request with its checks, or raises to refuse it."""

    def dispatch(self, connection: Connection, message: Envelope, size: int) -> None:
        """Queue a request of this many bytes, or refuse it. This neither raises nor waits."""
        request_id = message.id
        name = message.method
        assert isinstance(request_id, RequestId)
        assert name is not None
        journal = self._scheduler.journal
        try:
            if connection.gate.closed and not self._passes_closed_gate(connection, name):
                if connection.role.refusal:
                    raise connection.role.refusal()
                journal.never_queued(name, connection.label, "dropped")
            elif name == "initialize":
                self._initialize(connection, request_id, message.params)
            else:
                method = self._admitted(connection, message, size)
                params = method.parse(message.params, connection.experimental_api)
                timing = self._timing(connection, message) if self._timings.listener else None
                request = Request(
                    request_id,
                    method,
                    params,
                    connection,
                    self._services,
                    self._scheduler,
                    size,
                    timing,
                )
                work = self._route(request, message)
                if connection.user:
                    work = self._guard(request, work or request.perform)
                request.submit(work, self._reserve_tasks)
        except Exception as error:
            failure = as_rpc_error(error, name)
            journal.never_queued(name, connection.label, "refused", reason=failure.reason)
            connection.outbox.send(error_frame(request_id, failure))

    def _passes_closed_gate(self, connection: Connection, name: str) -> bool:
        if connection.closed:
            return False
        method = self._registry.find(name)
        return name == "initialize" or bool(method and method.reserve)

    def _initialize(self, connection: Connection, request_id: RequestId, raw: msgspec.Raw) -> None:
        if connection.client:
            raise RpcError("Already initialized", "alreadyInitialized")
        try:
            params = msgspec.json.decode(raw or b"{}", type=InitializeParams)
        except msgspec.DecodeError as error:
            raise invalid_params(error) from None
        result, role = self._greet(connection, params)
        connection.initialize(params, role)
        connection.outbox.send(result_frame(request_id, result))

    def _admitted(self, connection: Connection, message: Envelope, size: int) -> Method:
        """The method of a request, if the connection has room for one more request of it."""
        if connection.client is None:
            raise RpcError("Not initialized", "notInitialized")
        method = self._registry.find(message.method or "")
        if method is None:
            raise self._refuse(connection, message)
        if method.reserve:
            if connection.reserved_requests >= method.reserve.places:
                raise overloaded(method.reserve.name)
        elif connection.pending_requests >= connection.limits.pending_requests:
            raise overloaded("pendingRequests")
        elif connection.pending_bytes + size > connection.limits.pending_bytes:
            raise overloaded("pendingBytes")
        elif size > SMALL_MESSAGE_BYTES and not connection.has_room(size):
            raise overloaded("totalPendingBytes")
        elif connection.share and not connection.share.has_place():
            raise overloaded("userPendingRequests")
        return method

    def _timing(self, connection: Connection, message: Envelope) -> Timing:
        assert connection.client
        return Timing(
            method=str(message.method),
            request_id=str(message.id)[:128],
            connection_id=connection.id,
            transport=connection.transport,
            client=connection.client,
            user=name_of(connection.user),
            trace=bytes(message.trace) if len(message.trace) <= TRACE_BYTES else b"",
            on_end=self._timings.add,
        )
