"""The plan for plugins: which are on in the other agent, and where their marketplaces are."""

import contextlib
import os
from pathlib import Path

import msgspec

from turngate.config.looks import just_look
from turngate.config.plugins import installed_root, plugin_folder
from turngate.config.project import Project
from turngate.config.settings import Discovery
from turngate.config.tables import lookup, merged
from turngate.importer.paths import ImportPaths
from turngate.importer.plan import ImportPlan, ImportStep, Market
from turngate.plugins.marketplace import Marketplace
from turngate.protocol.errors import RpcError
from turngate.protocol.plugins import LocalSource
from turngate.protocol.wire import Json
from turngate.user_home import expand_home

_OFFICIAL = {
    "claude-plugins-official": {"source": "github", "repo": "anthropics/claude-plugins-official"}
}


class _Source(msgspec.Struct):
    """Where the other agent says that a marketplace comes from."""

    source: str = ""
    repo: str = ""
    url: str = ""
    path: str = ""
    ref: str | None = None


def plugins(plan: ImportPlan) -> None:
    """Plan to install each plugin that is on in the other agent."""
    paths = plan.paths
    wanted = _of_cursor(plan) if paths.is_cursor else _of_claude(plan)
    configured = paths.at_home.configured() if wanted else {}
    for plugin_id, known in wanted.items():
        name, _, market = plugin_id.partition("@")
        with plan.trying(plugin_id):
            if not (folder := plugin_folder(paths.home, plugin_id)):
                raise ValueError("a plugin's id is name@marketplace")
            if installed_root(folder):
                continue
            if lookup(configured, ("plugins", plugin_id, "enabled")) is False:
                raise ValueError(f"you switched it off in {paths.home.config}")
            if lookup(configured, ("marketplaces", market)):
                plan.steps.append(ImportStep([plugin_id], Market(market, None)))
            elif _named_by_project(paths, market) and not _is_trusted(paths, configured):
                raise ValueError(
                    "a plugin runs programs in every folder, and this project says where it comes"
                    " from; if you trust the project, run `turngate trust` and import again"
                )
            else:
                plan.steps.append(
                    ImportStep([plugin_id], _market(paths, market, known=known, plugin=name))
                )


def _named_by_project(paths: ImportPaths, market: str) -> bool:
    key = "extraKnownMarketplaces", market
    return bool(paths.cwd) and any(lookup(table, key) for table in paths.settings)


def _is_trusted(paths: ImportPaths, configured: Json) -> bool:
    discovery = msgspec.convert(configured, Discovery)
    return Project(paths.root.resolve(), discovery, just_look).trust == "trusted"


def _of_claude(plan: ImportPlan) -> dict[str, object]:
    """What is known of each plugin's marketplace, by the plugin's id."""
    paths = plan.paths
    home = paths.at_home
    known = dict[str, object](_OFFICIAL)
    enabled = msgspec.convert(merged(*paths.settings).get("enabledPlugins") or {}, Json)
    if not enabled:
        return {}
    path = home.folder / "plugins" / "known_marketplaces.json"
    with plan.trying(path):
        known |= home.read_json(path)
    for table in (*home.settings, *paths.settings):
        known = merged(known, msgspec.convert(table.get("extraKnownMarketplaces") or {}, Json))
    for plugin_id in (each for each in enabled if not enabled[each]):
        plan.leave_out(plugin_id, "it is switched off")
    return {each: known.get(each.partition("@")[2]) for each in enabled if enabled[each]}


def _of_cursor(plan: ImportPlan) -> dict[str, object]:
    paths = plan.paths
    wanted = dict[str, object]()
    top = paths.folder / "plugins"
    for cache in [] if paths.cwd else paths.entries(top / "cache"):
        with plan.trying(cache):
            folder = paths.readable(top / "marketplaces" / cache.name)
            known = {"installLocation": str(folder)}
            wanted |= {f"{each.name}@{cache.name}": known for each in paths.entries(cache)}
    return wanted


def _market(paths: ImportPaths, name: str, *, known: object, plugin: str) -> Market:
    entry = msgspec.convert(known or {}, Json)
    nested = entry.get("source")
    source = msgspec.convert(nested if isinstance(nested, dict) else entry, _Source)
    if source.source in ("github", "git") and (url := source.repo or source.url):
        return Market(name, f"file://{url}" if url.startswith("/") else url, source.ref)
    path = source.path if source.source in ("directory", "local") else entry.get("installLocation")
    if isinstance(path, str):
        path = expand_home(path, paths.home.user)
    folder = paths.root / str(path)
    if not path or not os.path.isdir(folder):
        raise ValueError(f"marketplace `{name}` is neither a folder nor a known git repository")
    return Market(name, os.path.abspath(folder), is_remote=_needs_download(folder, plugin))


def _needs_download(folder: Path, plugin: str) -> bool:
    with contextlib.suppress(RpcError):  # the installation will say what is wrong
        return not isinstance(Marketplace.at(folder).offer(plugin).source, LocalSource)
    return False
