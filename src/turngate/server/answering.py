"""How a client in the server's process answers approvals and the server's other requests."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec

from turngate.protocol.encoding import encode
from turngate.protocol.wire import Json
from turngate.rpc.connection import Connection
from turngate.runtime.workers import is_own_cancellation

RequestHandler = Callable[[str, Json], Awaitable[object]]
"""Gets the method and the params of a request from the server, and returns its result."""
DECLINE = {"decision": "decline", "unattended": True}


class Answerer:
    """Gives each request to the host's handler. Without one, it notes them to be declined."""

    def __init__(self, connection: Connection, handler: RequestHandler | None) -> None:
        self.handler = handler
        self._connection = connection
        self._handling: dict[int, asyncio.Task[None]] = {}
        self._unhandled: dict[str | None, set[int]] = {}
        """What each thread's running turn has asked, if there is no handler."""

    def answer(self, request_id: int, result: object) -> None:
        self._connection.receive(encode({"id": request_id, "result": result}))

    def asked(self, request_id: int, thread_id: str | None, frame: bytes) -> None:
        if not self.handler:
            self._unhandled.setdefault(thread_id, set()).add(request_id)
        elif request_id not in self._handling:
            # A task each, so that one that waits for a person holds up nothing else.
            work = self._handle(self.handler, msgspec.json.decode(frame))
            task = self._handling[request_id] = self._connection.tasks.spawn("on_request", work)
            task.add_done_callback(lambda _: self._handling.pop(request_id))
            self._connection.own(task)

    def resolved(self, request_id: int) -> None:
        """Stop the handler of a request that needs no answer any more."""
        if task := self._handling.get(request_id):
            task.cancel()

    def turn_ended(self, thread_id: str | None) -> None:
        self._unhandled.pop(thread_id, None)

    def refusal(self, is_meant: Callable[[str | None], bool]) -> Callable[[], None]:
        """A function that declines what some threads have asked until now, and nothing later."""
        askers = filter(is_meant, self._unhandled)
        questions = [(asker, asked) for asker in askers for asked in self._unhandled[asker]]

        def decline() -> None:
            for asker, asked in questions:
                self._unhandled.get(asker, set()).discard(asked)
                self.answer(asked, DECLINE)

        return decline

    async def _handle(self, handler: RequestHandler, request: Json) -> None:
        try:
            self.answer(request["id"], await handler(request["method"], request["params"]))
        except BaseException as error:
            # A cancelled task leaves the question to others. A cancelled dialog is a failure.
            if not is_own_cancellation(error):
                self.answer(request["id"], None)  # which approves nothing
            raise
