"""A request to clients. Any of those asked may answer, and the first answer wins."""

import asyncio
import itertools
import time

from turngate.protocol.encoding import encode
from turngate.protocol.wire import ServerRequest


class OpenRequest:
    """A request of the server's that has been encoded and waits for its answer."""

    def __init__(self, request_id: int, frame: bytes) -> None:
        self.id = request_id
        self.frame = frame
        self.answer: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        """The client's result as JSON, or None if it answered with an error."""

    def settle(self, result: bytes) -> None:
        if not self.answer.done():
            self.answer.set_result(result or None)


class RequestIds:
    """Numbers the server's requests, so that an answer for another process matches nothing."""

    def __init__(self) -> None:
        self._ids = itertools.count(time.time_ns() // 1000)

    def count_from(self, first: int) -> None:
        self._ids = itertools.count(first)

    def open(self, request: ServerRequest) -> OpenRequest:
        return self.reopen(request.method, request)

    def reopen(self, method: str, params: object) -> OpenRequest:
        request_id = next(self._ids)
        frame = encode({"id": request_id, "method": method, "params": params})
        return OpenRequest(request_id, frame)
