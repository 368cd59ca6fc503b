"""What a plugin's folder holds, and which installed plugins are on. It blocks."""

import os
import re
from pathlib import Path
from typing import Any

from turngate.config.home import Home
from turngate.config.json_file import JsonFile, read_json
from turngate.config.looks import Look, just_look
from turngate.config.mcp_json import convert_mcp_json
from turngate.config.tables import lookup, merged
from turngate.protocol.config import ConfigWarning
from turngate.protocol.wire import Json
from turngate.regex import lazy_regex

NAME = lazy_regex(r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,127}")
"""The name of a marketplace, a plugin or a version, which must be safe as a folder's."""
MANIFESTS = tuple(f".{maker}-plugin/plugin.json" for maker in ("codex", "claude", "cursor"))


class Plugin:
    """The skills, hooks and MCP servers in a plugin's folder.

    `entry`, from a marketplace, stands in for a missing manifest.
    """

    def __init__(self, plugin_id: str, root: Path, look: Look = just_look, entry: Any = None):
        self.id = plugin_id
        self.root = root
        self._look = look
        self.warnings: list[ConfigWarning] = []
        own = next(filter(None, map(self._read, MANIFESTS)), None)
        self.manifest = own or JsonFile(root / MANIFESTS[0], entry or {})
        folders = ["skills", *self._declared("skills"), ".codex-plugin/migrated-command-skills"]
        paths = (self._inside(each) for each in folders if isinstance(each, str))
        self.skill_folders = list(dict.fromkeys(filter(None, paths)))
        self.hook_files = self._parts("hooks", "hooks/hooks.json")
        """Its files of hooks, by the name that the keys of their hooks start with."""
        self.mcp_servers: dict[str, Json] = {}
        for file in self._parts("mcpServers", ".mcp.json").values():
            servers, left_out = convert_mcp_json(file.table, str(root), places=file.places)
            for name, reason in left_out:
                self._warn(file.path, f"`{name}` is left out: {reason}")
            for name, table in servers.items():
                anchored = {"cwd": str(root / str(table["cwd"]))} if "cwd" in table else {}
                self.mcp_servers[name] = table | anchored

    def _declared(self, key: str) -> list[Any]:
        value = self.manifest.table.get(key) or []
        return value if isinstance(value, list) else [value]

    def _parts(self, key: str, default: str) -> dict[str, JsonFile]:
        """The files that a key of the manifest names, or the content that it holds itself."""
        parts = {}
        for index, each in enumerate(self._declared(key) or [default]):
            if isinstance(each, dict):
                table = each if key in each else {key: each}
                parts[f"plugin.json#{key}[{index}]"] = JsonFile(self.manifest.path, table)
            elif file := self._read(str(each)):
                parts[os.path.normpath(each)] = file
        return parts

    def _read(self, relative: str) -> JsonFile | None:
        path = self._inside(relative)
        file = self._look(read_json, path) if path else None
        if file and file.problem:
            self._warn(file.path, file.problem)
        return file

    def _inside(self, relative: str) -> Path | None:
        if not (path := inside(self.root, relative)):
            self._warn(self.root, f"{relative!r} is left out: it leads out of the plugin's folder")
        return path

    def _warn(self, path: Path, problem: str) -> None:
        self.warnings.append(ConfigWarning(f"plugin {self.id}: {path}: {problem}", path=str(path)))


def inside(root: Path, relative: str) -> Path | None:
    """The path, unless a `..`, a leading `/` or a link takes it out of `root`."""
    if "\0" in relative:
        return None
    path = Path(os.path.normpath(root / relative))
    return path if Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root)) else None


def plugin_folder(home: Home, plugin_id: str) -> Path | None:
    """The folder of a plugin's versions, or None if the id is not `name@marketplace`."""
    name, _, marketplace = plugin_id.partition("@")
    valid = NAME.fullmatch(name) and NAME.fullmatch(marketplace)
    return home.root / "plugins" / "cache" / marketplace / name if valid else None


def installed_root(folder: Path | None) -> Path | None:
    """The version in force: `local`, or else the highest."""

    def rank(version: str) -> tuple[bool, list[int], str]:
        return version == "local", [int(each) for each in re.findall("[0-9]+", version)], version

    if not folder:
        return None
    try:
        with os.scandir(folder) as entries:
            folders = [each.name for each in entries if each.is_dir(follow_symlinks=False)]
        return folder / max(filter(NAME.fullmatch, folders), key=rank)
    except (OSError, ValueError):
        return None


def is_enabled(table: Json, plugin_id: str) -> bool:
    entry = lookup(table, ("plugins", plugin_id))
    by_default = lookup(table, ("plugins", "_default", "enabled")) in (None, True)
    return isinstance(entry, dict) and entry.get("enabled", by_default) is True


def enabled_plugins(home: Home, table: Json, look: Look) -> list[Plugin]:
    """The plugins that are installed and on, with the user's settings for their servers."""
    entries = table.get("plugins")
    plugins = []
    if not isinstance(entries, dict) or lookup(table, ("features", "plugins")) is False:
        return []
    for plugin_id in sorted(each for each in entries if is_enabled(table, each)):
        if root := look(installed_root, plugin_folder(home, plugin_id)):
            plugin = Plugin(plugin_id, root, look)
            plugins.append(plugin)
            for name, server in plugin.mcp_servers.items():
                own = lookup(entries, (plugin_id, "mcp_servers", name))
                if isinstance(own, dict):
                    plugin.mcp_servers[name] = merged(server, own)
    return plugins
