"""The keys that a team's user may set, and those of the admin's that they may see.

Both are lists, so a key that is added later is closed and hidden. None that is open runs a program
or reads a variable or a file as the server, or bears on telemetry, environments or costs.
"""

from collections.abc import Iterator

from turngate.config.inheritance import only_restrictions
from turngate.config.key_patterns import coverage, patterns
from turngate.config.keys import KeyPath, join_key
from turngate.config.layer import Layer
from turngate.config.plugins import is_enabled
from turngate.config.settings import ConfigSettings
from turngate.config.tables import leaves, lookup, merged
from turngate.config.unused import READ_BY_CLIENTS, is_used
from turngate.protocol.config import FlagsSource, ProjectSource, UserSource
from turngate.protocol.wire import Json

_MOST_WARNINGS = 20
_DEFAULTS = ConfigSettings()
_CEILINGS = {
    ("max_turn_steps",): _DEFAULTS.max_turn_steps,
    ("project_doc_max_bytes",): _DEFAULTS.project_doc_max_bytes,
    ("agents", "max_threads"): _DEFAULTS.agents.max_threads,
    ("agents", "max_depth"): _DEFAULTS.agents.max_depth,
}
"""What a user may only lower, with the limit where the admin sets none."""
_PREFERENCES = [
    *_CEILINGS,
    *patterns("""
        model model_provider review_model service_tier model_reasoning_effort
        model_reasoning_summary model_verbosity model_context_window model_auto_compact_token_limit
        developer_instructions compact_prompt personality quiet_keys project_doc_fallback_filenames
        approval_policy approvals_reviewer sandbox_mode default_permissions web_search
        tools.web_search tools.view_image tools.update_plan tools.experimental_request_user_input
        tools.enabled_tools tools.disabled_tools
        tools_view_image experimental_use_unified_exec_tool tool_output_token_limit
        background_terminal_max_timeout include_environment_context
        include_environment_context_time include_permissions_instructions
        include_collaboration_mode_instructions mcp_optional_startup_grace_ms
        skills.config skills.include_instructions skills.bundled.enabled plugins.*.enabled
        auto_review.policy auto_review.extra_policy auto_review.circuit_break_action
        oss_provider agents.enabled agents.default_subagent_model
        agents.default_subagent_reasoning_effort
    """),
    *patterns(
        """
        shell_tool unified_exec unified_exec_tty view_image request_permissions_tool
        default_mode_request_user_input hooks codex_hooks goals plugins multi_agent
        guardian_approval fast_mode ultrafast_mode network_proxy rollout_budget credential_masking
        web_search web_search_request web_search_cached external_agent_memory_import
        """,
        "features.",
    ),
    *patterns(
        "writable_roots network_access exclude_tmpdir_env_var exclude_slash_tmp",
        "sandbox_workspace_write.",
    ),
    *patterns(
        "inherit ignore_default_excludes exclude include_only filters", "shell_environment_policy."
    ),
    *patterns(
        "description extends workspace_roots filesystem network.enabled network.mode",
        "permissions.*.",
    ),
    *patterns("name wire_api requires_openai_auth", "model_providers.*."),
    *patterns(
        """
        enabled required enabled_tools disabled_tools omit_tools_from default_tools_approval_mode
        tools supports_parallel_tool_calls startup_timeout_sec startup_timeout_ms tool_timeout_sec
        """,
        "mcp_servers.*.",
    ),
    *patterns(READ_BY_CLIENTS),
]
"""The keys that a user may set, and may also read where the admin sets them."""
_OPEN = [
    *_PREFERENCES,
    *patterns("projects.*.trust_level hooks.state shell_environment_policy.set"),
    *patterns("domains unix_sockets", "permissions.*.network."),
    *patterns(
        """
        base_url model_catalog_url experimental_bearer_token http_headers query_params
        request_max_retries stream_max_retries stream_idle_timeout_ms
        """,
        "model_providers.*.",
    ),
    *patterns("url http_headers scopes oauth_resource oauth.client_id shared", "mcp_servers.*."),
]
_OPEN_IN: dict[type, list[KeyPath]] = {
    FlagsSource: _OPEN,
    UserSource: [*_OPEN, *patterns("saved_rules.commands saved_rules.hosts")],
    # A project's programs run, and its files are read, in the user's own environment.
    ProjectSource: [
        *_OPEN,
        *patterns("hooks model_instructions_file model_catalog_json"),
        *patterns("command args cwd env env_vars", "mcp_servers.*."),
    ],
}


def visible_part(table: Json) -> Json:
    """What a user may read of one of the admin's tables."""
    return coverage(table, _PREFERENCES).covered


def confine(layer: Layer, admins: Json) -> None:
    """Cut a layer that a user wrote down to what they may set. `admins` is the admin's table."""
    listed, unknown, misshapen = coverage(layer.table, _OPEN_IN[type(layer.source)])
    widening = list(_widening(listed, admins))
    kept = merged(_without(listed, set(widening)), _narrowed_servers(listed, admins))
    layer.confine(kept, closed_keys=[*unknown, *misshapen, *widening])
    for key in layer.closed_keys[:_MOST_WARNINGS]:
        layer.warn(key, _why_closed(key))


def refusal_text(key: KeyPath) -> str:
    return f"`{join_key(*key)[:200]}`: {_why_closed(key)}"


def _why_closed(key: KeyPath) -> str:
    return "only this server's admin can set it so" if is_used(key) else "turngate does not use it"


def _widening(table: Json, admins: Json) -> Iterator[KeyPath]:
    """The listed keys that would change what is the admin's, or reach past the user's network."""
    narrowed = _narrowed_servers(table, admins)
    for path, value in leaves(table):
        is_admins = lookup(admins, path[:2]) is not None
        match path:
            case _ if path in _CEILINGS and isinstance(value, int):
                ceiling = lookup(admins, path)
                if value > (ceiling if isinstance(ceiling, int) else _CEILINGS[path]):
                    yield path
            case ("model_providers", *_) if is_admins:  # its key would go with the change
                yield path
            case ("mcp_servers", _, "enabled") if is_admins and value is True:
                if lookup(admins, path) is False:
                    yield path
            case ("mcp_servers", *_) if is_admins and lookup(narrowed, path) is None:
                yield path
            case ("plugins", name, _) if value is not False and not is_enabled(admins, name):
                yield path
            case ("permissions", _, "network", "domains" | "unix_sockets", *_) if value != "deny":
                yield path


def _narrowed_servers(table: Json, admins: Json) -> Json:
    """What a table takes away from the admin's MCP servers."""
    servers = visible_part({"mcp_servers": table.get("mcp_servers", {})})
    return only_restrictions(servers, admins)


def _without(table: Json, keys: set[KeyPath], above: KeyPath = ()) -> Json:
    """The table less these keys, and less the tables that are then empty."""
    kept = {}
    for name, value in table.items():
        if isinstance(value, dict):
            if inner := _without(value, keys, (*above, name)):
                kept[name] = inner
        elif (*above, name) not in keys:
            kept[name] = value
    return kept
