"""A command that the user typed. It runs with no sandbox, and the model is told what came of it."""

import asyncio
import shlex
from collections.abc import Mapping
from pathlib import Path

from turngate.config.loader import ConfigLoader
from turngate.exec.environment import command_environment, user_shell
from turngate.exec.launcher import Command
from turngate.protocol.errors import RpcError
from turngate.protocol.items import CommandExecution
from turngate.protocol.policy import DangerFullAccess
from turngate.protocol.turns import ShellCommandParams
from turngate.protocol.wire import new_id
from turngate.providers.history import Message, Text
from turngate.threads.thread import Thread
from turngate.tools.commands import describe
from turngate.tools.environments.choice import ThreadEnvironments
from turngate.tools.terminals import Terminal, Terminals
from turngate.turns.errors import ToolError

_DEFAULT_MS = 3_600_000
_REPORT_CHARS = 40_000


async def run_user_command(
    params: ShellCommandParams,
    thread: Thread,
    turn_id: str,
    *,
    beside: bool,
    terminals: Terminals,
    loader: ConfigLoader,
    environments: ThreadEnvironments,
    environ: Mapping[str, str],
) -> None:
    """Run it as the work of a turn of its own, or `beside` a running turn, which it may outlive."""
    script = params.command
    cwd = thread.settings.cwd
    problem = None
    shell = user_shell(environ)
    try:
        config = await loader.of(thread.user).load(cwd, thread.settings.config)
        config.checks.check_command(DangerFullAccess())
        place = environments.place(thread.settings, config)
        shell = place.shell(environ)
    except RpcError as error:
        problem = error
    argv = [shell, "-c", script]
    item = CommandExecution(
        id=new_id(),
        command=shlex.join(argv),
        cwd=cwd,
        command_actions=describe(script, Path(cwd)),
        source="userShell",
    )
    shown = thread.start_item(turn_id, item)
    shown.outlives_turn = beside
    try:
        if problem:  # it shows as the command's output
            raise problem
        terminals.make_room()
        policy = config.settings.shell_environment_policy
        env = command_environment(place.inherited(environ, config), policy, config.secret_variables)
        await thread.log.commit()
        command = Command(argv, cwd, env, merge_stderr=True, search="keep python")
        process = await place.environment.spawn(command)
    except (RpcError, ToolError, OSError) as error:
        item.aggregated_output = str(error)
        shown.complete()
        return
    terminal = terminals.add(Terminal(terminals.new_id(), process, shown, free_under=None))
    await _await_and_record(terminal, thread, params)


async def _await_and_record(terminal: Terminal, thread: Thread, params: ShellCommandParams) -> None:
    """Wait for the command's end or its time limit, and put its outcome in the model's history."""
    limit_ms = _DEFAULT_MS if params.timeout_ms is None else params.timeout_ms
    try:
        async with asyncio.timeout(limit_ms / 1000):
            await terminal.finished.wait()
    except TimeoutError:
        terminal.shown.append(["\n[stopped at its time limit]\n"])
    finally:
        if not terminal.finished.is_set():
            await terminal.stop()
        outcome = await terminal.report(0, _REPORT_CHARS)
        report = f"I ran this command myself:\n{params.command}\n\n{outcome}"
        thread.history.add(Message("user", [Text(report)], topic="userShell"))
    await thread.save_if_possible()
