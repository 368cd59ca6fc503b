"""The hooks of a configuration, and which of them the user trusts."""

import functools
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from turngate.config.home import Home
from turngate.config.hook_trust import trusted_hash
from turngate.config.json_file import JsonFile
from turngate.config.plugins import Plugin
from turngate.config.resolved import Config
from turngate.config.tables import lookup, merged
from turngate.hooks.events import EVENTS
from turngate.hooks.fingerprint import fingerprint
from turngate.hooks.hook import Hook, HookOrigin, read_hooks
from turngate.protocol import config as layers
from turngate.protocol.errors import RpcError
from turngate.protocol.hooks import HookErrorInfo, HookMetadata, HookSource, HookTrust
from turngate.protocol.wire import Json

_SOURCES: dict[type, HookSource] = {
    layers.SystemSource: "system",
    layers.UserSource: "user",
    layers.ProjectSource: "project",
    layers.FlagsSource: "sessionFlags",
    layers.ManagedSource: "legacyManagedConfigFile",
}
_MANAGED = ("system", "legacyManagedConfigFile")
_FLAGS_PATH = Path("/<session-flags>/config.toml")


class ListedHook(NamedTuple):
    """A hook, with its entry in `hooks/list` and the variables that its command gets."""

    hook: Hook
    listing: HookMetadata
    variables: dict[str, str]

    @property
    def runs(self) -> bool:
        return self.listing.enabled and self.listing.trust_status in ("trusted", "managed")


class FoundHooks(NamedTuple):
    """The hooks of a configuration, trusted or not, and the faults that reading them found."""

    hooks: list[ListedHook]
    warnings: list[str]
    errors: list[HookErrorInfo]


def has_hooks(config: Config) -> bool:
    """Whether the configuration names any hooks. It does not read the disk."""
    return any(True for _ in _origins(config, ()))


def discover(home: Home, config: Config, disabled_plugin_ids: Collection[str] = ()) -> FoundHooks:
    """Find every hook, and whether the user trusts it. This blocks."""
    files = [*config.hook_files, *(f for each in config.plugins for f in each.hook_files.values())]
    errors = [HookErrorInfo(str(each.path), each.problem) for each in files if each.problem]
    found = FoundHooks([], [], errors)
    states = _states(config)
    hashed = functools.cache(fingerprint)
    for origin in _origins(config, disabled_plugin_ids):
        for hook in read_hooks(origin):
            if isinstance(hook, str):
                found.warnings.append(hook)
                continue
            try:
                whole = f"{hook.hash}/{hashed(origin.plugin.root)}" if origin.plugin else hook.hash
            except OSError as error:
                found.errors.append(HookErrorInfo(str(origin.path), f"cannot hash it: {error}"))
                break
            state = _state(states, hook)
            found.hooks.append(_listed(home, hook, whole, state=state, order=len(found.hooks)))
    return found


def check_guards(config: Config, disabled_plugin_ids: Collection[str]) -> None:
    """Raise if Codex would run a hook that can block an action, and turngate cannot."""
    states = _states(config)
    for origin in _origins(config, disabled_plugin_ids):
        for key in _mcp_guards(origin):
            state = states.get(key)
            is_on = trusted_hash(state) and lookup(state, ("enabled",)) is not False
            if is_on or origin.source in _MANAGED:
                message = f"turngate cannot run the `mcp_tool` hook {key}, so it runs no turn"
                raise RpcError(f"{message}; make it a `command` hook", "settingUnsupported")


def _mcp_guards(origin: HookOrigin) -> Iterator[str]:
    """The keys of the `mcp_tool` hooks on the events that come before an action."""

    def entries(table: object, key: str) -> Iterator[tuple[int, object]]:
        listed = lookup(table, (key,))
        return enumerate(listed if isinstance(listed, list) else ())

    for name in ("PreToolUse", "PermissionRequest", "UserPromptSubmit"):
        for index, group in entries(origin.events, name):
            for inner, handler in entries(group, "hooks"):
                if lookup(handler, ("type",)) == "mcp_tool":
                    yield f"{origin.name}:{EVENTS[name].snake_name}:{index}:{inner}"


