"""A client inside the server's own process. It speaks the same frames as any other."""

import asyncio
import contextlib
import itertools
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
    Mapping,
)
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, Unpack, overload

import msgspec

from turngate.principal import Principal
from turngate.protocol.encoding import encode
from turngate.protocol.errors import RpcError
from turngate.protocol.handshake import STATUS
from turngate.protocol.wire import Json
from turngate.rpc.connection import Role
from turngate.server.answering import DECLINE, Answerer, RequestHandler
from turngate.server.client_events import Events
from turngate.server.options import ResumeOptions, RunOptions, ThreadOptions, TurnOptions, on_wire
from turngate.services import Services

if TYPE_CHECKING:
    from turngate.events import Event, ThreadView
    from turngate.protocol.threads import MetadataValue
    from turngate.server.run import RunCall, RunResult

T = TypeVar("T")


class _Sink(NamedTuple):
    """Stands in for a transport."""

    write: Callable[[list[bytes]], None]
    overflowed: Callable[[], None]
    reconnects: bool = True


class Client:
    """Calls the server's methods and gets its events, as plain JSON values, in its process."""

    def __init__(
        self,
        services: Services,
        on_request: RequestHandler | None,
        role: Role,
        *,
        user: Principal | None,
    ) -> None:
        self._services = services
        sink = _Sink(write=self._receive, overflowed=self.close)
        self._connection = services.hub.connect(sink, user=user)
        self._connection.role = role
        self._connection.expel = self.close
        self._answerer = Answerer(self._connection, on_request)
        self._ids = itertools.count(1)
        self._in_order = asyncio.Lock()
        self._pending: dict[int, asyncio.Future[Json]] = {}
        self._listeners: dict[str | None, set[Events]] = {}
        self._runs: set[RunCall[Any]] = set()

    async def call(self, method: str, params: object = None) -> Any:
        """Call a method and give its result. Raises `RpcError`, or `ConnectionError` if closed."""
        if self._connection.closed or (self._connection.gate.closed and method != STATUS):
            raise ConnectionError("the connection is closed")
        request_id = next(self._ids)
        frame = encode({"id": request_id, "method": method, "params": params})
        self._pending[request_id] = answered = asyncio.get_running_loop().create_future()
        try:
            async with self._in_order:  # a short request must not overtake a long one
                await self._connection.receive_whole(frame)
            reply = await answered
        finally:
            del self._pending[request_id]
        if error := reply.get("error"):
            raise RpcError(error["message"], code=error["code"], **error["data"])
        if method == "thread/unsubscribe":
            for events in self._listeners.get(_decode_head(frame).params.thread_id, ()):
                events.end()
        return reply["result"]

    async def start_thread(self, **options: Unpack[ThreadOptions]) -> str:
        """Start a thread, and give its id."""
        from turngate.protocol.threads import ThreadStartParams

        started = await self.call("thread/start", on_wire(options, ThreadStartParams))
        return str(started["thread"]["id"])

    async def resume_thread(self, thread_id: str, **options: Unpack[ResumeOptions]) -> None:
        """Open a stored thread with any changes of its settings, and hear its events from now."""
        from turngate.protocol.threads import ThreadResumeParams

        params = on_wire(options, ThreadResumeParams)
        await self.call("thread/resume", {"threadId": thread_id, "excludeTurns": True} | params)

    async def list_threads(
        self,
        *,
        metadata: "Mapping[str, MetadataValue] | None" = None,
        archived: bool = False,
        limit: int | None = None,
    ) -> "list[ThreadView]":
        """The stored threads that have all of this metadata, newest first."""
        from turngate.protocol.threads import ThreadView

        found: list[ThreadView] = []
        query: Json = {"turngateMetadata": metadata, "archived": archived, "limit": limit or 100}
        while True:
            page = await self.call("thread/list", query)
            found += msgspec.convert(page["data"], list[ThreadView])
            query["cursor"] = page["nextCursor"]
            if not query["cursor"] or (limit is not None and len(found) >= limit):
                return found[:limit]

    @overload
    async def run(
        self, thread_id: str, text: str, *, output: None = None, **options: Unpack[RunOptions]
    ) -> "RunResult[str]": ...

    @overload
    async def run(
        self, thread_id: str, text: str, *, output: type[T], **options: Unpack[RunOptions]
    ) -> "RunResult[T]": ...

    async def run(
        self,
        thread_id: str,
        text: str,
        *,
        output: type[Any] | None = None,
        **options: Unpack[RunOptions],
    ) -> "RunResult[Any]":
        """Run a turn of its own, behind any that the thread has, and give its answer as `output`.

        Raises `RunError` if it fails, is interrupted, or passes `max_steps` or `timeout`. A call
        with a `key` that the thread knows gets the outcome of the first.
        """
        from turngate.protocol.runs import LimitedTurn
        from turngate.server.run import RunCall

        key = options.pop("key", None)
        seconds = options.pop("timeout", None)
        waits = options.pop("wait_for_approval", False)
        params = on_wire(options, LimitedTurn) | {"input": [{"type": "text", "text": text}]}
        if "clientUserMessageId" in params:
            raise TypeError("the `key` of a run is its `client_user_message_id`")
        follow = partial(self._follow, thread_id)
        run = RunCall(thread_id, key=key, output=output, call=self.call, follow=follow)
        refusal = None if waits else partial(self._refusal, thread_id)
        self._runs.add(run)
        try:
            return await run.perform(params, seconds=seconds, refusal=refusal)
        finally:
            self._runs.remove(run)
            run.caught_up.set()

    async def turn(
        self, thread_id: str, text: str, **options: Unpack[TurnOptions]
    ) -> AsyncGenerator[Json, None]:
        """Start a turn and yield the thread's events, up to and with its `turn/completed`.

        If the client has no `on_request`, what the turn asks is declined.
        """
        from turngate.protocol.turns import TurnStartParams

        params = on_wire(options, TurnStartParams)
        await self._follow(thread_id)
        with self.listen(thread_id) as events:
            self._refusal(thread_id)()  # or the text would wait behind what is open
            said = {"threadId": thread_id, "input": [{"type": "text", "text": text}]}
            turn_id = (await self.call("turn/start", said | params))["turn"]["id"]
            async for event in events:
                if "id" in event and not self._answerer.handler:
                    self.answer(event["id"], DECLINE)
                yield event
                if event["method"] == "turn/completed" and event["params"]["turn"]["id"] == turn_id:
                    return
        raise ConnectionError("the client was closed or unsubscribed before the turn ended")

    async def stream(
        self, thread_id: str, text: str, **options: Unpack[TurnOptions]
    ) -> "AsyncIterator[Event]":
        """Like `turn`, with the events as objects of `turngate.events`."""
        from turngate.events import typed

        async with contextlib.aclosing(self.turn(thread_id, text, **options)) as messages:
            async for message in messages:
                yield typed(message)

    def answer(self, request_id: int, result: object) -> None:
        """Answer a request of the server's that `listen` gave."""
        self._answerer.answer(request_id, result)

    @contextlib.contextmanager
    def listen(self, thread_id: str | None = None) -> Iterator[Events]:
        """Collect what this client hears from now on, or only the events of one thread.

        It hears of turns only in the threads that it has opened.
        """
        listeners = self._listeners.setdefault(thread_id, set())
        events = Events(self._connection.limits.backlog_bytes)
        listeners.add(events)
        if self._connection.closed:
            events.end()
        try:
            yield events
        finally:
            listeners.remove(events)
            if not listeners:
                del self._listeners[thread_id]

    def close(self) -> None:
        """Disconnect. Calls that wait raise `ConnectionError`, and turns go on."""
        self._connection.close()
        for answered in self._pending.values():
            if not answered.done():
                answered.set_exception(ConnectionError("the connection is closed"))
        for events in itertools.chain(*self._listeners.values()):
            events.end()
        for run in self._runs:
            run.news.set()

    async def _follow(self, thread_id: str) -> None:
        """Resume a thread, unless this client hears its events already."""
        router = self._services.router
        is_relayed = router and thread_id in router.relayed_threads(self._connection)
        if not (thread_id in self._connection.subscriptions or is_relayed):
            await self.resume_thread(thread_id)

    def _refusal(self, thread_id: str) -> Callable[[], None]:
        """A function that declines what a thread and its sub-agents have asked so far."""
        return self._answerer.refusal(lambda asker: thread_id in self._lineage(asker))

    def _receive(self, frames: list[bytes]) -> None:
        for frame in frames:
            head = _decode_head(frame)
            if head.method:
                self._heard(head, frame)
            elif (answered := self._pending.get(head.id or 0)) and not answered.done():
                answered.set_result(msgspec.json.decode(frame))

    def _lineage(self, thread_id: str | None) -> Iterator[str]:
        """A thread's id, and then those of the threads above it."""
        while thread_id:
            yield thread_id
            thread_id = self._parent_of(thread_id)

    def _parent_of(self, thread_id: str) -> str | None:
        """The thread through which we hear of a sub-agent, here or on another node."""
        threads = Services.threads.if_made(self._services)
        if thread := threads and threads.loaded.get(thread_id):
            return thread.parent.id if thread.parent else None
        router = self._services.router
        return router.relayed_parent(self._connection, thread_id) if router else None

    def _heard(self, head: "_Head", frame: bytes) -> None:
        subject = head.params.thread_id
        is_question = head.id or head.params.request_id  # a sub-agent's may hold up its parent
        concerned = {None, *(self._lineage(subject) if is_question else [subject])}
        for thread_id in concerned:
            for events in self._listeners.get(thread_id, ()):
                events.put(frame)
        if head.id or head.method == "turn/completed":
            for run in self._runs:
                if run.thread_id in concerned:
                    run.news.set()
        if head.id:
            self._answerer.asked(head.id, subject, frame)
        elif head.method == "turn/completed":
            self._answerer.turn_ended(subject)
        elif head.method == "serverRequest/resolved" and head.params.request_id:
            self._answerer.resolved(head.params.request_id)


async def let_runs_catch_up(clients: Iterable[Client]) -> None:
    """Have each run fetch its result if it has one, before the server takes no more calls."""
    runs = [run for client in clients for run in client._runs]
    for run in runs:
        run.caught_up.clear()
        run.news.set()
    for run in runs:
        await run.caught_up.wait()


class _Subject(msgspec.Struct, rename="camel", frozen=True):
    """The thread and the request that a message's params name."""

    thread_id: str | None = None
    request_id: int | None = None


class _Head(msgspec.Struct):
    """As much of a message as is needed to tell who waits for it."""

    id: int | None = None
    method: str | None = None
    params: _Subject = _Subject()


_decode_head = msgspec.json.Decoder(_Head).decode
