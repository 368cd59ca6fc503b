"""Who has to agree before a command runs, something is typed into one, or a file is read."""

import asyncio
import shlex
from collections.abc import Hashable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from turngate.exec.files import real_path
from turngate.exec.hidden.late_secrets import late_secrets
from turngate.protocol.items import CommandExecution
from turngate.protocol.policy import DangerFullAccess, ReadOnly, SandboxPolicy, WorkspaceWrite
from turngate.protocol.questions import AmendingDecision, CommandApproval, RuleAmendment
from turngate.protocol.wire import Json, new_id
from turngate.text import encodable
from turngate.threads.clipped import clip
from turngate.tools import commands
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext, check_in_place
from turngate.tools.hooked import require_approval
from turngate.tools.terminals import Terminal
from turngate.tools.user_rules import command_verdict, save_command_rule
from turngate.turns.approvals import ApprovalSpec, Switch
from turngate.turns.errors import ToolError

_QUOTED_CHARS = 1000
"""How much of a command is quoted each time that something is typed into it."""

_READS_OUTSIDE = "It may read outside the workspace."
_IN_SANDBOX = (
    "Inside the sandbox it needs no approval: call it again without sandbox_permissions."
    " If it cannot work there, tell the user what you need."
)


class CommandRequest(NamedTuple):
    """A command that the model wants to run."""

    item: CommandExecution
    script: str
    escalate: bool
    """Whether the model asks to leave the turn's sandbox."""
    why: str
    prefix: list[str]
    """The first words that the model suggests for a rule."""


class Clearance(NamedTuple):
    """How a command may run."""

    is_unconfined: bool
    needed_approval: bool


async def authorize_command(call: ActiveCall, request: CommandRequest) -> Clearance:
    """Get a command approved if it needs that. Raises `ToolError` if it is refused."""
    context = call.context
    item = request.item
    script = request.script
    decision, justification = await _check_folder_and_rules(context, request)
    reasons = ["A rule asks for approval.", justification or ""] if decision == "prompt" else []
    key: Hashable = script, item.cwd, bool(context.sandbox), context.place.name
    # Git obeys a repository's config, which may name programs, so it reads safely only at home.
    at_home = item.cwd == context.turn.settings.cwd
    needs_bubblewrap = context.sandbox and context.place.is_local and not request.escalate
    problem = await context.launcher.sandbox_problem() if needs_bubblewrap else None
    if request.escalate:
        await _check_may_leave(context, request, reason=request.why)
        doubts, state = await _doubts_about_leaving(context, request, allowed=decision == "allow")
        key = key, state
        if doubts or decision != "allow":
            reasons += ["It would run outside the sandbox.", *doubts, request.why]
    elif problem:
        reason = f"It would run with no sandbox: {problem}"
        await _check_may_leave(context, request, reason=reason)
        key = key, "no sandbox"
        # No rule was written with that in mind. A thread that needs none wanted one only to plan.
        if _has_sandbox(context.turn.settings.sandbox_policy) or not at_home:
            reasons.append(reason)

    unasked = Clearance(is_unconfined=request.escalate or bool(problem), needed_approval=False)
    if not reasons and (decision == "allow" or not context.approvals.asks_inside_sandbox):
        return unasked
    if not reasons and (context.sandbox or at_home) and await _only_reads(script):
        roots = context.turn.settings.workspace_roots
        if await context.filesystem.run(
            commands.reads_within, script, item.cwd, roots, context.environment
        ):
            return unasked
        reasons.append(_READS_OUTSIDE)

    rule = None if decision or problem else await _rule_to_offer(context, request)
    free_inside = decision != "prompt" and not context.approvals.asks_inside_sandbox
    spec = ApprovalSpec(
        request=_question(call, item, reasons, rule),
        action=_action("unifiedExec", item.command, item.cwd),
        switch="sandbox_approval" if unasked.is_unconfined else "rules",
        keys=frozenset([key]),
        item=item,
        allow_prefix=partial(save_command_rule, context),
        instead=_IN_SANDBOX if request.escalate and free_inside else None,
        is_inside_sandbox=not unasked.is_unconfined and decision != "prompt",
    )
    await require_approval(call, spec)
    return unasked._replace(needed_approval=True)


