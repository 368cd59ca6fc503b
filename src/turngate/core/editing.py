"""Archives, deletes and reverts threads, and sets their tools. Each change is on disk at return.

Archiving and deleting reach all of a thread's sub-agents, and return each thread that they changed.
The sub-agents come first, so that a crash leaves none without its parent.
"""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from turngate.core.threads import Threads
from turngate.protocol.errors import RpcError
from turngate.protocol.threads import ReadState
from turngate.protocol.turns import TokenCounts
from turngate.protocol.wire import new_id, now_ms
from turngate.store.records import END, Erase, SeqRange
from turngate.threads.thread import Thread
from turngate.turns.cut_turn import CutTurn


async def archive(threads: Threads, thread_id: str) -> list[Thread]:
    threads.check_open()
    async with threads.queue_of(thread_id), threads.writing(thread_id) as thread:
        if thread.ephemeral:
            raise RpcError(f"thread {thread.id} is ephemeral and has no archive", "threadEphemeral")
        if thread.id not in threads.loaded and (cut := await CutTurn.of(thread)):
            await cut.end("stopped")
        below = await _edit_children(threads, thread, archive)
        await thread.commit(archived=True, listed=True)
        if thread.id in threads.loaded:
            await threads.unload(thread, say_closed=False)
    return [thread, *below]


async def unarchive(threads: Threads, thread_id: str) -> list[Thread]:
    async with threads.queue_of(thread_id), threads.writing(thread_id) as thread:
        below = await _edit_children(threads, thread, unarchive) if thread.record.archived else []
        await thread.commit(archived=False, updated_ms=now_ms())
    return [thread, *below]


async def delete(threads: Threads, thread_id: str) -> list[Thread]:
    threads.check_open()
    async with threads.queue_of(thread_id), threads.writing(thread_id) as thread:
        below = await _edit_children(threads, thread, delete)
        await threads.unload(thread, delete=True, say_closed=thread.ephemeral)
    return [thread, *below]


async def _edit_children(
    threads: Threads, parent: Thread, edit: Callable[[Threads, str], Awaitable[list[Thread]]]
) -> list[Thread]:
    await parent.stop_turn()  # it may be about to spawn its first
    if not parent.record.children:
        return []
    parent.interrupt_children()
    edited = []
    for child_id in await parent.log.store.spawns.children(parent.id):
        edited += await edit(threads, child_id)
    return edited


async def revert(threads: Threads, thread_id: str, before_turn_id: str) -> bool:
    """Erase a turn and all after it. Returns whether any turn is left."""
    async with threads.for_work(thread_id) as thread:
        reader = await threads.reader(thread_id)
        cut = (await reader.turn_range(before_turn_id)).low
        await thread.stop_turn()
        thread.interrupt_children()
        for seq, item in list(thread.open_items.items()):
            if seq >= cut:  # a background terminal would write itself back when it ends
                item.complete()
        await thread.log.commit()  # else a commit beside the next would save these again
        any_left = await thread.log.store.turns(thread.id, SeqRange(high=cut - 1, limit=1))
        await thread.commit(
            Erase(cut, END),
            reverts=thread.record.reverts + 1,
            updated_ms=now_ms(),
            preview=thread.record.preview if any_left else "",
            usage=replace(thread.record.usage, last=TokenCounts()),
            read_state=ReadState(new_id()),
        )
        thread.history.unload()
    return bool(any_left)


async def set_host_tools(threads: Threads, thread_id: str, names: list[str] | None) -> None:
    async with threads.queue_of(thread_id), threads.writing(thread_id) as thread:
        settings = replace(thread.settings, host_tools=names)
        await thread.commit(**settings.columns())
        thread.adopt(settings)
