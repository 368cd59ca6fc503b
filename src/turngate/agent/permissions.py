"""Tells the model what its commands may read, write and reach, and how to ask for more."""

import contextlib

from turngate.protocol.policy import ExternalSandbox, ReadOnly, WorkspaceWrite
from turngate.providers.facts import ModelFacts
from turngate.text import encodable
from turngate.tools.context import TurnContext
from turngate.tools.user_rules import network_rules
from turngate.turns.approvals import may_ask
from turngate.turns.errors import ToolError

_PROTECTED = "every .git, .codex and .agents, git's hooks and this server's own Python environment"
_HIDDEN = (
    "The home is readable, but for keys, credential files and dot entries such as ~/.ssh and"
    " ~/.config, hidden as if absent; toolchains and build settings show. Tokens in settings and"
    " .env files look empty, and such a file is read-only. Secret-looking variables are unset, and"
    " the host's unix sockets do not open. Do not look for a way around that. Outside the sandbox a"
    " command has it all, and the user's `sandbox_reveal` setting lets a path or variable through."
)
_ELSEWHERE = (
    "It has its own programs, and not the user's home or variables. Keep what must last in the"
    " workspace. Credentials there may look empty; do not look for a way around that. A command"
    " that leaves the sandbox stays in this environment."
)


async def permissions(context: TurnContext, facts: ModelFacts) -> str:
    """The note on a turn's sandbox. A small model gets a short one."""
    policy = context.policy
    place = context.place
    if isinstance(policy, ExternalSandbox):
        return (
            f"Commands run in the host's own sandbox, where the network is {policy.network_access}."
        )
    if not isinstance(policy, ReadOnly | WorkspaceWrite):
        if not place.is_local:
            return f"Commands run in the environment `{place.name}`, with no further limit."
        return "Commands run with no sandbox, with all of the user's own access."
    network = await _network(context, facts, has_access=policy.network_access)
    if facts.is_small:
        writes = "only in the project" if isinstance(policy, WorkspaceWrite) else "nothing"
        return f"Commands run in a sandbox that hides credentials, and write {writes}. {network}"
    where = "" if place.is_local else f", in the environment `{place.name}`"
    hidden = _HIDDEN if place.is_local else _ELSEWHERE
    return (
        f"Commands run in a sandbox{where}: they can read files and {_writes(context)}."
        f" {network} {hidden} {_escalation(context)}"
    )


async def _network(context: TurnContext, facts: ModelFacts, *, has_access: bool) -> str:
    if has_access:
        with contextlib.suppress(ToolError):  # the first command reports a broken rule
            if not (await network_rules(context)).filters:
                return "The network is open."
    if not context.place.is_on_disk:
        return "There is no network."
    if context.read_only:
        return "There is no network, and no server of an earlier command answers."
    asks = may_ask(context.turn.settings.approval_policy, "sandbox_approval")
    hosts = "New hosts ask the user." if asks else "Only listed hosts answer."
    if facts.is_small:
        return hosts
    return (
        "They share a private localhost (the user's way in: `turngate forward PORT`) and get out"
        f" only by $HTTPS_PROXY. {hosts}"
    )


def _writes(context: TurnContext) -> str:
    """What commands may write, and then the rules of a profile and of the session's grants."""
    settings = context.turn.settings
    writes = "write nothing"
    if isinstance(policy := context.policy, WorkspaceWrite):
        roots = ", ".join([*settings.workspace_roots, *policy.writable_roots])
        writes = f"write only in {roots}, where {_PROTECTED} stay read-only"
    if not (context.has_path_rules and context.sandbox):
        return writes
    if settings.profile and not context.read_only:
        writes = f"write only where a rule says so, and never {_PROTECTED}"
    rules = (
        each for each in context.sandbox.rules if each.access == "deny" or not context.read_only
    )
    listed = dict.fromkeys(f"{rule.access} {encodable(rule.path)}" for rule in rules)
    return (
        f"{writes}. These path rules hold, and the deepest decides: {'; '.join(listed) or 'none'}"
    )


def _escalation(context: TurnContext) -> str:
    if not may_ask(context.turn.settings.approval_policy, "sandbox_approval"):
        return "Nobody can approve more. If the task needs more, say so."
    if context.has_path_rules and context.sandbox and context.sandbox.has_denials:
        return "No command can leave the sandbox. A patch outside the limits asks by itself."
    if context.read_only:
        return (
            "Only a plain read such as `cat` can leave the sandbox, with"
            ' sandbox_permissions="require_escalated" and a justification for the user.'
        )
    return (
        "If these limits stop a command, ask the user by running it with"
        ' sandbox_permissions="require_escalated" and a justification.'
        " A patch outside the limits asks by itself."
    )
