"""The task and the findings of a code review. The `REVIEW` profile has its other rules."""

import contextlib
from collections.abc import Iterator

from msgspec.structs import replace

from turngate.agent import prompts
from turngate.agent.cut_work import checksum, find_task
from turngate.agent.estimates import estimate_tokens
from turngate.protocol import turns as wire
from turngate.protocol.items import EnteredReviewMode, ExitedReviewMode
from turngate.protocol.turns import TokenCounts
from turngate.protocol.wire import new_id
from turngate.providers.history import Entry, Message, Text
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.thread import Thread

_TOKENS_BEFORE = "tokens before the review"


@contextlib.contextmanager
def reviewing(thread: Thread, turn: ActiveTurn, target: wire.ReviewTarget) -> Iterator[Entry]:
    """Yield the model's task, and show the last thing that it says in the block as the findings."""
    history = thread.history.entries or []
    if (known_by := turn.progress.state.task) is not None:
        task = find_task(history, known_by)
        start = next(at for at, entry in enumerate(history) if entry is task)
        counted = turn.progress.kept(_TOKENS_BEFORE, int)
    else:
        start = len(history)
        counted = thread.record.usage.last.total_tokens
        turn.progress.keep(_TOKENS_BEFORE, counted)
        label, words = _describe(target)
        task = Message("user", [Text(f"{prompts.REVIEW}\n\n{words}")], topic="review")
        thread.start_item(turn.id, EnteredReviewMode(new_id(), label)).complete()
        thread.history.add(task)
        turn.progress.update(task=checksum(task))
    findings = "The review did not finish."
    try:
        yield task
        said = turn.last_message
        findings = said.item.text if said else "The reviewer said nothing."
    finally:
        if thread.turn is turn:  # else it has outlasted its turn
            thread.start_item(turn.id, ExitedReviewMode(new_id(), findings)).complete()
            over = Text("The review is over. You may edit again.")
            thread.history.add(Message("user", [over], topic="review"))
            if counted:  # the server's last count is of the review alone
                counted += estimate_tokens((thread.history.entries or [])[start:])
                thread.update(usage=replace(thread.record.usage, last=TokenCounts(counted)))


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
