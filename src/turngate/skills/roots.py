"""Where skills are looked for."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from turngate.config.home import Home
from turngate.config.plugins import Plugin
from turngate.config.resolved import Config
from turngate.config.tables import lookup
from turngate.protocol.skills import SkillScope


class Root(NamedTuple):
    """A folder that is searched for skills, and the scope that they get from it."""

    path: str
    scope: SkillScope
    plugin_id: str | None = None
    boundary: Path | None = None
    """No link is followed out of this folder."""


def plugin_roots(plugin: Plugin) -> list[Root]:
    return [
        Root(str(folder), scope="user", plugin_id=plugin.id, boundary=plugin.root)
        for folder in plugin.skill_folders
    ]


def skill_roots(
    home: Home, cwd: str, config: Config, disabled_plugin_ids: Collection[str] = ()
) -> list[Root]:
    """The roots that apply in a folder. They need not exist, and the disk is not asked."""
    roots = [Root(f"{home.user}/.agents/skills", "user"), Root(f"{home.root}/skills", "user")]
    if lookup(config.table, ("skills", "bundled", "enabled")) is not False:
        roots.append(Root(f"{home.root}/skills/.system", "system"))
    roots.append(Root(f"{home.system}/skills", "admin"))
    for plugin in config.plugins:
        roots += [] if plugin.id in disabled_plugin_ids else plugin_roots(plugin)
    known = {root.path for root in roots}  # a project in the home folder leaves these the user's
    boundary = None if config.trust == "trusted" else config.project_root or Path(cwd)
    return roots + [
        Root(path, "repo", boundary=boundary)
        for folder in _project_folders(cwd, config)
        for name in (".codex", ".agents")
        if (path := os.path.join(folder, name, "skills")) not in known
    ]


def _project_folders(cwd: str, config: Config) -> list[str]:
    """The folders from `cwd` up to the project's root, which has no link in its path."""
    top = str(config.project_root or cwd)
    folders = [str(config.real_cwd or cwd)]
    while len(folders[-1]) > len(top):
        folders.append(os.path.dirname(folders[-1]))
    return folders
