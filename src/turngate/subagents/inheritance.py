"""What a sub-agent takes from its parent's turn and from its role. A role can only narrow it."""

from pathlib import Path

from msgspec.structs import replace

from turngate.agent.state_notes import conversation
from turngate.config.inheritance import only_restrictions
from turngate.config.keys import join_key
from turngate.config.resolved import Config
from turngate.config.roles import DEFAULT_ROLE, AgentRole
from turngate.config.tables import leaves, lookup
from turngate.config.worktrees import WorktreeFolder
from turngate.protocol.policy import DangerFullAccess
from turngate.protocol.wire import Json
from turngate.providers.choice import Choice, choose, may_hand_over, route
from turngate.providers.history import Entry, Message, ToolOutput
from turngate.providers.pool import Providers
from turngate.threads.overrides import with_profile
from turngate.threads.settings import Origin, Settings, Worktree
from turngate.tools.context import Assignment, TurnContext
from turngate.turns.errors import ToolError

_SUBAGENT = (
    "You are a sub-agent. Your task comes from another agent, which reads only your last message,"
    " so put all that it needs there. Other agents may be at work in the same files: leave their"
    " changes as they are."
)
_IN_A_WORKTREE = (
    "You work in {tree}, your own copy of {source}. Change only the copy, also where your task"
    " names a path in the original. Do not commit: the other agent takes your files as they are."
    " The copy has that agent's uncommitted work, so undo nothing with git."
    " It lacks what git ignores, such as installed packages, and what the sandbox hides."
)
_SWITCHES = ("features", "mcp_servers", "shell_environment_policy", "skills", "tools", "web_search")
"""The keys of the configuration with which a role's file can take something away."""


def role_named(config: Config, name: str) -> AgentRole:
    if (role := config.roles.get(name or DEFAULT_ROLE)) is None:
        raise ToolError(f"There is no role `{name}`. Use one of: {', '.join(config.roles)}")
    return role


async def new_settings(
    parent: TurnContext, role: AgentRole, task: Assignment, providers: Providers
) -> Settings:
    """The settings of a new sub-agent."""
    inherited = inherited_settings(parent, role)
    provider, model = await _choice(parent, role, task, providers)
    # One provider may refuse an effort or a tier that another takes.
    is_same = provider == inherited.model_provider
    default_effort = parent.config.settings.agents.default_subagent_reasoning_effort
    effort = task.effort or role.model_reasoning_effort or default_effort
    return replace(
        inherited,
        model=model,
        model_provider=provider,
        effort=effort or (inherited.effort if is_same else None),
        service_tier=inherited.service_tier if is_same else None,
    )


def renewed_settings(parent: TurnContext, role: AgentRole, child: Settings) -> Settings:
    """A sub-agent's settings for more work: its own model, and the parent's rights as of now."""
    return replace(
        inherited_settings(parent, role),
        model=child.model,
        model_provider=child.model_provider,
        effort=child.effort,
        service_tier=child.service_tier,
    )


def inherited_settings(parent: TurnContext, role: AgentRole) -> Settings:
    """The folder, the rights and all else of the parent's turn, within the role's limits."""
    settings = parent.turn.settings
    config = parent.config
    given = settings.developer_instructions or config.settings.developer_instructions
    if parent.thread.record.spawn:  # the parent's own role is not this one's
        given = (given or "").rpartition(_SUBAGENT)[2].strip()
    instructions = [role.developer_instructions, _SUBAGENT, given]
    is_reader = (
        role.sandbox_mode == "read-only" or role.others.get("default_permissions") == ":read-only"
    )
    settings = replace(
        settings,
        only_reads=parent.read_only or is_reader,
        mode="default",
        mode_instructions=None,
        developer_instructions="\n\n".join(filter(None, instructions)),
        dynamic_tools=[],  # a client expects their calls only from its own thread
        worktree=None,
        config=settings.config | _switches(parent, role),
        cache_key=settings.cache_key or parent.thread.id,
    )
    is_unbounded = isinstance(settings.sandbox_policy, DangerFullAccess)
    if role.sandbox_mode == "workspace-write" and is_unbounded:
        policy = config.sandbox.policy("workspace-write")
        settings = replace(settings, sandbox_policy=policy, permissions=None)
    wants_asking = role.others.get("approval_policy") == "untrusted"
    if wants_asking and settings.approval_policy == "on-request":
        settings = replace(settings, approval_policy="untrusted")
    return settings


