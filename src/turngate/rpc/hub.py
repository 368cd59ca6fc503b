"""The connections of one server."""

import itertools
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING

from turngate.limits import Limits
from turngate.principal import Principal, is_admin, name_of, reaches
from turngate.protocol.encoding import notification_frame
from turngate.protocol.errors import overloaded, shutting_down
from turngate.protocol.open_request import OpenRequest
from turngate.protocol.wire import Notification
from turngate.rpc.backlogs import Backlogs
from turngate.rpc.connection import CLIENT, Connection, Role
from turngate.rpc.envelope import Envelope
from turngate.rpc.outbox import Sink
from turngate.runtime import Supervisor
from turngate.runtime.journal import Journal
from turngate.runtime.phase import ServerPhase

if TYPE_CHECKING:
    from turngate.rpc.share import Share
    from turngate.threads.subscriber import Hearer

RESERVED_CONNECTIONS = 16


class Hub:
    """Opens connections, sends notifications to all of them, and cleans up after each."""

    def __init__(
        self,
        *,
        limits: Limits,
        phase: ServerPhase,
        tasks: Supervisor,
        journal: Journal,
        dispatch: Callable[[Connection, Envelope, int], None],
        can_use_store: Callable[[], Awaitable[bool]],
        on_answer: Callable[[str, OpenRequest, bytes], None],
    ) -> None:
        self.limits = limits
        self.phase = phase
        self.tasks = tasks
        self.backlogs = Backlogs(limits.total_backlog_bytes)
        self.connections: set[Connection] = set()
        self.draining: set[Connection] = set()
        """The connections whose client has left while a handler was running."""
        self.reserved: set[Connection] = set()
        """The connections that `connect_reserved` has opened."""
        self.observers: list[Hearer] = []
        """A host's functions that hear of all threads, though they are no clients."""
        self._shares: dict[str, Share[Connection]] = {}
        self._can_use_store = can_use_store
        self._on_answer = on_answer
        self._journal = journal
        self._dispatch = dispatch
        self._connection_ids = itertools.count(1)

    def connect(
        self, sink: Sink, transport: str = "in-process", user: Principal | None = None
    ) -> Connection:
        """Open a connection, or raise an `RpcError` that says why not."""
        if not self.phase.accepting:
            raise shutting_down()
        if len(self.connections) >= self.limits.connections:
            raise overloaded("connections")
        if user and len(self.connections_of(user.name)) >= self.limits.user_connections:
            raise overloaded("userConnections")
        connection = self._open(sink, transport, CLIENT, user)
        self.connections.add(connection)
        return connection

    def connect_reserved(
        self, sink: Sink, transport: str, role: Role, user: Principal | None
    ) -> Connection:
        """Open a connection with a closed gate, in a place that is free when `connect` refuses."""
        if len(self.reserved) >= RESERVED_CONNECTIONS:
            raise overloaded("connections")
        connection = self._open(sink, transport, role, user)
        connection.gate.close()
        self.reserved.add(connection)
        return connection

    def assign(self, connection: Connection, user: Principal) -> None:
        """Have a connection act for a user, within their share of the server."""
        from turngate.rpc.share import Share

        connection.act_for(user, self._shares.setdefault(user.name, Share(self.limits)))

    def connections_of(self, name: str) -> list[Connection]:
        return list(self._shares[name].connections) if name in self._shares else []

    def notify_all(self, notification: Notification, owner: str | None = None) -> None:
        """Tell of a thread to all for whom it exists."""
        clients = (each for each in self.connections if each.client and reaches(each.user, owner))
        _send(notification, itertools.chain(clients, self.observers))

    def notify_local_clients(
        self, notification: Notification, user: Principal | None = None
    ) -> None:
        """Tell a user's clients, or else the admins', but not those that another node relays."""
        local = (each for each in self.connections if each.client and each.role.is_local)
        if user:
            _send(notification, (each for each in local if name_of(each.user) == user.name))
        else:
            _send(notification, (each for each in local if is_admin(each.user)))

    async def why_not_ready(self) -> str | None:
        """Why a load balancer should send no clients here, if it should not."""
        if not self.phase.ready:
            return "shutting down"
        return None if await self._can_use_store() else "the store cannot be used"

    def oldest_client_name(self) -> str | None:
        by_age = sorted(self.connections, key=lambda each: each.id)
        return next((each.client.name for each in by_age if each.client), None)

    def _open(self, sink: Sink, transport: str, role: Role, user: Principal | None) -> Connection:
        connection_id = next(self._connection_ids)
        connection = Connection(
            connection_id,
            sink,
            transport=transport,
            role=role,
            limits=self.limits,
            backlogs=self.backlogs,
            server_has_room=self._has_room,
            tasks=self.tasks.child(str(connection_id)),
            journal=self._journal,
            on_request=self._dispatch,
            on_answer=self._on_answer,
            on_close=self._disconnected,
        )
        if user:
            self.assign(connection, user)
        return connection

    def _has_room(self, size: int) -> bool:
        connections = itertools.chain(self.connections, self.draining, self.reserved)
        held = sum(each.pending_bytes + each.arriving_bytes for each in connections)
        return held + size <= self.limits.total_pending_bytes

    def _disconnected(self, connection: Connection) -> None:
        if connection in self.reserved:
            self.reserved.remove(connection)
            self._gone(connection)
        if connection not in self.connections:
            return
        self.connections.remove(connection)
        connection.gate.close()
        if connection.gate.running:
            self.draining.add(connection)
            drain = connection.drain(self.limits.drain_seconds)
            task = self.tasks.spawn(f"drain {connection.id}", drain)
            task.add_done_callback(lambda _: self._gone(connection))
        else:
            connection.release()
            self._gone(connection)

    def _gone(self, connection: Connection) -> None:
        self.draining.discard(connection)
        if connection.user and (share := self._shares.get(connection.user.name)):
            share.connections.discard(connection)
            if share.is_unused:
                del self._shares[connection.user.name]


def _send(notification: Notification, audience: "Iterable[Hearer]") -> None:
    frame = notification_frame(notification)
    # A copy, because an overflowing client leaves the audience in mid-send.
    for connection in list(audience):
        connection.deliver(notification.method, frame)
