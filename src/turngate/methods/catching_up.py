"""What a client that resumes a thread gets: its history, then events with no gap or repeat."""

from functools import partial

from turngate.methods.request import Request
from turngate.protocol import threads as wire
from turngate.protocol.goals import GoalUpdated
from turngate.protocol.nodes import FollowedTurn
from turngate.protocol.turns import TokenUsageUpdated, TurnView
from turngate.protocol.wire import Notification
from turngate.rpc.connection import Connection
from turngate.threads.missed import missed_events
from turngate.threads.reader import HistoryReader
from turngate.threads.thread import Thread
from turngate.threads.views import goal_view


async def subscribe_with_history(
    request: Request, reader: HistoryReader, thread: Thread, params: wire.ThreadResumeParams
) -> tuple[wire.TurnsPage | None, list[TurnView]]:
    """Subscribe the caller, and give the first page and the turns for its reply, as asked for."""
    connection = request.connection
    page, turns, has_open_items = await _history_so_far(reader, thread, params)
    if followed := params.turngate_followed:
        missed = await missed_events(thread, followed, connection.limits.reply_bytes)
        request.after_reply(partial(_send_missed, connection, followed, missed))

    # Nothing waits from here to `_catch_up`, so the events go on where the snapshot ends.
    for each in thread.tree():
        is_new = connection not in each.subscribers
        replay = is_new and not (has_open_items and each is thread)
        if each is thread or each.turn or each.open_items:
            request.after_reply(partial(_catch_up, connection, each, is_new=is_new, replay=replay))
    thread.subscribe(connection)
    return page, turns


def tell_goal(connection: Connection, thread: Thread) -> None:
    if goal := thread.agenda.goal:
        connection.notify(GoalUpdated(thread.id, None, goal_view(thread.id, goal)))


async def _history_so_far(
    reader: HistoryReader, thread: Thread, params: wire.ThreadResumeParams
) -> tuple[wire.TurnsPage | None, list[TurnView], bool]:
    """The first page and the turns, as asked for, and whether either holds the open items."""
    page = None
    running = thread.turn
    if asked := params.initial_turns_page:
        reader.split_room()
        page = await reader.turns(
            None, asked.limit, order=asked.sort_direction, view=asked.items_view
        )
    if not params.exclude_turns:
        return page, await reader.snapshot(), True
    if page and running:
        for index, turn in enumerate(page.data):
            if turn.id == running.id:
                (page.data[index],) = await reader.snapshot(running.record.seq, turn.items_view)
                return page, [], turn.items_view == "full"
    return page, [], False


def _send_missed(
    connection: Connection, followed: dict[str, FollowedTurn], missed: dict[str, list[Notification]]
) -> None:
    for thread_id, events in reversed(missed.items()):  # a sub-agent ends ahead of its parent
        connection.repeats.expect(thread_id, followed[thread_id])
        for event in events:
            connection.notify(event)


def _catch_up(connection: Connection, thread: Thread, *, is_new: bool, replay: bool) -> None:
    """Send a client that has resumed a thread what its reply could not hold."""
    usage = thread.record.usage
    if thread.latest_turn_id and usage.total.total_tokens:
        connection.notify(TokenUsageUpdated(thread.id, thread.latest_turn_id, usage))
    tell_goal(connection, thread)
    if replay:
        for item in thread.open_items.values():
            item.replay(connection)
    for open_request, waiting in thread.open_requests.items():
        if is_new or waiting:  # a client that got a tool call twice would run it twice
            connection.ask(open_request)
