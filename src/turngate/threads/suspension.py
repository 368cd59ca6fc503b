"""When and how a server lets go of running turns, so that the next one can go on with them."""

from turngate.threads.thread import Thread


def can_be_suspended(thread: Thread) -> bool:
    """Whether a thread is the root of a tree whose turns could all go on elsewhere, at no loss."""
    if thread.parent:
        return False
    turns = [(each.turn, bool(each.subscribers)) for each in thread.tree() if each.turn]
    return bool(turns) and all(
        turn.goes_on and turn.progress.is_at_safe_point(has_clients=has_clients)
        for turn, has_clients in turns
    )


def only_waits(root: Thread) -> bool:
    """Whether nothing happens in a tree until an answer comes, for which the store can wait."""
    turns = [each.turn.progress for each in root.tree() if each.turn]
    is_still = all(each.only_waits or each.waits_for_others for each in turns)
    return is_still and any(each.only_waits for each in turns) and can_be_suspended(root)


def holds_up_a_call(thread: Thread) -> bool:
    """Whether a call above a thread, such as a host's tool, ends only once its turn has."""
    if not thread.parent:
        return False
    turn = thread.parent.turn
    can_wait = not turn or (turn.goes_on and all(c.can_enter for c in turn.progress.running))
    return not can_wait or holds_up_a_call(thread.parent)


def suspend_tree(thread: Thread) -> None:
    """Suspend each turn in a thread's tree that can go on elsewhere."""
    for each in reversed([*thread.tree()]):  # while the children still have their subscribers
        if each.turn and each.turn.goes_on:
            suspend_turn(each)


def suspend_turn(thread: Thread) -> None:
    """Let go of the running turn as a crash would, but with all saved. The thread must unload.

    Neither the log nor a client hears how its work is then stopped.
    """
    assert thread.turn
    progress = thread.turn.progress
    # Without the lease, a call may have begun here and not in the store, and so run elsewhere.
    going_on = {call.id for call in progress.state.calls if call.can_enter or thread.log.lost}
    for item in thread.open_items.values():
        item.checkpoint()
    progress.update(is_suspended=True)
    thread.log.seal()
    for item in list(thread.open_items.values()):
        if item.item.id not in going_on:
            item.complete()
    thread.turn.suspend()
    for open_request in list(thread.open_requests):
        thread.close_request(open_request)
    thread.audience.dismiss()
    thread.items_left_open = [item.record for item in thread.open_items.values()]
    thread.left_behind = list(thread.subscribers)
    for subscriber in thread.left_behind:
        thread.unsubscribe(subscriber)
