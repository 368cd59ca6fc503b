"""Reads the `[permissions.NAME]` tables of some layers, and refuses what makes no sense."""

import os
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, field

from turngate.config.errors import ConfigError
from turngate.config.keys import KeyPath, join_key
from turngate.config.layer import Layer, convert, origin_of
from turngate.config.tables import leaves, lookup, merged
from turngate.network.rules import parse_pattern
from turngate.protocol.permissions import PathAccess, is_glob
from turngate.protocol.wire import Json

_Access = Literal["read", "write", "deny", "none"]
Place = tuple[str, str]
"""A key of `filesystem`, and a path below it or "" for the place itself."""

WORKSPACE = ":workspace_roots"
TEMPORARY = (":slash_tmp", ":tmpdir")
_SPECIAL = (":root", ":minimal", WORKSPACE, *TEMPORARY)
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


def narrows(value: object) -> bool:
    """Whether a value in a profile takes access away when it is read as a limit."""
    return value is False or value in ("deny", "none", "read")


def tables_of(layer: Layer) -> dict[str, object]:
    tables = layer.table.get("permissions")
    if not isinstance(tables, dict):
        return {}
    return {name: table for name, table in tables.items() if not name.startswith(":")}


def profile_table(layers: list[Layer], name: str) -> ProfileTable:
    return convert(layers, PermissionSettings).permissions[name]


def network_of(layers: list[Layer], name: str) -> Json:
    """The `network` table that these layers give a profile. It raises for a key that is wrong."""
    key = "permissions", name, "network"
    network = profile_table(layers, name).network
    for host in network.domains:
        try:
            parse_pattern(host)
        except ValueError as error:
            raise error_at(layers, (*key, "domains", host), str(error)) from None
    for path in network.unix_sockets:
        if not path.startswith("/") or "\0" in path:
            raise error_at(layers, (*key, "unix_sockets", path), "a socket's path starts with /")
    table: Json = merged(*(lookup(layer.table, key) or {} for layer in layers))
    if table.get("mode") == "limited":
        advice = "turngate cannot limit a request's method; list the hosts in `domains` instead"
        raise error_at(layers, (*key, "mode"), advice)
    return table


def path_entries(layers: list[Layer], name: str) -> Iterator[tuple[Place, PathAccess]]:
    """The path rules that these layers give a profile. It raises for one that makes no sense."""
    for key, value in leaves(profile_table(layers, name).filesystem):
        if key == (_SCAN_DEPTH,):  # a glob is followed to any depth, which can only deny more
            continue
        top = WORKSPACE if key[0] == ":project_roots" else key[0]
        below = os.path.normpath(key[1]) if key[1:] else "."
        below = "" if below in (".", "**") else below.removesuffix("/**")
        if problem := _problem(top, below, value):
            raise error_at(layers, ("permissions", name, "filesystem", *key), problem)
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


def error_at(layers: list[Layer], key: KeyPath, advice: str) -> ConfigError:
    layer = origin_of(layers, key) or layers[-1]
    return ConfigError(layer.place(key), f"`{join_key(*key)}`: {advice}")
