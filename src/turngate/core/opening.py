"""Opens a thread: a new one, a stored one, or a fork of one."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from msgspec.structs import replace

from turngate.agent.project_docs import doc_paths
from turngate.config.home import Home
from turngate.config.loader import ConfigLoader
from turngate.config.resolved import Config
from turngate.core.reconfiguring import Reconfigurer
from turngate.core.resuming import Admitted, Resuming
from turngate.core.threads import NOT_STORED, Threads
from turngate.principal import Principal, name_of
from turngate.protocol import threads as wire
from turngate.protocol.errors import RpcError, invalid_params
from turngate.protocol.handshake import TERMINAL_UI
from turngate.protocol.settings import ThreadSetup
from turngate.protocol.wire import new_id, now_ms
from turngate.providers.pool import Providers
from turngate.store.records import END, SeqRange, ThreadRecord
from turngate.threads.overrides import resolve_settings
from turngate.threads.reader import HistoryReader
from turngate.threads.settings import Settings, decode_settings
from turngate.threads.subscriber import Subscriber
from turngate.threads.thread import Thread

_UIS_MCP_SERVER = "mcp_servers.codex_tui"
_WAITS_ELSEWHERE = (
    "thread {} has a turn that waits for an answer in another program. Answer it there, stop it"
    " with `turn/interrupt`, or fork the thread."
)


class Opened(NamedTuple):
    """A thread that has been opened, with its configuration and its instruction files."""

    thread: Thread
    config: Config
    instruction_sources: list[str]


class ThreadOpener:
    """Gives loaded threads whose required MCP servers run.

    A `subscriber` of a new thread hears its servers start. `originator` names whoever opens it.
    """

    def __init__(
        self,
        threads: Threads,
        *,
        home: Home,
        reconfigurer: Reconfigurer,
        loader: ConfigLoader,
        providers: Providers,
        resuming: Resuming,
        go_on: Callable[[Thread, Admitted], Awaitable[None]],
        wake: Callable[[Thread], None],
        before_loading: Callable[[str], Awaitable[None]],
    ) -> None:
        """`go_on` gets the cut turn of each thread that is loaded, if that turn may go on.

        `wake` gets each resumed thread that may have a next turn to start. `before_loading` gets
        the owner of a thread that is to be loaded, if it has one, and may refuse.
        """
        self._resuming = resuming
        self._wake = wake
        self._before_loading = before_loading
        self._go_on = go_on
        self._threads = threads
        self._home = home
        self._reconfigurer = reconfigurer
        self._loader = loader
        self._providers = providers

    async def start(
        self,
        params: wire.ThreadStartParams,
        *,
        subscriber: Subscriber | None = None,
        originator: str | None = None,
        user: Principal | None = None,
    ) -> Opened:
        self._threads.check_open()
        if user:
            await self._before_loading(user.name)
            params = replace(params, cwd=params.cwd or str(self._home.folder_of(user)))
        settings, config = await self._resolve(None, params, originator, user=user)
        record = new_record(settings, params.thread_source, originator)
        record.owner = name_of(user)
        record.history_mode = params.history_mode or record.history_mode
        if params.metadata:  # its host may look for it before the first turn
            record = replace(record, metadata=params.metadata, listed=True)
        thread = await self._threads.create(record, bool(params.ephemeral))
        return await self._set_up(thread, config, subscriber)

    async def resume(
        self,
        thread_id: str,
        params: ThreadSetup,
        *,
        originator: str | None = None,
        for_child: bool = False,
    ) -> Opened:
        """Load a stored thread, or apply the params to one that is loaded.

        One that is only loaded `for_child` leaves its goal and its queue at rest: nobody watches.
        """
        threads = self._threads
        threads.check_open()
        async with threads.queue_of(thread_id), threads.writing(thread_id, history=True) as thread:
            settings, config = await self._prepare_resume(thread, params, originator)
            if thread_id in threads.loaded:
                await self._reconfigurer.switch(thread, settings, config)
                thread.latest_turn_id = await thread.log.store.latest_turn_id(thread.id)
            else:
                await self._load(thread, settings, config, await self._resuming.admit(thread))
            if (thread.agenda.has_work and not for_child) or thread.agenda.record.server:
                self._wake(thread)
        return await self._opened(thread, config)

    async def recover(self, thread_id: str) -> None:
        """Load a stored thread if its cut turn may go on here, or its next turn is due."""
        threads = self._threads
        async with self.parents_loaded(thread_id), threads.queue_of(thread_id):
            if thread_id in threads.loaded:
                return
            threads.check_open()
            async with threads.claimed(thread_id) as thread:
                admitted = await self._resuming.admit(thread)
                if admitted or thread.agenda.record.server:
                    settings, config = await self._prepare_resume(thread, ThreadSetup(), None)
                    await self._load(thread, settings, config, admitted)
                    if thread.agenda.has_work or thread.agenda.record.server:
                        self._wake(thread)

    @contextlib.asynccontextmanager
    async def parents_loaded(self, thread_id: str) -> AsyncIterator[None]:
        """Have all above a sub-agent loaded for a block, so that one budget binds it here.

        It takes their queues, so the caller must not hold the sub-agent's.
        """
        async with contextlib.AsyncExitStack() as stack:
            if parent_id := await self._threads.store.spawns.parent(thread_id):
                await stack.enter_async_context(self.parents_loaded(parent_id))
                await stack.enter_async_context(self._threads.queue_of(parent_id))
                if parent_id not in self._threads.loaded:
                    await self.resume(parent_id, ThreadSetup(), for_child=True)
            yield

    async def fork(
        self,
        source_id: str,
        params: wire.ThreadForkParams,
        *,
        subscriber: Subscriber | None = None,
        originator: str | None = None,
    ) -> Opened:
        threads = self._threads
        threads.check_open()
        source = await threads.reader(source_id, NOT_STORED)
        if source.record.owner:
            await self._before_loading(source.record.owner)
        if _is_the_uis_cd(params, source.record, originator):
            params = replace(params, model=None, model_provider=None)
        kept = _without_the_uis_tools(decode_settings(source.record.settings))
        owner = threads.principal(source.record.owner) if source.record.owner else None
        settings, config = await self._resolve(kept, params, originator, user=owner)
        cache_key = settings.cache_key or source.record.id
        # A fork is no sub-agent: it has no role, and no worktree of its own.
        settings = replace(settings, cache_key=cache_key, only_reads=False, worktree=None)
        high = await _end_of_fork(source, params)
        has_turns = await source.store.turns(source.record.id, SeqRange(0, high, limit=1))
        record = replace(
            new_record(settings, params.thread_source, originator),
            forked_from_id=source.record.id,
            history_mode=source.record.history_mode,
            preview=source.record.preview if has_turns else "",
            git_info=source.record.git_info,
            metadata=source.record.metadata,
            owner=source.record.owner,
            listed=True,
        )
        thread = await threads.fork(record, source, high, ephemeral=bool(params.ephemeral))
        if params.defer_goal_continuation and not thread.ephemeral:
            await _carry_goal(source, thread)
        opened = await self._set_up(thread, config, subscriber)
        if not thread.ephemeral:
            await threads.markers.write([record])
        return opened

    async def _prepare_resume(
        self, thread: Thread, params: ThreadSetup, originator: str | None
    ) -> tuple[Settings, Config]:
        """Check that a thread may be resumed here, and work out what it is to run with."""
        thread.check_not_archived()
        if thread.waited_on not in (None, self._resuming.server):
            raise RpcError(_WAITS_ELSEWHERE.format(thread.id), "turnWaitsElsewhere")
        kept = thread.settings
        if thread.id not in self._threads.loaded:
            kept = _without_the_uis_tools(kept)
            if thread.record.owner:
                await self._before_loading(thread.record.owner)
        resolved = await self._resolve(kept, params, originator, user=thread.user)
        if not thread.ephemeral:
            await self._threads.markers.write([thread.record])
        return resolved

    async def _load(
        self, thread: Thread, settings: Settings, config: Config, admitted: Admitted | None
    ) -> None:
        """Keep a claimed thread, and have its cut turn go on with those of its sub-agents."""
        thread.latest_turn_id = await thread.log.store.latest_turn_id(thread.id)
        self._threads.keep(thread).notify_all(wire.StatusChanged(thread.id, thread.status))
        try:
            await self._reconfigurer.switch(thread, settings, config)
            if admitted:
                await self._go_on(thread, admitted)
        except RpcError:
            await self._threads.unload(thread)
            raise
        if thread.record.children:
            await self._resume_children(thread)

    async def _resume_children(self, parent: Thread) -> None:
        """Load the sub-agents whose turns were cut, so that a tree goes on at one server."""
        for child_id in await parent.log.store.spawns.unfinished(parent.id):
            with contextlib.suppress(RpcError):  # the recovery tries again, and reports it
                await self.resume(child_id, ThreadSetup())

    async def _resolve(
        self,
        kept: Settings | None,
        params: ThreadSetup,
        client: str | None,
        *,
        user: Principal | None,
    ) -> tuple[Settings, Config]:
        return await resolve_settings(
            kept,
            params,
            loader=self._loader.of(user),
            providers=self._providers,
            mode_may_mean_profile=client == TERMINAL_UI,
        )

    async def _opened(self, thread: Thread, config: Config) -> Opened:
        settings = thread.settings
        resources = self._threads.resources.get(thread.id)
        if not resources:  # a client has deleted it meanwhile
            return Opened(thread, config, [])
        place = resources.environments.place(settings, config)
        home = resources.environments.home
        return Opened(thread, config, await doc_paths(home, settings, config, place))

    async def _set_up(
        self, thread: Thread, config: Config, subscriber: Subscriber | None
    ) -> Opened:
        if subscriber:
            thread.subscribe(subscriber)
        try:
            # MCP servers start as this block ends. A wait after it would let their news go first.
            async with self._reconfigurer.switching(thread, thread.settings, config):
                opened = await self._opened(thread, config)
        except RpcError:
            async with self._threads.queue_of(thread.id):
                if thread.id in self._threads.loaded:  # else a client has deleted it meanwhile
                    await self._threads.unload(thread, delete=True)
            raise
        self._threads.reset_idle_timer(thread)  # its configuration has the delay
        return opened


def new_record(settings: Settings, purpose: str | None, originator: str | None) -> ThreadRecord:
    now = now_ms()
    return ThreadRecord(
        id=new_id(),
        created_ms=now,
        updated_ms=now,
        recency_ms=now,
        # The UI's resume picker asks for "vscode", the reference's label for all its clients.
        source="exec" if purpose == "exec" or originator == "turngate-exec" else "vscode",
        thread_source=purpose,
        originator=originator,
        **settings.columns(),
    )


def _without_the_uis_tools(settings: Settings) -> Settings:
    """Drop the MCP server of plain `codex`, whose port changes with each run of that program."""
    config = {key: value for key, value in settings.config.items() if key != _UIS_MCP_SERVER}
    return replace(settings, config=config)


def _is_the_uis_cd(params: wire.ThreadForkParams, source: ThreadRecord, client: str | None) -> bool:
    """Whether the official UI forks to change folders, and names a provider that nobody chose.

    It names the one in its own `config.toml`, or else OpenAI, which would get the conversation.
    """
    is_other = params.model_provider not in (None, source.provider)
    return client == TERMINAL_UI and bool(params.defer_goal_continuation) and is_other


async def _carry_goal(source: HistoryReader, fork: Thread) -> None:
    """Give a fork its source's goal, which goes on after the fork's first prompt."""
    if goal := await source.goal():
        await fork.agenda.commit(goal=goal, paused=True)


async def _end_of_fork(source: HistoryReader, params: wire.ThreadForkParams) -> int:
    """The highest sequence number that a fork takes, once all up to it is saved."""
    if params.last_turn_id and params.before_turn_id:
        raise invalid_params("`lastTurnId` cannot be combined with `beforeTurnId`")
    if source.loaded:
        await source.loaded.log.commit()
    high = END
    if params.last_turn_id:
        high = (await source.turn_range(params.last_turn_id)).high
    elif params.before_turn_id:
        high = (await source.turn_range(params.before_turn_id)).low - 1
    return high
