"""A client's subscription to a thread that is not on its node.

It notes what the client has seen of a turn. So the next owner can send just the rest, and it can
itself end those things that no owner will.
"""

import msgspec

from turngate.cluster.connection import NodeConnection
from turngate.cluster.relayed import DELTAS, RelayedEvent, RelayedRequests, SeenItem, item_id_of
from turngate.protocol.handshake import WarningNotice
from turngate.protocol.items import encoded_item
from turngate.protocol.nodes import FollowedTurn
from turngate.protocol.threads import RequestResolved
from turngate.protocol.turns import ItemCompleted, ItemStarted, TurnCompleted, TurnStarted
from turngate.protocol.wire import Json, now_ms
from turngate.rpc.connection import Connection
from turngate.rpc.envelope import Envelope
from turngate.store.checkpoints import Checkpoints, StoredProgress
from turngate.store.records import ItemRecord, SeqRange, TurnRecord, abandoned
from turngate.store.store import Store
from turngate.threads.missed import since_joining
from turngate.threads.open_item import start_and_end
from turngate.threads.progress import ProgressState
from turngate.threads.thread import Thread
from turngate.threads.views import turn_view

FOLLOWED = frozenset(
    kind.method
    for kind in (TurnStarted, TurnCompleted, ItemStarted, ItemCompleted, RequestResolved)
)
"""The notifications that this node needs even if the client has opted out of them."""
_LOST = (
    "The node that runs this thread is out of reach. If it is gone, this turn goes on at another"
    " node or ends as interrupted."
)
_GAP = "A turn began while this thread moved to another node: read the thread again to see it."


def _unbegun_calls(progress: StoredProgress | None) -> set[str]:
    """The calls whose items the next owner will show, even if they were never saved."""
    if not progress:
        return set()
    state = msgspec.json.decode(progress.standing.state, type=ProgressState)
    return {call.id for call in state.calls if call.stage == "proposed"}


