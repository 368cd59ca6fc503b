"""What one client has on other nodes: a connection to each, and its subscriptions there."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import Raw

from turngate.cluster.connection import Dialer, NodeConnection
from turngate.cluster.relayed import RelayedEvent
from turngate.cluster.subscription import FOLLOWED, RemoteSubscription
from turngate.protocol.nodes import Moved
from turngate.protocol.threads import ThreadArchived, ThreadClosed, ThreadDeleted, ThreadStatus
from turngate.protocol.turns import ItemStarted, TurnStarted
from turngate.protocol.wire import Json, Wire
from turngate.rpc.connection import Connection
from turngate.rpc.envelope import Envelope
from turngate.rpc.request import Request
from turngate.runtime import Supervisor
from turngate.store.node import Owner
from turngate.store.records import StoreError
from turngate.store.store import Store
from turngate.threads.reader import seq_of
from turngate.threads.thread import Thread

_SUBSCRIBING = ("thread/resume", "thread/fork")
_UNLOADED = {ThreadClosed.method, ThreadArchived.method, ThreadDeleted.method}
_NEEDED = FOLLOWED | _UNLOADED | {Moved.method}
_AT_WORK = {TurnStarted.method, ItemStarted.method}
_decode_event = msgspec.json.Decoder(RelayedEvent).decode


class _Thread(Wire):
    """The fields of a thread on the wire that the relay reads."""

    id: str
    status: ThreadStatus
    parent_thread_id: str | None = None


class _Opened(Wire):
    """The result of `thread/resume` or `thread/fork`, as far as the relay reads it."""

    thread: _Thread
    items_backwards_cursor: str | None = None


class Relay:
    """Passes one client's requests to other nodes, and their events back to the client."""

    def __init__(
        self,
        connection: Connection,
        *,
        dialer: Dialer,
        store: Store,
        tasks: Supervisor,
        on_disconnect: Callable[["Relay", str], None],
    ) -> None:
        self.connection = connection
        self.subscriptions: dict[str, RemoteSubscription] = {}
        self._dialer = dialer
        self._store = store
        self._tasks = tasks
        self._on_disconnect = on_disconnect
        self._node_connections: dict[str, NodeConnection] = {}
        connection.gate.when_closed(self._gate_closed)

    @classmethod
    def of(cls, connection: Connection) -> "Relay | None":
        """A client's relay, if it has needed one."""
        return connection.resources.get(cls, "")

    async def forward(
        self, request: Request[Any], message: Envelope, owner: Owner, *, quietly: bool = False
    ) -> None:
        """Have the owner run a request. Unless `quietly`, its result goes to the client."""
        node_connection = self._node_connection(owner)
        joined: list[RemoteSubscription] = []

        def on_result(result: Raw) -> None:
            if request.method.name in _SUBSCRIBING:
                opened = msgspec.json.decode(result, type=_Opened)
                thread = opened.thread
                resumed = self._subscription(thread.id)
                if not (quietly or resumed.node_connection):
                    resumed.start_after(seq_of(opened.items_backwards_cursor))
                resumed.asked_for(thread.parent_thread_id, active=thread.status.type == "active")
                joined.extend(self.with_subagents(thread.id).values())
                for subscription in joined:
                    subscription.connect(node_connection)
            if not quietly:
                request.reply(result)

        await node_connection.request(message, on_result, request.detach)
        for subscription in joined:
            with contextlib.suppress(StoreError):
                await subscription.joined(is_replayed=quietly)

    def disconnect(self, thread_id: str, *, has_moved: bool = False) -> RemoteSubscription:
        """Note that the client's subscription has broken, and have it subscribed again."""
        subscription = self._subscription(thread_id)
        subscription.disconnect(has_moved=has_moved)
        self._on_disconnect(self, thread_id)
        return subscription

    def forget(self, thread_id: str) -> None:
        for key, each in self.with_subagents(thread_id).items():
            if key == thread_id or each.is_inherited:
                self.subscriptions.pop(key).close()

    def is_disconnected(self, thread_id: str) -> bool:
        """Whether the client waits to be subscribed to a thread again."""
        subscription = self.subscriptions.get(thread_id)
        return bool(subscription and not subscription.node_connection)

    async def reconcile(self, thread_id: str, owner: Owner | None) -> None:
        """Tell the client what ended in a tree while it was cut off, the sub-agents first."""
        for each in reversed(self.with_subagents(thread_id).values()):
            await each.reconcile(same_owner=bool(owner and owner.node == each.node))

    def unsubscribe(self, thread_id: str) -> None:
        if self.comes_with_parent(thread_id):
            self.subscriptions[thread_id].is_inherited = True
        else:
            self.forget(thread_id)

    def with_subagents(self, thread_id: str) -> dict[str, RemoteSubscription]:
        """The subscription to a thread, if there is one, and those that come with it."""
        if thread_id not in self.subscriptions:
            return {}
        found = {thread_id: self.subscriptions[thread_id]}
        for other_id, other in self.subscriptions.items():  # a parent is ahead of its children
            if other.parent_id in found:
                found[other_id] = other
        return found

    def comes_with_parent(self, thread_id: str) -> bool:
        """Whether the client follows a sub-agent wherever it follows the thread above that."""
        subscription = self.subscriptions.get(thread_id)
        return bool(subscription and subscription.parent_id in self.subscriptions)

    async def joined_here(
        self, thread_id: str, loaded: Mapping[str, Thread], catch_up: Callable[[], None]
    ) -> None:
        """Bring the client up to date with a tree that it now follows on its own node."""
        joined = self.with_subagents(thread_id)
        for key in joined:
            self.forget(key)
        catch_up()
        for key, each in joined.items():
            if key not in loaded:
                await each.reconcile(same_owner=True)

    def close(self) -> None:
        for thread_id in list(self.subscriptions):
            self.forget(thread_id)
        for node_connection in list(self._node_connections.values()):
            node_connection.close()

    async def heard(self, node_connection: NodeConnection, message: Envelope, frame: bytes) -> None:
        try:
            event = _decode_event(message.params)
        except msgspec.DecodeError:  # a host's own notification
            event = RelayedEvent()
        thread_id = event.thread_id or ""
        subscription = self.subscriptions.get(thread_id)
        is_at_work = message.method in _AT_WORK or isinstance(message.id, int)
        if thread_id and is_at_work and not subscription:
            subscription = await self._follow_subagent(node_connection, thread_id, event)
        if subscription and subscription.node_connection is node_connection:
            if message.method == Moved.method:
                self.disconnect(thread_id, has_moved=True)
            elif message.method in _UNLOADED:
                self.forget(thread_id)
            elif not subscription.see(message, event):
                frame = b""
        if frame and message.method != Moved.method:
            self.connection.deliver(message.method or "", frame)
        await self.connection.keep_pace()  # meanwhile the owner holds the backlog

    def is_using(self, node_connection: NodeConnection) -> bool:
        return any(
            subscription.node_connection is node_connection
            for subscription in self.subscriptions.values()
        )

    def ended(self, node_connection: NodeConnection) -> None:
        del self._node_connections[node_connection.owner.node]
        for thread_id, subscription in list(self.subscriptions.items()):
            if subscription.node_connection is node_connection:
                self.disconnect(thread_id)

    async def _follow_subagent(
        self, node_connection: NodeConnection, thread_id: str, event: RelayedEvent
    ) -> RemoteSubscription | None:
        """Subscribe to a thread that the owner sends unasked, because the client has its parent."""
        try:
            record = await self._store.thread(thread_id)
        except StoreError:  # its next event tries again
            return None
        spawn = record.spawn if record else None
        above = (spawn.parent_id, spawn.root_id) if spawn else ()
        parent_id = next((each for each in above if each in self.subscriptions), None)
        if not parent_id or thread_id in self.subscriptions:
            return self.subscriptions.get(thread_id)
        subscription = self._subscription(thread_id)
        subscription.connect(node_connection)
        subscription.came_with(parent_id, event.turn_id)
        return subscription

    def _gate_closed(self) -> None:
        """Hang up if the client has left, so that the owners drop what it has queued there."""
        if self.connection.closed:
            self.close()

    def _subscription(self, thread_id: str) -> RemoteSubscription:
        if thread_id not in self.subscriptions:
            self.subscriptions[thread_id] = RemoteSubscription(
                self.connection, thread_id, self._store
            )
        return self.subscriptions[thread_id]

    def _node_connection(self, owner: Owner) -> NodeConnection:
        if owner.node not in self._node_connections:
            capabilities: Json = {
                "experimentalApi": self.connection.experimental_api,
                "optOutNotificationMethods": list(self.connection.muted - _NEEDED),
                "turngateRelayTo": owner.node,
            }
            if user := self.connection.user:
                capabilities["turngateRelayFor"] = {"name": user.name, "admin": user.admin}
            info = msgspec.to_builtins(self.connection.client)
            hello = {"clientInfo": info, "capabilities": capabilities}
            self._node_connections[owner.node] = NodeConnection(
                owner, self._dialer, hello, listener=self, tasks=self._tasks
            )
        return self._node_connections[owner.node]
