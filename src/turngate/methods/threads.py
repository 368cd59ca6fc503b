"""Opening a thread (start, resume, fork) and leaving it."""

import contextlib
from functools import partial

from msgspec.structs import replace

from turngate.config.resolved import Config
from turngate.config.servers_folder import absolute
from turngate.core.threads import on_thread, thread_scope
from turngate.methods.catching_up import subscribe_with_history, tell_goal
from turngate.methods.request import Request
from turngate.methods.thread_history import warn_if_partial
from turngate.protocol import threads as wire
from turngate.protocol.errors import RpcError, invalid_params
from turngate.protocol.handshake import WarningNotice
from turngate.protocol.settings import ThreadParams
from turngate.protocol.turns import TurnView
from turngate.protocol.wire import Json
from turngate.rpc.registry import Registry
from turngate.runtime import Scope, exclusive
from turngate.services import Services
from turngate.threads.folders import gone_folders, gone_notice
from turngate.threads.markers import marked_thread
from turngate.threads.reader import end_cursor
from turngate.threads.thread import Thread
from turngate.threads.views import thread_view

family = Registry()


def _on_thread_or_path(params: wire.Reopening) -> Scope:
    if marked := marked_thread(params.path):
        return thread_scope(marked)
    if params.path and not params.thread_id:
        return exclusive("thread path", absolute(params.path))
    return thread_scope(params.thread_id)


def _reopened(params: wire.Reopening) -> list[str | None]:
    """The threads that the params name. A path that is no marker's names none of a user's."""
    by_path = marked_thread(params.path) or params.path
    return [by_path, params.thread_id or None] if by_path else [params.thread_id]


@family.method("thread/start", access="users")
async def start(request: Request, params: wire.ThreadStartParams) -> wire.OpenedThread:
    thread, config, docs = await request.services.opener.start(
        params, subscriber=request.connection, originator=_client_name(request), user=request.user
    )
    request.after_reply(partial(_announce_start, request, thread, config))
    _warn_of_hook_bypass(request, thread, params.config)
    return _opened(request, thread, docs, [])


@family.method("thread/resume", access=_reopened, scope=_on_thread_or_path)
async def resume(request: Request, params: wire.ThreadResumeParams) -> wire.OpenedThread:
    services = request.services
    thread_id = await _thread_id(services, params)
    if thread_id != params.thread_id and params.thread_id in services.threads.loaded:
        raise invalid_params(f"`path` is not that of the loaded thread {params.thread_id}")
    async with contextlib.AsyncExitStack() as queues:
        is_loaded = thread_id in services.threads.loaded
        if not is_loaded and await services.threads.store.spawns.parent(thread_id):
            request.detach()  # a parent's queue comes before its child's
            await queues.enter_async_context(services.opener.parents_loaded(thread_id))
        await queues.enter_async_context(services.threads.queue_of(thread_id))
        client = _client_name(request)
        thread, config, docs = await services.opener.resume(thread_id, params, originator=client)
        await _warn_if_gone(request, thread, config)
        reader = await services.threads.reader(thread.id)
        # Nothing may wait from the end of this to the reply, or an event would come before it.
        page, turns = await subscribe_with_history(request, reader, thread, params)
        _warn_of_hook_bypass(request, thread, params.config)
        warn_if_partial(request, reader)
        return replace(_opened(request, thread, docs, turns), initial_turns_page=page)


@family.method("thread/fork", access=_reopened, scope=_on_thread_or_path)
async def fork(request: Request, params: wire.ThreadForkParams) -> wire.OpenedThread:
    services = request.services
    thread, config, docs = await services.opener.fork(
        await _thread_id(services, params),
        params,
        subscriber=request.connection,
        originator=_client_name(request),
    )
    reader = await services.threads.reader(thread.id)
    try:
        turns = [] if params.exclude_turns else await reader.snapshot()
    except RpcError:  # the client would never learn the fork's id
        await services.threads.unload(thread, delete=True)
        raise
    request.after_reply(partial(_announce_start, request, thread, config))
    await _warn_if_gone(request, thread, config)
    _warn_of_hook_bypass(request, thread, params.config)
    warn_if_partial(request, reader)
    return _opened(request, thread, docs, turns)


@family.method("thread/unsubscribe", access="owner", scope=on_thread)
def unsubscribe(request: Request, params: ThreadParams) -> wire.UnsubscribeResult:
    thread = request.services.threads.loaded.get(params.thread_id)
    if not thread:
        return wire.UnsubscribeResult("notLoaded")
    if request.connection not in thread.subscribers:
        return wire.UnsubscribeResult("notSubscribed")
    thread.unsubscribe(request.connection)
    return wire.UnsubscribeResult("unsubscribed")


def _client_name(request: Request) -> str | None:
    return request.connection.client.name if request.connection.client else None


async def _thread_id(services: Services, params: wire.Reopening) -> str:
    services.threads.check_open()
    if marked := marked_thread(params.path):
        return marked
    if params.path and params.thread_id not in services.threads.loaded:
        if services.node:
            raise invalid_params("this store opens no rollout of Codex's; pass a `threadId`")
        return await services.codex_threads.id_at(params.path)
    return params.thread_id


async def _warn_if_gone(request: Request, thread: Thread, config: Config) -> None:
    resources = request.services.threads.resources.get(thread.id)
    if not resources:  # a client has deleted it meanwhile
        return
    place = resources.environments.place(thread.settings, config)
    if gone := await place.filesystem.run(gone_folders, thread.settings, place.environment):
        warning = WarningNotice(gone_notice(gone), thread.id)
        request.after_reply(partial(request.connection.notify, warning))


def _warn_of_hook_bypass(request: Request, thread: Thread, overrides: Json | None) -> None:
    """The UI's flag is for one run, but a thread keeps its overrides. So it is not honoured."""
    if overrides and overrides.get("bypass_hook_trust"):
        words = "turngate ignores --dangerously-bypass-hook-trust here: trust hooks in /hooks"
        request.after_reply(partial(request.connection.notify, WarningNotice(words, thread.id)))


def _announce_start(request: Request, thread: Thread, config: Config) -> None:
    view = thread_view(thread.record, thread, request.services.threads.markers)
    thread.notify(wire.ThreadStarted(view))
    tell_goal(request.connection, thread)
    request.connection.warn_of_config(config.unused_warnings)
    if config.trust_warnings:
        thread.warn("\n".join(config.trust_warnings))


def _opened(
    request: Request, thread: Thread, docs: list[str], turns: list[TurnView]
) -> wire.OpenedThread:
    settings = thread.settings.on_wire()
    return wire.OpenedThread(
        thread=thread_view(thread.record, thread, request.services.threads.markers, turns=turns),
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
