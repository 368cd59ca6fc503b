"""What the official terminal UI needs in order to survive a refusal, and to show its cause."""

import contextlib
from collections.abc import Iterator
from functools import partial

from turngate.methods.request import Request
from turngate.principal import reaches
from turngate.protocol.errors import RpcError
from turngate.protocol.handshake import WarningNotice
from turngate.protocol.turns import TurnError, TurnFailure
from turngate.rpc.connection import Connection
from turngate.services import Services


def show(services: Services, connection: Connection, thread_id: str | None, *, words: str) -> None:
    """Put words into the UI's transcript, or else among the warnings that it keeps behind F2.

    Only an `error` reaches the transcript, and the UI takes that for the end of a running turn.
    """
    thread = services.threads.loaded.get(thread_id or "")
    if thread and not reaches(connection.user, thread.record.owner):
        thread = None
    is_elsewhere = services.router and thread_id in services.router.relayed_threads(connection)
    if not thread_id or is_elsewhere or (thread and thread.turn):
        connection.notify(WarningNotice(words, thread_id))
    else:
        connection.notify(TurnFailure(thread_id, "", TurnError(words), will_retry=False))


@contextlib.contextmanager
def keeping_the_ui_open(request: Request, thread_id: str) -> Iterator[None]:
    """For the methods whose errors make the UI exit: it is shown the error, and the block ends."""
    try:
        yield
    except RpcError as error:
        if not request.connection.is_terminal_ui:
            raise
        words = f"Nothing was done: {error.message}"
        request.after_reply(
            partial(show, request.services, request.connection, thread_id, words=words)
        )
