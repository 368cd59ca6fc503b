"""Starting, steering and stopping turns. The turn itself runs outside the thread's queue."""

from functools import partial

from msgspec.structs import replace

from turngate.agent.review import review
from turngate.methods.equipment import equip
from turngate.methods.services import Call
from turngate.methods.threads import on_thread
from turngate.protocol import turns as wire
from turngate.protocol.errors import RpcError
from turngate.protocol.settings import ThreadParams
from turngate.rpc.registry import Registry
from turngate.threads.checkout import read_git_info
from turngate.threads.input import Input, read_input
from turngate.threads.lifecycle import (
    UNSTEERABLE,
    Work,
    launch,
    record_start,
    running_turn,
    steer,
    stop_turn,
)
from turngate.threads.report import report
from turngate.threads.settings import Settings, apply_overrides
from turngate.threads.thread import Thread
from turngate.threads.turn import Turn
from turngate.threads.views import turn_view

family = Registry()


@family.method("turn/start", scope=on_thread)
async def start(call: Call, params: wire.TurnStartParams) -> wire.TurnStartResult:
    services, thread = call.services, thread_for_work(call, params.thread_id)
    settings, config = await apply_overrides(thread.settings, params, services.config)
    given = await read_input(params, settings.cwd)
    if (settings.cwd, settings.disabled_plugin_ids) != (
        thread.settings.cwd,
        thread.settings.disabled_plugin_ids,
    ):
        await equip(services, thread, config, settings)
    if turn := await running_turn(thread):
        _check_joinable(turn, settings, params)
        await steer(turn, given, settings)
        call.after_reply(turn.inbox.wake)
    else:
        tier = params.service_tier_for_turn or settings.service_tier
        turn = Turn(thread, "prompt", replace(settings, service_tier=tier), params.output_schema)
        root = config.project_root
        if not thread.record.preview and root and (root / ".git").exists():
            thread.tasks.spawn("git checkout", _note_checkout(call, thread, settings.cwd))
        await begin(call, turn, given=given, settings=settings)
    thread.adopt(settings)
    return wire.TurnStartResult(turn_view(turn.record))


@family.method("turn/steer", scope=on_thread)
async def steer_turn(call: Call, params: wire.TurnSteerParams) -> wire.TurnSteerResult:
    thread = thread_for_work(call, params.thread_id)
    given = await read_input(params, thread.settings.cwd)
    if (turn := await running_turn(thread)) is None:
        raise RpcError("no active turn to steer", "noActiveTurn")
    if turn.id != params.expected_turn_id:
        problem = f"expected active turn id `{params.expected_turn_id}` but found `{turn.id}`"
        raise RpcError(problem, "wrongTurn", activeTurnId=turn.id)
    await steer(turn, given, thread.settings)
    call.after_reply(turn.inbox.wake)
    return wire.TurnSteerResult(turn.id)


@family.method("turn/interrupt", scope=on_thread)
async def interrupt(call: Call, params: wire.TurnInterruptParams) -> None:
    turn = call.services.threads.get(params.thread_id).turn
    if turn and params.turn_id not in (turn.id, ""):  # the UI sends "" before it knows the id
        problem = f"expected active turn id {params.turn_id} but found {turn.id}"
        raise RpcError(problem, "wrongTurn", activeTurnId=turn.id)
    if turn:
        turn.interrupt()
    elif params.turn_id:
        raise RpcError("no active turn to interrupt", "noActiveTurn")


@family.method("thread/compact/start", scope=on_thread)
async def compact(call: Call, params: ThreadParams) -> None:
    thread = thread_for_work(call, params.thread_id)
    await stop_turn(thread)
    await begin(call, Turn(thread, "compact", thread.settings), first=call.services.agent.compact)


@family.method("review/start", scope=on_thread)
async def start_review(call: Call, params: wire.ReviewStartParams) -> wire.ReviewStartResult:
    thread = thread_for_work(call, params.thread_id)
    await stop_turn(thread)
    turn = Turn(thread, "review", thread.settings)
    await begin(call, turn, first=partial(review, call.services.agent, params.target))
    return wire.ReviewStartResult(turn_view(turn.record), thread.id)


async def _note_checkout(call: Call, thread: Thread, cwd: str) -> None:
    found = await read_git_info(cwd, call.services.launcher, call.services.environ)
    if found and not thread.record.git_info:
        thread.update(git_info=found)


def _check_joinable(turn: Turn, settings: Settings, params: wire.TurnStartParams) -> None:
    """The input would run under the turn's own bounds, so it must not have asked for others."""
    if params.output_schema not in (None, turn.output_schema):
        raise RpcError("the running turn has another `outputSchema`", "turnNotSteerable")
    if turn.kind not in UNSTEERABLE and settings.bounds != turn.settings.bounds:
        raise RpcError(
            "the running turn has another folder, mode, sandbox or approval policy;"
            " interrupt it, or wait for its end",
            "turnNotSteerable",
        )


def thread_for_work(call: Call, thread_id: str) -> Thread:
    call.services.threads.check_open()
    return call.services.threads.get(thread_id)


async def begin(
    call: Call,
    turn: Turn,
    *,
    given: Input | None = None,
    settings: Settings | None = None,
    first: Work | None = None,
) -> None:
    """Put a turn on disk, and have it start right behind the reply."""
    backend = call.services.host.backend or call.services.agent
    await record_start(turn, given, settings or turn.settings)
    report(turn).caused_by(call)
    call.after_reply(partial(launch, turn, backend, first))
