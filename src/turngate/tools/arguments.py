"""A built-in tool's arguments, from the names and shapes that models learned with other agents.

Hooks, rules and the tool itself all see the one form that comes out. An argument that has no
place in it is refused, unless it is only a remark.
"""

import contextlib
import functools
import os
import shlex
from collections.abc import Callable
from typing import Any, TypedDict

import msgspec
from msgspec import inspect as types

from turngate.protocol.wire import Json
from turngate.turns.errors import ToolError

_OTHER_NAMES = {
    "cmd": "command script command_line",
    "workdir": "cwd directory dir dir_path working_dir working_directory",
    "yield_time_ms": "timeout_ms wait_ms",
    "tty": "pty",
    "session_id": "session id process_id shell_id",
    "chars": "input text stdin",
    "input": "patch diff patch_text content command",
    "path": "file_path file filename absolute_path target_file image_path",
    "offset": "start_line line_start line_offset",
    "limit": "max_lines num_lines n_lines",
    "old_string": "old_str old_text old search find",
    "new_string": "new_str new_text new replace replacement",
    "replace_all": "allow_multiple",
    "content": "contents file_text file_content text",
    "plan": "steps todos",
    "step": "content title text description",
    "message": "prompt task",
    "agent_type": "subagent_type role",
    "target": "id agent_id",
    "targets": "ids agent_ids target id agent_id",
    "id": "target agent_id",
}
_REMARKS = (
    "description explanation instruction reason justification active_form id priority task_name"
)
_IN_EFFECT = {
    "login": (True, False),
    "shell": ("bash", "/bin/bash", "sh", "/bin/sh"),
    "detail": ("auto", "high", "original"),
    "expected_replacements": (1,),
    "multi_select": (False,),
    "append": (False,),
    "overwrite": (True,),
}
"""Other agents' options, with the values that ask for no more than our tools do anyway."""
_LONGEST_TIMEOUT_SECONDS = 1000
"""A `timeout` is in seconds for some agents and in milliseconds for others. Its size tells."""


class _TextItem(TypedDict):
    """One of the `items` that Codex takes in place of a `message`."""

    text: str


def _from_timeout(value: Any, _: Json) -> Json:
    wait = int(float(value))
    return {"yield_time_ms": wait * 1000 if wait < _LONGEST_TIMEOUT_SECONDS else wait}


def _from_last_line(value: Any, known: Json) -> Json:
    return {} if int(value) == -1 else {"limit": int(value) + 1 - int(known.get("offset") or 1)}


def _from_range(value: Any, _: Json) -> Json:
    first, last = _decoded(value)
    return {"offset": first} | _from_last_line(last, {"offset": first})


def _from_items(value: Any, known: Json) -> Json:
    texts = [each["text"] for each in msgspec.convert(_decoded(value), list[_TextItem])]
    if texts and known.get("message"):
        raise ValueError
    return {"message": "\n\n".join(texts)} if texts else {}


def _when_true(**arguments: object) -> Callable[[Any, Json], Json]:
    return lambda value, _: arguments if msgspec.convert(value, bool, strict=False) else {}


_OTHER_FORMS: dict[str, Callable[[Any, Json], Json]] = {
    "timeout": _from_timeout,
    "timeout_seconds": lambda value, _: {"yield_time_ms": int(float(value) * 1000)},
    "run_in_background is_background": _when_true(yield_time_ms=1000),
    "with_escalated_permissions": _when_true(sandbox_permissions="require_escalated"),
    "end_line line_end": _from_last_line,
    "view_range": _from_range,
    "items": _from_items,
}
"""Each gives the arguments that a value stands for, given those that needed no conversion."""


def standard_arguments(shape: types.StructType, given: Json) -> Json:
    """The given arguments with the names and types of `shape`. Raises `ToolError` if it cannot."""
    arguments = _as_struct(shape, given)
    try:
        parsed = msgspec.convert(arguments, shape.cls, strict=False)
    except msgspec.ValidationError as error:
        raise ToolError(f"Invalid arguments: {error}") from None
    return {name: msgspec.to_builtins(getattr(parsed, name)) for name in arguments}


def _as_struct(shape: types.StructType, given: Json) -> Json:
    fields = {field.encode_name: field.type for field in shape.fields}
    names = _by_any_name(*fields)
    arguments: Json = {}
    # Models write null for what they mean to leave out.
    keys = [key for key, value in given.items() if value is not None]
    for key in sorted(keys, key=lambda key: _folded(key) not in names):
        if name := names.get(_folded(key)):
            if _is_among(key, _REMARKS) and key != name and name in given:
                continue
            value = _as_type(name, fields[name], given[key])
            if name in arguments and arguments[name] != value:
                raise ToolError(f"Invalid arguments: `{name}` is given twice, also as `{key}`.")
            meant: Json | None = {name: value}
        else:
            meant = _converted(key, given[key], arguments)
        if meant is None or not meant.keys() <= fields.keys():
            raise ToolError(f"Nothing was done: cannot use `{key}`. Use only: {', '.join(fields)}")
        arguments = meant | arguments
    return arguments


@functools.cache
def _by_any_name(*fields: str) -> dict[str, str]:
    """The fields of one of our shapes, by each folded name that they go by."""
    others = {_folded(other): name for name in fields for other in _other_names(name)}
    return others | {_folded(name): name for name in fields}


def _converted(key: str, value: Any, known: Json) -> Json | None:
    """The arguments that another agent's argument stands for. None if we have no such thing."""
    for names, convert in _OTHER_FORMS.items():
        if _is_among(key, names):
            with contextlib.suppress(TypeError, ValueError, OverflowError, msgspec.ValidationError):
                return convert(value, known)
    in_effect = any(_is_among(key, name) and value in same for name, same in _IN_EFFECT.items())
    return {} if in_effect or _is_among(key, _REMARKS) else None


def _as_type(name: str, wanted: types.Type, value: Any) -> Any:
    """The value in the shape that is wanted, where its meaning is certain. Else as it is."""
    if isinstance(wanted, types.Metadata):
        wanted = wanted.type
    if name == "cmd":
        return _script(value)
    if isinstance(wanted, types.StrType):
        return str(value) if type(value) is int else value
    if isinstance(wanted, types.LiteralType):
        return next((each for each in wanted.values if _is_among(str(value), str(each))), value)
    value = _decoded(value)
    if name == "targets" and isinstance(value, str):
        return [value]
    if isinstance(wanted, types.StructType) and isinstance(value, dict):
        return _as_struct(wanted, value)
    if isinstance(wanted, types.CollectionType) and isinstance(value, list):
        return [_as_type("", wanted.item_type, each) for each in value]
    return value


def _script(command: Any) -> Any:
    """A command as a script, if it is given as a list of words."""
    if isinstance(command, str) and command.lstrip().startswith("[ "):
        return command  # `[ "$X" ]` is JSON too, but to the shell it is a test
    words = _decoded(command)
    if not (words and isinstance(words, list) and all(isinstance(word, str) for word in words)):
        return command
    match words:
        case [script]:
            return script
        case [shell, "-c" | "-lc", script] if os.path.basename(shell) in ("bash", "sh"):
            return script
    return shlex.join(words)


def _decoded(value: Any) -> Any:
    """The array or object that a string holds as JSON. Any other value stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(value)
    return value


def _other_names(name: str) -> list[str]:
    return _OTHER_NAMES.get(name, "").split()


def _is_among(key: str, names: str) -> bool:
    return _folded(key) in _folded(names).split()


def _folded(name: str) -> str:
    """One spelling for `old_string`, `oldString` and `old-string`."""
    return name.lower().replace("_", "").replace("-", "")
