"""Decides where a request on a thread runs: here, or on the node that holds the thread's lease.

It decides while the request holds the thread's queue, and a relayed request keeps that place until
its reply. No node passes on what was passed to it: it says "not mine", and the first looks again.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec import Raw

from turngate.cluster.connection import Dialer
from turngate.cluster.handover import Handover
from turngate.cluster.relay import Relay
from turngate.cluster.subscription import RemoteSubscription
from turngate.protocol.encoding import encode
from turngate.protocol.errors import RpcError
from turngate.protocol.handshake import WarningNotice
from turngate.protocol.nodes import Moved
from turngate.protocol.threads import ThreadClosed
from turngate.rpc.call import Call
from turngate.rpc.connection import Connection
from turngate.rpc.envelope import Envelope
from turngate.rpc.hub import Hub
from turngate.runtime import Supervisor
from turngate.store.node import Node, Owner
from turngate.threads.loaded import Threads, thread_scope
from turngate.threads.thread import Thread
from turngate.transports.tokens import Auth, ClientsAndNodes, node_token

_OUTSIDE_THE_QUEUE = frozenset(
    {
        "thread/turns/list",
        "thread/items/list",
        "hooks/list",
        "mcpServerStatus/list",
        "mcpServer/oauth/login",
    }
)
"""Methods that need the loaded thread, but have another scope or none."""
_NOTHING_RAN = ("notOwner", "ownerUnreachable")
_WILL_PASS = (*_NOTHING_RAN, "ownerLost", "storeFailed", "serverShuttingDown", "serverOverloaded")
_RANGES = 1 << 21
"""With 2**32 ids in each, every id is a whole number to JavaScript."""
# Shares of the lease's time.
_WAIT_FOR_TAKEOVER, _RETRY_EVERY = 1.5, 0.05


class Router:
    def __init__(self, hub: Hub, node: Node, threads: Threads, tasks: Supervisor) -> None:
        self.dialer = Dialer(node.lease_seconds)
        self._hub, self._node, self._threads, self._tasks = hub, node, threads, tasks
        hub.node_id, hub.route = node.id, self._route
        handover = Handover(node, threads, self._moved)
        threads.node, threads.hand_back_idle = node, handover.hand_back_idle
        node.on_lost = handover.lose

    async def start(self) -> None:
        # A client may be asked by several nodes, so each counts in a range of its own.
        number = await self._node.join() % _RANGES
        self._hub.request_ids = itertools.count(number << 32)

    def guard(self, auth: Auth) -> Auth:
        """Use these clients' credential between the nodes too. Gives what the listener accepts."""
        self.dialer.token = partial(node_token, auth)
        return ClientsAndNodes(auth, self._node.salt)

    async def advertise(self, address: str) -> None:
        self._node.address = address
        await self._node.renew()

    def relayed_threads(self, connection: Connection) -> list[str]:
        relay = connection.resources.get(Relay, "")
        return list(relay.subscriptions) if relay else []

    async def _route(self, call: Call[Any]) -> object:
        if (thread_id := _thread_of(call)) is None:
            return await call.perform()
        if call.connection.is_relay:
            self._check_mine(thread_id)
            return await call.perform()
        loop, lease = asyncio.get_running_loop(), self._node.lease_seconds
        deadline, pause = loop.time() + lease * _WAIT_FOR_TAKEOVER, 0.005
        while True:
            try:
                return await self._attempt(call, thread_id)
            except RpcError as error:
                if error.reason not in _NOTHING_RAN or loop.time() > deadline:
                    raise
                await asyncio.sleep(pause := min(2 * pause, lease * _RETRY_EVERY))
                if call.connection.gate.closed:
                    raise

    def _check_mine(self, thread_id: str) -> None:
        thread = self._threads.loaded.get(thread_id)
        is_leaving = thread and not (self._hub.ready or thread.turn or thread.ephemeral)
        if is_leaving or not (thread or thread_id in self._node.held):
            raise _moving(thread_id)

    async def _attempt(self, call: Call[Any], thread_id: str) -> object:
        name, relay = call.method.name, call.connection.resources.get(Relay, "")
        owner = await self._owner(call.connection, thread_id)
        if relay and name == "thread/unsubscribe":
            relay.forget(thread_id)
        elif relay and name not in _OUTSIDE_THE_QUEUE and _is_disconnected(relay, thread_id):
            if name == "thread/resume":
                await _reconcile(relay, thread_id, owner)
            else:
                await self._rejoin(relay, thread_id, owner)
                owner = await self._owner(call.connection, thread_id)
        result = await self._run(call, thread_id, owner)
        if relay and not owner and name == "thread/resume":
            relay.forget(thread_id)
        return result

    async def _owner(self, connection: Connection, thread_id: str) -> Owner | None:
        """The other node that has the thread, if there is one and it takes connections."""
        if thread_id in self._threads.loaded:
            return None
        relay = connection.resources.get(Relay, "")
        if (
            relay
            and (subscription := relay.subscriptions.get(thread_id))
            and subscription.node_connection
        ):
            return subscription.node_connection.owner
        owner = await self._node.owner(thread_id)
        return owner if owner and owner.address and owner.node != self._node.id else None

    async def _run(
        self, call: Call[Any], thread_id: str, owner: Owner | None, *, quietly: bool = False
    ) -> object:
        if owner and call.connection.closed:
            raise _moving(thread_id)
        if owner:
            if call.method.name in _OUTSIDE_THE_QUEUE:
                call.detach()  # or two nodes could each hold the queue that the other waits for
            await self._relay(call.connection).forward(call, owner, quietly=quietly)
            return None
        try:
            return await call.perform()
        except RpcError as error:
            if error.reason == "threadHasWriter" and thread_id not in self._threads.loaded:
                winner = await self._node.owner(thread_id)
                if not winner or winner.address:
                    raise _moving(thread_id) from None
            raise

    async def _rejoin(self, relay: Relay, thread_id: str, owner: Owner | None) -> None:
        """End what the client has seen begin, and subscribe it again wherever the thread now is.

        Both go by one look at the owner: a lease that ran out between two would leave a turn open.
        """
        subscription = await _reconcile(relay, thread_id, owner)
        method = self._hub.registry.find("thread/resume")
        assert method
        raw = Raw(encode({"threadId": thread_id, "excludeTurns": True}))
        call = Call[Any](relay.connection, 0, method, method.parse(raw, True), 0)
        call.message = Envelope(method=method.name, params=raw)
        seen = subscription.latest_turn_id
        try:
            await self._run(call, thread_id, owner, quietly=True)
        except RpcError as error:
            if error.reason in _WILL_PASS:
                raise
            problem = f"The thread cannot go on after the loss of its node: {error.message}"
            relay.connection.notify(WarningNotice(problem, thread_id))
            relay.connection.notify(ThreadClosed(thread_id))
            relay.forget(thread_id)
            return
        if not owner:
            relay.forget(thread_id)
            call.follow_up()
        await subscription.report_gap(seen)

    def _moved(self, thread: Thread, subscribers: Sequence[Connection]) -> None:
        for connection in subscribers:
            if connection.is_relay:
                connection.notify(Moved(thread.id))
            elif not connection.gate.closed:
                self._relay(connection).disconnect(thread.id).latest_turn_id = thread.latest_turn_id

    def _relay(self, connection: Connection) -> Relay:
        parts = self.dialer, self._threads.store, self._tasks, self._disconnected
        return connection.resources.one(Relay, partial(Relay, connection, *parts))

    def _disconnected(self, relay: Relay, thread_id: str) -> None:
        """A client that only listens makes no request that would bring it back."""

        async def attempt() -> None:
            with contextlib.suppress(RpcError):
                owner = await self._owner(relay.connection, thread_id)
                if _is_disconnected(relay, thread_id):
                    await self._rejoin(relay, thread_id, owner)

        async def keep_trying() -> None:
            while _is_disconnected(relay, thread_id) and self._hub.ready:
                scope = thread_scope(thread_id)
                await self._hub.scheduler.run("rejoin", scope, attempt, self._tasks)
                await asyncio.sleep(self._node.lease_seconds * _RETRY_EVERY)

        if self._hub.ready:
            self._tasks.spawn(f"rejoin {thread_id}", keep_trying())


def _thread_of(call: Call[Any]) -> str | None:
    if call.method.name in _OUTSIDE_THE_QUEUE:
        return getattr(call.params, "thread_id", None)
    scope = call.method.scope_of(call.params)
    match scope and scope.key:
        case ("thread", str(thread_id)):
            return thread_id
    return None


def _is_disconnected(relay: Relay, thread_id: str) -> bool:
    return thread_id in relay.subscriptions and not relay.subscriptions[thread_id].node_connection


async def _reconcile(relay: Relay, thread_id: str, owner: Owner | None) -> RemoteSubscription:
    subscription = relay.subscriptions[thread_id]
    await subscription.reconcile(same_owner=bool(owner and owner.node == subscription.node))
    return subscription


def _moving(thread_id: str) -> RpcError:
    return RpcError(f"thread {thread_id} is moving to another node; try again", "notOwner")