def plugin_origins(plugin: Plugin) -> Iterator[HookOrigin]:
    for name, file in plugin.hook_files.items():
        yield from _in_file(f"{plugin.id}:{name}", file, source="plugin", plugin=plugin)


def _origins(config: Config, disabled_plugin_ids: Collection[str]) -> Iterator[HookOrigin]:
    requirements = config.requirements.layer
    only_managed = (
        requirements.table.get("allow_managed_hooks_only") or not config.restrictions.allows_hooks
    )
    files = {file.path.parent: file for file in config.hook_files}
    for layer in (requirements, *config.layers):
        source = _SOURCES[type(layer.source)]
        if layer.disabled_reason or (only_managed and source not in _MANAGED):
            continue
        path = layer.document.path if layer.document else _FLAGS_PATH
        if file := files.pop(path.parent, None):
            yield from _in_file(str(file.path), file, source)
        events = layer.table.get("hooks", {})
        if not isinstance(events, dict) or events.keys() - {"state"}:
            yield HookOrigin(name=str(path), path=path, source=source, events=events)
    for plugin in () if only_managed else config.plugins:
        if plugin.id not in disabled_plugin_ids:
            yield from plugin_origins(plugin)


def _in_file(
    name: str, file: JsonFile, source: HookSource, plugin: Plugin | None = None
) -> Iterator[HookOrigin]:
    if file.table or file.problem:
        yield HookOrigin(
            name,
            file.path,
            source,
            events={} if file.problem else file.table.get("hooks"),
            plugin=plugin,
            places=file.places,
        )


def _states(config: Config) -> Json:
    """The trust that is recorded for each hook, by its key.

    Only the user's own layers count, or a project could trust its own hooks.
    """
    own = (layers.UserSource, layers.FlagsSource)
    tables = (each.table for each in config.layers if isinstance(each.source, own))
    states = (lookup(table, ("hooks", "state")) for table in tables)
    return merged(*(each for each in states if isinstance(each, dict)))


def _state(states: Json, hook: Hook) -> object:
    """One hook's recorded trust, under its own path or the resolved one that Codex uses."""
    folder = hook.origin.path.parent
    resolved = hook.key.replace(str(folder), os.path.realpath(folder), 1)
    return states.get(hook.key) or states.get(resolved)


def _listed(home: Home, hook: Hook, whole_hash: str, state: object, order: int) -> ListedHook:
    origin = hook.origin
    handler = hook.handler
    trusted = whole_hash if home.trusts_every_hook else trusted_hash(state)
    trust: HookTrust = (
        "trusted" if trusted == whole_hash else "modified" if trusted else "untrusted"
    )
    managed = origin.source in _MANAGED
    variables = _variables(home, origin.plugin)
    adds_context = hook.event.adds_context
    listing = HookMetadata(
        key=hook.key,
        event_name=hook.event.wire_name,
        command=re.sub(r"\$\{(\w+)\}", lambda use: variables.get(use[1], use[0]), handler.command),
        is_async=handler.is_async and hook.event.name != "SessionEnd",
        matcher=hook.matcher,
        timeout_sec=hook.seconds,
        status_message=handler.status_message,
        additional_context_limit=handler.additional_context_limit if adds_context else None,
        source_path=str(origin.path),
        source=origin.source,
        plugin_id=origin.plugin.id if origin.plugin else None,
        display_order=order,
        enabled=managed or lookup(state, ("enabled",)) is not False,
        is_managed=managed,
        current_hash=whole_hash,
        trust_status="managed" if managed else trust,
    )
    return ListedHook(hook, listing, variables)


def _variables(home: Home, plugin: Plugin | None) -> dict[str, str]:
    if not plugin:
        return {}
    data = home.root / "plugins" / "data" / plugin.id.replace("@", "-")
    folders = {"PLUGIN_ROOT": str(plugin.root), "PLUGIN_DATA": str(data)}
    # Python's caches would change the plugin's hash, and so end its trust.
    names = folders | {f"CLAUDE_{name}": path for name, path in folders.items()}
    return names | {"PYTHONDONTWRITEBYTECODE": "1"}
