"""The tool that starts a sub-agent. The others come from `subagents/`, once a thread has one."""

import functools
from typing import Annotated

import msgspec
from msgspec.structs import replace

from turngate.threads.clipped import clip
from turngate.tools.call import ActiveCall
from turngate.tools.context import Assignment, TurnContext
from turngate.tools.tool import Tool, about, tool

_ROLES_CHARS = 6000
_FEWEST_ROLE_CHARS = 80


async def spawn_agent(
    call: ActiveCall,
    message: Annotated[str, about("Its whole task.")],
    agent_type: str = "",
    model: str = "",
    model_provider: str = "",
    reasoning_effort: str = "",
    fork_context: Annotated[bool, about("Show it this conversation.")] = False,
    worktree: bool = False,
) -> str:
    """Start a sub-agent, if asked to delegate. Then wait_agent gives its answer."""
    task = Assignment(
        message,
        role=agent_type,
        model=model,
        model_provider=model_provider,
        effort=reasoning_effort,
        fork_context=fork_context,
        worktree=worktree,
    )
    child = await call.context.spawner().spawn(call.context, call.id, task)
    assert child.record.spawn
    started = {"agent_id": child.id, "nickname": child.record.spawn.nickname}
    if child.settings.worktree:
        started["note"] = "Its edits reach your files only when you call take_changes."
    return msgspec.json.encode(started).decode()


_SPAWN_AGENT = tool(spawn_agent, parallel=True)  # so that several spawns share their commits


def spawning_tool(context: TurnContext) -> Tool:
    """`spawn_agent`, with the roles that this turn has, and `worktree` if that can work."""
    described = [role for role in context.config.roles.values() if role.description]
    chars = max(_ROLES_CHARS // max(len(described), 1), _FEWEST_ROLE_CHARS)
    roles = "\n".join(f"{role.name}: {clip(role.description, chars)}" for role in described)
    return _offered(roles, has_worktrees=context.may_have_worktrees)


@functools.lru_cache(16)
def _offered(roles: str, *, has_worktrees: bool) -> Tool:
    schema = _SPAWN_AGENT.spec.parameters
    properties = schema["properties"] | {"agent_type": {"description": roles, "type": "string"}}
    if not has_worktrees:
        del properties["worktree"]
    spec = replace(_SPAWN_AGENT.spec, parameters=schema | {"properties": properties})
    return replace(_SPAWN_AGENT, spec=spec)
