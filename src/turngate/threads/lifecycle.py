"""How a turn begins and ends. Whatever its work does, it ends once, with every item closed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from turngate.protocol.errors import RpcError
from turngate.protocol.threads import ReadState, ReadStateChanged, UnreadPosition
from turngate.protocol.turns import TurnCompleted, TurnError, TurnFailure, TurnStarted, TurnStatus
from turngate.protocol.wire import now_ms
from turngate.providers.history import Message, Text
from turngate.text import encodable
from turngate.threads.input import Input
from turngate.threads.settings import Settings
from turngate.threads.thread import Thread
from turngate.threads.turn import Backend, Turn, TurnFailedError
from turngate.threads.views import turn_view

Work = Callable[[Turn], Awaitable[None]]
log = logging.getLogger(__name__)

PREVIEW_CHARS = 1000
UNSTEERABLE = ("compact", "review")
STOP_SECONDS = 3
SAVE_SECONDS, _SAVED_BYTES_A_SECOND = 2, 100_000
_INTERRUPTED = (
    "The previous turn was interrupted before it was done. Its commands were stopped, possibly"
    " half-way, so check their effects before you rely on them."
)


async def running_turn(thread: Thread) -> Turn | None:
    """The turn that can still take input. One that is already ending is waited for."""
    if (turn := thread.turn) and turn.over.is_set():
        await turn.ended.wait()
    return thread.turn


async def stop_turn(thread: Thread) -> None:
    if turn := thread.turn:
        turn.interrupt()
        await turn.ended.wait()


async def record_start(turn: Turn, given: Input | None, settings: Settings) -> None:
    """Put a new turn on disk with its input and the thread's settings, or raise and do nothing."""
    thread, now = turn.thread, turn.record.started_ms
    await thread.load_history()  # first, or it would hold input that the turn has yet to take
    fields: dict[str, Any] = {"updated_ms": now, "recency_ms": now, "listed": True}
    if given and not thread.record.preview:
        fields["preview"] = given.text.strip()[:PREVIEW_CHARS]
    fields |= _changes(thread, settings)
    if given:
        await turn.inbox.put(given, turn.record, **fields)
    else:
        await thread.commit(turn.record, **fields)


def launch(turn: Turn, backend: Backend, first: Work | None = None) -> None:
    """Run `first`, then the backend for as long as there is input."""
    thread = turn.thread
    thread.turn, thread.latest_turn_id = turn, turn.id
    thread.refresh_status()
    thread.notify(TurnStarted(thread.id, turn_view(turn.record)))
    for observer in thread.observers:
        observer.turn_started(turn)
    work = turn.tasks.spawn(f"{turn.kind} {turn.id}", _work(turn, backend, first))
    work.add_done_callback(lambda _: turn.interrupt())  # it was cancelled, unless it is over
    thread.tasks.spawn(f"end of {turn.id}", _end(turn))


async def steer(turn: Turn, given: Input, settings: Settings) -> None:
    if turn.kind in UNSTEERABLE:
        info = {"activeTurnNotSteerable": {"turnKind": turn.kind}}
        message = f"cannot steer a {turn.kind} turn"
        # The official UI reads the data as a turn error, and then queues the input itself.
        raise RpcError(message, "turnNotSteerable", codexErrorInfo=info, message=message)
    await turn.inbox.put(given, **_changes(turn.thread, settings))


def _changes(thread: Thread, settings: Settings) -> dict[str, Any]:
    return {} if settings == thread.settings else settings.columns()


async def _work(turn: Turn, backend: Backend, first: Work | None) -> None:
    try:
        if first:
            await first(turn)
        while await turn.inbox.has_input() and not turn.over.is_set():
            await _answer(turn, backend)
    except Exception as error:
        if not turn.over.is_set():
            turn.error = _turn_error(error)
    turn.over.set()


async def _answer(turn: Turn, backend: Backend) -> None:
    waiting = turn.inbox.item_seqs
    await backend.run_turn(turn)
    if waiting <= turn.inbox.item_seqs:  # a backend that read the history instead
        turn.take_input()


def _turn_error(error: Exception) -> TurnError:
    if isinstance(error, TurnFailedError):
        return error.error
    if not isinstance(error, RpcError):
        log.error("a turn failed", exc_info=error)
    return TurnError(encodable(error) or type(error).__name__)


async def _end(turn: Turn) -> None:
    await _save_until_over(turn)
    if not turn.interrupted:
        turn.tasks.cancel()
    if remaining := await turn.tasks.join(STOP_SECONDS):
        turn.refused_to_stop = True
        log.warning("tasks ignore the end of their turn: %s", ", ".join(remaining))
    await turn.inbox.has_input()
    try:
        _close_items(turn)
        _record_end(turn)
        for observer in turn.thread.observers:
            observer.turn_ending(turn)
        await turn.save()
    except Exception as error:
        if turn.thread.log.lost:  # as the thread's next owner will record it
            turn.error, turn.interrupted = None, True
        else:
            turn.error = _turn_error(error)
        _record_end(turn)
    finally:
        _announce_end(turn)


async def _save_until_over(turn: Turn) -> None:
    """So that a crash costs only the last moments of a turn. Long text is saved less often."""
    size = 0
    while not turn.over.is_set():
        try:
            async with asyncio.timeout(SAVE_SECONDS + size / _SAVED_BYTES_A_SECOND):
                await turn.over.wait()
        except TimeoutError:
            size = sum(item.checkpoint() for item in turn.thread.open_items.values())
            await turn.thread.save_if_possible()


def _announce_end(turn: Turn) -> None:
    thread = turn.thread
    thread.turn = None
    if turn.error:
        thread.notify(TurnFailure(*turn.ids, turn.error, will_retry=False))
    if thread.record.read_state.revision == turn.id:
        thread.notify_all(ReadStateChanged(thread.id, thread.record.read_state))
    thread.refresh_status(failed=bool(turn.error))
    summary = [turn.last_message.record] if turn.last_message else []
    view = turn_view(turn.record, summary, "summary" if summary else "notLoaded")
    thread.notify(TurnCompleted(thread.id, view))
    turn.ended.set()


def _close_items(turn: Turn) -> None:
    for open_request in turn.thread.open_requests:
        open_request.answer.cancel()
    for item in list(turn.thread.open_items.values()):
        if not item.outlives_turn:
            item.complete()
    turn.take_input()
    if turn.interrupted and turn.kind != "compact":
        turn.remember(Message("user", [Text(_INTERRUPTED)], topic="interruption"))


def _record_end(turn: Turn) -> None:
    status: TurnStatus = (
        "failed" if turn.error else "interrupted" if turn.interrupted else "completed"
    )
    turn.record = replace(turn.record, status=status, completed_ms=now_ms(), error=turn.error)
    turn.thread.log.append(turn.record)
    turn.thread.update(updated_ms=turn.record.completed_ms)
    if turn.last_message and not turn.thread.ephemeral:
        first = turn.thread.record.read_state.first_unread or UnreadPosition("turn", turn.id)
        turn.thread.update(read_state=ReadState(turn.id, first))
