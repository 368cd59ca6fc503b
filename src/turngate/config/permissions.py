"""The `[permissions.NAME]` tables: who may define each, and what it comes to in a workspace.

A profile belongs to the highest of three ranks that names it: the administrator, the user, a
project. A lower rank can only narrow it.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import msgspec
from msgspec import Struct, field

from turngate.config.errors import ConfigError
from turngate.config.home import Home
from turngate.config.layer import Layer, convert, origin_of
from turngate.config.overrides import KeyPath, join_key
from turngate.config.profile_choice import overrule_projects
from turngate.config.requirements import PROFILES, Requirements
from turngate.config.tables import leaves, lookup, merged, nested
from turngate.network.rules import parse_pattern
from turngate.protocol.config import ProjectSource
from turngate.protocol.errors import RpcError
from turngate.protocol.permissions import (
    SYSTEM_PATHS,
    NamedProfile,
    PathAccess,
    PathRule,
    RuleKind,
    is_glob,
)
from turngate.protocol.policy import ReadOnly, WorkspaceWrite
from turngate.protocol.wire import Json
from turngate.user_home import expand_home

_Access = Literal["read", "write", "deny", "none"]
_Place = tuple[str, str]
"""A key of `filesystem`, and a path below it or "" for the place itself."""

_WORKSPACE = ":workspace_roots"
_BUILT_IN: dict[str | None, dict[_Place, PathAccess]] = {
    None: {(":root", ""): "deny"},
    ":read-only": {(":root", ""): "read"},
    ":workspace": {
        (":root", ""): "read",
        (_WORKSPACE, ""): "write",
        (":slash_tmp", ""): "write",
        (":tmpdir", ""): "write",
    },
}
"""The rules that a profile starts with, by what it extends in the end."""
_TEMPORARY = (":slash_tmp", ":tmpdir")
_SPECIAL = (":root", ":minimal", _WORKSPACE, *_TEMPORARY)
_SCAN_DEPTH = "glob_scan_max_depth"


class NetworkTable(Struct, frozen=True):
    """The `network` table of a profile."""

    enabled: bool | None = None
    domains: dict[str, Literal["allow", "deny"]] = field(default_factory=dict)
    unix_sockets: dict[str, Literal["allow", "deny", "none"]] = field(default_factory=dict)


class ProfileTable(Struct, frozen=True):
    """One profile as a file has it."""

    description: str | None = None
    extends: str | None = None
    workspace_roots: dict[str, bool] = field(default_factory=dict)
    filesystem: dict[str, _Access | int | dict[str, _Access]] = field(default_factory=dict)
    network: NetworkTable = field(default_factory=NetworkTable)


class PermissionSettings(Struct, frozen=True):
    """The `[permissions]` table, with each profile by its name."""

    permissions: dict[str, ProfileTable] = field(default_factory=dict)


class Profiles:
    """The named profiles of one configuration."""

    def __init__(self, layers: Sequence[Layer], requirements: Requirements, home: Home) -> None:
        self._home = home
        self.overruled = overrule_projects(layers, requirements.rules.default_permissions)
        """What projects choose in place of each profile. A named one narrows it instead."""
        self._defining: dict[str, list[Layer]] = {}
        self._narrowing: dict[str, list[Layer]] = {}
        projects = [each for each in layers if isinstance(each.metadata.name, ProjectSource)]
        users = [each for each in layers if each not in projects]
        self._claim([requirements.profiles])
        self._claim(users)
        # What the administrator allows by name is not a project's to fill in.
        for name in requirements.rules.allowed_permission_profiles or ():
            self._defining.setdefault(name, [])
        self._claim([each for each in projects if each.gives_rights])
        for layer in layers:
            for name in _tables_of(layer):
                if layer not in self._defining.get(name, ()):
                    self._narrowing.setdefault(name, []).append(layer)
        self.tables = {
            name: _table(found, name) for name, found in sorted(self._defining.items()) if found
        }
        """Each profile as those who may define it wrote it."""

    def ignored_keys(self) -> Iterator[tuple[Layer, KeyPath]]:
        """The keys by which a lower rank would widen a profile."""
        for name, layers in self._narrowing.items():
            for layer in layers:
                for key, value in leaves(_tables_of(layer)[name], ("permissions", name)):
                    if not narrows(value):
                        yield layer, key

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
        limits: list[tuple[_Place, PathAccess]] = []
        extra_roots: dict[str, bool] = {}
        for each in line:
            table = self.tables[each]
            entries.update(_entries(self._defining[each], each))
            extra_roots |= table.workspace_roots
        for each in line:
            for layer in self._narrowing.get(each, ()):
                limits += [entry for entry in _entries([layer], each) if entry[1] != "write"]
        network = self._network(line)

        chosen = (expand_home(path, self._home.user) for path, on in extra_roots.items() if on)
        roots = [*workspace, *(os.path.normpath(os.path.join(cwd, path)) for path in chosen)]
        temporary = {key for key in _TEMPORARY if entries.get((key, "")) == "write"}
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
        tables = [_network_of(self._defining[name], name) for name in line]
        for name in line:
            for layer in self._narrowing.get(name, ()):
                kept = (leaf for leaf in leaves(_network_of([layer], name)) if narrows(leaf[1]))
                tables += [nested(key, value) for key, value in kept]
        return msgspec.convert(merged(*tables), NetworkTable)

    def _claim(self, rank: list[Layer]) -> None:
        """Give a rank the profiles that it defines or extends, unless a higher one has them."""
        tables = [table for layer in rank for table in _tables_of(layer).items()]
        parents = (lookup(table, ("extends",)) for _, table in tables)
        for name in (*dict(tables), *(each for each in parents if isinstance(each, str))):
            holders = [layer for layer in rank if name in _tables_of(layer)]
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
                raise _error(self._defining[line[0]], ("permissions", line[0], "extends"), advice)
            line.insert(0, parent)
        return line, parent

    def _rules(
        self, place: _Place, access: PathAccess, roots: list[str], *, kind: RuleKind
    ) -> list[PathRule]:
        key, below = place
        tmpdir = self._home.environ.get("TMPDIR", "")
        special: dict[str, Sequence[str]] = {
            ":root": ["/"],
            ":minimal": SYSTEM_PATHS,
            ":slash_tmp": ["/tmp"],
            ":tmpdir": [tmpdir] if os.path.isabs(tmpdir) else [],
            _WORKSPACE: roots,
        }
        if key in special:
            return [PathRule(access, folder, below, kind) for folder in special[key]]
        return [path_rule(access, os.path.join(key, below), self._home, kind=kind)]


def narrows(value: object) -> bool:
    """Whether a value in a profile takes access away when it is read as a limit."""
    return value is False or value in ("deny", "none", "read")


def path_rule(access: PathAccess, path: str, home: Home, *, kind: RuleKind) -> PathRule:
    """The rule for a path that is absolute or starts with `~`, and may be a glob."""
    names = path.removesuffix("/**").split("/")
    plain = next((index for index, name in enumerate(names) if is_glob(name)), len(names))
    folder = os.path.normpath(expand_home("/".join(names[:plain]) or "/", home.user))
    return PathRule(access, folder, "/".join(filter(None, names[plain:])), kind)


def _tables_of(layer: Layer) -> dict[str, object]:
    tables = layer.table.get("permissions")
    if not isinstance(tables, dict):
        return {}
    return {name: table for name, table in tables.items() if not name.startswith(":")}


def _table(layers: list[Layer], name: str) -> ProfileTable:
    return convert(layers, PermissionSettings).permissions[name]


def _network_of(layers: list[Layer], name: str) -> Json:
    """The `network` table that these layers give a profile. It raises for a key that is wrong."""
    key = "permissions", name, "network"
    network = _table(layers, name).network
    for host in network.domains:
        try:
            parse_pattern(host)
        except ValueError as error:
            raise _error(layers, (*key, "domains", host), str(error)) from None
    for path in network.unix_sockets:
        if not path.startswith("/") or "\0" in path:
            raise _error(layers, (*key, "unix_sockets", path), "a socket's path starts with /")
    table: Json = merged(*(lookup(layer.table, key) or {} for layer in layers))
    if table.get("mode") == "limited":
        advice = "turngate cannot limit a request's method; list the hosts in `domains` instead"
        raise _error(layers, (*key, "mode"), advice)
    return table


def _named(decision: str, table: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(name for name in table if table[name] == decision)


def _entries(layers: list[Layer], name: str) -> Iterator[tuple[_Place, PathAccess]]:
    """The path rules that these layers give a profile. It raises for one that makes no sense."""
    for key, value in leaves(_table(layers, name).filesystem):
        if key == (_SCAN_DEPTH,):  # a glob is followed to any depth, which can only deny more
            continue
        top = _WORKSPACE if key[0] == ":project_roots" else key[0]
        below = os.path.normpath(key[1]) if key[1:] else "."
        below = "" if below in (".", "**") else below.removesuffix("/**")
        if problem := _problem(top, below, value):
            raise _error(layers, ("permissions", name, "filesystem", *key), problem)
        yield (top, below), "deny" if value == "none" else value


def _problem(top: str, below: str, access: object) -> str | None:
    """What is wrong with a path rule, if anything."""
    if isinstance(access, int):
        return 'write "read", "write" or "deny"'
    if "\0" in top + below:
        return "a path cannot hold a NUL character"
    if top not in _SPECIAL and top != "~" and not top.startswith(("/", "~/")):
        return f"a path starts with / or ~/, or is one of {', '.join(_SPECIAL)}"
    if below.startswith("/") or ".." in below.split("/"):
        return f"this path must lie below {top}"
    if is_glob(top.removesuffix("/**") + below) and access not in ("deny", "none"):
        return "a glob can only deny; name a file or a folder"
    if access == "write" and not below and top in (":root", "/", "/**"):
        return "no sandbox can leave all writable; name folders, or use :danger-full-access"
    return None


def _error(layers: list[Layer], key: KeyPath, advice: str) -> ConfigError:
    layer = origin_of(layers, key) or layers[-1]
    return ConfigError(layer.place(key), f"`{join_key(*key)}`: {advice}")
