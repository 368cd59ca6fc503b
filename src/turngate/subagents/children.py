"""Makes, finds, loads and closes the threads of sub-agents, and gives them work."""

import os
from functools import partial

from msgspec.structs import replace

from turngate.config.loader import ConfigLoader
from turngate.config.resolved import Config
from turngate.config.roles import AgentRole
from turngate.core.opening import ThreadOpener, new_record
from turngate.core.threads import Threads
from turngate.core.turns import Turns
from turngate.protocol.encoding import encode
from turngate.protocol.errors import RpcError
from turngate.protocol.items import TextInput
from turngate.protocol.settings import ThreadSetup
from turngate.protocol.threads import StatusChanged
from turngate.protocol.turns import TurnStartParams
from turngate.providers.pool import Providers
from turngate.store.records import SPAWNED, ContextRecord, Spawn
from turngate.store.side_log import SideLog
from turngate.subagents import inheritance
from turngate.subagents.worktrees import choose_worktree, make_worktree, remove_worktree
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.input import MAX_INPUT_CHARS
from turngate.threads.settings import Settings, Worktree, decode_settings
from turngate.threads.thread import Thread
from turngate.threads.views import PREVIEW_CHARS
from turngate.tools.context import Assignment, TurnContext
from turngate.tools.uninterrupted import run_to_end
from turngate.turns.errors import ToolError
from turngate.turns.telemetry import TurnOrigin

MAX_OPEN = 1000
"""The most sub-agents that one thread may have loaded, or a team's user in all of theirs."""
_NICKNAMES = (
    "Alder Birch Cedar Elm Fir Hazel Juniper Larch Maple Oak Pine Rowan Spruce Teak Willow Yew"
)


