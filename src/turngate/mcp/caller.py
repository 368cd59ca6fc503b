"""Whom a request to a server is made for, and so who hears of its progress and its questions."""

import asyncio
from collections.abc import Callable

from turngate.protocol.mcp import Elicitation, ElicitationAnswer
from turngate.threads.thread import Thread
from turngate.turns.approvals import may_ask
from turngate.turns.questions import ask

_OPEN_QUESTIONS = 32


class McpCaller:
    """The thread, and perhaps the turn, behind one request to a server."""

    def __init__(
        self,
        thread: Thread,
        turn_id: str | None = None,
        on_progress: Callable[[str], None] | None = None,
    ) -> None:
        self.thread = thread
        self.turn_id = turn_id
        self.on_progress = on_progress
        self.tasks = thread.tasks.child("mcp")
        """The tasks that ask its questions. They are cancelled when the request ends."""

    async def elicit(self, request: Elicitation) -> ElicitationAnswer:
        """Put a server's question to the user, if the thread's policy lets it ask."""
        thread = self.thread
        policy = (thread.turn or thread).settings.approval_policy
        if not may_ask(policy, "mcp_elicitations") or len(thread.open_requests) >= _OPEN_QUESTIONS:
            return ElicitationAnswer("decline")
        asked = ask(thread, request, ElicitationAnswer, "waitingOnApproval")
        # In a task of its own: a turn's end cancels the question, and that must not end the asker.
        asking = self.tasks.spawn("elicitation", asked)
        try:
            await asyncio.wait([asking])
        finally:
            asking.cancel()
        answer = None if asking.cancelled() else asking.result()
        return answer or ElicitationAnswer("cancel")
