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
from turngate.tools.bench import Bench
from turngate.tools.commands import add_allow_rule
from turngate.tools.hooked import approved_by_hook
from turngate.tools.tool import ToolError


@dataclass(frozen=True)
class Need:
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


async def require_approval(bench: Bench, item: Action | None, need: Need) -> None:
    """Returns if the action may go ahead. Otherwise it marks the item and raises `ToolError`."""
    decision = "denied"
    try:
        await _decide(bench, need)
        decision = "approved"
    except _UnansweredError:
        raise
    except (ToolError, asyncio.CancelledError):
        if item:
            item.status = "declined"
        raise
    finally:
        report(bench.turn).decided(need.request.item_id, decision)


class _UnansweredError(ToolError):
    pass


async def _decide(bench: Bench, need: Need) -> None:
    turn, policy = bench.turn, bench.turn.settings.approval_policy
    if policy == "never" or (
        isinstance(policy, Granular) and not getattr(policy.granular, need.switch)
    ):
        refusal = "Not done: it needs approval, and the approval policy rules out asking."
        raise ToolError(f"{refusal} {need.request.reason or ''}")
    approved = turn.thread.holdings.one(_Approved, _Approved).keys
    if (need.keys and need.keys <= approved) or await approved_by_hook():
        return
    if turn.settings.approvals_reviewer != "user":
        await _review(bench, need)
        return
    if need.ask:
        answer = await need.ask()
    else:
        answer = await turn.ask(need.request, questions.ApprovalAnswer, "waitingOnApproval")
    match answer and answer.decision:
        case "accept":
            pass
        case "acceptForSession":
            approved |= need.keys
        case questions.AmendingDecision(questions.RuleAmendment([_, *_] as prefix)):
            await _allow_from_now_on(bench, prefix)
        case None:
            raise _UnansweredError("Not done: the request for approval got no valid answer.")
        case decision:
            if decision == "cancel":
                turn.interrupt()
            raise ToolError("The user declined this.")


async def _allow_from_now_on(bench: Bench, prefix: list[str]) -> None:
    try:
        await asyncio.to_thread(add_allow_rule, bench.home.root / "rules", prefix)
    except (OSError, ValueError) as error:
        bench.turn.thread.warn(f"The command runs this once, but its rule was not saved: {error}")


async def _review(bench: Bench, need: Need) -> None:
    turn = bench.turn
    subject = *turn.ids, new_id(), need.request.item_id, need.action, now_ms()
    turn.thread.notify(questions.AutoReviewStarted(*subject, questions.AutoReview("inProgress")))
    review = questions.AutoReview("aborted")
    try:
        review = await bench.review(need.request.item_id, need.action, need.request.reason)
    finally:
        turn.thread.notify(questions.AutoReviewCompleted(*subject, review, now_ms()))
    if review.status != "approved":
        refusal = f"The automatic review did not approve this: {review.rationale}"
        turn.thread.notify(questions.GuardianWarning(turn.thread.id, refusal))
        raise ToolError(f"{refusal} Find a safer way, or ask the user.")
