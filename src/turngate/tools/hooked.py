"""A tool call as hooks see it: under the names that Codex and Claude Code give their tools."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from turngate.hooks.verdict import HookVerdict
from turngate.protocol.wire import Json
from turngate.providers.history import text_of
from turngate.threads.clipped import clip
from turngate.tools.call import ActiveCall
from turngate.tools.patch import (
    FileSection,
    PatchError,
    Replacement,
    in_patch_format,
    parse_patch,
    patch_in_command,
    replacement_in,
    whole_file,
)
from turngate.tools.tool import Result, Tool
from turngate.turns.approvals import ApprovalSpec
from turngate.turns.errors import ToolError

_AS_COMMAND = {"exec_command": ("Bash", "cmd"), "apply_patch": ("apply_patch", "input")}
_EDITS = ("Edit", "Write", "MultiEdit")
_FILE_EDITS = ("edit_file", "write_file")
_WITH_PARTS = ("apply_patch", "exec_command", "write_stdin", *_FILE_EDITS)
_SHARED_RESPONSE_CHARS = 2000


class _View(NamedTuple):
    """A call, or a part of one, in the form that a hook is given."""

    names: tuple[str, ...]
    """All that a matcher may fit. The hook is told the first."""
    input: Json


async def run_hooked(tool: Tool, call: ActiveCall) -> Result:
    """Run a call between its hooks, which may block it, change it, or answer in its place."""
    hooks = call.context.hooks
    if not hooks.listed:
        return await tool.run(call, call.arguments)
    if hooks.stopped:
        raise ToolError("Not done: a hook has stopped the turn.")
    if call.state.stage == "proposed":  # else these hooks ran before a restart
        before = await _fire("PreToolUse", call)
        if before.objection:
            raise ToolError(f"A hook of the user's blocked this: {before.objection}")
        call.state.rewritten = before.updated_input
        call.state.is_screened = hooks.has("PostToolUse")
    if call.state.rewritten is not None:
        call = _updated(call, call.state.rewritten)
    result = await tool.run(call, call.arguments)
    response = result if isinstance(result, str) else text_of(result)
    if objection := (await _fire("PostToolUse", call, tool_response=response)).objection:
        return f"The call ran, but a hook of the user's answers in its place: {objection}"
    return result


async def require_approval(call: ActiveCall, spec: ApprovalSpec) -> None:
    """Get an action of this call approved, with its hooks and its reviewer taking part."""

    async def approved_by_hook() -> bool:
        verdict = await _fire("PermissionRequest", call)
        if verdict.objection:
            raise ToolError(f"A hook of the user's refused this: {verdict.objection}")
        return verdict.allows

    await call.context.approvals.require(
        spec, call.state, hook=approved_by_hook, reviewer=call.reviewer
    )


async def _fire(event: str, call: ActiveCall, **fields: object) -> HookVerdict:
    """Fire each hook that matches the whole call once, and the others for each part they match."""
    hooks = call.context.hooks
    if not hooks.has(event):
        return HookVerdict()
    whole = await call.context.filesystem.run(_whole, call)

    async def fire(view: _View, unless: _View | None = None) -> HookVerdict:
        told = {"tool_name": view.names[0], "tool_input": view.input, **fields}
        return await hooks.fire_if(
            event,
            lambda each: (
                each.hook.matches(view.names) and not (unless and each.hook.matches(unless.names))
            ),
            told | {"tool_use_id": call.id},
        )

    verdict = await fire(whole)
    if event == "PreToolUse" and verdict.updated_input is not None:
        call = _updated(call, verdict.updated_input)
    views = await call.context.filesystem.run(_parts, call) if call.built_in in _WITH_PARTS else []
    if len(views) > 1 and "tool_response" in fields:  # it names every file
        fields["tool_response"] = clip(str(fields["tool_response"]), _SHARED_RESPONSE_CHARS)
    parts = [await fire(view, unless=whole) for view in views]
    verdict.entries += [entry for part in parts for entry in part.entries]
    verdict.allows |= bool(parts) and all(part.allows for part in parts)
    if event == "PreToolUse" and any(part.updated_input is not None for part in parts):
        if call.built_in not in _FILE_EDITS:
            raise ToolError(f"Not done: a hook can rewrite this call only as `{whole.names[0]}`.")
        verdict.updated_input = parts[0].updated_input
    return verdict


def _whole(call: ActiveCall) -> _View:
    """The whole call, in the form that a hook is given."""
    if call.built_in == "read_file":
        return _View(("Read", call.name), _with_file_path(call))
    if call.built_in in _FILE_EDITS:  # a guard that knows only patches must see these too
        return _View(("apply_patch", call.name), _with_file_path(call) | _as_patch(call))
    if call.name not in _AS_COMMAND:
        return _View((call.name,), call.arguments)
    name, key = _AS_COMMAND[call.name]
    rest = {each: value for each, value in call.arguments.items() if each != key}
    command = call.arguments.get(key)
    if call.built_in == "apply_patch":  # a guard looks for the headers of the patch format
        with contextlib.suppress(PatchError):
            command = in_patch_format(str(command))
    return _View((name, call.name), rest | {"command": command})


def _with_file_path(call: ActiveCall) -> Json:
    rest = {name: value for name, value in call.arguments.items() if name != "path"}
    return {"file_path": str(call.context.path(call.arguments["path"]))} | rest


def _as_patch(call: ActiveCall) -> Json:
    """A call that edits one file, as the `command` of a patch."""
    given = call.arguments
    try:
        if call.name == "write_file":
            return {"command": whole_file(given["path"], given["content"]).as_patch()}
        replacement = Replacement(given["old_string"], given["new_string"])
        return {"command": replacement_in(given["path"], replacement).as_patch()}
    except PatchError as error:
        raise ToolError(str(error)) from None


def _updated(call: ActiveCall, given: Json) -> ActiveCall:
    """The call with the `updatedInput` of a hook, which has the form that the hook was given."""
    if call.built_in in _FILE_EDITS:
        told = _whole(call).input
        if given.get("command", told["command"]) != told["command"]:
            raise ToolError("Not done: a hook rewrote `command`. Use apply_patch for this edit.")
        given = {name: value for name, value in (told | given).items() if name != "command"}
    elif call.name in _AS_COMMAND:
        if not isinstance(command := given.get("command"), str):
            raise ToolError("Not done: a hook's `updatedInput` has no `command`.")
        given = call.arguments | {_AS_COMMAND[call.name][1]: command}
    return replace(call, arguments=call.standardize(given) if call.standardize else given)


def _parts(call: ActiveCall) -> list[_View]:
    """The parts of a call that hooks may match: text typed into a shell, or each patched file."""
    arguments = call.arguments
    patch = ""
    folder = Path()
    views = []
    if call.name == "write_stdin" and arguments.get("chars"):
        return [_View(("Bash",), {"command": arguments["chars"]})]
    if call.built_in in _FILE_EDITS:
        name = "Edit" if call.name == "edit_file" else "Write"
        return [_View((name, *_EDITS), _whole(call).input)]
    if call.name == "apply_patch":
        patch = str(arguments.get("input"))
    elif call.name == "exec_command" and (found := patch_in_command(str(arguments.get("cmd")))):
        patch = found.text
        folder = Path(str(arguments.get("workdir") or ""), found.folder)
    with contextlib.suppress(PatchError):  # the tool refuses it too
        sections = parse_patch(patch)
        for section in sections:
            own = patch if len(sections) == 1 else section.as_patch()
            name = "Write" if section.action == "Add" else "Edit"
            texts = _texts(section)
            for path in filter(None, (section.path, section.move_to)):
                told = {"file_path": str(call.context.path(str(folder / path))), "command": own}
                views.append(_View((name, *_EDITS, "apply_patch"), told | texts))
    return views


def _texts(section: FileSection) -> dict[str, str]:
    """A file's change in the fields that a guard written for Claude Code looks into."""
    if section.action == "Add":
        return {"content": section.content}
    lines = [line for hunk in section.hunks for line in hunk.lines]
    return {
        "old_string": "\n".join(line[1:] for line in lines if line[0] != "+"),
        "new_string": "\n".join(line[1:] for line in lines if line[0] != "-"),
    }
