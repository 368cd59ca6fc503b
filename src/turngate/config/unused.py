"""Finds the keys that have no effect here, so that none is ignored in silence.

A key counts as used if a struct of this package has it, or a list below names it. So a typing
error, and a key that a later Codex adds, are found too.
"""

import functools
import inspect
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from turngate.config.key_patterns import coverage, fits, patterns
from turngate.config.keys import KeyPath, join_key, split_key
from turngate.config.layer import Layer
from turngate.config.profile_tables import PermissionSettings
from turngate.config.restrictions import Restrictions
from turngate.config.settings import MEMORY_IMPORT, ConfigSettings
from turngate.config.tables import leaves, lookup, nested
from turngate.config.web_search import SearchSettings
from turngate.protocol.config import ConfigWarning
from turngate.protocol.wire import Json
from turngate.text import encodable

_MOST_NAMED = 100
_READ_BY_OTHER_PARTS = f"""
    costs hooks marketplaces plugins profiles skills.bundled.enabled features.{MEMORY_IMPORT}
    chatgpt_base_url cli_auth_credentials_store forced_chatgpt_workspace_id forced_login_method
    otel.exporter otel.trace_exporter otel.metrics_exporter otel.environment otel.log_user_prompt
    otel.tool_result.max_bytes otel.span_attributes otel.tracestate
    agents.*.description agents.*.config_file agents.*.nickname_candidates
"""
READ_BY_CLIENTS = """
    analytics audio check_for_update_on_startup desktop disable_paste_burst feedback file_opener
    hide_agent_reasoning history log_dir notice plan_mode_reasoning_effort
    show_raw_agent_reasoning suppress_unstable_features_warning tui windows windows_*
    features.tui_* features.in_app_* features.cli_* features.daemon_* features.pets*
    features.*_setup_wizard features.*windows_sandbox* features.mentions_v2
    features.prevent_idle_sleep features.terminal_resize_reflow features.transcript_v2
"""
_ALWAYS_ON = """
    features.api_key_model_discovery features.apply_patch_freeform features.collaboration_modes
    features.plugin_hooks features.request_rule features.rmcp_client features.skills
    features.sqlite features.steer features.tool_call_mcp_elicitation features.tool_search
    features.write_stdin_approval
"""
"""What turngate always does. To turn one on asks for nothing else."""
_NEVER_ON = """
    features.* agents.* apps browser_use cloud code_mode computer_use goals memories orchestrator
    allow_login_shell include_apps_instructions model_providers.*.supports_* otel.log_*
    shell_environment_policy.experimental_use_profile
"""
"""What turngate never does, unless a list above has it. To turn one off asks for nothing else."""


def unused_warnings(layers: Sequence[Layer], table: Json, quiet: list[str]) -> list[ConfigWarning]:
    """One warning for each file that sets keys with no effect, and one for each such `--enable`.

    `table` is what is in force. The server's overrides count as a file.
    """
    enabled: list[ConfigWarning] = []
    names: dict[str | None, list[str]] = {}
    for key in coverage(table, _used()).unknown:
        if _holds_anyway(key, lookup(table, key)) or _is_among(key, quiet):
            continue
        # Other keys that only a client's overrides set are not the user's to mend.
        holders = (each for each in reversed(layers) if lookup(each.table, key) is not None)
        layer = next((each for each in holders if not each.is_clients), None)
        if layer and key not in layer.key_warnings:
            path = encodable(layer.document.path) if layer.document else None
            names.setdefault(path, []).append(f"`{join_key(*key)}`")
        elif not layer and key[0] == "features" and lookup(table, key) is True:
            enabled.append(ConfigWarning(f"turngate does not use `{encodable(join_key(*key))}`"))
    in_files = [ConfigWarning(_summary(path, keys), path=path) for path, keys in names.items()]
    return in_files + enabled[:_MOST_NAMED]


def is_used(key: KeyPath) -> bool:
    """Whether turngate or a client reads this key, or one below it."""
    return any(all(map(fits, key, pattern)) for pattern in _used())


def unknown_keys(overrides: Mapping[str, Any]) -> list[str]:
    """The keys among a program's dotted ones that name no setting, whatever their values are."""
    try:
        tables = [nested(split_key(key), value) for key, value in overrides.items()]
    except ValueError:  # loading them says what is wrong
        return []
    known = [*_used(), *patterns(_ALWAYS_ON)]
    return [join_key(*key) for table in tables for key in coverage(table, known).unknown]


def _summary(path: str | None, keys: list[str]) -> str:
    more = f" and {len(keys) - _MOST_NAMED} more" if len(keys) > _MOST_NAMED else ""
    return (
        f"{path or 'overrides'}: turngate does not use {', '.join(keys[:_MOST_NAMED])}{more};"
        " to keep a key for Codex with no warning, list it in `quiet_keys` in turngate.toml"
    )


def _holds_anyway(key: KeyPath, value: Any) -> bool:
    if _is_among(key, _ALWAYS_ON.split()):
        return value is True
    is_off = lookup(value, ("enabled",)) is False or all(v is False for _, v in leaves(value))
    return is_off and _is_among(key, _NEVER_ON.split())


def _is_among(key: KeyPath, dotted_patterns: list[str]) -> bool:
    dotted = ".".join(key)
    return any(fits(dotted, each) or dotted.startswith(f"{each}.") for each in dotted_patterns)


@functools.cache
def _used() -> list[KeyPath]:
    shapes = ConfigSettings, Restrictions, SearchSettings, PermissionSettings
    declared = {key for shape in shapes for key in _keys(shape)}
    declared.remove(("features",))  # `ConfigSettings` takes that table whole
    return [*declared, *patterns(_READ_BY_OTHER_PARTS), *patterns(READ_BY_CLIENTS)]


def _keys(shape: Any) -> list[KeyPath]:
    """The keys that a type reads, with `*` for a name that the user chooses."""
    if isinstance(shape, type) and issubclass(shape, Struct):
        # Not `typing.get_type_hints`, which would add 3 ms to every start.
        fields = [each for base in shape.__mro__ for each in inspect.get_annotations(base).items()]
        return [(name, *rest) for name, kind in fields for rest in _keys(kind)]
    inner = [key for each in typing.get_args(shape) for key in _keys(each) if key]
    if not inner:
        return [()]
    return [("*", *key) for key in inner] if typing.get_origin(shape) is dict else inner
