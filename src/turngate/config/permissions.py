"""The `[permissions.NAME]` tables: who may define each, and what it comes to in a workspace.

A profile belongs to the highest of three ranks that names it: the administrator, the user, a
project. A lower rank can only narrow it.
"""

import os
from collections.abc import Mapping, Sequence

import msgspec

from turngate.config.home import Home
from turngate.config.keys import join_key
from turngate.config.layer import Layer
from turngate.config.profile_choice import overrule_projects
from turngate.config.profile_tables import (
    TEMPORARY,
    WORKSPACE,
    NetworkTable,
    Place,
    error_at,
    narrows,
    network_of,
    path_entries,
    profile_table,
    tables_of,
)
from turngate.config.requirements import PROFILES, Requirements
from turngate.config.tables import leaves, lookup, merged, nested
from turngate.protocol.errors import RpcError
from turngate.protocol.permissions import (
    GLOB_START,
    SYSTEM_PATHS,
    NamedProfile,
    PathAccess,
    PathRule,
    RuleKind,
)
from turngate.protocol.policy import ReadOnly, WorkspaceWrite
from turngate.user_home import expand_home

_BUILT_IN: dict[str | None, dict[Place, PathAccess]] = {
    None: {(":root", ""): "deny"},
    ":read-only": {(":root", ""): "read"},
    ":workspace": {
        (":root", ""): "read",
        (WORKSPACE, ""): "write",
        (":slash_tmp", ""): "write",
        (":tmpdir", ""): "write",
    },
}
"""The rules that a profile starts with, by what it extends in the end."""


