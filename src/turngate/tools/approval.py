"""The one place that decides who is asked about an action, and what their answer means.

Nothing is approved by silence, by an error, or by an answer that makes no sense.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Literal

from turngate.protocol import questions
from turngate.protocol.items import Action
from turngate.protocol.policy import Granular
from turngate.protocol.wire import Json, new_id, now_ms
from turngate.threads.report import report
from turngate.tools.commands import add_allow_rule
from turngate.tools.context import TurnContext
from turngate.tools.hooked import approved_by_hook
from turngate.tools.tool import ToolError


@dataclass(frozen=True)
class ApprovalSpec:
    """Why an action cannot just happen."""

    request: questions.ApprovalRequest
    action: Json
    """As the automatic review describes it."""
    keys: frozenset[Hashable]
    """What `acceptForSession` approves from then on."""
    switch: Literal["sandbox_approval", "rules", "mcp_elicitations"]
    """The switch of a granular policy that allows asking."""
    ask: Callable[[], Awaitable[questions.ApprovalAnswer | None]] | None = None
    """For an action that clients know another request for than `request`."""


@dataclass
class _Approved:
    """For as long as the thread stays loaded."""

    keys: set[Hashable] = field(default_factory=set)

    def close(self) -> None:
        self.keys.clear()


async def require_approval(context: TurnContext, item: Action | None, spec: ApprovalSpec) -> None:
    """Returns if the action may go ahead. Otherwise it marks the item and raises `ToolError`."""
    decision = "denied"
    try:
        await _decide(context, spec)
        decision = "approved"
    except _UnansweredError:
        raise
    except (ToolError, asyncio.CancelledError):
        if item:
            item.status = "declined"
        raise
    finally:
        report(context.turn).decided(spec.request.item_id, decision)


class _UnansweredError(ToolError):
    pass


async def _decide(context: TurnContext, spec: ApprovalSpec) -> None:
    turn, policy = context.turn, context.turn.settings.approval_policy
    if policy == "never" or (
        isinstance(policy, Granular) and not getattr(policy.granular, spec.switch)
    ):
        refusal = "Not done: it needs approval, and the approval policy rules out asking."
        raise ToolError(f"{refusal} {spec.request.reason or ''}")
    approved = turn.thread.resources.one(_Approved, _Approved).keys
    if (spec.keys and spec.keys <= approved) or await approved_by_hook():
        return
    if turn.settings.approvals_reviewer != "user":
        await _review(context, spec)
        return
    if spec.ask:
        answer = await spec.ask()
    else:
        answer = await turn.ask(spec.request, questions.ApprovalAnswer, "waitingOnApproval")
    match answer and answer.decision:
        case "accept":
            pass
        case "acceptForSession":
            approved |= spec.keys
        case questions.AmendingDecision(questions.RuleAmendment([_, *_] as prefix)):
            await _allow_from_now_on(context, prefix)
        case None:
            raise _UnansweredError("Not done: the request for approval got no valid answer.")
        case decision:
            if decision == "cancel":
                turn.interrupt()
            raise ToolError("The user declined this.")


async def _allow_from_now_on(context: TurnContext, prefix: list[str]) -> None:
    try:
        await asyncio.to_thread(add_allow_rule, context.home.root / "rules", prefix)
    except (OSError, ValueError) as error:
        context.turn.thread.warn(f"The command runs this once, but its rule was not saved: {error}")


async def _review(context: TurnContext, spec: ApprovalSpec) -> None:
    turn = context.turn
    subject = *turn.ids, new_id(), spec.request.item_id, spec.action, now_ms()
    turn.thread.notify(questions.AutoReviewStarted(*subject, questions.AutoReview("inProgress")))
    review = questions.AutoReview("aborted")
    try:
        review = await context.review(spec.request.item_id, spec.action, spec.request.reason)
    finally:
        turn.thread.notify(questions.AutoReviewCompleted(*subject, review, now_ms()))
    if review.status != "approved":
        refusal = f"The automatic review did not approve this: {review.rationale}"
        turn.thread.notify(questions.GuardianWarning(turn.thread.id, refusal))
        raise ToolError(f"{refusal} Find a safer way, or ask the user.")
