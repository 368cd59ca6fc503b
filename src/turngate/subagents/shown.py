"""Shows a call about sub-agents to the clients."""

import contextlib
from collections.abc import Iterable, Iterator

from turngate.protocol.items import AgentTool, CollabAgentToolCall
from turngate.tools.context import TurnContext


@contextlib.contextmanager
def shown(
    context: TurnContext,
    call_id: str,
    tool: AgentTool,
    *,
    receivers: Iterable[str] = (),
    prompt: str | None = None,
) -> Iterator[CollabAgentToolCall]:
    """Keep the call's item open for a block, which fills it in. It fails if the block raises."""
    item = CollabAgentToolCall(
        id=call_id,
        tool=tool,
        sender_thread_id=context.thread.id,
        receiver_thread_ids=list(receivers),
        prompt=prompt,
    )
    opened = context.turn.start(item)
    try:
        yield item
        if item.status == "inProgress":
            item.status = "completed"
    finally:
        opened.complete()
