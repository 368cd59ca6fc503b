"""`turngate/approval/*`: the questions that wait in any thread, each with a lasting id."""

from msgspec import UNSET, Raw, UnsetType

from turngate.protocol.wire import Params, Wire

LIST = "turngate/approval/list"
ANSWER = "turngate/approval/answer"


class WaitingApproval(Wire):
    """A request as a subscriber of its thread would get it."""

    id: str
    thread_id: str
    turn_id: str
    method: str
    params: Raw
    changes: Raw | UnsetType = UNSET
    """For a patch, the `changes` of its item, which the params do not hold."""
    user: str | UnsetType = UNSET


class ApprovalsPage(Wire):
    data: list[WaitingApproval]
    next_cursor: str | None


class ApprovalAnswerParams(Params):
    id: str
    result: Raw
    """What a client would give as the result of the request."""
