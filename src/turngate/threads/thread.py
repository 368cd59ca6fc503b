"""A thread that this server has claimed.

Each change of state is one synchronous step that updates memory, appends to the log and tells the
subscribers. That is why a client can take a snapshot and subscribe with no gap between the two.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from turngate.filesystem import Filesystem
from turngate.principal import Principal
from turngate.protocol.encoding import encode
from turngate.protocol.errors import RpcError
from turngate.protocol.handshake import WarningNotice
from turngate.protocol.open_request import OpenRequest, RequestIds
from turngate.protocol.settings import SettingsUpdated
from turngate.protocol.threads import RequestResolved, StatusChanged, ThreadStatus, Waiting
from turngate.protocol.turns import EndReason, TokenCounts, TokenUsage, TokenUsageUpdated
from turngate.protocol.wire import Notification
from turngate.providers.history import Entry
from turngate.runtime import Supervisor
from turngate.store.records import Field, ItemRecord, StoreError, ThreadRecord
from turngate.store.rows import Change
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.agenda import Agenda
from turngate.threads.failures import FailedTurns
from turngate.threads.history import ModelHistory
from turngate.threads.image_budget import ImageBudget
from turngate.threads.log import ThreadLog
from turngate.threads.open_item import CarriedItem, ItemT, OpenItem
from turngate.threads.settings import Settings, decode_settings
from turngate.threads.subscriber import Audience, Hearer, Subscriber, send

STOP_SECONDS = 3
"""How long work that has been told to stop is waited for."""
_IDLE = ThreadStatus("idle")
_FAILED = ThreadStatus("systemError")


class Thread:
    """One conversation: its record, its log, its running turn, and those who follow it."""

    def __init__(
        self,
        record: ThreadRecord,
        log: ThreadLog,
        *,
        ephemeral: bool,
        tasks: Supervisor,
        images: ImageBudget,
        request_ids: RequestIds,
        notify_all: Callable[[Notification, str | None], None],
        principal: Callable[[str], Principal],
        filesystem_of: Callable[[Principal | None], Filesystem],
        on_activity: Callable[["Thread"], None],
        observers: Iterable[Hearer],
        failures: FailedTurns,
    ) -> None:
        self.id = record.id
        self.record = record
        self.log = log
        self.ephemeral = ephemeral
        self.tasks = tasks
        self.settings = decode_settings(record.settings)
        self.history = ModelHistory(log, images)
        self.agenda = Agenda(log)
        self.images = images
        self.subscribers: dict[Subscriber, bool] = {}
        """Each with whether it follows this thread only because it follows the parent."""
        self.parent: Thread | None = None
        """The thread that spawned this one, while both are loaded."""
        self.children: dict[str, Thread] = {}
        """Its sub-agents that are loaded."""
        self.audience = Audience(self.subscribers, observers)
        self.left_behind: list[Subscriber] = []
        """Who was subscribed when its turn was suspended."""
        self.items_left_open: list[ItemRecord] = []
        """The items that were open then, as those subscribers have seen them."""
        self.open_items: dict[int, OpenItem[Any]] = {}
        self.open_requests: dict[OpenRequest, Waiting | None] = {}
        self.turn: ActiveTurn | None = None
        self.latest_turn_id: str | None = None
        self.waited_on: str | None = None
        """The kind of server on which its turn waited for an answer, when it was claimed."""
        self.status = _IDLE
        self.request_ids = request_ids
        self._notify_all = notify_all
        self._principal = principal
        self._filesystem_of = filesystem_of
        self._on_activity = on_activity
        self._failures = failures
        self._last_warning = ""
        self._warned_once: tuple[str, ...] = ()

    @property
    def user(self) -> Principal | None:
        """Its owner, for whom all in it runs, whoever asks. None: the server's own user."""
        return self._principal(self.record.owner) if self.record.owner else None

    @property
    def filesystem(self) -> Filesystem:
        """The files as its owner sees them."""
        return self._filesystem_of(self.user)

    @property
    def waiting_image_bytes(self) -> int:
        """The size of the images in input that the running turn has yet to take."""
        return self.turn.inbox.image_bytes if self.turn else 0

    @property
    def root(self) -> "Thread":
        """The topmost loaded thread of its tree."""
        return self.parent.root if self.parent else self

    def check_not_archived(self) -> None:
        if self.record.archived:
            raise RpcError(f"thread {self.id} is archived; unarchive it first", "threadArchived")

    def tree(self) -> Iterator["Thread"]:
        """This thread and the loaded ones below it, each ahead of its children."""
        yield self
        for child in list(self.children.values()):
            yield from child.tree()

    def add_child(self, child: "Thread") -> None:
        child.parent = self
        self.children[child.id] = child
        for subscriber in list(self.subscribers):
            child.subscribe(subscriber, inherited=True)

    def remove_child(self, child: "Thread") -> None:
        child.parent = None
        del self.children[child.id]
        self._on_activity(self)

    def notify(self, notification: Notification) -> None:
        """Tell the subscribers, and the host's observers."""
        send(notification, self.audience)

    def notify_all(self, notification: Notification) -> None:
        """Tell every client, subscribed or not, of a change that its list of threads shows."""
        if self.ephemeral:
            self.notify(notification)
        else:
            self._notify_all(notification, self.record.owner)

    def warn(self, message: str) -> None:
        """Warn the subscribers, unless it is what they were last warned of."""
        if message != self._last_warning:
            self._last_warning = message
            self.notify(WarningNotice(message, self.id))

    def warn_once(self, message: str) -> None:
        """Warn the subscribers, unless they were warned of it since the thread was loaded."""
        if message not in self._warned_once:
            self._warned_once += (message,)
            self.notify(WarningNotice(message, self.id))

    def subscribe(self, subscriber: Subscriber, *, inherited: bool = False) -> None:
        """Have a subscriber follow this thread, and its sub-agents with it."""
        if subscriber in self.subscribers:
            self.subscribers[subscriber] &= inherited
            return
        self.subscribers[subscriber] = inherited
        for child in self.children.values():
            child.subscribe(subscriber, inherited=True)
        subscriber.subscribed(self.id, partial(self.unsubscribe, subscriber))
        self._on_activity(self)

    def unsubscribe(self, subscriber: Subscriber) -> None:
        follows_parent = self.parent and subscriber in self.parent.subscribers
        if follows_parent and subscriber in self.subscribers and not self.log.is_sealed:
            self.subscribers[subscriber] = True  # or nobody would hear this one's questions
            return
        self.subscribers.pop(subscriber, None)
        subscriber.unsubscribed(self.id)
        self._drop_unwatched_questions()
        for child in self.children.values():
            if child.subscribers.get(subscriber):
                child.unsubscribe(subscriber)
        self._on_activity(self)

    async def keep_pace(self) -> None:
        """Wait for a subscriber that lags and cannot be dropped. Producers call it as they go."""
        for subscriber in list(self.subscribers):
            await subscriber.keep_pace()

    def put_request(self, open_request: OpenRequest, waiting: Waiting | None) -> None:
        """Send a request to all subscribers, present and future, unless it is open already."""
        if open_request not in self.open_requests:
            self.open_requests[open_request] = waiting
            self.refresh_status()
            for hearer in list(self.audience):
                hearer.ask(open_request)
        self._drop_unwatched_questions()

    def close_request(self, open_request: OpenRequest) -> None:
        open_request.answer.cancel()
        if self.open_requests.pop(open_request, None):
            self.notify(RequestResolved(self.id, open_request.id))
        self.refresh_status()

    def begin_turn(self, turn: ActiveTurn) -> None:
        """Make this the running turn. Clients learn of it from `refresh_status`."""
        self.turn = turn
        self.latest_turn_id = turn.id

    def end_turn(self, *, failed: bool) -> None:
        if failed and self.turn:
            self._failures.add(self.id, self.turn)
        self.turn = None
        if self.history.image_bytes:  # running turns need the room
            self.history.unload()
        self.refresh_status(failed=failed)

    async def running_turn(self) -> ActiveTurn | None:
        """The turn that can still take input. One that is already ending is waited for."""
        if self.turn and not self.turn.is_running:
            await self.turn.ended()
        return self.turn

    async def stop_turn(self, reason: EndReason = "stopped") -> None:
        """Interrupt the running turn, if there is one, and wait for its end."""
        if turn := self.turn:
            turn.interrupt(reason)
            await turn.ended()

    def interrupt_children(self) -> list[ActiveTurn]:
        """Interrupt every turn below this thread, all in one step. Returns those turns."""
        turns = [each.turn for each in self.tree() if each.turn and each is not self]
        for turn in turns:
            turn.interrupt()
        return turns

    def carried_item(self, item_id: str) -> CarriedItem | None:
        """The item with this id that an earlier process has left open, if no call has it yet."""
        for each in self.open_items.values():
            if isinstance(each, CarriedItem) and each.item.id == item_id:
                return each
        return None

    def start_item(self, turn_id: str, item: ItemT) -> OpenItem[ItemT]:
        """Show an item, or take up the very same one from an earlier process."""
        stored = None
        if carried := self.carried_item(item.id):
            if carried.record.body == encode(item):
                stored = carried.record
            else:
                carried.complete()
        return OpenItem(
            item,
            turn_id,
            log=self.log,
            audience=self.audience,
            open_items=self.open_items,
            stored=stored,
        )

    def set_usage(self, turn_id: str, usage: TokenUsage) -> None:
        self.update(usage=usage)
        self.notify(TokenUsageUpdated(self.id, turn_id, usage))

    def restart_history(self, turn_id: str, entries: list[Entry], tokens: int) -> None:
        """Give the model another history, of about this size. Clients keep theirs."""
        self.history.restart(entries)
        self.set_usage(turn_id, replace(self.record.usage, last=TokenCounts(tokens)))

    def update(self, **fields: Any) -> None:
        """Change fields of the record now. The next commit saves them."""
        for name, value in fields.items():
            setattr(self.record, name, value)
            self.log.append(Field(name, value))

    async def commit(self, *changes: Change, **fields: Any) -> None:
        """Make changes that happen only if they reach the disk."""
        await self.log.commit(*changes, *(Field(name, value) for name, value in fields.items()))
        for name, value in fields.items():
            setattr(self.record, name, value)

    async def save_if_possible(self) -> None:
        """Try to commit the log. After a failure its changes wait for the next commit.

        Use it only where no client is told that something was saved.
        """
        with contextlib.suppress(StoreError):
            await self.log.commit()

    def adopt(self, settings: Settings) -> None:
        """Take on settings whose `columns` have been committed."""
        before = self.settings
        self.settings = settings
        if settings != before and settings.on_wire() != before.on_wire():
            self.notify(SettingsUpdated(self.id, settings.on_wire()))

    def note_activity(self) -> None:
        """Have whoever waits for this thread to rest, or to be unused, look at it again."""
        self._on_activity(self)

    def refresh_status(self, *, failed: bool = False) -> None:
        status = _FAILED if failed else _IDLE
        if self.turn:
            flags = {waiting for waiting in self.open_requests.values() if waiting}
            status = ThreadStatus("active", tuple(sorted(flags)))
        if status != self.status and not self.log.is_sealed:
            self.status = status
            self.notify_all(StatusChanged(self.id, status))
        self._on_activity(self)

    def needs_watcher(self, waiting: Waiting | None) -> bool:
        """Under the policy `never`, a turn that no client watches does not wait for the user."""
        never_asks = bool(self.turn and self.turn.settings.approval_policy == "never")
        return never_asks and waiting == "waitingOnUserInput"

    def _drop_unwatched_questions(self) -> None:
        if self.subscribers:
            return
        for open_request, waiting in self.open_requests.items():
            if self.needs_watcher(waiting):
                open_request.settle(b"")
