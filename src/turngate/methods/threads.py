"""Opening a thread (start, resume, fork) and leaving it."""

import asyncio
import os
from functools import partial

from msgspec.structs import replace

from turngate.agent.project_docs import find_docs
from turngate.config.resolved import Config
from turngate.methods.equipment import equip
from turngate.methods.services import Call, Services
from turngate.protocol import threads as wire
from turngate.protocol.errors import RpcError, invalid_params, reply_too_large
from turngate.protocol.settings import ThreadParams
from turngate.protocol.turns import TokenUsageUpdated, TurnView
from turngate.protocol.wire import new_id, now_ms
from turngate.rpc.connection import Connection
from turngate.rpc.registry import Registry
from turngate.runtime import Scope, exclusive
from turngate.store.records import (
    END,
    HistoryRecord,
    ItemRecord,
    SeqRange,
    ThreadRecord,
    TurnRecord,
    abandoned,
)
from turngate.threads.loaded import NOT_STORED, thread_scope
from turngate.threads.reader import HistoryReader, end_cursor
from turngate.threads.settings import Settings, decode_settings, resolve_settings
from turngate.threads.thread import Subscription, Thread
from turngate.threads.views import thread_view

family = Registry()


def on_thread(params: ThreadParams) -> Scope:
    return thread_scope(params.thread_id)


def on_thread_or_path(params: wire.Reopening) -> Scope:
    if params.path and not params.thread_id:
        return exclusive("thread path", os.path.abspath(params.path))
    return thread_scope(params.thread_id)


@family.method("thread/start")
async def start(call: Call, params: wire.ThreadStartParams) -> wire.OpenedThread:
    services = call.services
    services.threads.check_open()
    settings, config = await resolve_settings(None, params, services.config, services.providers)
    docs = await _instruction_sources(services, settings, config)
    record = _new_record(call.connection, settings, params.thread_source)
    record.history_mode = params.history_mode or record.history_mode
    thread = await services.threads.create(record, bool(params.ephemeral))
    await _welcome(call, thread, config)
    return _opened(thread, docs, [])


@family.method("thread/resume", scope=on_thread_or_path)
async def resume(call: Call, params: wire.ThreadResumeParams) -> wire.OpenedThread:
    call.services.threads.check_open()
    async with call.services.threads.queue_of(thread_id := await _thread_id(call.services, params)):
        return await _resume(call, thread_id, params)


async def _resume(call: Call, thread_id: str, params: wire.ThreadResumeParams) -> wire.OpenedThread:
    services = call.services
    async with services.threads.writing(thread_id, history=True) as thread:
        if thread.record.archived:
            raise RpcError(f"thread {thread.id} is archived; unarchive it first", "threadArchived")
        settings, config = await resolve_settings(
            thread.settings, params, services.config, services.providers
        )
        if settings != thread.settings:
            await thread.commit(**settings.columns())
            thread.adopt(settings)
        if loading := thread.id not in services.threads.loaded:
            services.threads.keep(thread).notify_all(wire.StatusChanged(thread.id, thread.status))
    try:
        await equip(services, thread, config, settings)
    except RpcError:
        if loading:  # or turns would run without the server that it requires
            await services.threads.unload(thread)
        raise
    docs = await _instruction_sources(services, settings, config)
    reader = await services.threads.reader(thread.id)
    latest = await thread.log.store.turns(thread.id, SeqRange(descending=True, limit=1))
    thread.latest_turn_id = latest[0].id if latest else None
    page, turns, has_open_items = await _history_so_far(reader, thread, params)

    # Nothing waits from here to `_catch_up`, so the events go on where the snapshot ends.
    is_new = call.connection not in thread.subscribers
    thread.subscribe(call.connection)
    replay = is_new and not has_open_items
    call.after_reply(partial(_catch_up, call.connection, thread, latest, is_new, replay))
    return replace(_opened(thread, docs, turns), initial_turns_page=page)


@family.method("thread/fork", scope=on_thread_or_path)
async def fork(call: Call, params: wire.ThreadForkParams) -> wire.OpenedThread:
    services = call.services
    services.threads.check_open()
    source = await services.threads.reader(await _thread_id(services, params), NOT_STORED)
    kept = decode_settings(source.record.settings)
    settings, config = await resolve_settings(kept, params, services.config, services.providers)
    history = await _history_to_fork(source, params)
    size = sum(len(record.body) for record in history if isinstance(record, ItemRecord))
    if not params.exclude_turns and size > services.hub.limits.reply_bytes:
        raise reply_too_large(services.hub.limits.reply_bytes)  # before there is a fork to lose
    docs = await _instruction_sources(services, settings, config)
    record = replace(
        _new_record(call.connection, settings, params.thread_source),
        forked_from_id=source.record.id,
        history_mode=source.record.history_mode,
        preview=source.record.preview if history else "",
        git_info=source.record.git_info,
        listed=True,
    )
    thread = await services.threads.create(record, bool(params.ephemeral), history)
    await _welcome(call, thread, config)
    reader = await services.threads.reader(thread.id)
    return _opened(thread, docs, [] if params.exclude_turns else await reader.snapshot())


