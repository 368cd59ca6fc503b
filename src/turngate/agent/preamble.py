"""The state that a turn tells its model: instructions, permissions, skills and the environment.

It is checked anew for each turn. `state_notes.py` puts what has changed into the history.
"""

import contextlib
import time
from pathlib import Path

from turngate.agent import prompts
from turngate.agent.base_instructions import instructions_from_file
from turngate.agent.project_docs import Kept, ProjectDocs, Stamps, read_docs, resolve_docs
from turngate.agent.state_notes import retract
from turngate.exec.files import DiskFiles
from turngate.protocol.policy import ExternalSandbox, ReadOnly, WorkspaceWrite
from turngate.providers.facts import ModelFacts
from turngate.skills.skill_set import CATALOG_CHARACTERS, SkillSet
from turngate.text import encodable, escape_markup
from turngate.tools.context import StateNote, TurnContext
from turngate.tools.user_rules import network_rules
from turngate.turns.approvals import may_ask
from turngate.turns.errors import ToolError

_DOCS_PERCENT = 25
"""The share of the window that AGENTS.md files may take together."""
_SKILLS_PERCENT = 5
_DEVELOPER = "the developer's instructions"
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
_kept_docs = Kept[ProjectDocs]()


async def load_state(context: TurnContext, facts: ModelFacts, skills: SkillSet) -> None:
    """Fill in `context.state`, and retract what a project may no longer tell the model."""
    settings = context.turn.settings
    config = context.config
    context.launcher.note_projects(settings.workspace_roots)
    context.base_instructions = settings.base_instructions or await instructions_from_file(context)
    docs = await _docs(context, facts)
    if problems := [*config.trust_warnings, *docs.problems]:
        context.thread.warn("\n".join(problems))

    mode = settings.mode_instructions or (prompts.PLAN_MODE if settings.mode == "plan" else None)
    told = config.restrictions
    tells_permissions = settings.has_workspace and told.include_permissions_instructions
    tells_skills = settings.has_workspace and told.skills.include_instructions
    skill_chars = facts.share(_SKILLS_PERCENT, most=CATALOG_CHARACTERS)
    rules = {
        _DEVELOPER: settings.developer_instructions or config.settings.developer_instructions,
        "your permissions": await _permissions(context, facts) if tells_permissions else None,
        f"{settings.mode} mode": mode if told.include_collaboration_mode_instructions else None,
        "the list of skills": skills.catalog_text(skill_chars) if tells_skills else None,
    }
    context.state.update({topic: StateNote(text) for topic, text in rules.items() if text})
    for path, text in docs.texts.items():
        tagged = f'<instructions from="{escape_markup(encodable(path))}">\n{text}\n</instructions>'
        context.state[_doc_topic(path)] = StateNote(tagged, "user")
    # A small model copies the folder into every path, and takes the note for the task.
    if told.include_environment_context and not facts.is_small:
        context.state["the environment"] = StateNote(_environment(context), "user")

    barred = [*map(_doc_topic, docs.left_out)]
    if config.trust == "untrusted":
        barred.append(_doc_topic(config.project_root or Path(settings.cwd)) + "/")
    if config.trust_warnings:  # they may have come from the project's settings
        barred.append(_DEVELOPER)
    if barred:
        retract(context, *barred)


async def _docs(context: TurnContext, facts: ModelFacts) -> ProjectDocs:
    """The documents as they are now."""
    settings = context.turn.settings
    config = context.config
    room = facts.share(_DOCS_PERCENT, most=config.settings.project_doc_max_bytes)
    terms = settings.cwd, settings.has_workspace, room
    has_stamps = isinstance(context.environment, DiskFiles) and not context.has_path_rules
    if has_stamps and (kept := _kept_docs.get(config, terms, context.filesystem)):
        return kept

    stamps = Stamps()
    docs = ProjectDocs({}, [], [])
    found = await context.filesystem.run(
        resolve_docs, context.home, settings, config, context.environment, stamps
    )
    may_be_hidden = context.has_path_rules or any(doc.is_link for doc in found)
    if found:
        sandbox = context.reading_sandbox if may_be_hidden else None
        docs = await context.filesystem.run(
            read_docs, found, context.home, config, place=context.place, room=room, sandbox=sandbox
        )
    if has_stamps and not (may_be_hidden or docs.left_out):
        _kept_docs.keep(config, terms, stamps, docs)
    return docs