async def _check_folder_and_rules(
    context: TurnContext, request: CommandRequest
) -> tuple[str | None, str | None]:
    """The command's `_ruling`. Raises `ToolError` if its folder is gone."""

    def look(gone: list[Path]) -> bool:  # most commands need only this trip to a thread
        check_in_place(Path(request.item.cwd), gone)
        return commands.may_have_rules(context.config)

    may_have_rules = await context.check_folders(look)
    return await _ruling(context, request.script, request.item) if may_have_rules else (None, None)


def _question(
    call: ActiveCall, item: CommandExecution, reasons: list[str], rule: list[str] | None
) -> CommandApproval:
    for_good = [AmendingDecision(RuleAmendment(rule))] if rule else []
    return CommandApproval(
        **call.approval_fields(),
        reason=" ".join(filter(None, reasons)) or None,
        command=item.command,
        cwd=item.cwd,
        command_actions=tuple(item.command_actions),
        available_decisions=("accept", "acceptForSession", *for_good, "decline", "cancel"),
        proposed_execpolicy_amendment=rule,
    )


def _action(source: str, command: str, cwd: str) -> Json:
    """A command as the automatic reviewer is told of it."""
    return {"type": "command", "source": source, "command": command, "cwd": cwd}


async def _doubts_about_leaving(
    context: TurnContext, request: CommandRequest, *, allowed: bool
) -> tuple[list[str], Hashable]:
    """What to tell the user before a command leaves the sandbox, and what their answer rests on."""
    sandbox = context.sandbox
    if not (sandbox and sandbox.is_on_disk):
        return [], None
    script = request.script
    cwd = request.item.cwd

    def look() -> tuple[str | None, str | None, Hashable]:
        warning = commands.warning_about_git(script, sandbox, context.launcher)
        doubt = commands.doubt_about_rule(script, cwd, sandbox) if allowed else None
        return warning, doubt, commands.circumstances(script, cwd, sandbox)

    warning, doubt, circumstances = await context.filesystem.run(look)
    staged = await commands.hidden_file_staged(script, cwd, sandbox, context.git)
    doubts = [
        warning,
        doubt and f"A rule allows these words, but that is not enough. {doubt}",
        staged and f"It may put {encodable(staged)} into git, which would show its secrets.",
    ]
    return [*filter(None, doubts)], (warning, circumstances, staged)


async def _check_may_leave(context: TurnContext, request: CommandRequest, *, reason: str) -> None:
    """Raise `ToolError` if no approval can let this command run with no sandbox."""
    if not context.config.requirements.allows_sandbox("danger-full-access"):
        refusal = "The administrator's requirements do not allow this."
    elif context.sandbox and context.sandbox.has_denials:
        refusal = "No command may leave the sandbox while the permission profile denies paths."
    elif context.read_only and not await _only_reads(request.script):
        refusal = "While you plan or review, only a plain read such as `cat` may leave the sandbox."
    else:
        return
    request.item.status = "declined"
    raise ToolError(f"{refusal} {reason}")


async def _only_reads(script: str) -> bool:
    return await asyncio.to_thread(commands.only_reads, script)  # the longest takes a second


def _has_sandbox(policy: SandboxPolicy) -> bool:
    return isinstance(policy, ReadOnly | WorkspaceWrite)


async def _rule_to_offer(context: TurnContext, request: CommandRequest) -> list[str] | None:
    """The words for "do not ask again", from those commands of a script that no rule allows yet."""
    parts = await asyncio.to_thread(commands.parts_of, request.script)
    if len(parts) > 1:
        parts = [argv for argv in parts if (await _ruling(context, shlex.join(argv)))[0] != "allow"]
    return commands.proposed_prefix(parts, request.prefix)


async def _ruling(
    context: TurnContext, script: str, item: CommandExecution | None = None
) -> tuple[str | None, str | None]:
    """The decision of the user's rules and its justification. Raises if they forbid it."""
    verdict = await command_verdict(context, script)
    if verdict and verdict.decision == "forbidden":
        if item:
            item.status = "declined"
        raise ToolError(f"A rule of the user's forbids this command. {verdict.justification or ''}")
    return verdict or (None, None)


async def authorize_read(call: ActiveCall, path: Path) -> Path:
    """The real path of a file that the server is to read for the model. Raises if it may not."""
    context = call.context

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
            **call.approval_fields(),
            reason=_READS_OUTSIDE,
            command=command,
            cwd=context.turn.settings.cwd,
        )
        action = _action("shell", command, request.cwd)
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
        **call.approval_fields(item.id),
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