@family.method("thread/unsubscribe", scope=on_thread)
async def unsubscribe(call: Call, params: ThreadParams) -> wire.UnsubscribeResult:
    if params.thread_id not in call.services.threads.loaded:
        return wire.UnsubscribeResult("notLoaded")
    was_subscribed = call.connection.resources.release(Subscription, params.thread_id)
    return wire.UnsubscribeResult("unsubscribed" if was_subscribed else "notSubscribed")


async def _thread_id(services: Services, params: wire.Reopening) -> str:
    if params.path and params.thread_id not in services.threads.loaded:
        if services.node:
            raise invalid_params("this store knows a thread only by its `threadId`, not its `path`")
        return await services.codex_threads.id_at(params.path)
    return params.thread_id


def _new_record(connection: Connection, settings: Settings, purpose: str | None) -> ThreadRecord:
    now = now_ms()
    return ThreadRecord(
        id=new_id(),
        created_ms=now,
        updated_ms=now,
        recency_ms=now,
        # The UI's resume picker asks for "vscode", the reference's label for all its clients.
        source="exec" if purpose == "exec" else "vscode",
        thread_source=purpose,
        originator=connection.client.name if connection.client else None,
        **settings.columns(),
    )


async def _instruction_sources(services: Services, settings: Settings, config: Config) -> list[str]:
    return [
        str(path) for path in await asyncio.to_thread(find_docs, services.home, settings, config)
    ]


async def _welcome(call: Call, thread: Thread, config: Config) -> None:
    thread.subscribe(call.connection)
    try:
        await equip(call.services, thread, config, thread.settings)
    except RpcError:
        await call.services.threads.unload(thread, delete=True)
        raise
    call.after_reply(lambda: thread.notify(wire.ThreadStarted(thread_view(thread.record, thread))))


def _opened(thread: Thread, docs: list[str], turns: list[TurnView]) -> wire.OpenedThread:
    settings = thread.settings.on_wire()
    return wire.OpenedThread(
        thread=thread_view(thread.record, thread, turns),
        turns_backwards_cursor=end_cursor(thread),
        items_backwards_cursor=end_cursor(thread),
        cwd=settings.cwd,
        model=settings.model,
        model_provider=settings.model_provider,
        approval_policy=settings.approval_policy,
        approvals_reviewer=settings.approvals_reviewer,
        sandbox=settings.sandbox_policy,
        active_permission_profile=settings.active_permission_profile,
        collaboration_mode=settings.collaboration_mode,
        reasoning_effort=settings.effort,
        service_tier=settings.service_tier,
        runtime_workspace_roots=thread.settings.workspace_roots,
        disabled_plugin_ids=settings.disabled_plugin_ids,
        instruction_sources=docs,
    )


async def _history_so_far(
    reader: HistoryReader, thread: Thread, params: wire.ThreadResumeParams
) -> tuple[wire.TurnsPage | None, list[TurnView], bool]:
    """The first page and the turns, as asked for, and whether either holds the open items."""
    page, running = None, thread.turn
    if asked := params.initial_turns_page:
        page = await reader.turns(None, asked.limit, asked.sort_direction, asked.items_view)
    if not params.exclude_turns:
        return page, await reader.snapshot(), True
    for index, turn in enumerate(page.data if page else ()):
        if page and running and turn.id == running.id:
            (page.data[index],) = await reader.snapshot(running.record.seq, turn.items_view)
            return page, [], turn.items_view == "full"
    return page, [], False


def _catch_up(
    connection: Connection, thread: Thread, latest: list[TurnRecord], is_new: bool, replay: bool
) -> None:
    if latest and thread.record.usage.total.total_tokens:
        connection.notify(TokenUsageUpdated(thread.id, latest[0].id, thread.record.usage))
    if replay:
        for item in thread.open_items.values():
            item.replay(connection)
    for open_request, waiting in thread.open_requests.items():
        if is_new or waiting:  # a client that got a tool call twice would run it twice
            connection.ask(open_request)


async def _history_to_fork(
    source: HistoryReader, params: wire.ThreadForkParams
) -> list[HistoryRecord]:
    if params.last_turn_id and params.before_turn_id:
        raise invalid_params("`lastTurnId` cannot be combined with `beforeTurnId`")
    if source.loaded:
        await source.loaded.log.commit()
    high = END
    if params.last_turn_id:
        high = (await source.turn_range(params.last_turn_id)).high
    elif params.before_turn_id:
        high = (await source.turn_range(params.before_turn_id)).low - 1
    return list(map(abandoned, await source.store.history(source.record.id, SeqRange(0, high))))
