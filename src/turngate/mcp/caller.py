"""Whom a request to a server is made for, and so who hears of its progress and its questions."""

import asyncio
from collections.abc import Callable

import msgspec

from turngate.protocol.mcp import Elicitation, ElicitationAnswer
from turngate.protocol.policy import ApprovalPolicy, Granular
from turngate.threads.thread import Thread

_OPEN_QUESTIONS = 32


def _may_ask(policy: ApprovalPolicy) -> bool:
    return policy.granular.mcp_elicitations if isinstance(policy, Granular) else policy != "never"


class McpCaller:
    def __init__(
        self,
        thread: Thread,
        turn_id: str | None = None,
        on_progress: Callable[[str], None] | None = None,
    ) -> None:
        self.thread, self.turn_id, self.on_progress = thread, turn_id, on_progress
        self.tasks = thread.tasks.child("mcp")
        """Cancelled when the request ends, which withdraws its questions."""

    async def elicit(self, request: Elicitation) -> ElicitationAnswer:
        """Put a server's question to the user, if the thread's policy lets it ask."""
        thread = self.thread
        policy = (thread.turn or thread).settings.approval_policy
        if not _may_ask(policy) or len(thread.open_requests) >= _OPEN_QUESTIONS:
            return ElicitationAnswer("decline")
        return await self.ask(request) or ElicitationAnswer("cancel")

    async def ask(self, request: Elicitation) -> ElicitationAnswer | None:
        """None if the question is withdrawn, or its answer makes no sense."""
        # In a task of its own: a turn's end cancels the question, and that must not end the asker.
        asking = self.tasks.spawn("elicitation", self.thread.ask(request, "waitingOnApproval"))
        try:
            await asyncio.wait([asking])
        finally:
            asking.cancel()
        raw = None if asking.cancelled() else asking.result()
        try:
            return msgspec.json.decode(raw, type=ElicitationAnswer) if raw else None
        except msgspec.DecodeError:
            return None
