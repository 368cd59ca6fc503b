"""The tool with which the model asks for single paths or the network, and stays in its sandbox."""

import os
from dataclasses import replace
from typing import Annotated

import msgspec

from turngate.exec.disk import is_within, lineage
from turngate.exec.read_only.protected import TOOL_SETTINGS
from turngate.exec.tree_index import PROTECTED_NAMES
from turngate.protocol.permissions import SYSTEM_PATHS, PathAccess, PathRule
from turngate.protocol.questions import (
    ApprovalAnswer,
    FileEntry,
    FilePermissions,
    NetworkPermission,
    Permissions,
    PermissionsAnswer,
    PermissionsApproval,
    PlainPath,
)
from turngate.text import encodable
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext
from turngate.tools.grants import Grant
from turngate.tools.hooked import require_approval
from turngate.tools.tool import about, tool
from turngate.turns.approvals import ApprovalSpec, Ask
from turngate.turns.errors import ToolError

_MOST_PATHS = 20
"""A person has to read them all."""
_NEVER_GRANTED = ("/dev", "/proc", "/sys")


class _Paths(msgspec.Struct, forbid_unknown_fields=True):
    """Files and folders."""

    read: list[str] = []
    write: list[str] = []


class _Network(msgspec.Struct):
    """Every host. One alone asks by itself."""

    enabled: bool = False


class _Wanted(msgspec.Struct, forbid_unknown_fields=True):
    """Only what the task needs."""

    file_system: _Paths = msgspec.field(default_factory=_Paths)
    network: _Network = msgspec.field(default_factory=_Network)


async def request_permissions(
    call: ActiveCall,
    permissions: _Wanted,
    reason: Annotated[str, about("Why, for the user.")] = "",
) -> str:
    """Ask the user to open existing paths or the whole network to later commands and edits.
    Prefer it to leaving the sandbox."""
    context = call.context
    if not context.sandbox:
        return "There is no sandbox, so there is nothing to ask for."
    wanted = await context.filesystem.run(_checked, context, permissions)
    answer = await _approval(call, wanted, reason)
    granted = _within(wanted, answer.permissions)
    context.add_grant(granted, for_session=answer.scope == "session")
    if answer.strict_auto_review:
        context.approvals.review_every_action()
    lasting = "this session" if answer.scope == "session" else "this turn"
    told = [f"{rule.access} {rule.path}" for rule in granted.rules]
    told += ["the network"] if granted.network else []
    rest = "" if granted == wanted else " The rest was not granted."
    return f"Granted for {lasting}: {', '.join(told)}. Running commands are as they were.{rest}"


def _checked(context: TurnContext, permissions: _Wanted) -> Grant:
    """What to ask for, by real paths. It blocks, and raises if a yes would have no effect."""
    paths = permissions.file_system
    asked: list[tuple[PathAccess, str]] = [("read", path) for path in paths.read]
    asked += [("write", path) for path in paths.write]
    network = permissions.network.enabled
    if not (asked or network) or len(asked) > _MOST_PATHS:
        raise ToolError(f"Ask for the network, or for 1 to {_MOST_PATHS} paths.")
    if not context.config.requirements.allows_sandbox("danger-full-access"):
        raise ToolError("The administrator's requirements allow no more than this sandbox.")
    if not context.place.is_on_disk:
        raise ToolError(f"Nothing can be granted in the environment `{context.place.name}`.")
    if paths.write:
        context.check_may_write("A request to write")

    # The user is shown where a link leads, and a link that is made later redirects nothing.
    real = {os.path.realpath(context.path(path)): access for access, path in asked}
    rules = tuple(PathRule(access, "/", path[1:], "grant") for path, access in real.items())
    for rule in rules:
        _check_path(rule)
        is_systems = rule.path == "/tmp" or is_within(rule.path, SYSTEM_PATHS)
        if is_systems and not context.place.is_local:
            raise ToolError(f"The container has its own {rule.path}, which no grant changes.")
    sandbox = context.sandbox
    if rules and sandbox:
        layout = replace(sandbox, rules=(*sandbox.rules, *rules)).layout()
        for rule in rules:
            if not layout.secrecy.shows(rule.path) or rule.path in layout.secrecy.scrubbed:
                raise ToolError(f"{rule.path} is denied or holds credentials, so it stays hidden.")
            if rule.access == "write" and not layout.is_open(rule.path):
                raise ToolError(f"{rule.path} is protected, so it stays read-only.")
    return Grant(rules, network)


def _check_path(rule: PathRule) -> None:
    path = rule.path
    above = [*lineage(path)]
    if path != encodable(path) or not os.path.exists(path):
        raise ToolError(f"{encodable(path)} does not exist. Ask for a folder that does.")
    if path == "/" or any(each in _NEVER_GRANTED for each in above):
        raise ToolError(f"No sandbox can open {path}. Ask for the folders that you need.")
    names = set(map(os.path.basename, above))
    if rule.access == "write" and names & {*PROTECTED_NAMES, *TOOL_SETTINGS}:
        raise ToolError(f"{path} is protected, so it stays read-only.")


async def _approval(call: ActiveCall, wanted: Grant, reason: str) -> PermissionsAnswer:
    """The answer to a request. A hook or the reviewer grants all of it, for this turn."""
    if wanted.rules and not call.context.place.is_local:
        reason = f"The container would get these paths of the server's disk. {reason}".strip()
    request = PermissionsApproval(
        **call.approval_fields(),
        reason=reason or None,
        cwd=call.context.turn.settings.cwd,
        permissions=_on_wire(wanted),
    )
    answer = PermissionsAnswer(request.permissions)

    async def ask(ask_user: Ask) -> ApprovalAnswer | None:
        nonlocal answer
        given = await ask_user(request, PermissionsAnswer)
        if not given:
            return None
        answer = given
        has_any = any(_within(wanted, given.permissions))
        return ApprovalAnswer("accept" if has_any else "decline", given.unattended)

    action = {
        "type": "requestPermissions",
        "permissions": msgspec.to_builtins(request.permissions),
        "reason": request.reason,
    }
    spec = ApprovalSpec(
        request=request,
        action=action,
        effect=action["permissions"],
        switch="request_permissions",
        ask=ask,
    )
    await require_approval(call, spec)
    return answer


def _on_wire(grant: Grant) -> Permissions:
    def paths(access: PathAccess) -> list[str] | None:
        return [rule.path for rule in grant.rules if rule.access == access] or None

    entries = [FileEntry(PlainPath("path", rule.path), rule.access) for rule in grant.rules]
    return Permissions(
        file_system=FilePermissions(paths("read"), paths("write"), entries) if entries else None,
        network=NetworkPermission(enabled=True) if grant.network else None,
    )


def _within(wanted: Grant, given: Permissions) -> Grant:
    """The part of a request that an answer repeats. No answer grants more than was asked."""
    files = given.file_system or FilePermissions()
    if files.entries is None:
        pairs = {("read", path) for path in files.read or ()}
        pairs |= {("write", path) for path in files.write or ()}
    else:
        pairs = {(entry.access, entry.path.path or "") for entry in files.entries}
    rules = tuple(rule for rule in wanted.rules if (rule.access, rule.path) in pairs)
    return Grant(rules, wanted.network and bool(given.network and given.network.enabled))


REQUEST_PERMISSIONS = tool(request_permissions)
