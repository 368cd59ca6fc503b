"""A code review: the agent's own loop, read-only, and blind to the conversation before it."""

from msgspec.structs import replace

from turngate.agent import prompts
from turngate.agent.agent import Agent
from turngate.protocol import turns as wire
from turngate.protocol.items import EnteredReviewMode, ExitedReviewMode
from turngate.protocol.policy import ReadOnly, WorkspaceWrite
from turngate.protocol.wire import new_id
from turngate.providers.history import Message, Text
from turngate.threads.turn import Turn


async def review(agent: Agent, target: wire.ReviewTarget, turn: Turn) -> None:
    label, task = _describe(target)
    turn.settings = replace(turn.settings, mode="default", mode_instructions=None)
    if isinstance(policy := turn.settings.sandbox_policy, WorkspaceWrite):
        turn.settings = replace(turn.settings, sandbox_policy=ReadOnly(policy.network_access))
    turn.show(EnteredReviewMode(new_id(), label))
    since, findings = len(turn.history), "The review did not finish."
    turn.remember(Message("user", [Text(f"{prompts.REVIEW}\n\n{task}")], topic="review"))
    try:
        await agent.converse(turn, since)
        findings = (
            turn.last_message.item.text if turn.last_message else "The reviewer said nothing."
        )
    finally:
        turn.show(ExitedReviewMode(new_id(), findings))
        turn.remember(
            Message("user", [Text("The review is over. You may edit again.")], topic="review")
        )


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
