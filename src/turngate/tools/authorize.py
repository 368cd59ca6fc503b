"""Who has to agree before a command runs, something is typed into one, or a file is read."""

import asyncio
import os
import shlex
from collections.abc import Hashable
from functools import partial
from pathlib import Path

from turngate.protocol.items import CommandExecution
from turngate.protocol.policy import DangerFullAccess, ReadOnly, SandboxPolicy, WorkspaceWrite
from turngate.protocol.questions import AmendingDecision, CommandApproval, Decision, RuleAmendment
from turngate.protocol.wire import new_id, now_ms
from turngate.text import encodable
from turngate.tools import commands
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext
from turngate.tools.hooked import require_approval
from turngate.tools.terminals import Terminal
from turngate.turns.approvals import ApprovalSpec, Switch
from turngate.turns.errors import ToolError

_READS_OUTSIDE = "It may read outside the workspace."


async def authorize_command(
    call: ActiveCall,
    item: CommandExecution,
    script: str,
    *,
    escalate: bool,
    why: str,
    prefix: list[str],
) -> tuple[bool, bool]:
    """Whether the command leaves the sandbox, and whether it needed approval. Raises if refused."""
    context = call.context
    turn = context.turn
    reason = None
    if escalate:
        reason = f"It would run outside the sandbox. {why}".strip()
    elif context.sandbox and (problem := await context.launcher.sandbox_problem(context.sandbox)):
        reason = f"It would run with no sandbox: {problem}"
    unconfined = reason is not None
    lacks_sandbox = unconfined and not escalate  # no rule was written with that in mind
    decision, justification = await _ruling(context, script, item)
    if unconfined:
        _check_may_leave(context, item, script, reason=reason)
    confined = context.sandbox and not unconfined
    # Git obeys a repository's config, which may name programs, so it reads safely only at home.
    at_home = item.cwd == turn.settings.cwd
    if lacks_sandbox and at_home and not _has_sandbox(turn.settings.sandbox_policy):
        reason = None  # the thread needs none, and this read was to get one only for plan mode
    if decision == "prompt":
        reason = " ".join(filter(None, ("A rule asks for approval.", justification, reason)))
    elif decision == "allow" and not lacks_sandbox:
        doubt = None
        if unconfined and context.sandbox:
            doubt = await asyncio.to_thread(
                commands.doubt_about_rule, script, item.cwd, context.sandbox
            )
        if not doubt:
            return unconfined, False
        reason = f"{reason} A rule allows these words, but that is not enough here. {doubt}"
    elif not reason and turn.settings.approval_policy != "untrusted":
        return unconfined, False
    elif not reason and (confined or at_home) and commands.only_reads(script):
        roots = turn.settings.workspace_roots
        if await asyncio.to_thread(commands.reads_within, script, item.cwd, roots):
            return unconfined, False
        reason = _READS_OUTSIDE

    key: Hashable = script, item.cwd, not confined
    if escalate and context.sandbox:
        key = (
            key,
            await asyncio.to_thread(commands.circumstances, script, item.cwd, context.sandbox),
        )
    amendment = (
        None if decision or lacks_sandbox else commands.proposed_prefix(script, prefix or None)
    )
    choices: list[Decision] = ["accept", "acceptForSession", "decline", "cancel"]
    if amendment:
        choices.insert(2, AmendingDecision(RuleAmendment(amendment)))
    request = CommandApproval(
        thread_id=turn.thread_id,
        turn_id=turn.id,
        item_id=item.id,
        started_at_ms=now_ms(),
        reason=reason,
        command=item.command,
        cwd=item.cwd,
        command_actions=tuple(item.command_actions),
        available_decisions=tuple(choices),
        proposed_execpolicy_amendment=amendment,
    )
    spec = ApprovalSpec(
        request=request,
        action={
            "type": "command",
            "source": "unifiedExec",
            "command": item.command,
            "cwd": item.cwd,
        },
        switch="sandbox_approval" if unconfined else "rules",
        keys=frozenset([key]),
        item=item,
        allow_prefix=partial(_allow_from_now_on, context),
    )
    await require_approval(call, spec)
    return unconfined, True


def _check_may_leave(
    context: TurnContext, item: CommandExecution, script: str, *, reason: str | None
) -> None:
    """Raise `ToolError` if no approval can let this command run with no sandbox."""
    if not context.config.requirements.allows_sandbox("danger-full-access"):
        refusal = "The administrator's requirements do not allow this."
    elif context.read_only and not commands.only_reads(script):
        refusal = "While you plan or review, only a plain read such as `cat` may leave the sandbox."
    else:
        return
    item.status = "declined"
    raise ToolError(f"{refusal} {reason}")