def in_worktree(settings: Settings, worktree: Worktree, config: Config) -> Settings:
    """Move a sub-agent's workspace to its copy. It blocks."""
    tree = WorktreeFolder(Path(worktree.folder)).tree

    def moved(folder: str) -> str:
        real = Path(folder).resolve()
        is_copied = real.is_relative_to(worktree.source)
        return str(tree / real.relative_to(worktree.source)) if is_copied else folder

    if (cwd := moved(settings.cwd)) == settings.cwd:
        raise ToolError(f"That sub-agent works on {worktree.source}, which you have left.")
    roots = settings.runtime_workspace_roots
    above = settings.origin or Origin(settings.cwd, (), ())
    copied = tuple(root for root in (settings.cwd, *(roots or ())) if moved(root) != root)
    rules = settings.profile.rules if settings.profile else ()
    denials = (rule for rule in rules if rule.access == "deny" and rule.folder in copied)
    notice = _IN_A_WORKTREE.format(tree=tree, source=worktree.source)
    settings = replace(
        settings,
        cwd=cwd,
        runtime_workspace_roots=roots and [*map(moved, roots)],
        worktree=worktree,
        origin=Origin(
            above.cwd,
            (*above.roots, *(root for root in settings.workspace_roots if root in copied)),
            (*above.denials, *denials),
        ),
        developer_instructions=f"{notice}\n\n{settings.developer_instructions}",
    )
    return with_profile(settings, config)


def history_to_fork(parent: TurnContext) -> list[Entry]:
    """The parent's conversation before the answer that is spawning the child."""
    entries = conversation(parent.turn.history)
    while entries and _is_given(entries[-1]):  # the outputs of its earlier calls
        entries.pop()
    while entries and not _is_given(entries[-1]):
        entries.pop()
    return entries


def _is_given(entry: Entry) -> bool:
    """Whether the model was given this entry, and did not write it."""
    if isinstance(entry, Message):
        return entry.role != "assistant"
    return isinstance(entry, ToolOutput)


def _switches(parent: TurnContext, role: AgentRole) -> Json:
    """The role's other keys that take something away, as overrides. The user hears of the rest."""
    if not role.others:
        return {}
    switches = {key: value for key, value in role.others.items() if key in _SWITCHES}
    kept = only_restrictions(switches, parent.config.table)
    applied = {"default_permissions": ":read-only", "approval_policy": "untrusted"}
    ignored = [
        f"`{join_key(*path)}`"
        for path, value in leaves(role.others)
        if lookup(kept, path) is None and lookup(applied, path) != value
    ]
    if ignored:
        parent.thread.warn_once(
            f"The role `{role.name}` can only narrow what its parent has, so this has no effect:"
            f" {', '.join(ignored)}"
        )
    return {join_key(*path): value for path, value in leaves(kept)}


async def _choice(
    parent: TurnContext, role: AgentRole, task: Assignment, providers: Providers
) -> Choice:
    """The model that the spawn names, or else the role, the configuration or the parent."""
    config = parent.config
    choice = Choice(parent.turn.settings.model_provider, parent.turn.settings.model)
    if role.model or role.model_provider:
        choice = await _resolved(providers, config, choice, Choice(role.model_provider, role.model))
    elif default := config.settings.agents.default_subagent_model:
        choice = await _resolved(providers, config, choice, Choice("", default))
    asked = await _resolved(providers, config, choice, Choice(task.model_provider, task.model))
    is_known = asked.provider_id == parent.turn.settings.model_provider
    if not (
        is_known or await may_hand_over(providers, config, choice.provider_id, asked.provider_id)
    ):
        raise ToolError(
            f"The user has not set up the provider `{asked.provider_id}` for sub-agents."
            " Name none, or ask them to name it in a role."
        )
    return asked


async def _resolved(providers: Providers, config: Config, current: Choice, named: Choice) -> Choice:
    """The provider and the model that `named` means. It may leave out either, or both."""
    provider = named.provider_id or current.provider_id
    if provider == current.provider_id and named.model in ("", current.model):
        return current
    config.provider(provider)  # refuses one that is unknown or forbidden
    if not named.model:
        return await choose(providers, config, provider)
    return await route(providers, config, provider, named.model, pinned=bool(named.provider_id))
