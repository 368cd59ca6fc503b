"""Plans for what goes into config.toml: settings and MCP servers."""

import io
import json
import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from turngate.config.document import TomlDocument, read_file
from turngate.config.mcp import McpServerConfig
from turngate.config.mcp_json import convert_mcp_json
from turngate.config.tables import leaves, lookup, merged, nested, replaced
from turngate.config.writer import rewritten
from turngate.files.operations import write_file
from turngate.importer.paths import ImportPaths
from turngate.importer.plan import NO_EQUIVALENT, ImportPlan, ImportStep
from turngate.protocol.wire import Json

_SANDBOX = ("sandbox_mode",)
_VARIABLES = ("shell_environment_policy", "set")
_FOR_OTHER_ITEMS = {
    *("hooks", "disableAllHooks", "enabledPlugins", "extraKnownMarketplaces"),
    *("enabledMcpjsonServers", "disabledMcpjsonServers", "enableAllProjectMcpServers"),
}
_NO_SETTINGS = {"$schema", "version"}


class _Switches(msgspec.Struct, rename="camel"):
    """The lists by which Claude Code turns a project's MCP servers on and off."""

    enabled_mcpjson_servers: list[str] | None = None
    disabled_mcpjson_servers: list[str] | None = None
    disabled_mcp_servers: list[str] | None = None


class _ServerFile(NamedTuple):
    """A file of MCP servers, with the only ones to take (if any is named) and those turned off."""

    path: Path
    document: Json
    only: list[str]
    disabled: list[str]


def config(plan: ImportPlan) -> None:
    """Plan to carry over the other agent's variables and its sandbox switch."""
    paths = plan.paths
    settings = dict[str, object]()
    files = list[Path]()
    for path in paths.settings_files:
        with plan.trying(path):
            if table := paths.read_json(path):
                settings = merged(settings, table)
                files.append(path)
    if not files:
        return
    wanted, left_out = _converted(settings)
    configured = paths.configured() if wanted else {}
    private = _converted(paths.private_settings)[0]
    shared: Json = {}
    local: Json = {}
    for key, value in wanted.items():
        kept = lookup(configured, key)
        if key == _SANDBOX:
            kept = kept or configured.get("default_permissions")
        if kept is None and key in private and key != _SANDBOX:
            local = merged(local, nested(key, value))
        elif kept is None:
            shared = merged(shared, nested(key, value))
        elif kept != value:
            left_out.append(f"`{key[-1]}`: your own value in {paths.config} is kept")
    if shared:
        sources = paths.settings_files[:1]
        plan.steps.append(ImportStep([str(files[0])], shared, paths.config, left_out, sources))
    else:
        for note in left_out:
            plan.leave_out(files[0], note)
    if local:
        plan.steps.append(ImportStep([str(files[-1])], local, paths.config, sources=files[-1:]))


def _converted(settings: Json) -> tuple[dict[tuple[str, ...], str], list[str]]:
    """Our keys and values for the other agent's settings, and a note on each that is left out."""
    wanted: dict[tuple[str, ...], str] = {}
    unused = {key: each for key, each in settings.items() if key not in _FOR_OTHER_ITEMS}
    left_out = []
    if isinstance(unused.get("env"), dict):
        for name, value in unused.pop("env").items():
            text = value if isinstance(value, str) else json.dumps(value)
            if not name or "=" in name or "\0" in name + text or isinstance(value, dict | list):
                left_out.append(f"`env.{name}`: no environment can hold it")
            elif value is not None:
                wanted[*_VARIABLES, name] = text
    if lookup(unused, ("sandbox", "enabled")) is True:
        wanted[_SANDBOX] = "workspace-write"
        unused |= {f"sandbox.{key}": 0 for key in unused.pop("sandbox") if key != "enabled"}
    if keys := ", ".join(f"`{key}`" for key in unused if key not in _NO_SETTINGS):
        left_out.append(f"{keys}: {NO_EQUIVALENT}")
    return wanted, left_out


def mcp_servers(plan: ImportPlan) -> None:
    """Plan to add each MCP server that the user has not defined here already."""
    paths = plan.paths
    servers = dict[str, Json]()
    notes = dict[str, list[str]]()
    sources: dict[str, Path] = {}
    for path, document, only, disabled in _server_files(plan):
        converted = convert_mcp_json(document, only=only, disabled=disabled)
        names = document.get("mcpServers", document)
        for name, reason in converted.left_out:
            owner = next((each for each in converted.servers if name.startswith(f"{each}.")), None)
            if owner and name not in names:
                notes.setdefault(owner, []).append(f"`{name}`: {reason}")
            else:
                plan.leave_out(name, f"{reason} (in {path})")
        for name, table in converted.servers.items():
            with plan.trying(name):  # a mistyped key would stop the whole configuration
                msgspec.convert(table, McpServerConfig)
                servers[name] = table
                sources[name] = path
    configured = paths.configured() if servers else {}
    for name, table in servers.items():
        key = "mcp_servers", name
        kept = lookup(configured, key)
        if kept is None:
            step = ImportStep(
                [name], nested(key, table), left_out=notes.get(name, ()), sources=[sources[name]]
            )
            plan.steps.append(step)
        elif kept != table:
            plan.leave_out(name, f"your own server of this name in {paths.config} is kept")


def _server_files(plan: ImportPlan) -> list[_ServerFile]:
    """The files that define servers, weakest first."""
    paths = plan.paths
    found = list[_ServerFile]()
    if paths.is_cursor:
        path = paths.folder / "mcp.json"
        with plan.trying(path):
            found.append(_ServerFile(path, paths.read_json(path), only=[], disabled=[]))
        return found
    own: dict[Path, Json] = {}
    path = paths.root / ".claude.json"
    with plan.trying(path):
        own[path] = paths.read_json(path)
    if paths.cwd:
        path = paths.home.user / ".claude.json"
        with plan.trying(path):
            projects = msgspec.convert(paths.at_home.read_json(path).get("projects", {}), Json)
            entry = projects.get(paths.cwd) or projects.get(os.path.realpath(paths.cwd)) or {}
            own[path] = msgspec.convert(entry, Json)
    only = list[str]()
    refused = list[str]()
    off = list[str]()
    path = paths.root / ".mcp.json"
    with plan.trying(path):
        tables = [*paths.settings, *own.values()]
        for switches in msgspec.convert(tables, list[_Switches]):
            only += switches.enabled_mcpjson_servers or []
            refused += switches.disabled_mcpjson_servers or []
            off += switches.disabled_mcp_servers or []
        if any(table.get("enableAllProjectMcpServers") is True for table in tables):
            only = []
        found.append(_ServerFile(path, paths.read_json(path), only, disabled=refused + off))
    for path, table in own.items():
        document = {"mcpServers": table.get("mcpServers") or {}}
        found.append(_ServerFile(path, document, only=[], disabled=off))
    return found


def add_to_repository(paths: ImportPaths, additions: Json) -> None:
    """Add keys to a repository's config.toml. It blocks.

    A new file is private, since a local setting may hold a secret.
    """
    path = paths.writable(paths.config)
    old = TomlDocument(path, read_file(path))
    if any(lookup(old.table, key) is not None for key, _ in leaves(additions)):
        raise ValueError(f"{path} changed during the import; run it again")
    table = old.table
    for key, value in leaves(additions):
        table = replaced(table, key, value)
    path.parent.mkdir(exist_ok=True)
    content = rewritten(table, old).content or b""
    write_file(str(path), io.BytesIO(content), 0o600 if old.content is None else None)
