"""What one connection has on other nodes: a link to each, and its subscriptions there."""

import contextlib
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

from turngate.cluster.link import Dialer, Link
from turngate.cluster.watch import FOLLOWED, Event, Watch
from turngate.protocol.nodes import Moved
from turngate.protocol.threads import ThreadClosed, ThreadStatus
from turngate.protocol.wire import Wire
from turngate.rpc.call import Call
from turngate.rpc.connection import Connection
from turngate.rpc.envelope import Envelope
from turngate.runtime import Supervisor
from turngate.store.node import Owner
from turngate.store.records import StoreError
from turngate.store.store import Store

_SUBSCRIBING = ("thread/resume", "thread/fork")
_NEEDED = FOLLOWED | {Moved.method, ThreadClosed.method}
_decode_event = msgspec.json.Decoder(Event).decode


class _Thread(Wire):
    id: str
    status: ThreadStatus


class _Opened(Wire):
    thread: _Thread


class Relay:
    def __init__(
        self,
        connection: Connection,
        dialer: Dialer,
        store: Store,
        tasks: Supervisor,
        on_cut: Callable[["Relay", str], None],
    ) -> None:
        self.connection = connection
        self.watches: dict[str, Watch] = {}
        self._dialer, self._store, self._tasks, self._on_cut = dialer, store, tasks, on_cut
        self._links: dict[str, Link] = {}
        connection.gate.when_closed(self._gate_closed)

    async def forward(self, call: Call[Any], owner: Owner, *, quietly: bool = False) -> None:
        """Have the owner run a call. Unless `quietly`, its result goes to the client."""
        assert call.message
        link, joined = self._link(owner), []

        def on_result(result: Raw) -> None:
            if call.method.name in _SUBSCRIBING:
                thread = msgspec.json.decode(result, type=_Opened).thread
                joined.append(watch := self._watch(thread.id))
                watch.link, watch.node = link, owner.node
                watch.active = thread.status.type == "active"
            if not quietly:
                call.reply(result)

        await link.request(call.message, on_result, call.detach)
        for watch in joined:
            with contextlib.suppress(StoreError):
                await watch.joined()

    def cut(self, thread_id: str) -> Watch:
        """The client is subscribed to this thread no longer, and did not ask for that."""
        (watch := self._watch(thread_id)).cut()
        self._on_cut(self, thread_id)
        return watch

    def forget(self, thread_id: str) -> None:
        if watch := self.watches.pop(thread_id, None):
            watch.close()

    def close(self) -> None:
        for thread_id in list(self.watches):
            self.forget(thread_id)
        for link in list(self._links.values()):
            link.close()

    async def heard(self, link: Link, message: Envelope, frame: bytes) -> None:
        try:
            event = _decode_event(message.params)
        except msgspec.DecodeError:  # a host's own notification
            event = Event()
        thread_id, outbox = event.thread_id or "", self.connection.outbox
        if (watch := self.watches.get(thread_id)) and watch.link is link:
            if message.method == Moved.method:
                self.cut(thread_id)
            elif message.method == ThreadClosed.method:
                self.forget(thread_id)
            elif not watch.see(message, event):
                frame = b""
        if frame and message.method != Moved.method and message.method not in self.connection.muted:
            outbox.send(frame)
        if not outbox.sink.reconnects:  # it cannot be dropped, so the owner holds the backlog
            await outbox.writable()

    def is_using(self, link: Link) -> bool:
        return any(watch.link is link for watch in self.watches.values())

    def ended(self, link: Link) -> None:
        del self._links[link.owner.node]
        for thread_id, watch in list(self.watches.items()):
            if watch.link is link:
                self.cut(thread_id)

    def _gate_closed(self) -> None:
        """If the client has left, the owners must drop what it has queued there."""
        if self.connection.closed:
            self.close()

    def _watch(self, thread_id: str) -> Watch:
        if thread_id not in self.watches:
            self.watches[thread_id] = Watch(self.connection, thread_id, self._store)
        return self.watches[thread_id]

    def _link(self, owner: Owner) -> Link:
        if owner.node not in self._links:
            capabilities = {
                "experimentalApi": self.connection.experimental_api,
                "optOutNotificationMethods": list(self.connection.muted - _NEEDED),
                "turngateRelayTo": owner.node,
            }
            info = msgspec.to_builtins(self.connection.client)
            hello = {"clientInfo": info, "capabilities": capabilities}
            self._links[owner.node] = Link(owner, self._dialer, hello, self, self._tasks)
        return self._links[owner.node]
