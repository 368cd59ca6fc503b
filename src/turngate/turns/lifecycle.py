"""How a turn begins and ends. Whatever its work does, it ends once, with every item closed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from turngate.protocol.errors import RpcError, describe_failure
from turngate.protocol.threads import ReadState, ReadStateChanged, UnreadPosition
from turngate.protocol.turns import TurnCompleted, TurnError, TurnFailure, TurnStarted
from turngate.protocol.wire import Json, now_ms
from turngate.providers.history import Message, Text, ToolOutput
from turngate.store.records import TurnRecord
from turngate.store.rows import Change
from turngate.threads.active_turn import ActiveTurn, TurnState
from turngate.threads.inbox import Inbox
from turngate.threads.input import Input
from turngate.threads.profile import Profile
from turngate.threads.progress import CallState, Progress
from turngate.threads.settings import Settings
from turngate.threads.suspension import suspend_turn
from turngate.threads.thread import STOP_SECONDS, Thread
from turngate.threads.views import PREVIEW_CHARS, turn_view
from turngate.turns.errors import TurnFailedError

Work = Callable[[], Awaitable[None]]
log = logging.getLogger(__name__)

SAVE_SECONDS = 2
_SAVED_BYTES_A_SECOND = 100_000
_NOT_RUN = "This call did not run: the turn ended before it began. It has had no effect."
_INTERRUPTED = (
    "The previous turn was interrupted before it was done. Any command whose call had not"
    " returned was stopped, possibly half-way, so check its effects before you rely on them."
)


def active_turn(
    thread: Thread,
    record: TurnRecord,
    progress: Progress,
    profile: Profile,
    settings: Settings,
    output_schema: Json | None,
) -> ActiveTurn:
    inbox = Inbox(progress, log=thread.log, history=thread.history, audience=thread.audience)
    return ActiveTurn(
        record,
        profile=profile,
        settings=profile.settings(settings),
        output_schema=output_schema,
        inbox=inbox,
        progress=progress,
        tasks=thread.tasks.child("turn"),
    )


def outputs_of_unbegun(calls: list[CallState]) -> list[ToolOutput]:
    """What the model is told of the calls that had not begun when their turn ended."""
    unbegun = (call for call in calls if call.stage == "proposed" and call.confirms is None)
    return [ToolOutput(call.id, [Text(_NOT_RUN)], failed=True) for call in unbegun]


async def record_start(
    thread: Thread, turn: ActiveTurn, given: Input | None = None, *changes: Change, **fields: Any
) -> None:
    """Put a new turn on disk with its input and these changes, or raise and change nothing."""
    await thread.history.load()  # first, or it would hold input that the turn has yet to take
    thread.agenda.update(server=None)
    now = turn.record.started_ms
    fields |= {"updated_ms": now, "recency_ms": now}
    if not thread.record.listed:  # setting it again would rewrite a page of one more index
        fields["listed"] = True
    if given and not thread.record.preview:
        fields["preview"] = given.text.strip()[:PREVIEW_CHARS]
    try:
        if given:
            async with turn.inbox.receiving(given) as records:
                await thread.commit(turn.record, *records, *changes, **fields)
        else:
            turn.progress.update()
            await thread.commit(turn.record, *changes, **fields)
    except BaseException:
        turn.progress.close()
        raise


def launch(thread: Thread, turn: ActiveTurn, work: Work, *, on_ending: Callable[[], None]) -> None:
    """Run a recorded turn. `on_ending` may append to the log, to be saved with the outcome.

    The first event goes out in the loop's next step, so the reply of a handler that returns right
    after this call comes first.
    """
    thread.begin_turn(turn)
    if turn.progress.is_continued:
        thread.refresh_status()
    thread.tasks.spawn(f"end of {turn.id}", _run(thread, turn, work, on_ending=on_ending))


async def _run(thread: Thread, turn: ActiveTurn, work: Work, on_ending: Callable[[], None]) -> None:
    """See a turn through, in a task apart from its work: nothing there can leave the turn open."""
    thread.refresh_status()
    if not turn.progress.is_continued:
        thread.notify(TurnStarted(thread.id, turn_view(turn.record)))
    _keep_deadline(turn)
    if turn.is_running:
        turn.tasks.spawn(f"{turn.profile.name} {turn.id}", _work(turn, work))
    await _save_until_decided(thread, turn)
    await _stop_work(turn)
    if turn.is_suspended:
        on_ending()
        _announce_end(thread, turn)
        return
    if turn.state is TurnState.INTERRUPTED:  # only now, since the work may have been spawning one
        for below in thread.interrupt_children():
            await below.ended()
    try:
        _close_items(thread, turn)
        _record_end(thread, turn)
        on_ending()
        await thread.log.commit()
    except Exception as error:
        # A thread's next owner ends a turn that it finds open, or goes on with it.
        if thread.log.lost and turn.progress.goes_on:
            suspend_turn(thread)
        else:
            turn.overrule(None if thread.log.lost else _turn_error(turn, error))
            _record_end(thread, turn)
    finally:
        _announce_end(thread, turn)


def _keep_deadline(turn: ActiveTurn) -> None:
    """Interrupt a run when its time is up, whether or not its caller is still there."""

    async def interrupt_in(seconds: float) -> None:
        await asyncio.sleep(seconds)
        turn.interrupt("timeout")

    if (deadline_ms := turn.progress.state.deadline_ms) is None or not turn.is_running:
        return
    if (left_ms := deadline_ms - now_ms()) > 0:
        turn.tasks.spawn("deadline", interrupt_in(left_ms / 1000))
    else:
        turn.interrupt("timeout")


async def _work(turn: ActiveTurn, work: Work) -> None:
    try:
        await work()
    except Exception as error:
        if turn.is_running:
            turn.finish(_turn_error(turn, error))
    except BaseException:
        turn.interrupt()  # a backend may have awaited something that was cancelled
        raise
    else:
        turn.finish()


def _turn_error(turn: ActiveTurn, error: Exception) -> TurnError:
    if isinstance(error, TurnFailedError):
        return error.error
    if not isinstance(error, RpcError):
        turn.bug = error
    return TurnError(describe_failure(error))


async def _save_until_decided(thread: Thread, turn: ActiveTurn) -> None:
    """Save the open items now and then, so that a crash loses little; long ones less often."""
    size = 0
    while turn.is_running:
        try:
            async with asyncio.timeout(SAVE_SECONDS + size / _SAVED_BYTES_A_SECOND):
                await turn.decided()
        except TimeoutError:
            size = sum(item.checkpoint() for item in thread.open_items.values())
            turn.progress.show_life()
            await thread.save_if_possible()


async def _stop_work(turn: ActiveTurn) -> None:
    if not all(task.done() for _, task in turn.tasks.walk()):
        # A second cancel would cut its clean-up short.
        if turn.state not in (TurnState.INTERRUPTED, TurnState.SUSPENDED):
            turn.tasks.cancel()
        if remaining := await turn.tasks.join(STOP_SECONDS):
            log.warning("tasks ignore the end of their turn: %s", ", ".join(remaining))
    await turn.inbox.has_input()  # input that is being saved belongs to this turn


def _close_items(thread: Thread, turn: ActiveTurn) -> None:
    for open_request in thread.open_requests:
        open_request.answer.cancel()
    for open_request in turn.progress.requests.values():
        thread.close_request(open_request)
    for item in list(thread.open_items.values()):
        if not item.outlives_turn:
            item.complete()
    thread.history.add(*outputs_of_unbegun(turn.progress.state.calls))
    turn.inbox.take()
    if turn.state is TurnState.INTERRUPTED and turn.profile.notes_interruption:
        thread.history.add(Message("user", [Text(_INTERRUPTED)], topic="interruption"))


def _record_end(thread: Thread, turn: ActiveTurn) -> None:
    thread.log.append(turn.record_outcome())
    turn.progress.close()
    thread.update(updated_ms=turn.record.completed_ms)
    if turn.last_message and not thread.ephemeral:
        first = thread.record.read_state.first_unread or UnreadPosition("turn", turn.id)
        thread.update(read_state=ReadState(turn.id, first))


def _announce_end(thread: Thread, turn: ActiveTurn) -> None:
    if turn.is_suspended:  # its clients hear of its end from the server that goes on with it
        thread.end_turn(failed=False)
        turn.mark_ended()
        return
    if error := turn.record.error:
        thread.notify(TurnFailure(thread.id, turn.id, error, will_retry=False))
    if thread.record.read_state.revision == turn.id:
        thread.notify_all(ReadStateChanged(thread.id, thread.record.read_state))
    thread.end_turn(failed=bool(error))
    summary = [turn.last_message.record] if turn.last_message else []
    view = turn_view(turn.record, summary, "summary" if summary else "notLoaded")
    thread.notify(TurnCompleted(thread.id, view))
    turn.mark_ended()
