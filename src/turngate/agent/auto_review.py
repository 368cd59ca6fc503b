"""A model's judgement in place of the user's approval. Whatever goes wrong, the answer is no."""

import asyncio
from typing import Literal, get_args

import msgspec

from turngate.agent import prompts
from turngate.agent.loose_json import unfenced
from turngate.agent.model import TurnModel
from turngate.agent.state_notes import conversation, is_prompt
from turngate.agent.transcript import transcript
from turngate.protocol.questions import Authorization, AutoReview, Risk
from turngate.protocol.wire import Json
from turngate.providers.history import Entry, Message, ToolCall
from turngate.providers.model import ProviderError
from turngate.tools.context import TurnContext
from turngate.turns.approvals import ApprovalSpec

REVIEW_SECONDS = 90
_LARGEST_ACTION = 60_000
_RECENT = 20
_FIELDS: Json = {
    "risk_level": {"type": "string", "enum": list(get_args(Risk))},
    "user_authorization": {"type": "string", "enum": list(get_args(Authorization))},
    "rationale": {"type": "string"},
    "outcome": {"type": "string", "enum": ["allow", "deny"]},
}
_SCHEMA = {
    "type": "object",
    "properties": _FIELDS,
    "required": [*_FIELDS],
    "additionalProperties": False,
}


class _Verdict(msgspec.Struct):
    """The answer that `_SCHEMA` asks for. Only the outcome must be there."""

    outcome: Literal["allow", "deny"]
    rationale: str = "No reason was given."
    risk_level: Risk | None = None
    user_authorization: Authorization | None = None


async def judge(context: TurnContext, model: TurnModel, spec: ApprovalSpec) -> AutoReview:
    turn = context.turn
    call_id = spec.request.item_id
    calls = (entry for entry in reversed(turn.history) if isinstance(entry, ToolCall))
    arguments = next((call.arguments for call in calls if call.call_id == call_id), None)
    subject = msgspec.json.encode(
        {"action": spec.action, "arguments": arguments, "why": spec.request.reason}
    ).decode()
    if len(subject) > _LARGEST_ACTION:  # it is never judged by a part of it
        return AutoReview("denied", "The action is too large to review. Split it.")
    story = transcript(_evidence(_with_true_speakers(context)), 2000, 40_000)
    if spec.is_approved_retry:
        story += f"\n{prompts.JUDGE_APPROVED_RETRY}"
    case = f"{story}\nTo judge:\n{subject}"
    try:
        async with asyncio.timeout(REVIEW_SECONDS):
            answer = await model.ask(prompts.APPROVAL_JUDGE, case, _SCHEMA)
        verdict = msgspec.json.decode(unfenced(answer), type=_Verdict)
    except TimeoutError:
        return AutoReview("timedOut", f"The reviewer gave no verdict in {REVIEW_SECONDS} seconds.")
    except (ProviderError, msgspec.DecodeError) as error:
        return AutoReview("denied", f"The reviewer gave no valid verdict: {error}")
    status: Literal["approved", "denied"] = "approved" if verdict.outcome == "allow" else "denied"
    return AutoReview(
        status,
        rationale=verdict.rationale,
        risk_level=verdict.risk_level,
        user_authorization=verdict.user_authorization,
    )


def _with_true_speakers(context: TurnContext) -> list[Entry]:
    """The history. A model writes a sub-agent's prompts, so only the root's are the user's word."""
    thread = context.thread
    if not thread.record.spawn:
        return context.turn.history
    root = thread.root
    said = [] if root.record.spawn else filter(is_prompt, root.history.entries or ())
    own = (
        msgspec.structs.replace(each, topic="another agent's task") if is_prompt(each) else each
        for each in context.turn.history
    )
    return [*said, *own]


def _evidence(history: list[Entry]) -> list[Entry]:
    """The latest entries, and what the user said before them."""
    # A project writes some of the notes, such as its skills, and must not pass for the developer.
    # An approval's note would read as the user's own words, long after its one retry.
    history = [each for each in conversation(history) if getattr(each, "topic", "") != "approval"]
    said = [
        each for each in history[:-_RECENT] if isinstance(each, Message) and each.role == "user"
    ]
    return [*said[-_RECENT:], *history[-_RECENT:]]
