"""Turns a Claude Code agent's `tools` and `disallowedTools` into the keys of a role.

Where a limit has no exact match, the role gets less, never more.
"""

import re
from typing import Any

from turngate.protocol.wire import Json

_COMMANDS = ("exec_command", "write_stdin")
_OURS = {
    "bash": (*_COMMANDS, "request_permissions"),
    "read": ("read_file", "view_image"),
    "grep": ("read_file",),
    "glob": ("read_file",),
    "ls": ("read_file",),
    "edit": ("edit_file",),
    "multiedit": ("edit_file",),
    "write": ("write_file",),
    "todowrite": ("update_plan",),
    "askuserquestion": ("request_user_input",),
    "task": ("spawn_agent",),
    "agent": ("spawn_agent",),
}
_WRITES = {"write", "edit", "multiedit"}
_READS = {"read", "grep", "glob", "ls"}
_WEB = {"websearch", "webfetch"}
_ENTRY = re.compile(r"([\w*.-]+)(\([^)]*\))?")


def tool_limits(fields: dict[str, Any]) -> Json:
    """The keys that hold a role to the limits in an agent's front matter."""
    # A rule for a part of a tool, such as `Bash(git *)`, denies all of it and allows none.
    denied = {name for name, _ in _entries(fields.get("disallowedtools"))}
    listed = fields.get("tools")
    allowed = {name for name, part in _entries(listed) if not part}
    has_list = listed not in (None, "") and "*" not in allowed
    only_reads = bool(denied & _WRITES) or (has_list and not allowed & _WRITES)
    tools = {}
    if has_list:
        enabled = _ours(allowed)
        if {"edit_file", "write_file"} <= enabled:
            enabled.add("apply_patch")
        if only_reads and allowed & _READS:  # commands are how our agent searches
            enabled.update(_COMMANDS)
        tools["enabled_tools"] = sorted(enabled)
    if disabled := _ours(denied):
        tools["disabled_tools"] = sorted(disabled)
    limits: Json = {"tools": tools} if tools else {}
    if only_reads:
        limits["sandbox_mode"] = "read-only"
    if denied & _WEB or (has_list and not allowed & _WEB):
        limits["web_search"] = "disabled"
    return limits


def _entries(value: object) -> list[tuple[str, str]]:
    """Each tool's name and its part in brackets, from a list or from text with commas."""
    found = _ENTRY.findall(str(value or ""))
    return [(name if name.startswith("mcp__") else name.lower(), part) for name, part in found]


def _ours(names: set[str]) -> set[str]:
    ours = {each for name in names for each in _OURS.get(name, ())}
    for name in names:
        if name.startswith("mcp__"):
            is_server = name.count("__") == 1 and not name.endswith("*")
            ours.add(f"{name}__*" if is_server else name)
        elif name == "*":
            ours.add(name)
    return ours
