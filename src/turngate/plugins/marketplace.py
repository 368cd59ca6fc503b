"""A marketplace's manifest, and where marketplaces are found. It blocks."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from turngate.config.home import Home
from turngate.config.json_file import read_json
from turngate.config.plugins import NAME, inside
from turngate.config.resolved import Config
from turngate.plugins.git import remote_url
from turngate.protocol.errors import RpcError
from turngate.protocol.plugins import (
    AuthPolicy,
    GitSource,
    InstallPolicy,
    LocalSource,
    MarketplaceInterface,
)
from turngate.protocol.wire import Json
from turngate.repository import find_root

MANIFESTS = (
    ".agents/plugins/marketplace.json",
    ".agents/plugins/api_marketplace.json",
    ".claude-plugin/marketplace.json",
    ".cursor-plugin/marketplace.json",
)


class MarketplaceOrigin(msgspec.Struct, omit_defaults=True):
    """A `[marketplaces.NAME]` table."""

    source_type: str = ""
    source: str = ""
    ref: str | None = None
    sparse_paths: tuple[str, ...] = ()


class _Origins(msgspec.Struct):
    """The `[marketplaces]` table of the configuration."""

    marketplaces: dict[str, MarketplaceOrigin] = {}


class Policy(msgspec.Struct, frozen=True):
    """Whether a marketplace lets a plugin be installed, and when its user signs in."""

    installation: InstallPolicy = "AVAILABLE"
    authentication: AuthPolicy = "ON_INSTALL"


class _Entry(msgspec.Struct):
    """One plugin in a marketplace's manifest."""

    name: str
    source: str | dict[str, str | None]
    policy: Policy = Policy()


class _Manifest(msgspec.Struct):
    """A `marketplace.json`, whose entries are checked one by one so that a bad one spoils none."""

    name: str
    plugins: list[Json]
    interface: MarketplaceInterface | None = None
    metadata: Json = {}


class Offer(NamedTuple):
    """A plugin that a marketplace lists, and where to get it."""

    id: str
    name: str
    source: LocalSource | GitSource
    policy: Policy
    entry: Json
    """The marketplace's entry as written, which stands in for a missing manifest."""


class Marketplace:
    """A folder with a manifest that offers plugins. Making one reads and checks that file."""

    def __init__(self, path: Path) -> None:
        suffix = next((each for each in MANIFESTS if str(path).endswith(f"/{each}")), None)
        if not suffix:
            raise _invalid(path, f"a marketplace's manifest is one of {', '.join(MANIFESTS)}")
        self.path = path
        self.root = path.parents[suffix.count("/")]
        if not (file := inside(self.root, suffix) and read_json(path)) or file.problem:
            raise _invalid(path, file.problem if file else "there is no such file in the folder")
        try:
            manifest = msgspec.convert(file.table, _Manifest)
            self.name = checked_name(manifest.name)
        except msgspec.ValidationError as error:
            raise _invalid(path, file.places.explain(error)) from None
        except ValueError as error:
            raise _invalid(path, error) from None
        self.interface = manifest.interface
        self._plugin_root = str(manifest.metadata.get("pluginRoot", ""))
        self.offers: dict[str, Offer] = {}
        self.unusable: dict[str, str] = {}
        """Why each other plugin is not on offer."""
        for index, raw in enumerate(manifest.plugins):
            try:
                offer = self._read_offer(raw)
                self.offers.setdefault(offer.name, offer)
            except ValueError as error:
                name = str(raw.get("name"))
                problem = file.places.explain(error, "plugins", index)
                self.unusable[name] = f"plugin `{name}` cannot be used: {problem}"

    @classmethod
    def at(cls, root: Path) -> "Marketplace":
        if not (path := _manifest_in(root)):
            raise _invalid(root, f"it has no manifest; add one of {', '.join(MANIFESTS)}")
        return cls(path)

    def offer(self, name: str) -> Offer:
        if name not in self.offers:
            missing = f"plugin `{name}` was not found in marketplace `{self.name}`"
            raise RpcError(self.unusable.get(name, missing), "pluginNotFound")
        return self.offers[name]

    def _read_offer(self, raw: Json) -> Offer:
        entry = msgspec.convert(raw, _Entry)
        name = checked_name(entry.name)
        source = self._source(entry.source)
        return Offer(f"{name}@{self.name}", name, source, policy=entry.policy, entry=raw)

    def _source(self, written: str | dict[str, Any]) -> LocalSource | GitSource:
        fields = {"source": "local", "path": written} if isinstance(written, str) else written
        kind = fields.get("source")
        path = fields.get("path")
        if kind in ("url", "git", "git-subdir", "github"):
            url = remote_url(fields.get("url") or fields.get("repo") or "")
            return GitSource(url=url, path=path, ref_name=fields.get("ref"), sha=fields.get("sha"))
        if kind != "local" or not path:
            raise ValueError("its source must be a folder or a git repository")
        relative = path if path.startswith(".") else os.path.join(self._plugin_root, path)
        if not (folder := inside(self.root, relative)):
            raise ValueError(f"{path!r} leads out of the marketplace's folder")
        return LocalSource(str(folder))


def checked_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ValueError(f"{name!r} cannot name a folder; use letters, digits, `-`, `_` and `.`")
    return name


def origins(config: Config) -> dict[str, MarketplaceOrigin]:
    added = config.section(_Origins).marketplaces
    return {name: added[name] for name in sorted(added) if NAME.fullmatch(name)}


def clone_folder(home: Home, name: str) -> Path:
    return home.root / ".tmp" / "marketplaces" / name


def root_of(home: Home, name: str, origin: MarketplaceOrigin) -> Path:
    return home.root / origin.source if origin.source_type == "local" else clone_folder(home, name)


def marketplace_roots(home: Home, config: Config, cwds: Iterable[str]) -> list[Path]:
    """The marketplaces that were added, then the user's own and those of these folders."""
    nearby = [home.user]
    for cwd in map(Path, cwds):
        nearby += [cwd, find_root(cwd)]
    added = [root_of(home, name, origin) for name, origin in origins(config).items()]
    return list(dict.fromkeys([*added, *filter(_manifest_in, nearby)]))


def _manifest_in(root: Path) -> Path | None:
    return next((root / each for each in MANIFESTS if os.path.lexists(root / each)), None)


def _invalid(path: Path, problem: object) -> RpcError:
    return RpcError(f"invalid marketplace {path}: {problem}", "invalidMarketplace")