def _has_sandbox(policy: SandboxPolicy) -> bool:
    return isinstance(policy, ReadOnly | WorkspaceWrite)


async def _allow_from_now_on(context: TurnContext, prefix: list[str]) -> None:
    try:
        await asyncio.to_thread(commands.add_allow_rule, context.home.root / "rules", prefix)
    except (OSError, ValueError) as error:
        context.thread.warn(f"The command runs this once, but its rule was not saved: {error}")


async def _ruling(
    context: TurnContext, script: str, item: CommandExecution | None = None
) -> tuple[str | None, str | None]:
    """The decision of the user's rules and its justification. Raises if they forbid it."""
    folders = [each / "rules" for each in context.config.folders]
    inherited = [each / "rules" for each in context.config.inherited_folders]

    def judge() -> commands.RuleVerdict | None:
        verdict = commands.load_rules([*folders, *inherited]).judge(script)
        if inherited and verdict and verdict.decision == "allow":  # which is never inherited
            return commands.load_rules(folders).judge(script)
        return verdict

    try:
        verdict = await asyncio.to_thread(judge)
    except commands.RulesError as error:
        raise ToolError(f"No command can run until the user mends this rule: {error}") from None
    if verdict and verdict.decision == "forbidden":
        if item:
            item.status = "declined"
        raise ToolError(f"A rule of the user's forbids this command. {verdict.justification or ''}")
    return verdict or (None, None)


async def authorize_read(call: ActiveCall, path: Path) -> Path:
    """The real path of a file that the server is to read for the model. Raises if it may not."""
    context = call.context
    turn = context.turn

    def look() -> tuple[Path, bool]:
        real = Path(os.path.realpath(path))
        if context.sandbox and not context.sandbox.may_read(real):
            raise ToolError(f"{path} is out of bounds: the sandbox hides it.")
        if not context.config.admits_link(path, real):
            raise ToolError(f"{path} is a link that leads out of a project that is not trusted.")
        return real, context.must_ask_to_read(real)

    real, must_ask = await asyncio.to_thread(look)
    if must_ask:
        command = shlex.join([call.name, encodable(real)])
        request = CommandApproval(
            thread_id=turn.thread_id,
            turn_id=turn.id,
            item_id=call.id,
            started_at_ms=now_ms(),
            reason=_READS_OUTSIDE,
            command=command,
            cwd=turn.settings.cwd,
        )
        action = {"type": "command", "source": "shell", "command": command, "cwd": request.cwd}
        await require_approval(call, ApprovalSpec(request=request, action=action, switch="rules"))
    return real


async def authorize_stdin(call: ActiveCall, terminal: Terminal, chars: str) -> None:
    """Check what is typed, so that an open shell is no way around the rules or an approval."""
    context = call.context
    settings = context.turn.settings
    item = terminal.shown.item
    if not isinstance(terminal.free_under, ReadOnly):
        context.check_may_write(f"Typing into `{item.command}`")
    # A line can be typed in pieces, and an earlier piece can have been a key for a pager.
    lines = f"{terminal.typed}{chars}\n{chars}".replace("\r", "\n")
    decision, justification = await _ruling(context, lines)
    switch: Switch = "sandbox_approval"
    reason = f"It would type into `{item.command}`, which needed approval."
    if decision == "prompt":
        switch = "rules"
        reason = f"A rule asks for approval. {justification or ''}".strip()
    elif settings.approval_policy != "untrusted" and context.policy in (
        terminal.free_under,
        DangerFullAccess(),
    ):
        return
    approval_id = new_id()
    command = shlex.join(["write_stdin", "--session-id", str(terminal.id), chars])
    request = CommandApproval(
        thread_id=context.thread.id,
        turn_id=context.turn.id,
        item_id=item.id,
        started_at_ms=now_ms(),
        reason=reason,
        command=command,
        cwd=item.cwd,
        kind="writeStdin",
        approval_id=approval_id,
    )
    action = {"type": "writeStdin", "approvalId": approval_id, "processId": str(terminal.id)}
    action |= {"cwd": item.cwd, "stdin": chars}
    await require_approval(call, ApprovalSpec(request=request, action=action, switch=switch))
