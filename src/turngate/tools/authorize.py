"""Who has to agree before a command runs, or before something is typed into one."""

import asyncio
import shlex
from functools import partial

from turngate.protocol.items import CommandExecution
from turngate.protocol.policy import DangerFullAccess
from turngate.protocol.questions import AmendingDecision, CommandApproval, Decision, RuleAmendment
from turngate.protocol.wire import new_id, now_ms
from turngate.tools import commands
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext
from turngate.tools.hooked import require_approval
from turngate.tools.terminals import Terminal
from turngate.turns.approvals import ApprovalSpec, Switch
from turngate.turns.errors import ToolError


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
    if unconfined and not context.config.requirements.allows_sandbox("danger-full-access"):
        item.status = "declined"
        raise ToolError(f"The administrator's requirements do not allow this. {reason}")
    if decision == "prompt":
        reason = " ".join(filter(None, ("A rule asks for approval.", justification, reason)))
    elif decision == "allow" and not lacks_sandbox:
        return unconfined, False
    # Git obeys a repository's config, which may name programs, so it reads safely only at home.
    harmless = commands.only_reads(script) and (context.sandbox or item.cwd == turn.settings.cwd)
    if not reason and (turn.settings.approval_policy != "untrusted" or harmless):
        return False, False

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
        keys=frozenset([(script, item.cwd, unconfined or not context.sandbox)]),
        item=item,
        allow_prefix=partial(_allow_from_now_on, context),
    )
    await require_approval(call, spec)
    return unconfined, True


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
    try:
        verdict = await asyncio.to_thread(lambda: commands.load_rules(folders).judge(script))
    except commands.RulesError as error:
        raise ToolError(f"No command can run until the user mends this rule: {error}") from None
    if verdict and verdict.decision == "forbidden":
        if item:
            item.status = "declined"
        raise ToolError(f"A rule of the user's forbids this command. {verdict.justification or ''}")
    return verdict or (None, None)


async def authorize_stdin(call: ActiveCall, terminal: Terminal, chars: str) -> None:
    """Check what is typed, so that an open shell is no way around the rules or an approval."""
    context = call.context
    settings = context.turn.settings
    item = terminal.shown.item
    # A line can be typed in pieces, and an earlier piece can have been a key for a pager.
    lines = f"{terminal.typed}{chars}\n{chars}".replace("\r", "\n")
    decision, justification = await _ruling(context, lines)
    switch: Switch = "sandbox_approval"
    reason = f"It would type into `{item.command}`, which needed approval."
    if decision == "prompt":
        switch = "rules"
        reason = f"A rule asks for approval. {justification or ''}".strip()
    elif settings.approval_policy != "untrusted" and settings.sandbox_policy in (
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
