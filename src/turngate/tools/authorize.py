"""Who has to agree before a command runs, something is typed into one, or a file is read."""

import asyncio
import shlex
from collections.abc import Hashable
from functools import partial
from pathlib import Path

from turngate.config.saved_rules import allowing_command
from turngate.exec.files import real_path
from turngate.exec.git import Git
from turngate.exec.late_secrets import late_secrets
from turngate.protocol.errors import RpcError
from turngate.protocol.items import CommandExecution
from turngate.protocol.policy import DangerFullAccess, ReadOnly, SandboxPolicy, WorkspaceWrite
from turngate.protocol.questions import AmendingDecision, CommandApproval, Decision, RuleAmendment
from turngate.protocol.wire import new_id, now_ms
from turngate.text import encodable
from turngate.threads.clipped import clip
from turngate.tools import commands
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext
from turngate.tools.hooked import require_approval
from turngate.tools.terminals import Terminal
from turngate.turns.approvals import ApprovalSpec, Switch
from turngate.turns.errors import ToolError

_QUOTED_CHARS = 1000
"""How much of a command is quoted each time that something is typed into it."""

_READS_OUTSIDE = "It may read outside the workspace."
_IN_SANDBOX = (
    "Inside the sandbox it needs no approval: call it again without sandbox_permissions."
    " If it cannot work there, tell the user what you need."
)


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
    sandbox = context.sandbox
    decision, justification = await _ruling(context, script, item)
    allowed = decision == "allow"
    reasons = ["A rule asks for approval.", justification] if decision == "prompt" else []
    key: Hashable = script, item.cwd, bool(sandbox), context.place.name
    # Git obeys a repository's config, which may name programs, so it reads safely only at home.
    at_home = item.cwd == turn.settings.cwd
    needs_bubblewrap = sandbox and context.place.is_local and not escalate
    problem = await context.launcher.sandbox_problem() if needs_bubblewrap else None
    unconfined = escalate or bool(problem)
    if sandbox and escalate:
        _check_may_leave(context, item, script, reason=why)
        doubts, state = await context.filesystem.run(
            _doubts, script, item.cwd, context, allowed=allowed
        )
        git = Git(context.launcher, context.environ)
        staged = None
        if sandbox.is_on_disk:
            staged = await commands.hidden_file_staged(script, item.cwd, sandbox, git)
        if staged:
            doubts.append(f"It may put {encodable(staged)} into git, which would show its secrets.")
        key = key, state, staged
        if doubts or not allowed:
            reasons += ["It would run outside the sandbox.", *doubts, why]
    elif problem:
        reason = f"It would run with no sandbox: {problem}"
        _check_may_leave(context, item, script, reason=reason)
        key = key, "no sandbox"
        # No rule was written with that in mind. A thread that needs none wanted one only to plan.
        if _has_sandbox(turn.settings.sandbox_policy) or not at_home:
            reasons.append(reason)

    if not reasons and (allowed or not context.approvals.asks_inside_sandbox):
        return unconfined, False
    if not reasons and (sandbox or at_home) and commands.only_reads(script):
        roots = turn.settings.workspace_roots
        if await context.filesystem.run(
            commands.reads_within, script, item.cwd, roots, context.environment
        ):
            return unconfined, False
        reasons.append(_READS_OUTSIDE)

    amendment = None if decision or problem else await _rule_to_offer(context, script, prefix)
    choices: list[Decision] = ["accept", "acceptForSession", "decline", "cancel"]
    if amendment:
        choices.insert(2, AmendingDecision(RuleAmendment(amendment)))
    request = CommandApproval(
        thread_id=turn.thread_id,
        turn_id=turn.id,
        item_id=item.id,
        started_at_ms=now_ms(),
        reason=" ".join(filter(None, reasons)) or None,
        command=item.command,
        cwd=item.cwd,
        command_actions=tuple(item.command_actions),
        available_decisions=tuple(choices),
        proposed_execpolicy_amendment=amendment,
    )
    free_inside = escalate and decision != "prompt" and not context.approvals.asks_inside_sandbox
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
        instead=_IN_SANDBOX if free_inside else None,
        is_inside_sandbox=not unconfined and decision != "prompt",
    )
    await require_approval(call, spec)
    return unconfined, True


def _doubts(
    script: str, cwd: str, context: TurnContext, *, allowed: bool
) -> tuple[list[str], Hashable]:
    """What to tell the user before a command leaves the sandbox, and what their answer rests on."""
    sandbox = context.sandbox
    assert sandbox
    if not sandbox.is_on_disk:
        return [], None
    warning = commands.warning_about_git(script, sandbox, context.launcher)
    doubt = commands.doubt_about_rule(script, cwd, sandbox) if allowed else None
    doubts = [warning, doubt and f"A rule allows these words, but that is not enough. {doubt}"]
    return [*filter(None, doubts)], (warning, commands.circumstances(script, cwd, sandbox))


