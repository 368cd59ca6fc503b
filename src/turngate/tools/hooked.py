"""A tool call as hooks see it: under the names that Codex and Claude Code give their tools."""

import contextlib
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from turngate.hooks.verdict import HookVerdict
from turngate.protocol.wire import Json
from turngate.providers.history import text_of
from turngate.tools.patch.parse import PatchError, parse_patch, patch_in_command
from turngate.tools.tool import Result, Tool, ToolCall, ToolError

_AS_COMMAND = {"exec_command": ("Bash", "cmd"), "apply_patch": ("apply_patch", "input")}
_EDITS = ("Edit", "Write", "MultiEdit")


class _View(NamedTuple):
    names: tuple[str, ...]
    """All that a matcher may fit. The hook is told the first."""
    input: Json


class _Running(NamedTuple):
    call: ToolCall
    name: str
    arguments: Json


_running: ContextVar[_Running] = ContextVar("running_call")  # each call has a task of its own


async def run_hooked(tool: Tool, call: ToolCall, arguments: Json) -> Result:
    hooks = call.context.hooks
    if not hooks.listed:
        return await tool.run(call, arguments)
    if hooks.stopped:
        raise ToolError("Not done: a hook has stopped the turn.")
    running = _Running(call, tool.spec.name, arguments)
    before = await _fire("PreToolUse", running)
    if before.objection:
        raise ToolError(f"A hook of the user's blocked this: {before.objection}")
    if before.updated_input is not None:
        running = running._replace(arguments=_updated(running, before.updated_input))
    _running.set(running)
    result = await tool.run(call, running.arguments)
    response = result if isinstance(result, str) else text_of(result)
    if objection := (await _fire("PostToolUse", running, tool_response=response)).objection:
        return f"The call ran, but a hook of the user's answers in its place: {objection}"
    return result


async def approved_by_hook() -> bool:
    """For the call in progress. False if no hook decides, and a `ToolError` if one refuses."""
    if not (running := _running.get(None)):
        return False
    if (verdict := await _fire("PermissionRequest", running)).objection:
        raise ToolError(f"A hook of the user's refused this: {verdict.objection}")
    return verdict.allows


async def _fire(event: str, running: _Running, **fields: object) -> HookVerdict:
    """A hook that fits the call runs once. Any other runs for each part of it that it fits."""
    hooks, whole = running.call.context.hooks, _whole(running)
    if not hooks.has(event):
        return HookVerdict()

    async def fire(view: _View, unless: _View | None = None) -> HookVerdict:
        told = {"tool_name": view.names[0], "tool_input": view.input, **fields}
        return await hooks.fire_if(
            event,
            lambda each: (
                each.hook.matches(view.names) and not (unless and each.hook.matches(unless.names))
            ),
            told | {"tool_use_id": running.call.id},
        )

    verdict = await fire(whole)
    if event == "PreToolUse" and verdict.updated_input is not None:
        running = running._replace(arguments=_updated(running, verdict.updated_input))
    parts = [await fire(part, unless=whole) for part in _parts(running)]
    verdict.entries += [entry for part in parts for entry in part.entries]
    verdict.allows |= bool(parts) and all(part.allows for part in parts)
    if event == "PreToolUse" and any(part.updated_input is not None for part in parts):
        raise ToolError(f"Not done: a hook can rewrite this call only as `{whole.names[0]}`.")
    return verdict


def _whole(running: _Running) -> _View:
    if running.name not in _AS_COMMAND:
        return _View((running.name,), running.arguments)
    name, key = _AS_COMMAND[running.name]
    rest = {each: value for each, value in running.arguments.items() if each != key}
    return _View((name, running.name), rest | {"command": running.arguments.get(key)})


def _updated(running: _Running, given: Json) -> Json:
    if running.name not in _AS_COMMAND:
        return given
    if not isinstance(command := given.get("command"), str):
        raise ToolError("Not done: a hook's `updatedInput` has no `command`.")
    return running.arguments | {_AS_COMMAND[running.name][1]: command}


def _parts(running: _Running) -> list[_View]:
    """What is typed into a shell, or each file of a patch."""
    arguments, context = running.arguments, running.call.context
    patch, folder, views = "", Path(), []
    if running.name == "write_stdin" and arguments.get("chars"):
        return [_View(("Bash",), {"command": arguments["chars"]})]
    if running.name == "apply_patch":
        patch = str(arguments.get("input"))
    elif running.name == "exec_command" and (found := patch_in_command(str(arguments.get("cmd")))):
        patch, folder = found[0], Path(str(arguments.get("workdir") or ""), found[1] or "")
    with contextlib.suppress(PatchError):  # the tool refuses it too
        for section in parse_patch(patch):
            name = "Write" if section.action == "Add File" else "Edit"
            for path in filter(None, (section.path, section.move_to)):
                told = {"file_path": str(context.path(str(folder / path))), "command": patch}
                views.append(_View((name, *_EDITS, "apply_patch"), told))
    return views
