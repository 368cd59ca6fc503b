"""A Stop. It reaches turns that run here and turns that wait in the store, and outlasts a crash."""

import asyncio

from turngate.core.threads import Threads
from turngate.protocol.errors import RpcError
from turngate.turns.cut_turn import CutTurn


async def stop_tree(threads: Threads, thread_id: str, turn_id: str, sender: object) -> None:
    """Interrupt a thread's turn and all below it, as `Turns.interrupt` describes."""
    if thread_id not in threads.loaded:
        has_stopped = await _stop_stored(threads, thread_id, turn_id)
        if await _stop_stored_below(threads, thread_id) or has_stopped:
            return
    thread = threads.get(thread_id)
    would_go_on = [each for each in thread.tree() if each.turn and each.turn.progress.goes_on]
    if turn := thread.turn:
        _check_expected(turn.id, turn_id)
        if turn.is_running:
            if sender:
                turn.inbox.withdraw(sender)
            thread.agenda.pause()  # now, so that it is on disk with the Stop
        turn.interrupt()
    for below in thread.tree():
        if below is not thread:
            below.agenda.pause()  # it may be between two turns
    if not (thread.interrupt_children() or turn) and turn_id:
        raise RpcError("no active turn to interrupt", "noActiveTurn")
    if would_go_on:
        await asyncio.gather(*(each.log.commit() for each in would_go_on))
    if thread.record.children:
        await _stop_stored_below(threads, thread_id)


async def _stop_stored(threads: Threads, thread_id: str, turn_id: str) -> bool:
    """End a turn that no server is running. False if the thread has none."""
    async with threads.queue_of(thread_id):
        if thread_id in threads.loaded or await threads.checkpoints.fate(thread_id):
            return False
        if not await threads.unclaimed([thread_id]):
            return False
        async with threads.claimed(thread_id) as thread:
            if cut := await CutTurn.of(thread):
                _check_expected(cut.record.id, turn_id)
                await cut.end("stopped")
            return bool(cut)


async def _stop_stored_below(threads: Threads, thread_id: str) -> bool:
    """Stop the sub-agents below a thread, loaded or not. False if none was unfinished."""
    unfinished = await threads.store.spawns.unfinished(thread_id)
    for child_id in unfinished:
        if child_id not in threads.loaded:
            await _stop_stored(threads, child_id, "")
        elif stray := threads.loaded[child_id].turn:
            stray.interrupt()
        await _stop_stored_below(threads, child_id)
    return bool(unfinished)


def _check_expected(turn_id: str, expected: str) -> None:
    if expected not in (turn_id, ""):
        problem = f"expected active turn id {expected} but found {turn_id}"
        raise RpcError(problem, "wrongTurn", activeTurnId=turn_id)
