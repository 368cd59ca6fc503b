"""The sub-agents of one server, as its turns and a host's tools use them."""

from collections.abc import Callable

from turngate.core.threads import Threads
from turngate.exec.git import Git
from turngate.principal import Principal
from turngate.protocol.errors import RpcError
from turngate.protocol.items import AgentState
from turngate.providers.pool import Providers
from turngate.subagents.children import Children
from turngate.subagents.runs import Runs
from turngate.subagents.shown import shown
from turngate.subagents.tools import AgentTools
from turngate.subagents.worktrees import release_worktree
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.open_item import STREAMED_CHARS
from turngate.threads.thread import Thread
from turngate.tools.context import Assignment, TurnContext
from turngate.tools.tool import Tool
from turngate.turns.errors import ToolError
from turngate.turns.lifecycle import Work


class Subagents:
    """Spawns sub-agents, sees their turns through, and gives their parents the tools for them."""

    def __init__(
        self,
        threads: Threads,
        children: Children,
        providers: Providers,
        git_of: Callable[[Principal | None], Git],
        *,
        places_of_a_user: int,
    ) -> None:
        self._git_of = git_of
        self._threads = threads
        self._children = children
        self._providers = providers
        self._runs = Runs(places_of_a_user)
        self._tools = AgentTools(children, self._runs)

    def supervise(self, thread: Thread, turn: ActiveTurn, work: Work, before: Work | None) -> Work:
        config = self._threads.resources[thread.id].config
        places = config.settings.agents.places if config else 1
        return self._runs.supervise(thread, turn, work, before=before, places=places)

    def tools(self, context: TurnContext) -> list[Tool]:
        settings = context.turn.settings
        facts = self._providers.facts(context.config, settings.model_provider, settings.model)
        can_spawn = context.may_spawn and settings.has_workspace
        if facts.is_small or not can_spawn:
            return []
        for_worktrees = [self._tools.for_worktrees] if context.may_have_worktrees else []
        return [*self._tools.all, *for_worktrees]

    async def release_worktree(self, child: Thread) -> None:
        # One that was loaded only to be released is not linked to its parent.
        spawn = child.record.spawn
        parent = self._threads.loaded.get(spawn.parent_id) if spawn else None
        told = child.parent or parent or child
        await release_worktree(self._git_of(child.user), child, told=told)

    async def spawn(self, context: TurnContext, call_id: str, task: Assignment) -> Thread:
        with shown(context, call_id, "spawnAgent", prompt=task.message) as item:
            if not context.may_spawn:
                raise ToolError(
                    "This turn can have no sub-agent: it is a review, or `agents.max_depth` or"
                    " `features.multi_agent` rules that out."
                )
            try:
                child = await self._children.spawn(context, call_id, task)
            except RpcError:
                await context.active.progress.pause_if_leaving()  # for the next server to do it
                raise
            item.receiver_thread_ids = [child.id]
            item.model = child.settings.model
            item.reasoning_effort = child.settings.effort
            item.agents_states = {child.id: AgentState("pendingInit")}
        return child

    async def delegate(self, context: TurnContext, call_id: str, task: Assignment) -> str:
        parent = context.thread
        child = await self.spawn(context, call_id, task)
        async with self._runs.place_lent(parent):
            try:
                with shown(context, f"{call_id}-wait", "wait", receivers=[child.id]) as item:
                    await self._runs.wait(parent, [child.id], for_all=True)
                    states = await self._runs.states(parent, [child.id], chars=STREAMED_CHARS)
                    item.agents_states = states
            finally:
                if context.active.is_running:  # else the turn's own end decides for the child
                    await self._children.close(parent, child.id)
        state = states[child.id]
        if state.status != "completed":
            raise ToolError(f"The sub-agent gave no answer: {state.message or state.status}")
        return state.message or ""
