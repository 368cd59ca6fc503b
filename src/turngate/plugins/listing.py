"""Marketplaces and plugins, as clients are shown them. It blocks."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from turngate.config.home import Home
from turngate.config.plugins import Plugin, installed_root, is_enabled, plugin_folder
from turngate.config.resolved import Config
from turngate.plugins.marketplace import Marketplace, Offer, marketplace_roots
from turngate.protocol import plugins as wire
from turngate.protocol.errors import RpcError
from turngate.redaction import without_user


def list_plugins(home: Home, config: Config, cwds: Iterable[str]) -> wire.PluginListResponse:
    response = wire.PluginListResponse([], [])
    for root in marketplace_roots(home, config, cwds):
        try:
            market = Marketplace.at(root)
        except RpcError as error:
            place = root
            problems = [error.message]
        else:
            place = market.path
            problems = list(market.unusable.values())
            plugins = [describe(home, config, offer)[0] for offer in market.offers.values()]
            entry = wire.MarketplaceEntry(
                name=market.name, path=str(place), interface=market.interface, plugins=plugins
            )
            response.marketplaces.append(entry)
        errors = (wire.MarketplaceLoadError(str(place), problem) for problem in problems)
        response.marketplace_load_errors.extend(errors)
    return response


def describe(home: Home, config: Config, offer: Offer) -> tuple[wire.PluginSummary, Plugin | None]:
    """An offer's summary, and the plugin itself unless that is still in another repository."""
    installed = installed_root(plugin_folder(home, offer.id))
    root = Path(offer.source.path) if isinstance(offer.source, wire.LocalSource) else installed
    plugin = Plugin(offer.id, root, entry=offer.entry) if root else None
    fields = offer.entry | (plugin.manifest.table if plugin else {})
    shown = fields.get("interface")

    def text(key: str, otherwise: str = "") -> str | None:
        values = shown.get(key) if isinstance(shown, dict) else None, fields.get(otherwise or key)
        return next((each for each in values if isinstance(each, str)), None)

    interface = wire.PluginInterface(
        display_name=text("displayName"),
        short_description=text("shortDescription", "description"),
        long_description=text("longDescription", "description"),
        developer_name=text("developerName"),
        category=text("category"),
    )
    source = offer.source
    if config.user and isinstance(source, wire.GitSource):  # the login in it is the admin's
        source = replace(source, url=without_user(source.url))
    summary = wire.PluginSummary(
        id=offer.id,
        name=offer.name,
        source=source,
        installed=bool(installed),
        enabled=bool(installed) and is_enabled(config.table, offer.id),
        install_policy=offer.policy.installation,
        auth_policy=offer.policy.authentication,
        local_version=text("version"),
        interface=interface,
    )
    return summary, plugin
