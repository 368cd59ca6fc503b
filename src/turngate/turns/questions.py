"""Puts a question to a thread's clients. A turn's question and its answer are kept in the store.

The store takes one answer to a question, whichever client or server brings it. A call that runs
again after a restart finds the answer only by asking the very same question.
"""

import hashlib
from typing import TypeVar

import msgspec
from msgspec import Raw

from turngate.protocol.encoding import encode
from turngate.protocol.open_request import OpenRequest
from turngate.protocol.threads import Waiting
from turngate.protocol.wire import ServerRequest, new_id
from turngate.store.checkpoints import Checkpoints, Question, Withdrawal
from turngate.threads.progress import CallQuestion, CallState, Progress
from turngate.threads.thread import Thread
from turngate.turns.errors import ToolError

T = TypeVar("T")
_NO_ANSWER = b"null"
_PASSED_OVER = (
    "Not done: the user was asked about this before a restart, and the rules have changed since."
    " Ask them whether they want it."
)
_DIFFER_EACH_TIME = "startedAtMs", "approvalId"


async def ask(
    thread: Thread,
    request: ServerRequest,
    answer: type[T],
    waiting: Waiting | None,
    *,
    call: CallState | None = None,
    effect: bytes = b"",
) -> T | None:
    """Put a request to all subscribers, present and future, until one of them answers.

    With a `call`, the question outlives the server, and `effect` stands for what it is about beyond
    its params. The result is None if the answer is an error or makes no sense.
    """
    turn = thread.turn
    if turn and turn.is_running and getattr(request, "turn_id", None) == turn.id:
        asked = CallQuestion(new_id(), _fingerprint(request, effect), waiting)
        asked.needs_watcher = thread.needs_watcher(waiting)
        result = await _ask_in_turn(thread, turn.progress, request, asked, call)
    else:
        open_request = thread.request_ids.open(request)
        thread.put_request(open_request, waiting)
        try:
            result = await open_request.answer or _NO_ANSWER
        finally:
            thread.close_request(open_request)
    try:
        return msgspec.json.decode(result, type=answer)
    except msgspec.DecodeError:
        return None


def ask_again(thread: Thread, progress: Progress, stored: dict[str, Question]) -> None:
    """Open the questions of an earlier process under new request ids, but for answered ones."""
    for asked in progress.unclaimed:
        question = stored.pop(asked.id, None)
        if question and question.answer is None:
            open_request = thread.request_ids.reopen(question.method, Raw(question.params))
            progress.requests[asked.id] = open_request
            thread.put_request(open_request, asked.waiting)
        elif question:
            asked.answer = question.answer
            _withdraw(thread, progress, asked)
    for question_id in stored:  # what asked them has died with its server
        progress.append(Withdrawal(progress.turn_id, question_id))


def withdraw_unclaimed(thread: Thread, progress: Progress, call: CallState) -> None:
    """Drop the questions of an earlier process that a call has not asked again."""
    for asked in [each for each in call.questions if each in progress.unclaimed]:
        progress.unclaimed.remove(asked)
        call.questions.remove(asked)
        _withdraw(thread, progress, asked)


async def begin(
    thread: Thread, progress: Progress, call: CallState, resume_with: str | None = None
) -> None:
    """Let a call take effect, unless it has passed over an answer, which may have been a no."""
    if call.stage == "proposed":
        unclaimed = (each for each in call.questions if each in progress.unclaimed)
        unread = any(_is_answered(progress, each) for each in unclaimed)
        withdraw_unclaimed(thread, progress, call)
        if unread:
            raise ToolError(_PASSED_OVER)
    await progress.begin(call, resume_with)


def _is_answered(progress: Progress, asked: CallQuestion) -> bool:
    request = progress.requests.get(asked.id)
    return bool(asked.answer or (request and request.answer.done()))


async def _ask_in_turn(
    thread: Thread,
    progress: Progress,
    request: ServerRequest,
    asked: CallQuestion,
    call: CallState | None,
) -> bytes:
    if call and (earlier := _claim(thread, progress, call, asked.fingerprint)):
        asked = earlier
    elif call:
        call.questions.append(asked)
    if asked.answer is not None:
        return asked.answer
    if asked.id not in progress.requests:
        progress.requests[asked.id] = thread.request_ids.open(request)
        params = encode(request)
        progress.append(Question(progress.turn_id, asked.id, thread.id, request.method, params))
    try:
        if call:
            progress.wait(call, asked)
        else:
            progress.update()
        asked.answer = await _answer(thread, progress.requests[asked.id], asked)
        return asked.answer
    finally:
        _withdraw(thread, progress, asked)
        if call:
            progress.wait(call, None)


async def _answer(thread: Thread, open_request: OpenRequest, asked: CallQuestion) -> bytes:
    await thread.log.commit()
    thread.put_request(open_request, asked.waiting)
    given = await open_request.answer or _NO_ANSWER
    _, first = await Checkpoints(thread.log.store.database).answer(asked.id, given)
    return first or _NO_ANSWER


def _claim(
    thread: Thread, progress: Progress, call: CallState, fingerprint: bytes
) -> CallQuestion | None:
    """The same question as an earlier process asked it for this call. Each is found only once."""
    for asked in call.questions:
        if asked.fingerprint == fingerprint and asked in progress.unclaimed:
            progress.unclaimed.remove(asked)
            return asked
    withdraw_unclaimed(thread, progress, call)
    return None


def _withdraw(thread: Thread, progress: Progress, asked: CallQuestion) -> None:
    progress.append(Withdrawal(progress.turn_id, asked.id))
    if open_request := progress.requests.pop(asked.id, None):
        thread.close_request(open_request)


def _fingerprint(request: ServerRequest, effect: bytes) -> bytes:
    params = msgspec.json.decode(encode(request))
    shown = {name: value for name, value in params.items() if name not in _DIFFER_EACH_TIME}
    return hashlib.sha256(encode([request.method, shown, effect])).digest()
