"""Keeps a sub-agent's sandbox and approvals within those of the threads above it.

Rights that cannot be compared, such as two named profiles, count as wider.
"""

from typing import Any

from msgspec.structs import replace

from turngate.config.resolved import Config
from turngate.protocol.policy import ReadOnly, WorkspaceWrite
from turngate.threads.overrides import with_profile
from turngate.threads.settings import Settings
from turngate.threads.thread import Thread


def within_parents(thread: Thread, settings: Settings, config: Config) -> Settings:
    """These settings of a thread, with a parent's rights in place of any that are wider."""
    above = thread.parent
    while above:
        if fields := _narrower(above.settings, settings):
            settings = with_profile(replace(settings, **fields), config)
            thread.warn("A sub-agent cannot have more rights than its parent, so it has those.")
        above = above.parent
    return settings


def stop_wider_children(thread: Thread) -> None:
    """Interrupt the turns below a thread that have more rights than it has now."""
    for below in thread.tree():
        turn = None if below is thread else below.turn
        if turn and turn.is_running and _narrower(thread.settings, turn.settings):
            turn.interrupt()
            thread.warn("Sub-agents that had more rights than this thread now has were stopped.")


def _narrower(parent: Settings, child: Settings) -> dict[str, Any]:
    """The parent's fields that allow less than the child's."""
    names = []
    if not _has_sandbox_within(parent, child):
        names += ["sandbox_policy", "permissions", "denials_from"]
    if parent.approval_policy == "untrusted" and child.approval_policy != "untrusted":
        names.append("approval_policy")
    is_asked = parent.approvals_reviewer == "user" and parent.approval_policy != "never"
    if is_asked and child.approvals_reviewer != "user":
        names.append("approvals_reviewer")
    if child.has_workspace and not parent.has_workspace:
        names.append("has_workspace")
    fields = {name: getattr(parent, name) for name in names}
    if _only_reads(parent) and not _only_reads(child):
        fields["only_reads"] = True
    return fields


def _only_reads(settings: Settings) -> bool:
    return settings.only_reads or settings.mode == "plan"


def _has_sandbox_within(parent: Settings, child: Settings) -> bool:
    outer = parent.sandbox_policy
    inner = child.sandbox_policy
    if not isinstance(outer, ReadOnly | WorkspaceWrite):
        return parent.profile_name in (None, child.profile_name)
    if not isinstance(inner, ReadOnly | WorkspaceWrite):
        return False
    if parent.profile_name != child.profile_name and (parent.profile_name or child.permissions):
        return False
    is_named = bool(parent.profile_name and parent.permissions)
    if is_named and parent.permissions == child.permissions:  # a worktree has other paths for it
        return True
    if inner.network_access and not outer.network_access:
        return False
    if isinstance(inner, ReadOnly) or child.only_reads:
        return True
    return (
        isinstance(outer, WorkspaceWrite)
        and not is_named
        and {*inner.writable_roots} <= {*outer.writable_roots}
        and inner.exclude_slash_tmp >= outer.exclude_slash_tmp
        and inner.exclude_tmpdir_env_var >= outer.exclude_tmpdir_env_var
    )
