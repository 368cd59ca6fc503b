"""The tools with which a model awaits, instructs, closes and reopens its sub-agents."""

import asyncio
import contextlib
from typing import Annotated

import msgspec

from turngate.protocol.items import AgentState, CollabAgentToolCall
from turngate.subagents.children import MAX_OPEN, Children
from turngate.subagents.runs import Runs, is_busy
from turngate.subagents.shown import shown
from turngate.subagents.taking import WorktreeMerge
from turngate.text import encodable, snake_case
from turngate.threads.progress import FOR_SUBAGENTS
from turngate.tools.call import ActiveCall
from turngate.tools.tool import about, tool
from turngate.turns.errors import ToolError

SHORTEST_WAIT_MS = 10_000
"""Each look costs a request to the model."""
_LONGEST_WAIT_MS = 3_600_000
_ENTRY_CHARS = 100
"""What one state takes in an output, beside its answer."""
_NOT_FOUND = AgentState("notFound")
_Target = Annotated[str, about("A sub-agent's id.")]


class AgentTools:
    """The tools, which reach only the calling thread's own children."""

    def __init__(self, children: Children, runs: Runs) -> None:
        self._children = children
        self._runs = runs
        self.all = [
            tool(self.wait_agent),
            tool(self.send_input),
            tool(self.close_agent),
            tool(self.resume_agent),
        ]
        self.for_worktrees = tool(self.take_changes)

    async def wait_agent(
        self,
        call: ActiveCall,
        targets: Annotated[list[str], msgspec.Meta(min_length=1, max_length=MAX_OPEN)],
        wait_for_all: bool = False,
        timeout_ms: float = 600_000,
    ) -> str:
        """Wait until one of these sub-agents has finished, or all, and get their answers.

        The more targets, the shorter each answer is cut.
        """
        context = call.context
        parent = context.thread
        found = {each: await self._children.find(parent, each) for each in targets}
        ids = list(dict.fromkeys(filter(None, found.values())))
        unknown = {each: _NOT_FOUND for each, child_id in found.items() if not child_id}
        seconds = min(max(SHORTEST_WAIT_MS, timeout_ms), _LONGEST_WAIT_MS) / 1000
        limit = asyncio.timeout(seconds)
        with shown(context, call.id, "wait", receivers=[*ids, *unknown]) as item:
            if not unknown:
                if call.resumed_with:  # a wait makes no progress, and is no cause of a crash
                    context.active.progress.update(recoveries=0)
                await call.begin(resume_with=FOR_SUBAGENTS)
                async with self._runs.place_lent(parent), context.active.inbox.until_steered():
                    with contextlib.suppress(TimeoutError):
                        async with limit:
                            await self._runs.wait(parent, ids, for_all=wait_for_all)
            chars = max(call.output_chars * 9 // 10 // len(found) - _ENTRY_CHARS, 1)
            item.agents_states = await self._runs.states(parent, ids, chars=chars) | unknown
            if unknown:
                item.status = "failed"
        ended = {key: _told(each) for key, each in item.agents_states.items() if not is_busy(each)}
        return _json(status=ended, timed_out=limit.expired())

    async def send_input(
        self,
        call: ActiveCall,
        target: _Target,
        message: str,
        interrupt: Annotated[bool, about("Stop its present work first.")] = False,
    ) -> str:
        """Give a sub-agent more instructions, or a new task. It remembers its earlier work."""
        context = call.context
        with shown(context, call.id, "sendInput", receivers=[target], prompt=message) as item:
            child_id = await self._receiver(call, item)
            await call.begin()
            child = await self._children.load(context, child_id)
            turn = await self._children.instruct(context, child, message, interrupt=interrupt)
            await self._note_state(call, item)
        return _json(submission_id=turn.id)

    async def close_agent(self, call: ActiveCall, target: _Target) -> str:
        """Stop a sub-agent and its commands, when you need it no more."""
        with shown(call.context, call.id, "closeAgent", receivers=[target]) as item:
            child_id = await self._receiver(call, item)
            state = await self._note_state(call, item)
            await self._children.close(call.context.thread, child_id)
        return _json(previous_status=_told(state))

    async def resume_agent(self, call: ActiveCall, id: _Target) -> str:
        """Open a sub-agent that was closed, and see how it stands."""
        with shown(call.context, call.id, "resumeAgent", receivers=[id]) as item:
            await self._children.load(call.context, await self._receiver(call, item))
            state = await self._note_state(call, item)
        return _json(status=_told(state))

    async def take_changes(self, call: ActiveCall, target: _Target) -> str:
        """Merge what a finished sub-agent changed in its worktree into your files."""
        parent = call.context.thread
        call.context.check_may_write(call.name)
        child_id = await self._children.find(parent, target)
        if not (child_id and (worktree := await self._children.worktree_of(parent, child_id))):
            raise ToolError(f"You have no sub-agent `{target}` with a worktree.")
        child = parent.children.get(child_id)
        below = [each.id for each in child.tree()] if child else []
        states = await self._runs.states(parent, {child_id, *below}, chars=0)
        if any(map(is_busy, states.values())):
            raise ToolError("That sub-agent is still at work. Wait for it first.")
        try:
            told = await WorktreeMerge(call, worktree).run()
        except OSError as error:
            raise ToolError(f"Its worktree cannot be read: {encodable(str(error))}") from None
        if child_id not in parent.children:  # nothing else would release its worktree
            await self._children.close(parent, child_id)
        return told

    async def _receiver(self, call: ActiveCall, item: CollabAgentToolCall) -> str:
        """The id of the one sub-agent that a call names."""
        (target,) = item.receiver_thread_ids
        if (child_id := await self._children.find(call.context.thread, target)) is None:
            item.agents_states = {target: _NOT_FOUND}
            raise ToolError(f"You have no sub-agent `{target}`. Use an id that spawn_agent gave.")
        item.receiver_thread_ids = [child_id]
        return child_id

    async def _note_state(self, call: ActiveCall, item: CollabAgentToolCall) -> AgentState:
        (child_id,) = item.receiver_thread_ids
        chars = call.output_chars * 9 // 10
        item.agents_states = await self._runs.states(call.context.thread, [child_id], chars=chars)
        return item.agents_states[child_id]


def _told(state: AgentState) -> object:
    """A state as the model reads it: `"pending_init"`, or `{"completed": "the answer"}`."""
    status = snake_case(state.status)
    return status if state.message is None else {status: state.message}


def _json(**fields: object) -> str:
    return msgspec.json.encode(fields).decode()
