"""What stands before the conversation in each request.

It is built anew for each turn and never stored, so it is always current and survives compaction.
While nothing changes it is the same text, and providers' prompt caches hold.
"""

import asyncio
import time
from html import escape

from turngate.agent import prompts
from turngate.agent.project_docs import read_docs
from turngate.exec.environment import user_shell
from turngate.protocol.policy import ExternalSandbox, ReadOnly, WorkspaceWrite
from turngate.providers.history import Entry, Message, Part, Text
from turngate.text import encodable
from turngate.tools.context import TurnContext
from turngate.turns.approvals import may_ask

_PROTECTED = "every .git, .codex and .agents, git's hooks and this server's own Python environment"
_HIDDEN = (
    "The home's ordinary files and folders are readable, but for keys and credential files. Its dot"
    " entries, such as ~/.ssh and ~/.config, are hidden and look missing, but for toolchains and"
    " build tools' settings. Tokens in files of settings and in .env files look empty, and such a"
    " file is read-only. Secret-looking variables are unset, and the host's unix sockets do not"
    " open. Do not look for a way around that. Outside the sandbox a command has all of it, and the"
    " user can let a path or a variable through for good with the `sandbox_reveal` setting."
)


async def preamble(context: TurnContext, skill_catalog: str | None) -> list[Entry]:
    settings = context.turn.settings
    private = context.sandbox or context.launcher.sandbox(
        ReadOnly(), settings.workspace_roots, revealed=context.config.settings.sandbox_reveal
    )
    assert private
    docs = await asyncio.to_thread(
        read_docs, context.home, settings, context.config, may_read=private.may_read
    )
    if problems := [*context.config.trust_warnings, *docs.problems]:
        context.thread.warn("\n".join(problems))

    mode = settings.mode_instructions or (prompts.PLAN_MODE if settings.mode == "plan" else None)
    told = context.config.restrictions
    tells_permissions = settings.has_workspace and told.include_permissions_instructions
    rules = [
        settings.developer_instructions or context.config.settings.developer_instructions,
        _permissions(context) if tells_permissions else None,
        mode if told.include_collaboration_mode_instructions else None,
        skill_catalog if told.skills.include_instructions else None,
    ]
    facts: list[Part] = [
        Text(f'<instructions from="{escape(encodable(path))}">\n{text}\n</instructions>')
        for path, text in docs.texts.items()
    ]
    if told.include_environment_context:
        facts.append(Text(_environment(context)))
    messages = [
        Message("developer", [Text(rule) for rule in rules if rule], topic="rules"),
        Message("user", facts, topic="environment"),
    ]
    return [message for message in messages if message.content]


def _environment(context: TurnContext) -> str:
    facts = {}
    if context.config.restrictions.include_environment_context_time:
        facts = {"date": time.strftime("%Y-%m-%d"), "timezone": time.strftime("%Z")}
    if context.turn.settings.has_workspace:
        facts = {"cwd": context.turn.settings.cwd, "shell": user_shell(context.environ), **facts}
    lines = "".join(f"<{name}>{escape(value, False)}</{name}>\n" for name, value in facts.items())
    return f"<environment>\n{lines}</environment>"


def _permissions(context: TurnContext) -> str:
    settings = context.turn.settings
    policy = context.policy
    if isinstance(policy, ExternalSandbox):
        return (
            f"Commands run in the host's own sandbox, where the network is {policy.network_access}."
        )
    if not isinstance(policy, ReadOnly | WorkspaceWrite):
        return "Commands run with no sandbox, with all of the user's own access."
    writes = "write nothing"
    if isinstance(policy, WorkspaceWrite):
        roots = ", ".join([*settings.workspace_roots, *policy.writable_roots])
        writes = f"write only in {roots}, where {_PROTECTED} stay read-only"
    network = "The network is open." if policy.network_access else "There is no network."
    escalation = (
        "If a command needs more, or failed because of these limits, run it with"
        ' sandbox_permissions="require_escalated" and a justification, and the user is asked.'
        " A patch outside the limits asks by itself."
    )
    if context.read_only:
        escalation = (
            "Only a plain read such as `cat` can leave the sandbox, with"
            ' sandbox_permissions="require_escalated" and a justification for the user.'
        )
    if not may_ask(settings.approval_policy, "sandbox_approval"):
        escalation = "Nobody can approve more. If the task needs more, say so."
    return (
        f"Commands run in a sandbox: they can read files and {writes}. {network}"
        f" {_HIDDEN} {escalation}"
    )
