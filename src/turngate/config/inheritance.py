"""What a repository inherits from a trusted project around it: the restrictions, and no right.

A command can make any folder a repository. That must not free the folder from the project's
limits, and a clone must not gain what the project allows itself.
"""

from typing import Any

from turngate.config.keys import KeyPath
from turngate.config.profile_tables import narrows
from turngate.config.requirements import PROFILES, SANDBOX_MODES
from turngate.config.restrictions import UNENFORCEABLE_FEATURES
from turngate.config.tables import leaves, lookup, merged, nested
from turngate.config.web_search import SEARCH_MODES
from turngate.protocol.wire import Json

_MCP_APPROVAL = ("prompt", "writes", "auto", "approve")
_STRICTEST_FIRST: dict[str, tuple[str, ...]] = {
    "sandbox_mode": SANDBOX_MODES,
    "default_permissions": tuple(PROFILES),
    "approval_policy": ("untrusted", "on-request", "never"),
    "approvals_reviewer": ("user", "auto_review"),
    "approval_mode": _MCP_APPROVAL,
    "default_tools_approval_mode": _MCP_APPROVAL,
    "inherit": ("none", "core", "all"),
    "web_search": SEARCH_MODES,
}
_DEFAULTS = {
    "sandbox_mode": "workspace-write",
    "default_permissions": ":workspace",
    "approval_policy": "on-request",
    "approvals_reviewer": "user",
    "default_tools_approval_mode": "auto",
    "inherit": "all",
}
"""The loosest that each of those keys can be while no layer sets it."""
_MODE_PROFILES: dict[str, str] = {mode: profile for profile, mode in PROFILES.items()}
_DENY_LISTS = ("disabled_tools", "omit_tools_from", "exclude")
_CEILINGS = ("tool_output_token_limit", "background_terminal_max_timeout")


def only_restrictions(table: Json, weaker: Json) -> Json:
    """The part of `table` that narrows what the settings in `weaker` allow."""
    kept = []
    for path, value in leaves(table):
        if path[0] == "mcp_servers" and lookup(weaker, path[:2]) is None:
            continue  # the project's own server, which does not start here
        if (stricter := _stricter(path, value, _in_force(path, weaker))) is not None:
            kept.append(nested(path, stricter))
    granular = lookup(table, ("approval_policy", "granular"))
    if granular and weaker.get("approval_policy", "on-request") == "on-request":
        kept.append({"approval_policy": {"granular": granular}})
    return merged(*kept)


def _in_force(path: KeyPath, weaker: Json) -> Any:
    """The value at `path`, or else what stands in for it: another key, or the default."""
    if (value := lookup(weaker, path)) is not None:
        return value
    match path:
        case ("sandbox_mode",):
            value = PROFILES.get(str(weaker.get("default_permissions")))
        case ("default_permissions",):
            value = _MODE_PROFILES.get(str(weaker.get("sandbox_mode")))
        case ("web_search",):
            older = (lookup(weaker, ("features", key)) for key in (*path, "web_search_request"))
            value = "live" if any(older) else None
        case (*server, "tools", _, "approval_mode"):
            value = _in_force((*server, "default_tools_approval_mode"), weaker)
    return value or _DEFAULTS.get(path[-1])


def _stricter(path: KeyPath, value: Any, old: Any) -> Any:
    """The value to put in place of `old`, or None if `value` narrows nothing."""
    key = path[-1]
    if path[0] == "permissions":
        return value if narrows(value) else None
    if (order := _STRICTEST_FIRST.get(key)) and path[0] != "features":
        if value not in order:  # a named profile, which `written_choice` judges
            return value if key == "default_permissions" else None
        rank_to_beat = order.index(old) if old in order else 1
        return value if order.index(value) < rank_to_beat else None
    if key in _CEILINGS and isinstance(value, int) and isinstance(old, int | None):
        return value if old is None or value < old else None
    if isinstance(value, list) and isinstance(old, list | None):
        if key in _DENY_LISTS:
            return [*(old or ()), *value]
        if key in ("enabled_tools", "allowed_domains") or (key == "writable_roots" and old):
            return [each for each in value if old is None or each in old]
        if path == ("skills", "config"):
            return [each for each in value if lookup(each, ("enabled",)) is False] or None
        return value if key == "include_only" and not old else None
    match path:
        case ("approval_policy", *_):
            return None
        case ("features", name, *_) if name in UNENFORCEABLE_FEATURES:
            return value or None
        case ("auto_review", "policy" | "extra_policy" | "circuit_break_action"):
            return None if old not in (None, "", "default") else value
        case ("sandbox_workspace_write", "exclude_slash_tmp" | "exclude_tmpdir_env_var"):
            return value or None
        case ("shell_environment_policy", "filters", _):
            return value if value == "exclude" else None
        case ("features", "web_search_cached"):
            return None  # to turn it off could make a search live
        case ("features", "hooks" | "codex_hooks") | ("hooks", *_):
            return None  # the user's hooks may be what guards this repository
    return False if value is False else None
