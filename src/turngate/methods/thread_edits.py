"""Changing a thread outside its turns. Each change is on disk before its reply."""

import asyncio
from collections.abc import Callable

import msgspec
from msgspec.structs import asdict, replace

from turngate.agent.prompts import APPROVED_PLAN
from turngate.core import editing
from turngate.core.threads import on_thread
from turngate.methods.request import Request
from turngate.protocol import threads as wire
from turngate.protocol.errors import RpcError, invalid_params
from turngate.protocol.settings import ModeListResult, ModePreset, SettingsChange, ThreadParams
from turngate.protocol.turns import InjectItemsParams
from turngate.protocol.wire import Params, new_id
from turngate.providers.history import Entry
from turngate.rpc.registry import Registry
from turngate.threads.images import image_bytes
from turngate.threads.reader import end_cursor
from turngate.threads.response_items import entry_of
from turngate.threads.thread import Thread
from turngate.threads.views import thread_view

family = Registry()
_MOST_INJECTED = 20_000


def _then_announce(
    request: Request, thread: Thread, news: Callable[[str], wire.ThreadEvent]
) -> None:
    request.after_reply(lambda: thread.notify_all(news(thread.id)))


def _view(request: Request, thread: Thread) -> wire.ThreadView:
    threads = request.services.threads
    return thread_view(thread.record, threads.loaded.get(thread.id), threads.markers)


@family.method("thread/name/set", access="owner", scope=on_thread)
async def set_name(request: Request, params: wire.SetNameParams) -> None:
    name = params.name.strip()
    async with request.services.threads.writing(params.thread_id) as thread:
        await thread.commit(name=name, listed=True)
    _then_announce(request, thread, lambda thread_id: wire.NameUpdated(thread_id, name))


@family.method("thread/archive", access="owner", scope=on_thread)
async def archive(request: Request, params: ThreadParams) -> None:
    for thread in await editing.archive(request.services.threads, params.thread_id):
        _then_announce(request, thread, wire.ThreadArchived)


@family.method("thread/unarchive", access="owner", scope=on_thread)
async def unarchive(request: Request, params: ThreadParams) -> wire.ThreadResult:
    tree = await editing.unarchive(request.services.threads, params.thread_id)
    for thread in tree:
        _then_announce(request, thread, wire.ThreadUnarchived)
    return wire.ThreadResult(_view(request, tree[0]))


@family.method("thread/delete", access="owner", scope=on_thread)
async def delete(request: Request, params: ThreadParams) -> None:
    for thread in await editing.delete(request.services.threads, params.thread_id):
        _then_announce(request, thread, wire.ThreadDeleted)


@family.method("thread/revert", access="owner", scope=on_thread)
async def revert(request: Request, params: wire.RevertParams) -> wire.PagedThreadResult:
    threads = request.services.threads
    any_left = await editing.revert(threads, params.thread_id, params.before_turn_id)
    thread = threads.get(params.thread_id)
    _then_announce(request, thread, wire.ThreadReverted)
    cursor = end_cursor(thread) if any_left else None
    return wire.PagedThreadResult(
        _view(request, thread), turns_backwards_cursor=cursor, items_backwards_cursor=cursor
    )


@family.method("thread/metadata/update", access="owner", scope=on_thread)
async def update_metadata(request: Request, params: wire.MetadataUpdateParams) -> wire.ThreadResult:
    given = {
        key: value for key, value in asdict(params.git_info).items() if value is not msgspec.UNSET
    }
    async with request.services.threads.writing(params.thread_id) as thread:
        info = replace(thread.record.git_info or wire.GitInfo(), **given)
        await thread.commit(git_info=None if info == wire.GitInfo() else info)
    return wire.ThreadResult(_view(request, thread))


@family.method("thread/readState/update", access="owner", scope=on_thread, experimental=True)
async def update_read_state(
    request: Request, params: wire.ReadStateUpdateParams
) -> wire.ReadStateResult:
    async with request.services.threads.writing(params.thread_id) as thread:
        state = thread.record.read_state
        if params.expected_revision != state.revision:
            raise RpcError("the read state has changed", "readStateConflict", readState=state)
        unread = wire.UnreadPosition("threadStart") if params.operation.type == "unread" else None
        state = wire.ReadState(new_id(), unread)
        await thread.commit(read_state=state)
    _then_announce(request, thread, lambda thread_id: wire.ReadStateChanged(thread_id, state))
    return wire.ReadStateResult(state)


@family.method("thread/settings/update", access="owner", scope=on_thread, experimental=True)
async def update_settings(request: Request, params: SettingsChange) -> None:
    await request.services.reconfigurer.update_settings(params)


@family.method("thread/inject_items", access="owner", scope=on_thread)
async def inject_items(request: Request, params: InjectItemsParams) -> None:
    thread = request.services.threads.get(params.thread_id)
    entries = await asyncio.to_thread(_entries_of, params.items)
    with thread.images.reserved(image_bytes(entries)):
        await thread.log.commit(*thread.history.records(entries))
    thread.history.add_stored(entries)


def _entries_of(items: list[object]) -> list[Entry]:
    if len(items) > _MOST_INJECTED:
        raise invalid_params(f"send at most {_MOST_INJECTED} `items` at a time")
    entries = []
    for index, item in enumerate(items):
        try:
            entries.append(entry_of(item))
        except msgspec.ValidationError as error:
            raise invalid_params(f"`items[{index}]`: {error}") from None
    return entries


@family.method("thread/prepareApprovedPlan", access="owner", scope=on_thread, experimental=True)
def prepare_plan(request: Request, params: wire.ApprovedPlanParams) -> wire.ApprovedPlanResult:
    request.services.threads.get(params.thread_id)
    return wire.ApprovedPlanResult(f"{APPROVED_PLAN}\n\n{params.markdown}")


@family.method("collaborationMode/list", access="users", experimental=True)
def list_modes(request: Request, params: Params) -> ModeListResult:
    return ModeListResult([ModePreset("Plan", "plan"), ModePreset("Default", "default")])
