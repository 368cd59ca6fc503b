"""The task and the findings of a code review. The `REVIEW` profile has its other rules."""

import contextlib
from collections.abc import Iterator

from turngate.agent import prompts
from turngate.protocol import turns as wire
from turngate.protocol.items import EnteredReviewMode, ExitedReviewMode
from turngate.protocol.wire import new_id
from turngate.providers.history import Message, Text
from turngate.tools.context import TurnContext


@contextlib.contextmanager
def reviewing(context: TurnContext, target: wire.ReviewTarget) -> Iterator[None]:
    """Give the model its task, and show its last message in the block as the findings."""
    turn = context.turn
    label, task = _describe(target)
    turn.start(EnteredReviewMode(new_id(), label)).complete()
    turn.remember(Message("user", [Text(f"{prompts.REVIEW}\n\n{task}")], topic="review"))
    findings = "The review did not finish."
    try:
        yield
        said = context.active.last_message
        findings = said.item.text if said else "The reviewer said nothing."
    finally:
        turn.start(ExitedReviewMode(new_id(), findings)).complete()
        over = Text("The review is over. You may edit again.")
        turn.remember(Message("user", [over], topic="review"))


def _describe(target: wire.ReviewTarget) -> tuple[str, str]:
    """What the client shows, and what the model is asked."""
    match target:
        case wire.UncommittedChanges():
            return (
                "current changes",
                "Review all uncommitted changes: staged, unstaged and untracked.",
            )
        case wire.BaseBranch(branch):
            task = f"Review what this checkout changes since its merge base with branch {branch!r}."
            return f"changes against '{branch}'", task
        case wire.Commit(sha, title):
            return ": ".join(filter(None, (f"commit {sha[:7]}", title))), f"Review commit {sha!r}."
        case wire.CustomReview(instructions):
            return instructions.strip(), instructions