class Children:
    """Acts on sub-agents for their parent. It takes their queues, and never the parent's."""

    def __init__(
        self,
        threads: Threads,
        *,
        opener: ThreadOpener,
        turns: Turns,
        loader: ConfigLoader,
        providers: Providers,
        side_log: SideLog,
    ) -> None:
        self._threads = threads
        self._opener = opener
        self._turns = turns
        self._loader = loader
        self._providers = providers
        self._side_log = side_log

    async def spawn(self, parent: TurnContext, call_id: str, task: Assignment) -> Thread:
        """Make a sub-agent and start it on its task, unless this call has done so before."""
        _check_message(task.message)
        thread = parent.thread
        spawns = thread.log.store.spawns
        # After a compaction, a provider that counts its calls can give an id again.
        call_id = f"{parent.active.progress.state.calls_seq} {call_id}"
        if thread.record.children and (
            known := await spawns.made_by(thread.id, parent.turn.id, call_id)
        ):
            child = await self.load(parent, known)
            if not child.latest_turn_id:
                await self.instruct(parent, child, task.message, interrupt=False)
            return child
        self._threads.check_open()
        _check_room(thread, self._threads)
        role = inheritance.role_named(parent.config, task.role)
        settings = await inheritance.new_settings(parent, role, task, self._providers)
        has_worktree = task.worktree and not settings.only_reads
        worktree = await choose_worktree(parent, call_id) if has_worktree else None
        try:
            if worktree:
                settings = await _in_worktree(parent, settings, worktree)
            config = await self._config(parent, settings)
        except BaseException:
            if worktree and not parent.active.is_suspended:  # no sub-agent will ever release it
                thread.tasks.spawn("unused worktree", remove_worktree(parent.git, worktree))
            raise

        async def create_and_start() -> Thread:
            child = await self._create(parent, call_id, task, role=role, settings=settings)
            try:
                await self._start(child, task.message, settings, config)
            except RpcError:
                if self._threads.is_open:  # else the next server runs this call again
                    async with self._threads.queue_of(child.id):
                        await self._threads.unload(child, delete=True, say_closed=False)
                raise
            return child

        return await run_to_end(thread, "spawn", create_and_start(), partial(_call_off, parent))

    async def find(self, parent: Thread, target: str) -> str | None:
        """The id of the parent's own sub-agent that has this id or nickname, if there is one."""
        if target in parent.children:
            return target
        for child in parent.children.values():
            if child.record.spawn and child.record.spawn.nickname == target:
                return child.id
        record = await parent.log.store.thread(target)
        return target if record and record.spawn and record.spawn.parent_id == parent.id else None

    async def worktree_of(self, parent: Thread, child_id: str) -> Worktree | None:
        if child := parent.children.get(child_id):
            return child.settings.worktree
        record = await parent.log.store.thread(child_id)
        return decode_settings(record.settings).worktree if record else None

    async def load(self, parent: TurnContext, child_id: str) -> Thread:
        if child := parent.thread.children.get(child_id):
            return child
        _check_room(parent.thread, self._threads)
        if worktree := await self.worktree_of(parent.thread, child_id):  # it may have been removed
            await run_to_end(parent.thread, "worktree", make_worktree(parent, worktree))
        resuming = self._opener.resume(child_id, ThreadSetup())
        opened = await run_to_end(parent.thread, "resume sub-agent", resuming)
        return opened.thread

    async def instruct(
        self, parent: TurnContext, child: Thread, message: str, *, interrupt: bool
    ) -> ActiveTurn:
        """Start a turn of a sub-agent with the parent's present rights, or add to a running one."""
        _check_message(message)
        assert child.record.spawn
        role = inheritance.role_named(parent.config, child.record.spawn.role)
        settings = inheritance.renewed_settings(parent, role, child.settings)
        if worktree := child.settings.worktree:
            settings = await _in_worktree(parent, settings, worktree)
        config = await self._config(parent, settings)
        if child.turn and (interrupt or child.turn.settings.bounds != settings.bounds):
            await child.stop_turn()
        starting = self._start(child, message, settings, config)
        return await run_to_end(
            parent.thread, "instruct", starting, lambda _: _call_off(parent, child)
        )

    async def close(self, parent: Thread, child_id: str) -> None:
        """Stop a sub-agent and all that it runs, unload it, and release its worktree."""

        async def unload() -> None:
            async with self._threads.queue_of(child_id):
                if child := parent.children.get(child_id):
                    await self._threads.unload(child, say_closed=False)
                elif await self.worktree_of(parent, child_id):
                    async with self._threads.claimed(child_id) as child:
                        await self._threads.unload(child)

        await run_to_end(parent, "close sub-agent", unload())

    async def _config(self, parent: TurnContext, settings: Settings) -> Config:
        inherited = parent.turn.settings
        if (settings.cwd, settings.config) == (inherited.cwd, inherited.config):
            return parent.config
        return await self._loader.of(parent.config.user).load(settings.cwd, settings.config)

    async def _create(
        self,
        parent: TurnContext,
        call_id: str,
        task: Assignment,
        *,
        role: AgentRole,
        settings: Settings,
    ) -> Thread:
        above = parent.thread.record
        record = new_record(settings, "subagent", above.originator)
        spawn = Spawn(
            thread_id=record.id,
            parent_id=above.id,
            root_id=above.root_id,
            depth=above.spawn.depth + 1 if above.spawn else 1,
            turn_id=parent.turn.id,
            call_id=call_id,
            role=role.name,
            nickname=_nickname(role, above.children),
        )
        above.children += 1
        record = replace(
            record,
            source=SPAWNED,
            spawn=spawn,
            history_mode=above.history_mode,
            preview=task.message.strip()[:PREVIEW_CHARS],
            git_info=above.git_info,
            metadata=above.metadata,
            owner=above.owner,
        )
        entries = inheritance.history_to_fork(parent) if task.fork_context else []
        history = [ContextRecord(seq, encode(entry)) for seq, entry in enumerate(entries, 1)]
        child = await self._threads.create(record, parent.thread.ephemeral, history)
        if child.ephemeral:
            self._side_log.append(spawn)
        child.notify_all(StatusChanged(child.id, child.status))
        return child

    async def _start(
        self, child: Thread, message: str, settings: Settings, config: Config
    ) -> ActiveTurn:
        params = TurnStartParams(thread_id=child.id, input=[TextInput(message)])
        origin = TurnOrigin(child.record.originator or "unknown")
        return await self._turns.start(params, origin, resolved=(settings, config))


async def _in_worktree(parent: TurnContext, settings: Settings, worktree: Worktree) -> Settings:
    """The settings in a worktree, which is made if it is missing."""
    moved = await parent.filesystem.run(inheritance.in_worktree, settings, worktree, parent.config)
    await run_to_end(parent.thread, "worktree", make_worktree(parent, worktree))
    await parent.filesystem.run(os.makedirs, moved.cwd, exist_ok=True)  # it may have had no file
    return moved


def _call_off(parent: TurnContext, child: Thread) -> None:
    """Stop a turn that has begun only after the call which wanted it was cancelled."""
    if child.turn and not parent.active.is_suspended:
        child.turn.interrupt()


def _check_message(message: str) -> None:
    if not message.strip():
        raise ToolError("The message for the sub-agent is empty.")
    if len(message) > MAX_INPUT_CHARS:
        raise ToolError(f"A message for a sub-agent can have {MAX_INPUT_CHARS} characters at most.")


def _check_room(parent: Thread, threads: Threads) -> None:
    count = len(parent.children)
    if owner := parent.record.owner:
        records = (each.record for each in threads.loaded.values())
        count = sum(each.owner == owner for each in records if each.spawn)
    if count >= MAX_OPEN:
        raise ToolError(f"{MAX_OPEN} sub-agents are open. Close some with close_agent.")


def _nickname(role: AgentRole, number: int) -> str:
    names = role.nickname_candidates or _NICKNAMES.split()
    lap, index = divmod(number, len(names))
    return f"{names[index]} {lap + 1}" if lap else names[index]
