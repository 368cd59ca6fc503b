"""`exec_command` and `write_stdin`: start a command, type into it, and report on it."""

import asyncio
import shlex
import time
from pathlib import Path
from typing import Annotated, Literal

from msgspec.structs import replace

from turngate.exec.environment import command_environment, without_secrets
from turngate.exec.hidden.late_secrets import without_known_secrets, without_late_secrets
from turngate.exec.launcher import Command, SandboxUnavailableError
from turngate.protocol.items import CommandExecution
from turngate.protocol.turns import TerminalInteraction
from turngate.protocol.wire import Json
from turngate.text import CHARS_PER_TOKEN
from turngate.threads.open_item import OpenItem
from turngate.tools import commands
from turngate.tools.authorize import Clearance, CommandRequest, authorize_command, authorize_stdin
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext
from turngate.tools.editing import edit
from turngate.tools.hosts import HostAccess
from turngate.tools.networking import CommandNetwork, prepare_sandbox
from turngate.tools.patch import ScriptedPatch, patch_in_command
from turngate.tools.terminals import CTRL_C, MAX_REPORT_CHARS, Terminal
from turngate.tools.tool import about, tool
from turngate.turns.errors import ToolError

_LONGEST_COMMAND_CHARS = 2 << 20
"""Linux takes 32 pages in one argument, and a page has 64 KiB at most."""
_READ_AT_ONCE_CHARS = 64 << 10
_INSTANT_NS = 100_000_000
"""A command that is over this soon is spared a second search for secrets."""
_LONGEST_WAIT_MS = 600_000
_TERMINAL_SIZE = 40, 160
# A pager would wait for a key, and colours cost tokens.
_UNATTENDED = {"PAGER": "cat", "GIT_PAGER": "cat", "NO_COLOR": "1", "TERM": "dumb"}


async def exec_command(
    call: ActiveCall,
    cmd: str,
    workdir: str = "",
    tty: Annotated[bool, about("Needed to send input later.")] = False,
    yield_time_ms: Annotated[float, about("How long to wait for its end.")] = 10_000,
    max_output_tokens: Annotated[int, about("Longer output loses its middle.")] = 10_000,
    sandbox_permissions: Annotated[
        Literal["use_default", "require_escalated"],
        about("require_escalated asks to leave the sandbox."),
    ] = "use_default",
    justification: Annotated[str, about("With require_escalated: why, for the user.")] = "",
    prefix_rule: Annotated[
        tuple[str, ...],
        about("With require_escalated: first words that the user may always allow."),
    ] = (),
) -> str:
    """Run a shell script. If it outlasts the wait, it goes on and you get a session ID for
    write_stdin."""
    context = call.context
    if patch := await _patch_in(cmd):
        return await edit(call, patch.text, context.path(str(Path(workdir, patch.folder))))
    if len(cmd) > _LONGEST_COMMAND_CHARS:
        raise ToolError(
            f"The command has over {_LONGEST_COMMAND_CHARS} characters, which Linux cannot run."
            " Put its text in a file with a patch."
        )
    if tty and not context.config.restrictions.allows_terminals:
        raise ToolError("The user's settings allow no terminal. Run it without tty.")
    cwd = context.path(workdir)
    argv = [context.place.shell(context.environ), "-c", cmd]
    terminal_id = context.terminals.new_id(call.id)
    item = CommandExecution(
        id=call.id,
        command=shlex.join(argv),
        cwd=str(cwd),
        command_actions=commands.describe(cmd, cwd),
        # The official UI lists a command among its terminals only if the item starts out this way.
        source="unifiedExecStartup",
        process_id=str(terminal_id),
    )
    escalate = bool(context.sandbox) and sandbox_permissions == "require_escalated"
    request = CommandRequest(item, cmd, escalate=escalate, why=justification, prefix=[*prefix_rule])
    shown = context.turn.start(item)
    try:
        clearance = await authorize_command(call, request)
        terminal = await _start(call, argv, shown, clearance, terminal_id=terminal_id, tty=tty)
    except (ToolError, OSError, SandboxUnavailableError) as error:
        item.aggregated_output = str(error)
        shown.complete()
        raise ToolError(str(error)) from None
    return await _report(context, terminal, yield_time_ms, max_output_tokens)


