"""Changing a thread outside its turns. Each change is on disk before its reply."""

from collections.abc import Callable

import msgspec
from msgspec.structs import asdict, replace

from turngate.agent.prompts import APPROVED_PLAN
from turngate.methods.equipment import equip
from turngate.methods.services import Call
from turngate.methods.threads import on_thread
from turngate.protocol import threads as wire
from turngate.protocol.errors import RpcError, invalid_params
from turngate.protocol.settings import ModeListResult, ModePreset, SettingsChange, ThreadParams
from turngate.protocol.turns import InjectItemsParams, TokenCounts
from turngate.protocol.wire import Params, new_id, now_ms
from turngate.rpc.registry import Registry
from turngate.store.records import END, Erase, SeqRange
from turngate.threads.lifecycle import stop_turn
from turngate.threads.reader import end_cursor
from turngate.threads.response_items import entry_of
from turngate.threads.settings import apply_overrides
from turngate.threads.thread import Thread
from turngate.threads.views import thread_view

family = Registry()


def _then_announce(call: Call, thread: Thread, news: Callable[[str], wire.ThreadEvent]) -> None:
    call.after_reply(lambda: thread.notify_all(news(thread.id)))


def _view(call: Call, thread: Thread) -> wire.ThreadView:
    return thread_view(thread.record, call.services.threads.loaded.get(thread.id))


@family.method("thread/name/set", scope=on_thread)
async def set_name(call: Call, params: wire.SetNameParams) -> None:
    name = params.name.strip()
    async with call.services.threads.writing(params.thread_id) as thread:
        await thread.commit(name=name, listed=True)
    _then_announce(call, thread, lambda thread_id: wire.NameUpdated(thread_id, name))


@family.method("thread/archive", scope=on_thread)
async def archive(call: Call, params: ThreadParams) -> None:
    threads = call.services.threads
    threads.check_open()
    async with threads.writing(params.thread_id) as thread:
        if thread.ephemeral:
            raise RpcError(f"thread {thread.id} is ephemeral and has no archive", "threadEphemeral")
        await thread.commit(archived=True, listed=True)
        if thread.id in threads.loaded:
            await threads.unload(thread)
    _then_announce(call, thread, wire.ThreadArchived)


@family.method("thread/unarchive", scope=on_thread)
async def unarchive(call: Call, params: ThreadParams) -> wire.ThreadResult:
    async with call.services.threads.writing(params.thread_id) as thread:
        await thread.commit(archived=False, updated_ms=now_ms())
    _then_announce(call, thread, wire.ThreadUnarchived)
    return wire.ThreadResult(_view(call, thread))


@family.method("thread/delete", scope=on_thread)
async def delete(call: Call, params: ThreadParams) -> None:
    threads = call.services.threads
    threads.check_open()
    async with threads.writing(params.thread_id) as thread:
        await threads.unload(thread, delete=True)
    _then_announce(call, thread, wire.ThreadDeleted)


@family.method("thread/revert", scope=on_thread)
async def revert(call: Call, params: wire.RevertParams) -> wire.PagedThreadResult:
    threads = call.services.threads
    threads.check_open()
    thread = threads.get(params.thread_id)
    cut = (await (await threads.reader(thread.id)).turn_range(params.before_turn_id)).low
    await stop_turn(thread)
    for seq, item in list(thread.open_items.items()):
        if seq >= cut:  # a background terminal would write itself back when it ends
            item.complete()
    any_left = await thread.log.store.turns(thread.id, SeqRange(high=cut - 1, limit=1))
    await thread.commit(
        Erase(cut, END),
        reverts=thread.record.reverts + 1,
        updated_ms=now_ms(),
        preview=thread.record.preview if any_left else "",
        usage=replace(thread.record.usage, last=TokenCounts()),
        read_state=wire.ReadState(new_id()),
    )
    thread.history = None
    _then_announce(call, thread, wire.ThreadReverted)
    cursor = end_cursor(thread) if any_left else None
    return wire.PagedThreadResult(
        _view(call, thread), turns_backwards_cursor=cursor, items_backwards_cursor=cursor
    )


@family.method("thread/metadata/update", scope=on_thread)
async def update_metadata(call: Call, params: wire.MetadataUpdateParams) -> wire.ThreadResult:
    given = {
        key: value for key, value in asdict(params.git_info).items() if value is not msgspec.UNSET
    }
    async with call.services.threads.writing(params.thread_id) as thread:
        info = replace(thread.record.git_info or wire.GitInfo(), **given)
        await thread.commit(git_info=None if info == wire.GitInfo() else info)
    return wire.ThreadResult(_view(call, thread))


@family.method("thread/readState/update", scope=on_thread, experimental=True)
async def update_read_state(call: Call, params: wire.ReadStateUpdateParams) -> wire.ReadStateResult:
    async with call.services.threads.writing(params.thread_id) as thread:
        if params.expected_revision != (state := thread.record.read_state).revision:
            raise RpcError("the read state has changed", "readStateConflict", readState=state)
        unread = wire.UnreadPosition("threadStart") if params.operation.type == "unread" else None
        await thread.commit(read_state=(state := wire.ReadState(new_id(), unread)))
    _then_announce(call, thread, lambda thread_id: wire.ReadStateChanged(thread_id, state))
    return wire.ReadStateResult(state)


@family.method("thread/settings/update", scope=on_thread, experimental=True)
async def update_settings(call: Call, params: SettingsChange) -> None:
    call.services.threads.check_open()
    thread = call.services.threads.get(params.thread_id)
    settings, config = await apply_overrides(thread.settings, params, call.services.config)
    await equip(call.services, thread, config, settings)
    await thread.commit(**settings.columns())
    thread.adopt(settings)


@family.method("thread/inject_items", scope=on_thread)
async def inject_items(call: Call, params: InjectItemsParams) -> None:
    thread = call.services.threads.get(params.thread_id)
    entries = []
    for index, item in enumerate(params.items):
        try:
            entries.append(entry_of(item))
        except msgspec.ValidationError as error:
            raise invalid_params(f"`items[{index}]`: {error}") from None
    await thread.log.commit(*thread.context_records(entries))
    if thread.history is not None:
        thread.history += entries


@family.method("thread/prepareApprovedPlan", scope=on_thread, experimental=True)
async def prepare_plan(call: Call, params: wire.ApprovedPlanParams) -> wire.ApprovedPlanResult:
    call.services.threads.get(params.thread_id)
    return wire.ApprovedPlanResult(f"{APPROVED_PLAN}\n\n{params.markdown}")


@family.method("collaborationMode/list", experimental=True)
async def list_modes(call: Call, params: Params) -> ModeListResult:
    return ModeListResult([ModePreset("Plan", "plan"), ModePreset("Default", "default")])
