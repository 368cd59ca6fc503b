"""Lists and answers the questions that wait, without loading their threads."""

import msgspec
from msgspec import Raw

from turngate.methods.request import Request
from turngate.principal import is_admin, name_of, reaches
from turngate.protocol import approvals as wire
from turngate.protocol import questions
from turngate.protocol.errors import RpcError, invalid_params
from turngate.protocol.mcp import Elicitation, ElicitationAnswer
from turngate.protocol.wire import PageParams, Wire
from turngate.rpc.registry import Registry
from turngate.store import rows
from turngate.store.checkpoints import Question
from turngate.store.store import Store
from turngate.threads.reader import page_size

family = Registry()
_ANSWERS: dict[str, type[Wire]] = {
    questions.CommandApproval.method: questions.ApprovalAnswer,
    questions.FileChangeApproval.method: questions.ApprovalAnswer,
    questions.PermissionsApproval.method: questions.PermissionsAnswer,
    questions.UserInputRequest.method: questions.UserInputAnswer,
    questions.ClientToolRequest.method: questions.ClientToolAnswer,
    Elicitation.method: ElicitationAnswer,
}
_DEFAULT_PAGE = 100


class _Offer(Wire):
    """The field of a request that names the decisions, if it does."""

    available_decisions: tuple[questions.Decision, ...] | None = None


class _Patch(Wire):
    """The field of a `fileChange` item that an approver needs."""

    changes: Raw = Raw(b"[]")


@family.method(wire.LIST, access="users")
async def list_waiting(request: Request, params: PageParams) -> wire.ApprovalsPage:
    services = request.services
    size = page_size(params.limit or _DEFAULT_PAGE)
    room = services.limits.reply_bytes // 4
    owner = None if is_admin(request.user) else name_of(request.user)
    found = await services.threads.checkpoints.waiting(
        services.resuming.server,
        owner=owner,
        after=params.cursor or "",
        limit=size + 1,
        max_bytes=room,
    )
    transient = [each.thread_id for each, outlives_server in found if not outlives_server]
    gone = set(await services.threads.unclaimed(transient))
    data = []
    for count, (question, _) in enumerate(found, 1):
        room -= len(question.params)
        if question.thread_id not in gone:
            listed = await _listed(services.store, question)
            data.append(listed)
            if services.home.workspaces:
                listed.user = await services.threads.owner_of(question.thread_id) or msgspec.UNSET
            room -= len(listed.changes or b"")
        is_full = count == size and len(found) > size
        if room < 0 or is_full:
            return wire.ApprovalsPage(data, question.id)
    return wire.ApprovalsPage(data, None)


async def _listed(store: Store, question: Question) -> wire.WaitingApproval:
    listed = wire.WaitingApproval(
        question.id, question.thread_id, question.turn_id, question.method, Raw(question.params)
    )
    if question.method == questions.FileChangeApproval.method:
        item_id = msgspec.json.decode(question.params)["itemId"]
        items = await store.database.read(lambda db: rows.open_items(db, question.thread_id))
        body = next((each.body for each in items if each.id == item_id), b"{}")
        listed.changes = msgspec.json.decode(body, type=_Patch).changes
    return listed


@family.method(wire.ANSWER, access="users")
async def answer(request: Request, params: wire.ApprovalAnswerParams) -> None:
    services = request.services
    checkpoints = services.threads.checkpoints
    question = await checkpoints.open_question(services.resuming.server, params.id)
    if not question or await checkpoints.fate(question.thread_id):
        raise _not_waiting(params.id)
    if not reaches(request.user, await services.threads.owner_of(question.thread_id)):
        raise _not_waiting(params.id)
    _check_answers(question, params.result)
    is_first, question.answer = await checkpoints.answer(question.id, bytes(params.result))
    if not is_first:
        raise _not_waiting(params.id)
    if request.user:
        asked = msgspec.json.decode(question.params)
        services.audit.answered(request.user.name, question.method, asked, bytes(params.result))
    services.recovery.deliver(question)


def _check_answers(question: Question, result: Raw) -> None:
    """Refuse a result that the turn could not use, so that the question goes on waiting."""
    try:
        given = msgspec.json.decode(result, type=_ANSWERS[question.method])
    except msgspec.DecodeError as error:
        raise invalid_params(f"`result` does not answer {question.method}: {error}") from None
    offered = msgspec.json.decode(question.params, type=_Offer).available_decisions
    if isinstance(given, questions.ApprovalAnswer) and not questions.is_permitted(
        given.decision, offered
    ):
        raise invalid_params("`result` has a decision that was not offered")


def _not_waiting(question_id: str) -> RpcError:
    problem = f"no approval {question_id} is waiting; it may have been answered or withdrawn"
    return RpcError(problem, "approvalNotFound")
