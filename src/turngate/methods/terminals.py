"""The user's own shell commands in a thread, and the terminals that its agent left running."""

from functools import partial

from turngate.methods.services import Call
from turngate.methods.thread_history import page_of
from turngate.methods.threads import on_thread
from turngate.methods.turns import begin, thread_for_work
from turngate.protocol import listing
from turngate.protocol.settings import ThreadParams
from turngate.protocol.turns import ShellCommandParams
from turngate.rpc.registry import Registry
from turngate.threads.lifecycle import running_turn
from turngate.threads.turn import Turn
from turngate.tools.terminals import Terminal, Terminals
from turngate.tools.user_shell import run_user_command

family = Registry()


@family.method("thread/shellCommand", scope=on_thread)
async def shell_command(call: Call, params: ShellCommandParams) -> None:
    services, thread = call.services, thread_for_work(call, params.thread_id)
    work = partial(run_user_command, params, services.config, services.launcher, services.environ)
    if turn := await running_turn(thread):
        thread.tasks.spawn("user command", work(turn, beside=True))
    else:
        await begin(call, Turn(thread, "shell", thread.settings), first=work)


def _running(call: Call, thread_id: str) -> list[Terminal]:
    terminals = call.services.threads.get(thread_id).resources.one(Terminals, Terminals)
    return terminals.in_background()


@family.method("thread/backgroundTerminals/list", scope=on_thread, experimental=True)
async def list_terminals(call: Call, params: listing.TerminalsListParams) -> listing.TerminalsPage:
    described = (terminal.describe() for terminal in _running(call, params.thread_id))
    return listing.TerminalsPage(*page_of(described, lambda each: each.process_id, params))


@family.method("thread/backgroundTerminals/terminate", scope=on_thread, experimental=True)
async def terminate(call: Call, params: listing.TerminateParams) -> listing.TerminateResult:
    for terminal in _running(call, params.thread_id):
        if str(terminal.id) == params.process_id:
            terminal.close()
            return listing.TerminateResult(True)
    return listing.TerminateResult(False)


@family.method("thread/backgroundTerminals/clean", scope=on_thread, experimental=True)
async def clean(call: Call, params: ThreadParams) -> None:
    for terminal in _running(call, params.thread_id):
        terminal.close()