async def write_stdin(
    call: ActiveCall,
    session_id: int,
    chars: Annotated[str, about("What to type. Empty only reads; \\u0003 interrupts.")] = "",
    yield_time_ms: float = 2000,
    max_output_tokens: int = 10_000,
) -> str:
    """Type into a command that is still running, and get its new output."""
    context = call.context
    terminal = context.terminals.get(session_id)
    CommandNetwork.hand_over_to(call)
    if not terminal.finished.is_set():
        if chars not in ("", CTRL_C):
            await authorize_stdin(call, terminal, chars)
        if chars:
            await call.begin()
        typing = TerminalInteraction(
            thread_id=context.thread.id,
            turn_id=context.turn.id,
            item_id=terminal.shown.item.id,
            process_id=str(session_id),
            stdin=chars,
        )
        context.thread.notify(typing)
        await terminal.type(chars)
    if (longest := context.config.restrictions.background_terminal_max_timeout) is not None:
        yield_time_ms = min(yield_time_ms, longest)
    return await _report(context, terminal, yield_time_ms, max_output_tokens)


async def _patch_in(script: str) -> ScriptedPatch | None:
    """The patch that a script sends. A long script is read off the event loop."""
    if len(script) > _READ_AT_ONCE_CHARS:
        return await asyncio.to_thread(patch_in_command, script)
    return patch_in_command(script)


def _only_reads(arguments: Json) -> bool:
    return commands.only_reads(arguments["cmd"])


def _expect_command(context: TurnContext) -> None:
    """Have the thread's first sandbox built while its command is written. Later ones reuse it."""
    if context.place.is_local and context.terminals.expect_first():
        context.active.tasks.spawn("first sandbox", prepare_sandbox(context))


EXEC_COMMAND = replace(
    tool(exec_command), is_parallel=_only_reads, begins_at_once=True, expect_call=_expect_command
)
WRITE_STDIN = tool(write_stdin)


async def _start(
    call: ActiveCall,
    argv: list[str],
    shown: OpenItem[CommandExecution],
    clearance: Clearance,
    *,
    terminal_id: int,
    tty: bool,
) -> Terminal:
    """Start a command that is authorized, as one of the thread's terminals."""
    context = call.context
    item = shown.item
    is_unconfined, needed_approval = clearance
    context.terminals.make_room()
    await call.begin()
    sandbox = None if is_unconfined else context.sandbox
    command = Command(
        argv,
        Path(item.cwd),
        _environment(context, sandboxed=bool(sandbox)),
        sandbox=sandbox,
        tty=_TERMINAL_SIZE if tty else None,
        merge_stderr=True,
        search="keep python" if is_unconfined else "as given",
        warn=context.thread.warn,
    )
    network = CommandNetwork(call, HostAccess(item, script=argv[-1]))
    terminal = Terminal(
        terminal_id,
        await network.start(command),
        shown,
        hosts=network,
        free_under=None if is_unconfined or needed_approval else context.policy,
        path_rules=sandbox.rules if sandbox else (),
        is_out_unasked=is_unconfined and not needed_approval,
    )
    return context.terminals.add(terminal)


def _environment(context: TurnContext, sandboxed: bool) -> dict[str, str]:
    config = context.config
    policy = config.settings.shell_environment_policy
    inherited = context.place.inherited(context.environ, config)
    env = command_environment(inherited, policy, config.secret_variables)
    if sandboxed:
        keys = config.secret_values(context.environ)
        env = without_secrets(env, keys, config.settings.sandbox_reveal)
    if context.read_only:
        env["GIT_OPTIONAL_LOCKS"] = "0"  # or `git status` would rewrite the index
    return env | _UNATTENDED


async def _report(context: TurnContext, terminal: Terminal, wait_ms: float, tokens: int) -> str:
    chars = min(max(tokens, 50) * CHARS_PER_TOKEN, MAX_REPORT_CHARS)
    wait_ms = min(max(50, wait_ms), _LONGEST_WAIT_MS)  # in this order, so that NaN gives 50
    report = await terminal.report(wait_ms / 1000, chars)
    if terminal.is_out_unasked and context.sandbox:
        inside = _environment(context, sandboxed=True)
        withheld = {*_environment(context, sandboxed=False).values()} - {*inside.values()}
        return await context.filesystem.run(
            without_known_secrets, report, context.sandbox, withheld
        )
    layout = terminal.layout
    if not (layout and context.sandbox) or time.time_ns() - layout.made_ns < _INSTANT_NS:
        return report
    script = terminal.shown.item.command
    return await context.filesystem.run(
        without_late_secrets, report, layout, context.sandbox, script
    )
