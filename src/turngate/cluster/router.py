"""Decides where a request on a thread runs: here, or on the node that holds the thread's lease.

It decides while the request holds the thread's queue, and a relayed request keeps that place until
its reply. A request is relayed only once: a node that does not own the thread answers `notOwner`,
and the first node looks for the owner again.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

from msgspec import Raw

from turngate.cluster.connection import Dialer
from turngate.cluster.handover import Handover
from turngate.cluster.host_tools import SET_TOOLS, set_tools_method
from turngate.cluster.relay import Relay
from turngate.cluster.role import RELAY
from turngate.core.threads import Threads, thread_scope
from turngate.protocol.encoding import encode
from turngate.protocol.errors import RpcError
from turngate.protocol.handshake import WarningNotice
from turngate.protocol.nodes import Moved
from turngate.protocol.open_request import RequestIds
from turngate.protocol.threads import ThreadClosed
from turngate.rpc.connection import CLIENT, Connection
from turngate.rpc.envelope import Envelope
from turngate.rpc.registry import Registry
from turngate.rpc.request import Request
from turngate.runtime import Scheduler, Supervisor
from turngate.runtime.phase import ServerPhase
from turngate.store.node import Node, Owner
from turngate.threads.subscriber import Subscriber
from turngate.threads.thread import Thread
from turngate.transports.tokens import Auth, ClientsAndNodes

_NOTHING_RAN = ("notOwner", "ownerUnreachable")
_WILL_PASS = (*_NOTHING_RAN, "ownerLost", "storeFailed", "serverShuttingDown", "serverOverloaded")
_RANGES = 1 << 21
"""How many ranges of 2**32 request ids fit in the integers that JavaScript holds exactly."""
# These two are multiples of the lease's time.
_WAIT_FOR_TAKEOVER = 1.5
_RETRY_EVERY = 0.05


class Router:
    """Runs each request on the node that has its thread, and follows threads that move."""

    def __init__(
        self,
        node: Node,
        threads: Threads,
        *,
        registry: Registry,
        services: object,
        scheduler: Scheduler,
        phase: ServerPhase,
        request_ids: RequestIds,
        tasks: Supervisor,
    ) -> None:
        self.dialer = Dialer(node.lease_seconds)
        self.handover = Handover(node, threads, self._moved)
        self._node = node
        self._threads = threads
        self._registry = registry
        self._services = services
        """What the handler gets when this node resumes a thread on a client's behalf."""
        self._scheduler = scheduler
        self._phase = phase
        self._request_ids = request_ids
        self._tasks = tasks

    async def start(self) -> None:
        self._registry.add(set_tools_method(self._threads))
        # A client may be asked by several nodes, so each counts in a range of its own.
        number = await self._node.join() % _RANGES
        self._request_ids.count_from(number << 32)

    def guard(self, auth: Auth) -> Auth:
        """Use the clients' credential between nodes too, and return what the listener accepts."""
        self.dialer.sign_with(auth)
        return ClientsAndNodes(auth, self._node.salt)

    async def advertise(self, address: str) -> None:
        self._node.address = address
        await self._node.renew()

    def relayed_threads(self, connection: Connection) -> list[str]:
        relay = Relay.of(connection)
        return list(relay.subscriptions) if relay else []

    def relayed_parent(self, connection: Connection, thread_id: str) -> str | None:
        relay = Relay.of(connection)
        subscription = relay.subscriptions.get(thread_id) if relay else None
        return subscription.parent_id if subscription else None

    async def route(self, request: Request[Any], message: Envelope) -> object:
        """Answer a request here, or pass its `message` on to the node that has its thread."""
        if request.method.name == SET_TOOLS and request.connection.role is CLIENT:
            raise RpcError("only the host chooses a thread's tools", "hostOnly")
        if (thread_id := _thread_of(request)) is None:
            return await request.perform()
        if request.connection.role is RELAY:
            await self._check_mine(thread_id)
            return await request.perform()
        loop = asyncio.get_running_loop()
        lease = self._node.lease_seconds
        deadline = loop.time() + lease * _WAIT_FOR_TAKEOVER
        pause = 0.005
        while True:
            try:
                return await self._attempt(request, message, thread_id)
            except RpcError as error:
                if error.reason not in _NOTHING_RAN or loop.time() > deadline:
                    raise
                pause = min(2 * pause, lease * _RETRY_EVERY)
                await asyncio.sleep(pause)
                if request.connection.gate.closed:
                    raise

    async def _check_mine(self, thread_id: str) -> None:
        thread = self._threads.loaded.get(thread_id)
        if not (thread or thread_id in self._node.held or await self._node.owner(thread_id)):
            thread = self._threads.loaded.get(await self._root_of(thread_id))
        is_leaving = thread and not (self._phase.ready or thread.turn or thread.ephemeral)
        if is_leaving or not (thread or thread_id in self._node.held):
            raise _moving(thread_id)

    async def _attempt(self, request: Request[Any], message: Envelope, thread_id: str) -> object:
        name = request.method.name
        relay = Relay.of(request.connection)
        owner = await self._owner(request.connection, thread_id)
        if relay and name == "thread/unsubscribe":
            relay.unsubscribe(thread_id)
        elif relay and not request.method.needs_thread and relay.is_disconnected(thread_id):
            if name == "thread/resume":
                await relay.reconcile(thread_id, owner)
            else:
                await self._rejoin(relay, thread_id, owner)
                owner = await self._owner(request.connection, thread_id)
        result = await self._run(request, message, thread_id, owner=owner)
        if relay and not owner and name == "thread/resume":
            relay.forget(thread_id)
        return result

    async def _owner(self, connection: Connection, thread_id: str) -> Owner | None:
        """The other node that has the thread, if there is one and it takes connections."""
        if thread_id in self._threads.loaded:
            return None
        relay = Relay.of(connection)
        subscription = relay and relay.subscriptions.get(thread_id)
        if subscription and subscription.node_connection:
            return subscription.node_connection.owner
        owner = await self._node.owner(thread_id)
        if not owner and (root_id := await self._root_of(thread_id)) != thread_id:
            owner = await self._node.owner(root_id)  # a tree stays on one node
        return owner if owner and owner.address and owner.node != self._node.id else None

    async def _root_of(self, thread_id: str) -> str:
        while parent_id := await self._threads.store.spawns.parent(thread_id):
            thread_id = parent_id
        return thread_id

    async def _run(
        self,
        request: Request[Any],
        message: Envelope,
        thread_id: str,
        *,
        owner: Owner | None,
        quietly: bool = False,
    ) -> object:
        if owner and request.connection.closed:
            raise _moving(thread_id)
        if owner:
            if request.method.needs_thread:
                request.detach()  # or two nodes could each hold the queue that the other waits for
            await self._relay(request.connection).forward(request, message, owner, quietly=quietly)
            return None
        try:
            return await request.perform()
        except RpcError as error:
            if error.reason == "threadHasWriter" and thread_id not in self._threads.loaded:
                winner = await self._node.owner(thread_id)
                if not winner or winner.address:
                    raise _moving(thread_id) from None
            raise

    async def _rejoin(self, relay: Relay, thread_id: str, owner: Owner | None) -> None:
        """End what the client has seen begin, and subscribe it again wherever the thread now is.

        Both steps use the same `owner`. If each looked it up, a lease could run out between them
        and leave a turn open.
        """
        subscription = relay.subscriptions[thread_id]
        await relay.reconcile(thread_id, owner)
        await subscription.follow_later_turns()
        method = self._registry.find("thread/resume")
        assert method
        tree = relay.with_subagents(thread_id)
        followed = {key: turn for key, each in tree.items() if (turn := each.followed())}
        params = {"threadId": thread_id, "excludeTurns": True, "turngateFollowed": followed}
        raw = Raw(encode(params))
        request = Request(
            0,
            method,
            method.parse(raw, True),
            connection=relay.connection,
            services=self._services,
            scheduler=self._scheduler,
        )
        message = Envelope(method=method.name, params=raw)
        seen = subscription.latest_turn_id
        try:
            await self._run(request, message, thread_id, owner=owner, quietly=True)
        except RpcError as error:
            if error.reason in _WILL_PASS:
                raise
            problem = f"The thread cannot go on after the loss of its node: {error.message}"
            relay.connection.notify(WarningNotice(problem, thread_id))
            relay.connection.notify(ThreadClosed(thread_id))
            relay.forget(thread_id)
            return
        if not owner:
            await relay.joined_here(thread_id, self._threads.loaded, request.follow_up)
        await subscription.report_gap(seen)

    def _moved(self, thread: Thread, subscribers: Sequence[Subscriber]) -> None:
        for connection in (each for each in subscribers if isinstance(each, Connection)):
            if connection.role is RELAY:
                connection.notify(Moved(thread.id))
            elif not connection.gate.closed:
                self._relay(connection).disconnect(thread.id, has_moved=True).inherit(thread)

    def _relay(self, connection: Connection) -> Relay:
        relay = Relay.of(connection)
        if relay is None:
            relay = Relay(
                connection,
                dialer=self.dialer,
                store=self._threads.store,
                tasks=self._tasks,
                on_disconnect=self._disconnected,
            )
            connection.resources.add("", relay)
        return relay

    def _disconnected(self, relay: Relay, thread_id: str) -> None:
        """Keep trying to subscribe a client again, since one that only listens would never ask."""

        async def attempt() -> None:
            with contextlib.suppress(RpcError):
                owner = await self._owner(relay.connection, thread_id)
                if relay.is_disconnected(thread_id):
                    await self._rejoin(relay, thread_id, owner)

        async def keep_trying() -> None:
            if relay.comes_with_parent(thread_id):
                return
            while relay.is_disconnected(thread_id) and self._phase.ready:
                scope = thread_scope(thread_id)
                await self._scheduler.run("rejoin", scope, attempt, owner=self._tasks)
                await asyncio.sleep(self._node.lease_seconds * _RETRY_EVERY)

        if self._phase.ready:
            self._tasks.spawn(f"rejoin {thread_id}", keep_trying())


def _thread_of(request: Request[Any]) -> str | None:
    if request.method.needs_thread:
        return getattr(request.params, "thread_id", None)
    scope = request.method.scope_of(request.params)
    match scope and scope.key:
        case ("thread", str(thread_id)):
            return thread_id
    return None


def _moving(thread_id: str) -> RpcError:
    return RpcError(f"thread {thread_id} is moving to another node; try again", "notOwner")
