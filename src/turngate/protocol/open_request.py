"""A request to clients. Any of those asked may answer, and the first answer wins."""

import asyncio
import time


class OpenRequest:
    def __init__(self, request_id: int, frame: bytes) -> None:
        self.id, self.frame = request_id, frame
        self.answer: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        """The client's result as JSON, or None if it answered with an error."""

    def settle(self, result: bytes) -> None:
        if not self.answer.done():
            self.answer.set_result(result or None)


def first_request_id() -> int:
    """Ids go on from the clock, so that an answer meant for an earlier process matches nothing."""
    return time.time_ns() // 1000