class RemoteSubscription:
    """Tracks the turn, items and questions that a client has open in a thread on another node."""

    def __init__(self, connection: Connection, thread_id: str, store: Store) -> None:
        self.node_connection: NodeConnection | None = None
        """The way to the owner, or None while the client waits to be subscribed again."""
        self.node: str | None = None
        """The id of the latest owner."""
        self.parent_id: str | None = None
        """For a sub-agent, the thread above it through which the client may follow it."""
        self.is_inherited = False
        """Whether it ends with the subscription to that thread."""
        self.active = False
        self.latest_turn_id: str | None = None
        self._connection = connection
        self._thread_id = thread_id
        self._store = store
        self._turn_id: str | None = None
        self._items: dict[str, SeenItem] = {}
        self._requests = RelayedRequests(connection, self._send_to_owner)
        self._after: int | None = None
        self._started: list[str] = []
        self._completed: list[str] = []
        """With the two above: the fields of `FollowedTurn`."""
        self._has_moved = False

    def connect(self, node_connection: NodeConnection) -> None:
        self.node_connection = node_connection
        self.node = node_connection.owner.node

    def asked_for(self, parent_id: str | None, *, active: bool) -> None:
        """Note that the client has resumed this very thread, and whether a turn was running."""
        self.parent_id = parent_id
        self.is_inherited = False
        self.active = active

    def came_with(self, parent_id: str, turn_id: str | None) -> None:
        """Note that the client gets a sub-agent unasked, perhaps in the middle of its turn."""
        self.parent_id = parent_id
        self.is_inherited = True
        self.active = True
        self._turn_id = self.latest_turn_id = turn_id

    def see(self, message: Envelope, event: RelayedEvent) -> bool:
        """Note a message from the owner, and tell whether its frame should go on to the client."""
        method = message.method
        if method in DELTAS and (item := self._items.get(event.item_id or "")):
            return item.see_delta(message, event.delta, self._connection.outbox)
        if isinstance(message.id, int):
            self._requests.ask(message.id, message)
            return False
        if method in (ItemStarted.method, ItemCompleted.method):
            return self._see_item(event, has_ended=method == ItemCompleted.method)
        if method == TurnStarted.method and event.turn:
            self.active = True
            self._turn_id = event.turn.id
            self.start_after(0)
            self.latest_turn_id = event.turn.id
        elif method == TurnCompleted.method:
            self.active = False
            self._turn_id = None
            self._requests.drop_all()
        elif method == RequestResolved.method and event.request_id is not None:
            self._requests.drop(event.request_id)
        return True

    def start_after(self, seq: int) -> None:
        """Note that the client needs no events for the log up to here, but for its open items."""
        self._after = seq
        self._started = list(self._items)
        self._completed = []

    def followed(self) -> FollowedTurn | None:
        """What the client has had of the turn that it has open."""
        if not self._turn_id:
            return None
        return FollowedTurn(self._turn_id, self._after, self._started, self._completed)

    def disconnect(self, *, has_moved: bool) -> None:
        """Note the loss of the owner. The client is warned unless that has said goodbye."""
        self.node_connection = None
        for item in self._items.values():
            item.disconnect()
        if self._turn_id and not has_moved:
            self._connection.notify(WarningNotice(_LOST, self._thread_id))

    def inherit(self, thread: Thread) -> None:
        """Take over what the client has seen of a thread that has left this node."""
        self.latest_turn_id = thread.latest_turn_id
        self.parent_id = thread.record.spawn.parent_id if thread.record.spawn else None
        self.is_inherited = bool(self.parent_id)
        self._after = thread.log.saved_seq
        if thread.log.is_sealed:
            self._turn_id = thread.latest_turn_id
            self._items = {it.id: SeenItem(it.turn_id, it.body) for it in thread.items_left_open}
            self.start_after(thread.log.saved_seq)
            with thread.log.tap() as unsaved:
                shown = {it.id for it in unsaved if isinstance(it, ItemRecord)} - self._items.keys()
            self._started += shown
            self._completed += shown

    async def joined(self, *, is_replayed: bool) -> None:
        """Learn the running turn from the store: joining in mid-turn gives no `turn/started`.

        Unless the owner replays it, what has ended meanwhile comes from the store too.
        """
        before = self.latest_turn_id
        latest = await self._store.latest_turn_id(self._thread_id)
        if self.latest_turn_id == before:
            self.latest_turn_id = latest
        if self.active and not self._turn_id:
            self._turn_id = self.latest_turn_id
        elif not (self.active or is_replayed) and self._turn_id:
            await self.reconcile(same_owner=True)
        elif self._has_moved and not is_replayed:
            # The new owner has now closed what it does not go on with.
            self._complete_stored((await self._stored_turn())[1])
        self._has_moved = False

    async def follow_later_turns(self) -> None:
        """Show the turns that began while the client was cut off, up to one that is still open."""
        while not self._turn_id and (turn := await self._next_turn()):
            self._turn_id = self.latest_turn_id = turn.id
            self.start_after(turn.seq)
            begun = TurnRecord(seq=0, id=turn.id, status="inProgress", started_ms=turn.started_ms)
            self._connection.notify(TurnStarted(self._thread_id, turn_view(begun)))
            await self.reconcile(same_owner=True)

    async def _next_turn(self) -> TurnRecord | None:
        after = self._after
        if self.latest_turn_id:
            span = await self._store.turn_range(self._thread_id, self.latest_turn_id)
            after = span.low if span else None
        if after is None:
            return None
        found = await self._store.turns(self._thread_id, SeqRange(after + 1, limit=1))
        return next(iter(found), None)

    async def report_gap(self, seen: str | None) -> None:
        """Warn the client if another client has started a turn since the one that it has `seen`."""
        if await self._store.latest_turn_id(self._thread_id) not in (None, seen):
            self._connection.notify(WarningNotice(_GAP, self._thread_id))

    async def reconcile(self, same_owner: bool) -> None:
        """Tell the client what ended while it was cut off.

        With a new owner or none, all that was open has ended, unless the turn goes on.
        """
        turn_id = self._turn_id
        checkpoints = Checkpoints(self._store.database)
        fate = None if same_owner else await checkpoints.fate(self._thread_id)
        progress = None if same_owner else await checkpoints.of(self._thread_id)
        turn, stored = await self._stored_turn()
        is_over = bool(fate) or not turn or turn.status != "inProgress"
        self._complete_stored(stored)
        still_open = {it.id for it in stored if it.completed_ms is None}
        to_come = _unbegun_calls(progress)
        for item_id, item in list(self._items.items()):
            if same_owner:
                if is_over and item.turn_id == turn_id and item_id not in still_open:
                    self._complete(item_id, None)
            elif is_over or (item.text and item_id in still_open):
                self._complete(item_id, None)
            elif item_id not in still_open | to_come:  # it was never saved, so no owner repeats it
                self._complete(item_id, None)
                self._started.remove(item_id)
                self._completed.remove(item_id)
        if turn_id != self._turn_id or (same_owner and turn and not is_over):
            return
        for request_id in self._requests.drop_all():
            self._connection.notify(RequestResolved(self._thread_id, request_id))
        self._has_moved |= not same_owner
        if turn_id and is_over:
            self._show_missed(stored)
            self._turn_id = None
            turn = turn or TurnRecord(seq=0, id=turn_id, status="inProgress", started_ms=now_ms())
            view = turn_view(abandoned(turn, fate or "crash"))
            self._connection.notify(TurnCompleted(self._thread_id, view))

    async def _stored_turn(self) -> tuple[TurnRecord | None, list[ItemRecord]]:
        turn_id = self._turn_id
        if not (turn_id and (span := await self._store.turn_range(self._thread_id, turn_id))):
            return None, []
        turn = next(iter(await self._store.turns(self._thread_id, span)), None)
        room = self._connection.limits.reply_bytes
        return turn, await self._store.items(self._thread_id, span, room)

    def _complete_stored(self, stored: list[ItemRecord]) -> None:
        """End the items that the client has open and the store has not."""
        for record in {it.id: it for it in stored}.values():
            if record.completed_ms is not None and (item := self._items.get(record.id)):
                # Of an item that a takeover has closed, the client has more text.
                was_cut = record.completed_ms == record.started_ms and item.text
                self._complete(record.id, None if was_cut else record.body)

    def _complete(self, item_id: str, body: bytes | None) -> None:
        item = self._items.pop(item_id)
        self._completed.append(item_id)
        ended = encoded_item(body or item.as_cut_off())
        self._connection.notify(ItemCompleted(self._thread_id, item.turn_id, ended, now_ms()))

    def _show_missed(self, stored: list[ItemRecord]) -> None:
        """Show the items that the turn finished while the client could not follow it."""
        if followed := self.followed():
            shown = {*self._started, *self._completed}
            for item in since_joining(followed, stored):
                if item.id not in shown:
                    for event in start_and_end(self._thread_id, item):
                        self._connection.notify(event)

    def close(self) -> None:
        self._requests.close()

    def _see_item(self, event: RelayedEvent, *, has_ended: bool) -> bool:
        item_id = item_id_of(event)
        if has_ended:
            if not self._items.pop(item_id, None) and item_id in self._completed:
                return False
            self._completed.append(item_id)
        elif item_id in self._items:
            return False
        else:
            self._started.append(item_id)
            self._items[item_id] = SeenItem(event.turn_id or "", bytes(event.item))
        return True

    def _send_to_owner(self, message: Json) -> None:
        if self.node_connection:
            self.node_connection.send(message)
