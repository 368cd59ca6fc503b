"""An owner's events on their way to a client, and the items and requests that they leave open."""

from collections.abc import Callable

import msgspec
from msgspec import Raw

from turngate.protocol.deltas import Deltas, DeltaStream
from turngate.protocol.encoding import encode
from turngate.protocol.open_request import OpenRequest
from turngate.protocol.wire import Json, Wire
from turngate.rpc.connection import Connection
from turngate.rpc.envelope import Envelope
from turngate.rpc.outbox import Outbox
from turngate.store.records import ItemRecord, abandoned

_TEXT_DELTAS = frozenset({"item/agentMessage/delta", "item/plan/delta"})
DELTAS = _TEXT_DELTAS | {
    "item/commandExecution/outputDelta",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
}
_BEHIND_BYTES = 1 << 16


class _Named(Wire):
    """An item or a turn, of which only the id is read."""

    id: str


class RelayedEvent(Wire):
    """The fields that this node reads in the params of any event from a thread's owner."""

    thread_id: str | None = None
    turn_id: str | None = None
    item_id: str | None = None
    delta: str = ""
    item: Raw = Raw()
    turn: _Named | None = None
    request_id: int | None = None


def item_id_of(event: RelayedEvent) -> str:
    return msgspec.json.decode(event.item, type=_Named).id


class SeenItem:
    """An item that the client has seen start and not end, with its text so far."""

    def __init__(self, turn_id: str, body: bytes) -> None:
        self.turn_id = turn_id
        self.body = body
        self.text = bytearray()
        self._streams: dict[bytes, DeltaStream] = {}
        self._has_streamed = False
        self._has_gap = False
        """Whether the connection broke. The owner then repeats its text, which is held back."""

    def see_delta(self, message: Envelope, delta: str, outbox: Outbox) -> bool:
        """Note a delta, and tell whether its frame should go on to the client."""
        if self._has_gap:
            return False
        self._has_streamed = True
        if message.method in _TEXT_DELTAS:
            self.text += delta.encode()
        if outbox.backlog < _BEHIND_BYTES:
            return True
        # As `Deltas` they merge while they wait, just as the owner does for a slow client.
        fields = msgspec.json.decode(message.params)
        del fields["delta"]
        stream = DeltaStream(message.method or "", **fields)
        stream = self._streams.setdefault(stream.prefix, stream)
        outbox.send_deltas(Deltas(stream, [delta]))
        return False

    def disconnect(self) -> None:
        self._has_gap = self._has_streamed

    def as_cut_off(self) -> bytes:
        """The body with which it ends if no owner ends it."""
        text = {"text": self.text.decode()} if self.text else {}
        body = encode(msgspec.json.decode(self.body) | text)
        record = ItemRecord(
            seq=0, id="", turn_id=self.turn_id, kind="", started_ms=0, completed_ms=None, body=body
        )
        return abandoned(record).body


class RelayedRequests:
    """The owner's requests that a client has been asked, whose answers go back to the owner."""

    def __init__(self, connection: Connection, send_to_owner: Callable[[Json], None]) -> None:
        self._connection = connection
        self._send_to_owner = send_to_owner
        self._open: dict[int, OpenRequest] = {}

    def ask(self, request_id: int, message: Envelope) -> None:
        """Pass a request on to the client. An owner repeats it after a break."""
        if (open_request := self._open.get(request_id)) is None:
            frame = encode({"id": request_id, "method": message.method, "params": message.params})
            open_request = self._open[request_id] = OpenRequest(request_id, frame)
            open_request.answer.add_done_callback(lambda _: self._answer(open_request))
            self._connection.ask(open_request)
        elif open_request.answer.done():  # the answer fell into a break
            self._answer(open_request)
        elif message.method != "item/tool/call":  # a client that got it twice would run it twice
            self._connection.ask(open_request)

    def drop(self, request_id: int) -> None:
        if open_request := self._open.pop(request_id, None):
            open_request.answer.cancel()

    def drop_all(self) -> list[int]:
        """Wait for no more answers, and return the ids of the requests that were open."""
        dropped = list(self._open)
        for request_id in dropped:
            self.drop(request_id)
        return dropped

    def close(self) -> None:
        for open_request in self._open.values():
            if open_request.answer.done():  # a client may answer and leave in one breath
                self._answer(open_request)
        self.drop_all()

    def _answer(self, open_request: OpenRequest) -> None:
        if not open_request.answer.cancelled():
            result = open_request.answer.result()
            answer: Json = {"result": Raw(result)} if result else {"error": {}}
            self._send_to_owner({"id": open_request.id, **answer})