def _check_may_leave(
    context: TurnContext, item: CommandExecution, script: str, *, reason: str | None
) -> None:
    """Raise `ToolError` if no approval can let this command run with no sandbox."""
    if not context.config.requirements.allows_sandbox("danger-full-access"):
        refusal = "The administrator's requirements do not allow this."
    elif context.sandbox and context.sandbox.has_denials:
        refusal = "No command may leave the sandbox while the permission profile denies paths."
    elif context.read_only and not commands.only_reads(script):
        refusal = "While you plan or review, only a plain read such as `cat` may leave the sandbox."
    else:
        return
    item.status = "declined"
    raise ToolError(f"{refusal} {reason}")


def _has_sandbox(policy: SandboxPolicy) -> bool:
    return isinstance(policy, ReadOnly | WorkspaceWrite)


async def _rule_to_offer(context: TurnContext, script: str, prefix: list[str]) -> list[str] | None:
    """The words for "do not ask again", from those commands of a script that no rule allows yet."""
    parts = commands.parts_of(script)
    if len(parts) > 1:
        parts = [argv for argv in parts if (await _ruling(context, shlex.join(argv)))[0] != "allow"]
    return commands.proposed_prefix(parts, prefix)


async def _allow_from_now_on(context: TurnContext, prefix: list[str]) -> None:
    try:
        if keeper := context.config.rule_keeper:
            await keeper.write([allowing_command(prefix)])
        else:
            await asyncio.to_thread(commands.add_allow_rule, context.home.root / "rules", prefix)
    except (OSError, ValueError, RpcError, commands.RulesError) as error:
        context.thread.warn(f"The command runs this once, but its rule was not saved: {error}")


async def _ruling(
    context: TurnContext, script: str, item: CommandExecution | None = None
) -> tuple[str | None, str | None]:
    """The decision of the user's rules and its justification. Raises if they forbid it."""
    try:
        rules = await commands.load_all_rules(context.config, context.launcher)
        verdict = await asyncio.to_thread(rules.judge, script) if rules.rules else None
        if verdict and verdict.decision == "allow":  # which is never inherited
            rules = await commands.load_own_rules(context.config, context.launcher)
            verdict = await asyncio.to_thread(rules.judge, script)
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
        real = real_path(context.environment, path)
        if context.sandbox and not context.sandbox.may_read(real):
            raise ToolError(
                f"{path} is out of bounds: the sandbox hides it."
                " If it is a file of settings, `cat` may show it without its secrets."
            )
        if not context.place.admits_link(context.config, path, real):
            raise ToolError(f"{path} is a link that leads out of a project that is not trusted.")
        return real, context.must_ask_to_read(real)

    real, must_ask = await context.filesystem.run(look)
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
    item = terminal.shown.item
    if not isinstance(terminal.free_under, ReadOnly) or _can_write(terminal):
        context.check_may_write(f"Typing into `{clip(item.command, _QUOTED_CHARS)}`")
    if context.sandbox and (layout := terminal.layout):
        for path in await context.filesystem.run(late_secrets, layout, context.sandbox):
            raise ToolError(
                f"Nothing was typed: this command started before {encodable(path)} was saved,"
                " which the sandbox must hide. Start a new command."
            )
    # A line can be typed in pieces, and an earlier piece can have been a key for a pager.
    lines = f"{terminal.typed}{chars}\n{chars}".replace("\r", "\n")
    decision, justification = await _ruling(context, lines)
    switch: Switch = "sandbox_approval"
    reason = f"It would type into `{clip(item.command, _QUOTED_CHARS)}`, which needed approval."
    if decision == "prompt":
        switch = "rules"
        reason = f"A rule asks for approval. {justification or ''}".strip()
    elif not context.approvals.asks_inside_sandbox and (
        context.policy == DangerFullAccess()
        or (context.policy == terminal.free_under and _has_no_more_access(terminal, context))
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
    spec = ApprovalSpec(
        request=request, action=action, effect=command, switch=switch, needs_process=True
    )
    await require_approval(call, spec)


def _can_write(terminal: Terminal) -> bool:
    return bool(terminal.layout and terminal.layout.roots)


def _has_no_more_access(terminal: Terminal, context: TurnContext) -> bool:
    """Whether a command was started under the path rules that hold now."""
    return terminal.path_rules == (context.sandbox.rules if context.sandbox else ())