class Profiles:
    """The named profiles of one configuration."""

    def __init__(self, layers: Sequence[Layer], requirements: Requirements, home: Home) -> None:
        self._home = home
        self.overruled = overrule_projects(layers, requirements.rules.default_permissions)
        """What projects choose in place of each profile. A named one narrows it instead."""
        self._defining: dict[str, list[Layer]] = {}
        self._narrowing: dict[str, list[Layer]] = {}
        projects = [each for each in layers if each.is_projects]
        users = [each for each in layers if each not in projects]
        self._claim([requirements.profiles])
        self._claim(users)
        # What the administrator allows by name is not a project's to fill in.
        for name in requirements.rules.allowed_permission_profiles or ():
            self._defining.setdefault(name, [])
        self._claim([each for each in projects if each.gives_rights])
        for layer in layers:
            for name in tables_of(layer):
                if layer not in self._defining.get(name, ()):
                    self._narrowing.setdefault(name, []).append(layer)
        defined = sorted(name for name, found in self._defining.items() if found)
        self.tables = {name: profile_table(self._defining[name], name) for name in defined}
        """Each profile as those who may define it wrote it."""
        self._warn_of_widening()

    def resolve(self, name: str, cwd: str, workspace: Sequence[str]) -> NamedProfile:
        """A profile in a workspace. It raises if the profile is missing or makes no sense."""
        profile = self._resolve(name, cwd, workspace)
        for other in self.overruled.get(name, ()):
            if other in self.tables:
                profile = profile.narrowed_by(self._resolve(other, cwd, workspace), workspace)
        return profile

    def _resolve(self, name: str, cwd: str, workspace: Sequence[str]) -> NamedProfile:
        line, base = self._ancestry(name)
        entries = dict(_BUILT_IN[base])
        limits: list[tuple[Place, PathAccess]] = []
        extra_roots: dict[str, bool] = {}
        for each in line:
            table = self.tables[each]
            entries.update(path_entries(self._defining[each], each))
            extra_roots |= table.workspace_roots
        for each in line:
            for layer in self._narrowing.get(each, ()):
                limits += [entry for entry in path_entries([layer], each) if entry[1] != "write"]
        network = self._network(line)

        chosen = (expand_home(path, self._home.user) for path, on in extra_roots.items() if on)
        roots = [*workspace, *(os.path.normpath(os.path.join(cwd, path)) for path in chosen)]
        temporary = {key for key in TEMPORARY if entries.get((key, "")) == "write"}
        rules = [
            rule
            for place, access in entries.items()
            if place[0] not in temporary or place[1]
            for rule in self._rules(place, access, roots, kind="profile")
        ]
        writable = {rule.path for rule in rules if rule.access == "write"}
        for place, access in limits:
            rules += self._rules(place, access, roots, kind="limit")
        policy: ReadOnly | WorkspaceWrite = ReadOnly(bool(network.enabled))
        if writable or temporary:
            policy = WorkspaceWrite(
                writable_roots=sorted(writable.difference(workspace)),
                network_access=bool(network.enabled),
                exclude_tmpdir_env_var=":tmpdir" not in temporary,
                exclude_slash_tmp=":slash_tmp" not in temporary,
            )
        allowed = _named("allow", network.domains)
        return NamedProfile(
            extends=self.tables[name].extends,
            rules=tuple(rules),
            policy=policy,
            allowed_hosts=() if network.enabled is False else allowed,
            denied_hosts=_named("deny", network.domains),
            # Otherwise a grant of the network would open them unseen.
            unix_sockets=_named("allow", network.unix_sockets) if network.enabled else (),
        )

    def _network(self, line: list[str]) -> NetworkTable:
        """The `network` tables of these profiles as one, and then what lower ranks take away."""
        tables = [network_of(self._defining[name], name) for name in line]
        for name in line:
            for layer in self._narrowing.get(name, ()):
                kept = (leaf for leaf in leaves(network_of([layer], name)) if narrows(leaf[1]))
                tables += [nested(key, value) for key, value in kept]
        return msgspec.convert(merged(*tables), NetworkTable)

    def _warn_of_widening(self) -> None:
        """Warn of each key by which a lower rank would widen a profile. None has an effect."""
        for name, layers in self._narrowing.items():
            for layer in layers:
                for key, value in leaves(tables_of(layer)[name], ("permissions", name)):
                    if not narrows(value):
                        layer.warn(key, "this file can only narrow that profile")

    def _claim(self, rank: list[Layer]) -> None:
        """Give a rank the profiles that it defines or extends, unless a higher one has them."""
        tables = [table for layer in rank for table in tables_of(layer).items()]
        parents = (lookup(table, ("extends",)) for _, table in tables)
        for name in (*dict(tables), *(each for each in parents if isinstance(each, str))):
            holders = [layer for layer in rank if name in tables_of(layer)]
            self._defining.setdefault(name, holders)

    def _ancestry(self, name: str) -> tuple[list[str], str | None]:
        """The profiles that make up this one, oldest first, and the built-in one above them."""
        if name not in self.tables:
            choices = ", ".join([*PROFILES, *self.tables])
            raise RpcError(
                f"there is no permission profile `{name}`; choose from {choices},"
                f" or add [{join_key('permissions', name)}]",
                "unknownPermissionProfile",
            )
        line = [name]
        while (parent := self.tables[line[0]].extends) not in _BUILT_IN:
            if parent in line or parent not in self.tables:
                why = "which leads in a circle" if parent in line else "which it cannot extend"
                advice = f"name :read-only, :workspace or another profile, not `{parent}`, {why}"
                raise error_at(self._defining[line[0]], ("permissions", line[0], "extends"), advice)
            line.insert(0, parent)
        return line, parent

    def _rules(
        self, place: Place, access: PathAccess, roots: list[str], *, kind: RuleKind
    ) -> list[PathRule]:
        key, below = place
        tmpdir = self._home.environ.get("TMPDIR", "")
        special: dict[str, Sequence[str]] = {
            ":root": ["/"],
            ":minimal": SYSTEM_PATHS,
            ":slash_tmp": ["/tmp"],
            ":tmpdir": [tmpdir] if os.path.isabs(tmpdir) else [],
            WORKSPACE: roots,
        }
        if key in special:
            return [PathRule(access, folder, below, kind) for folder in special[key]]
        return [path_rule(access, os.path.join(key, below), self._home, kind=kind)]


def path_rule(access: PathAccess, path: str, home: Home, *, kind: RuleKind) -> PathRule:
    """The rule for a path that is absolute or starts with `~`, and may be a glob."""
    path = path.removesuffix("/**") or "/"
    glob = GLOB_START.search(path)
    end = path.rfind("/", 0, glob.start()) if glob else len(path)
    folder = os.path.normpath(expand_home(path[:end] or "/", home.user))
    return PathRule(access, folder, "/".join(filter(None, path[end:].split("/"))), kind)


def _named(decision: str, table: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(name for name in table if table[name] == decision)
