"""Starting, steering and stopping turns."""

from turngate.config.errors import ConfigError
from turngate.core.threads import on_thread
from turngate.methods.request import Request
from turngate.methods.terminal_ui import keeping_the_ui_open
from turngate.protocol import turns as wire
from turngate.protocol.errors import INTERNAL_ERROR, RpcError
from turngate.protocol.handshake import WarningNotice
from turngate.protocol.settings import ThreadParams
from turngate.protocol.wire import new_id, now_ms
from turngate.rpc.registry import Registry
from turngate.store.records import TurnRecord
from turngate.telemetry.records import request_context
from turngate.threads.views import turn_view
from turngate.turns.telemetry import TurnOrigin

family = Registry()


@family.method("turn/start", access="owner", scope=on_thread)
async def start(request: Request, params: wire.TurnStartParams) -> wire.TurnStartResult:
    # On -32603 the official UI hides the cause, and holds the prompt as one that may have arrived.
    try:
        turn = await request.services.turns.start(params, _origin(request))
    except ConfigError as error:
        raise RpcError(error.message, "invalidConfig") from None
    except RpcError as error:
        if error.code == INTERNAL_ERROR and request.connection.is_terminal_ui:
            request.connection.notify(WarningNotice(error.message, params.thread_id))
        raise
    return wire.TurnStartResult(turn_view(turn.record))


@family.method("turn/steer", access="owner", scope=on_thread)
async def steer(request: Request, params: wire.TurnSteerParams) -> wire.TurnSteerResult:
    # The UI keeps a steer until it comes back as an item, and sends it again after an interrupt.
    owner = request.connection if request.connection.is_terminal_ui else None
    turn = await request.services.turns.steer(params, owner)
    return wire.TurnSteerResult(turn.id)


@family.method("turn/interrupt", access="owner", scope=on_thread)
async def interrupt(request: Request, params: wire.TurnInterruptParams) -> None:
    # The official UI sends an empty id before it knows the real one.
    await request.services.turns.interrupt(params.thread_id, params.turn_id, request.connection)


@family.method("thread/approveGuardianDeniedAction", access="owner", scope=on_thread)
async def approve_retry(request: Request, params: wire.ApproveRetryParams) -> None:
    with keeping_the_ui_open(request, params.thread_id):
        await request.services.turns.approve_retry(params.thread_id, params.event.id)


@family.method("thread/compact/start", access="owner", scope=on_thread)
async def compact(request: Request, params: ThreadParams) -> None:
    with keeping_the_ui_open(request, params.thread_id):
        await request.services.turns.compact(params.thread_id, _origin(request))


@family.method("review/start", access="owner", scope=on_thread)
async def review(request: Request, params: wire.ReviewStartParams) -> wire.ReviewStartResult:
    record = TurnRecord(0, new_id(), status="failed", started_ms=now_ms())  # if none can start
    with keeping_the_ui_open(request, params.thread_id):
        record = (await request.services.turns.review(params, _origin(request))).record
    return wire.ReviewStartResult(turn_view(record), params.thread_id)


@family.method("thread/shellCommand", access="owner", scope=on_thread)
async def shell_command(request: Request, params: wire.ShellCommandParams) -> None:
    with keeping_the_ui_open(request, params.thread_id):
        await request.services.turns.run_user_command(params, _origin(request))


def _origin(request: Request) -> TurnOrigin:
    assert request.connection.client
    parent = request_context(request.timing) if request.timing else b""
    return TurnOrigin(request.connection.client.name, parent)