def _doc_topic(path: Path) -> str:
    return f"the instructions from {escape_markup(encodable(path))}"


def _environment(context: TurnContext) -> str:
    facts = {}
    if context.config.restrictions.include_environment_context_time:
        facts = {"date": time.strftime("%Y-%m-%d"), "timezone": time.strftime("%Z")}
    if context.turn.settings.has_workspace:
        shell = context.place.shell(context.environ)
        facts = {"cwd": context.turn.settings.cwd, "shell": shell, **facts}
    lines = "".join(
        f"<{name}>{escape_markup(value, quote=False)}</{name}>\n" for name, value in facts.items()
    )
    return f"<environment>\n{lines}</environment>"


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


async def _permissions(context: TurnContext, facts: ModelFacts) -> str:
    settings = context.turn.settings
    policy = context.policy
    if isinstance(policy, ExternalSandbox):
        return (
            f"Commands run in the host's own sandbox, where the network is {policy.network_access}."
        )
    if not isinstance(policy, ReadOnly | WorkspaceWrite):
        if not context.place.is_local:
            return f"Commands run in the environment `{context.place.name}`, with no further limit."
        return "Commands run with no sandbox, with all of the user's own access."
    network = await _network(context, facts, has_access=policy.network_access)
    if facts.is_small:
        writes = "only in the project" if isinstance(policy, WorkspaceWrite) else "nothing"
        return f"Commands run in a sandbox that hides credentials, and write {writes}. {network}"
    writes = "write nothing"
    if isinstance(policy, WorkspaceWrite):
        roots = ", ".join([*settings.workspace_roots, *policy.writable_roots])
        writes = f"write only in {roots}, where {_PROTECTED} stay read-only"
    if context.has_path_rules:
        writes = _with_path_rules(writes, context)
    escalation = (
        "If these limits stop a command, ask the user by running it with"
        ' sandbox_permissions="require_escalated" and a justification.'
        " A patch outside the limits asks by itself."
    )
    if context.has_path_rules and context.sandbox and context.sandbox.has_denials:
        escalation = "No command can leave the sandbox. A patch outside the limits asks by itself."
    elif context.read_only:
        escalation = (
            "Only a plain read such as `cat` can leave the sandbox, with"
            ' sandbox_permissions="require_escalated" and a justification for the user.'
        )
    if not may_ask(settings.approval_policy, "sandbox_approval"):
        escalation = "Nobody can approve more. If the task needs more, say so."
    if not context.place.is_local:
        return (
            f"Commands run in a sandbox, in the environment `{context.place.name}`: they can read"
            f" files and {writes}. {network} {_ELSEWHERE} {escalation}"
        )
    return (
        f"Commands run in a sandbox: they can read files and {writes}. {network}"
        f" {_HIDDEN} {escalation}"
    )


def _with_path_rules(writes: str, context: TurnContext) -> str:
    """What commands may write, and then the rules of a profile and of the session's grants."""
    assert context.sandbox
    rules = context.sandbox.rules
    if context.turn.settings.profile and not context.read_only:
        writes = f"write only where a rule says so, and never {_PROTECTED}"
    listed = dict.fromkeys(f"{rule.access} {encodable(rule.path)}" for rule in rules)
    if context.read_only:
        listed = {each: None for each in listed if each.startswith("deny")}
    return (
        f"{writes}. These path rules hold, and the deepest decides: {'; '.join(listed) or 'none'}"
    )
