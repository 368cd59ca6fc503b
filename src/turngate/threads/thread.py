"""A loaded thread.

Each change of state is one synchronous step that updates memory, appends to the log and tells the
subscribers. That is why a client can take a snapshot and subscribe with no gap between the two.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from turngate.protocol.encoding import encode
from turngate.protocol.handshake import WarningNotice
from turngate.protocol.open_request import OpenRequest
from turngate.protocol.settings import SettingsUpdated
from turngate.protocol.threads import RequestResolved, StatusChanged, ThreadStatus, Waiting
from turngate.protocol.wire import Notification, ServerRequest
from turngate.providers.history import Entry
from turngate.rpc.connection import Connection
from turngate.rpc.hub import Hub, send
from turngate.rpc.resources import Resources
from turngate.runtime import Supervisor
from turngate.store.records import Change, ContextRecord, Field, StoreError, ThreadRecord
from turngate.threads.log import ThreadLog
from turngate.threads.open_item import OpenItem
from turngate.threads.settings import Settings, decode_settings

if TYPE_CHECKING:
    from turngate.threads.turn import Turn, TurnObserver

_IDLE, _FAILED = ThreadStatus("idle"), ThreadStatus("systemError")
_decode_entry = msgspec.json.Decoder(Entry).decode


class Thread:
    def __init__(
        self,
        record: ThreadRecord,
        log: ThreadLog,
        ephemeral: bool,
        hub: Hub,
        tasks: Supervisor,
        observers: Sequence["TurnObserver"],
        on_activity: Callable[["Thread"], None],
    ) -> None:
        self.id, self.record, self.log, self.ephemeral = record.id, record, log, ephemeral
        self.settings = decode_settings(record.settings)
        self.tasks, self.observers = tasks, observers
        self.resources = Resources()
        self.subscribers: dict[Connection, None] = {}
        self.open_items: dict[int, OpenItem[Any]] = {}
        self.open_requests: dict[OpenRequest, Waiting | None] = {}
        self.turn: Turn | None = None
        self.latest_turn_id: str | None = None
        self.status = _IDLE
        self.history: list[Entry] | None = None
        """What the model sees. It is read when a turn needs it, and dropped when idle."""
        self.idle_seconds = 60.0
        self._last_warning = ""
        self.hub, self._on_activity = hub, on_activity

    def idle_after(self, seconds: float) -> None:
        self.idle_seconds = seconds
        self._on_activity(self)

    def notify(self, notification: Notification) -> None:
        send(notification, self.subscribers)

    def notify_all(self, notification: Notification) -> None:
        """For news that a client's list of threads shows, subscribed or not."""
        (self.notify if self.ephemeral else self.hub.notify_all)(notification)

    def warn(self, message: str) -> None:
        """Tell the subscribers, unless it is what they were last warned of."""
        if message != self._last_warning:
            self._last_warning = message
            self.notify(WarningNotice(message, self.id))

    def subscribe(self, connection: Connection) -> None:
        if connection not in self.subscribers:
            self.subscribers[connection] = None
            connection.resources.add(self.id, Subscription(self, connection))
            self._on_activity(self)

    def unsubscribe(self, connection: Connection) -> None:
        self.subscribers.pop(connection, None)
        self._on_activity(self)

    async def keep_pace(self) -> None:
        """Wait for a subscriber that lags and cannot be dropped. Producers call it as they go."""
        for connection in list(self.subscribers):
            if not connection.outbox.sink.reconnects:
                await connection.outbox.writable()

    async def ask(self, request: ServerRequest, waiting: Waiting | None) -> bytes | None:
        """Put a request to all subscribers, present and future, until one of them answers."""
        open_request = self.hub.open_request(request)
        self.open_requests[open_request] = waiting
        self.refresh_status()
        for connection in list(self.subscribers):
            connection.ask(open_request)
        try:
            return await open_request.answer
        finally:
            del self.open_requests[open_request]
            if waiting:
                self.notify(RequestResolved(self.id, open_request.id))
            self.refresh_status()

    def refresh_status(self, *, failed: bool = False) -> None:
        status = _FAILED if failed else _IDLE
        if self.turn:
            flags = {waiting for waiting in self.open_requests.values() if waiting}
            status = ThreadStatus("active", tuple(sorted(flags)))
        if status != self.status:
            self.status = status
            self.notify_all(StatusChanged(self.id, status))
        self._on_activity(self)

    def update(self, **fields: Any) -> None:
        """Change fields of the record now. The next commit saves them."""
        for name, value in fields.items():
            setattr(self.record, name, value)
            self.log.append(Field(name, value))

    async def commit(self, *changes: Change, **fields: Any) -> None:
        """Make changes that happen only if they reach the disk."""
        await self.log.commit(*changes, *(Field(*field) for field in fields.items()))
        for name, value in fields.items():
            setattr(self.record, name, value)

    async def save_if_possible(self) -> None:
        """Where nothing is acknowledged. What cannot be saved now is kept for the next commit."""
        with contextlib.suppress(StoreError):
            await self.log.commit()

    def adopt(self, settings: Settings) -> None:
        """Take on settings whose `columns` have been committed."""
        before, self.settings = self.settings, settings
        if settings != before and (now := settings.on_wire()) != before.on_wire():
            self.notify(SettingsUpdated(self.id, now))

    async def load_history(self) -> list[Entry]:
        while self.history is None:
            seq = self.log.last_seq
            await self.log.commit()
            bodies = await self.log.store.context(self.id)
            history = await _decode_history(bodies)
            if seq == self.log.last_seq:  # else a background command has added to it meanwhile
                self.history = history
                self._on_activity(self)
        return self.history

    def remember(self, *entries: Entry) -> None:
        for record in self.context_records(entries):
            self.log.append(record)
        if self.history is not None:
            self.history += entries

    def restart_history(self, entries: list[Entry]) -> None:
        self.log.append(ContextRecord(self.log.next_seq(), None))
        self.history = []
        self.remember(*entries)

    def context_records(self, entries: Iterable[Entry]) -> list[ContextRecord]:
        return [ContextRecord(self.log.next_seq(), encode(entry)) for entry in entries]


class Subscription:
    def __init__(self, thread: Thread, connection: Connection) -> None:
        self._thread, self._connection = thread, connection

    def close(self) -> None:
        connection = self._connection
        # Shutdown releases connections before it ends the turns, and clients must hear those end.
        if connection.hub.accepting or connection not in connection.hub.connections:
            self._thread.unsubscribe(connection)


async def _decode_history(bodies: list[bytes], step: int = 2000) -> list[Entry]:
    history: list[Entry] = []
    for start in range(0, len(bodies), step):
        history += map(_decode_entry, bodies[start : start + step])
        await asyncio.sleep(0)
    return history
