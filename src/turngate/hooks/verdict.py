"""What a hook's exit code and output mean."""

from dataclasses import dataclass, field
from typing import Literal

import msgspec

from turngate.exec.launcher import CommandResult
from turngate.hooks.hook import CONTEXT_TOKENS, Hook
from turngate.protocol.hooks import HookOutputEntry, HookStatus
from turngate.protocol.wire import Json
from turngate.text import CHARS_PER_TOKEN
from turngate.threads.clipped import clip

_BLOCKING_EXIT_CODE = 2
_MESSAGE_CHARS = 10_000
_NO_REASON = "The hook gave no reason."


@dataclass
class HookVerdict:
    """What hooks have decided: their messages, their approval, and any change to a tool's input."""

    entries: list[HookOutputEntry] = field(default_factory=list)
    allows: bool = False
    updated_input: Json | None = None

    def texts(self, *kinds: str) -> list[str]:
        return [entry.text for entry in self.entries if entry.kind in kinds]

    @property
    def objection(self) -> str:
        """Why the hook blocks or stops, if it does."""
        return "\n".join(self.texts("feedback", "stop"))

    @property
    def status(self) -> HookStatus:
        if self.objection:
            return "stopped" if self.texts("stop") else "blocked"
        return "failed" if self.texts("error") else "completed"


class _Permission(msgspec.Struct, rename="camel"):
    """A `PermissionRequest` hook's answer in place of the user's."""

    behavior: Literal["allow", "deny"]
    message: str | None = None
    updated_input: Json | None = None


class _Specific(msgspec.Struct, rename="camel"):
    """The part of a hook's output whose meaning depends on the event."""

    additional_context: str | None = None
    permission_decision: Literal["allow", "deny", "ask"] | None = None
    permission_decision_reason: str | None = None
    updated_input: Json | None = None
    decision: _Permission | None = None


class _Output(msgspec.Struct, rename="camel"):
    """The JSON object that a hook may print."""

    goes_on: bool | None = msgspec.field(default=None, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    decision: Literal["approve", "allow", "block", "deny"] | None = None
    reason: str | None = None
    hook_specific_output: _Specific | None = None


def failure(hook: Hook, problem: str) -> HookVerdict:
    problem = clip(problem, _MESSAGE_CHARS)
    verdict = HookVerdict([HookOutputEntry("error", problem)])
    if hook.handler.on_failure == "block" and _can_block(hook):
        verdict.entries.append(HookOutputEntry("feedback", f"A required hook failed: {problem}"))
    return verdict


def read_verdict(hook: Hook, finished: CommandResult) -> HookVerdict:
    stdout = finished.stdout.decode("utf-8-sig", "replace").strip()
    stderr = finished.stderr.decode("utf-8-sig", "replace").strip()
    if finished.exit_code == _BLOCKING_EXIT_CODE and _can_block(hook):
        return _verdict(hook, _Output(decision="block", reason=stderr))
    if finished.exit_code:
        return failure(hook, f"it exited with code {finished.exit_code}. {stderr}".strip())
    if not stdout.startswith("{"):
        speaks = hook.event.name in ("SessionStart", "SubagentStart", "UserPromptSubmit")
        return _verdict(hook, _Output(hook_specific_output=_Specific(stdout if speaks else None)))
    try:
        return _verdict(hook, msgspec.json.decode(stdout, type=_Output))
    except (msgspec.DecodeError, RecursionError) as error:
        return failure(hook, "its output is too long" if finished.truncated else f"output: {error}")


def _can_block(hook: Hook) -> bool:
    return hook.event.blocks and not hook.handler.is_async


def _verdict(hook: Hook, output: _Output) -> HookVerdict:
    specific = output.hook_specific_output or _Specific()
    verdict = HookVerdict()

    def add(kind: Literal["warning", "stop", "feedback"], text: str | None) -> None:
        verdict.entries.append(HookOutputEntry(kind, clip(text or _NO_REASON, _MESSAGE_CHARS)))

    if output.system_message:
        add("warning", output.system_message)
    if (context := specific.additional_context) and hook.event.adds_context:
        tokens = hook.handler.additional_context_limit
        limit = CHARS_PER_TOKEN * (CONTEXT_TOKENS if tokens is None else tokens)
        text = clip(context, limit) if limit else context
        verdict.entries.append(HookOutputEntry("context", text))
    if output.goes_on is False and hook.event.stops and not hook.handler.is_async:
        add("stop", output.stop_reason)
    if not _can_block(hook):
        return verdict
    permission = specific.decision
    if output.decision in ("block", "deny"):
        add("feedback", output.reason)
    elif specific.permission_decision == "deny":
        add("feedback", specific.permission_decision_reason)
    elif specific.permission_decision == "ask":
        reason = specific.permission_decision_reason or ""
        add("feedback", f"It wants the user's consent first. {reason}")
    elif permission and permission.behavior == "deny":
        add("feedback", permission.message)
    # An approval of some other input is no approval of this one.
    verdict.allows = bool(permission and permission.updated_input is None) and not verdict.objection
    verdict.updated_input = specific.updated_input
    return verdict
