"""Wire types of `marketplace/*` and `plugin/*`."""

from typing import Annotated, Literal

import msgspec

from turngate.protocol.hooks import HookEventName
from turngate.protocol.skills import SkillMetadata
from turngate.protocol.wire import AbsolutePath, Json, Params, Wire

InstallPolicy = Literal["NOT_AVAILABLE", "AVAILABLE", "INSTALLED_BY_DEFAULT"]
AuthPolicy = Literal["ON_INSTALL", "ON_USE"]


class MarketplaceAddParams(Params):
    source: str
    ref_name: str | None = None
    sparse_paths: list[str] | None = None


class MarketplaceAddResponse(Wire):
    marketplace_name: str
    installed_root: str
    already_added: bool


class MarketplaceRemoveParams(Params):
    marketplace_name: str


class MarketplaceRemoveResponse(Wire):
    marketplace_name: str
    installed_root: str | None


class MarketplaceUpgradeParams(Params):
    marketplace_name: str | None = None


class MarketplaceUpgradeError(Wire):
    marketplace_name: str
    message: str


class MarketplaceUpgradeResponse(Wire):
    selected_marketplaces: list[str]
    upgraded_roots: list[str]
    errors: list[MarketplaceUpgradeError]


class LocalSource(Wire, tag="local"):
    path: str


class GitSource(Wire, tag="git"):
    url: str
    path: str | None = None
    ref_name: str | None = None
    sha: str | None = None


class PluginInterface(Wire):
    display_name: str | None = None
    short_description: str | None = None
    long_description: str | None = None
    developer_name: str | None = None
    category: str | None = None
    capabilities: list[str] = msgspec.field(default_factory=list)
    screenshots: list[str] = msgspec.field(default_factory=list)
    screenshot_urls: list[str] = msgspec.field(default_factory=list)


class PluginSummary(Wire):
    id: str
    name: str
    source: LocalSource | GitSource
    installed: bool
    enabled: bool
    install_policy: InstallPolicy
    auth_policy: AuthPolicy
    local_version: str | None
    interface: PluginInterface


class MarketplaceInterface(Wire):
    display_name: str | None = None


class MarketplaceEntry(Wire):
    name: str
    path: str
    interface: MarketplaceInterface | None
    plugins: list[PluginSummary]


class MarketplaceLoadError(Wire):
    marketplace_path: str
    message: str


class PluginListParams(Params):
    cwds: Annotated[list[AbsolutePath], msgspec.Meta(max_length=256)] | None = None
    marketplace_kinds: list[str] | None = None


class PluginListResponse(Wire):
    marketplaces: list[MarketplaceEntry]
    marketplace_load_errors: list[MarketplaceLoadError]


class PluginParams(Params):
    plugin_name: str
    marketplace_path: AbsolutePath | None = None
    remote_marketplace_name: str | None = None


class PluginHookSummary(Wire):
    key: str
    event_name: HookEventName


class PluginDetail(Wire):
    marketplace_name: str
    marketplace_path: str
    summary: PluginSummary
    description: str | None
    skills: list[SkillMetadata] = msgspec.field(default_factory=list)
    hooks: list[PluginHookSummary] = msgspec.field(default_factory=list)
    mcp_servers: list[str] = msgspec.field(default_factory=list)
    apps: list[Json] = msgspec.field(default_factory=list)
    app_templates: list[Json] = msgspec.field(default_factory=list)


class PluginReadResponse(Wire):
    plugin: PluginDetail


class PluginInstallResponse(Wire):
    auth_policy: AuthPolicy
    apps_needing_auth: list[Json] = msgspec.field(default_factory=list)


class PluginUninstallParams(Params):
    plugin_id: str
