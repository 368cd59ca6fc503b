"""The prompts that wait behind a thread's running turn."""

import re

from turngate.core.next_turn import params_of
from turngate.core.threads import on_thread
from turngate.methods.request import Request
from turngate.protocol import queue as wire
from turngate.protocol.errors import invalid_cursor
from turngate.protocol.listing import ThreadPageParams
from turngate.protocol.turns import TurnStartParams, TurnStartResult
from turngate.rpc.registry import Registry
from turngate.store.agendas import QueueEntry
from turngate.threads.reader import page_size
from turngate.threads.views import turn_view

family = Registry()


@family.method("thread/queue/add", access="owner", scope=on_thread, experimental=True)
async def add(request: Request, params: wire.QueueAddParams) -> wire.SubmissionResult:
    turn = TurnStartParams(
        thread_id=params.thread_id,
        input=params.input,
        client_user_message_id=params.client_user_message_id,
    )
    entry = await request.services.queue.add(turn)
    if entry.turn_id:  # a repeat of one that has run, and whose input is in its turn now
        return wire.SubmissionResult(wire.QueuedSubmission(entry.id, params.input, entry.client_id))
    return wire.SubmissionResult(_view(entry))


@family.method("thread/queue/list", access="owner", scope=on_thread, experimental=True)
async def list_entries(request: Request, params: ThreadPageParams) -> wire.QueueListResult:
    if params.cursor is not None and not re.fullmatch("[0-9]{1,9}", params.cursor):
        raise invalid_cursor(params.cursor)
    start = int(params.cursor or 0)
    queue = request.services.queue
    entries, has_more = await queue.page(params.thread_id, start, page_size(params.limit))
    return wire.QueueListResult(
        [*map(_view, entries)], str(start + len(entries)) if has_more else None
    )


@family.method("thread/queue/update", access="owner", scope=on_thread, experimental=True)
async def update(request: Request, params: wire.QueueUpdateParams) -> wire.SubmissionResult:
    queue = request.services.queue
    entry = await queue.update(params.thread_id, params.queued_submission_id, params.input)
    return wire.SubmissionResult(_view(entry))


@family.method("thread/queue/delete", access="owner", scope=on_thread, experimental=True)
async def delete(request: Request, params: wire.QueueDeleteParams) -> wire.QueueDeleteResult:
    queue = request.services.queue
    return wire.QueueDeleteResult(await queue.delete(params.thread_id, params.queued_submission_id))


@family.method("thread/queue/reorder", access="owner", scope=on_thread, experimental=True)
async def reorder(request: Request, params: wire.QueueReorderParams) -> None:
    await request.services.queue.reorder(params.thread_id, params.queued_submission_ids)


@family.method("thread/queue/start", access="owner", scope=on_thread, experimental=True)
async def start(request: Request, params: wire.QueueStartParams) -> TurnStartResult:
    turn = await request.services.queue.start(params.thread_id, params.queued_submission_id)
    return TurnStartResult(turn_view(turn.record))


def _view(entry: QueueEntry) -> wire.QueuedSubmission:
    return wire.QueuedSubmission(entry.id, params_of(entry).input, entry.client_id)
