"""The connections of one server, and what they share. It knows no methods."""

import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from turngate.limits import Limits
from turngate.protocol.encoding import notification_frame, request_frame
from turngate.protocol.errors import overloaded, shutting_down
from turngate.protocol.handshake import ClientInfo, InitializeResult
from turngate.protocol.open_request import OpenRequest, first_request_id
from turngate.protocol.wire import Notification, ServerRequest
from turngate.rpc.call import Call
from turngate.rpc.connection import Connection
from turngate.rpc.outbox import Sink
from turngate.rpc.registry import Registry
from turngate.rpc.timing import Timing
from turngate.runtime import Scheduler, Supervisor

STATUS_CONNECTIONS = 16


class Hub:
    services: Any = None
    """What handlers find as `call.services`."""

    def __init__(
        self,
        registry: Registry,
        tasks: Supervisor,
        limits: Limits,
        greet: Callable[[Connection, ClientInfo], InitializeResult],
    ) -> None:
        self.registry, self.tasks, self.limits, self.greet = registry, tasks, limits, greet
        self.scheduler = Scheduler()
        self.connections: set[Connection] = set()
        self.draining: set[Connection] = set()
        """Those whose client has left while a handler ran."""
        self.status_connections: set[Connection] = set()
        """Those that may ask only for the status. They have places of their own."""
        self.status_tasks = tasks.sibling("status")
        self.ready = True
        """False from the first stage of shutdown on."""
        self.accepting = True
        """False once shutdown has closed the gates."""
        self.shutdown_stage, self.stage_since = 0, 0.0
        self.early_timings = deque[Timing](maxlen=1024)
        """Of the requests that end before it is known whether anything listens."""
        self.on_timed: Callable[[Timing], None] | None = self.early_timings.append
        self.node_id: str | None = None
        self.route: Callable[[Call[Any]], Awaitable[object]] | None = None
        """On a node, it performs each call or has another node answer it."""
        self._connection_ids = itertools.count(1)
        self.request_ids = itertools.count(first_request_id())

    def connect(self, sink: Sink) -> Connection:
        """Open a connection, or raise an `RpcError` that says why not."""
        if not self.accepting:
            raise shutting_down()
        if len(self.connections) >= self.limits.connections:
            raise overloaded("connections")
        connection = Connection(self, next(self._connection_ids), sink)
        self.connections.add(connection)
        return connection

    def connect_for_status(self, sink: Sink) -> Connection:
        """Open a connection whose gate is closed, also when `connect` would refuse."""
        if len(self.status_connections) >= STATUS_CONNECTIONS:
            raise overloaded("connections")
        self.status_connections.add(
            connection := Connection(self, next(self._connection_ids), sink)
        )
        connection.gate.close()
        return connection

    def disconnected(self, connection: Connection) -> None:
        self.status_connections.discard(connection)
        if connection not in self.connections:
            return
        self.connections.remove(connection)
        connection.gate.close()
        if connection.gate.running:
            self.draining.add(connection)
            drain = connection.drain(self.limits.drain_seconds)
            task = self.tasks.spawn(f"drain {connection.id}", drain)
            task.add_done_callback(lambda _: self.draining.remove(connection))
        else:
            connection.resources.release_all()

    def open_request(self, request: ServerRequest) -> OpenRequest:
        request_id = next(self.request_ids)
        return OpenRequest(request_id, request_frame(request_id, request))

    def notify_local_clients(self, notification: Notification) -> None:
        """News of this server, which is not for the clients of other nodes."""
        send(notification, (each for each in self.connections if each.client and not each.is_relay))

    def notify_all(self, notification: Notification) -> None:
        """News of a thread."""
        send(notification, (each for each in self.connections if each.client))


def send(notification: Notification, audience: Iterable[Connection]) -> None:
    """Encode once, for everyone who has not opted out."""
    frame = notification_frame(notification)
    # A copy, because an overflowing client leaves the audience in mid-send.
    for connection in list(audience):
        if notification.method not in connection.muted:
            connection.outbox.send(frame)
