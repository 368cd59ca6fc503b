"""`marketplace/*` and `plugin/*`. A download leaves the `config` queue until it commits."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from turngate.hooks.discovery import plugin_origins
from turngate.hooks.hook import Hook, read_hooks
from turngate.methods.request import Request, load_config
from turngate.plugins.installer import Installer
from turngate.plugins.listing import describe, list_plugins
from turngate.plugins.marketplace import Marketplace, origins
from turngate.principal import Principal, is_admin
from turngate.protocol import plugins as wire
from turngate.protocol.errors import RpcError
from turngate.rpc.registry import Registry
from turngate.runtime import exclusive
from turngate.services import Services

if TYPE_CHECKING:
    from turngate.importer.plan import Market

family = Registry()
_CONFIG = exclusive("config")


async def install_imported(
    services: Services, user: Principal | None, plugin_id: str, market: "Market"
) -> None:
    """Install `name@marketplace` for an import, and add its marketplace first if it is new."""
    if user:  # it would be fetched as the server, for everyone
        raise RpcError("plugins are not imported here; an admin installs them", "adminsOnly")
    installer = _installer(services)
    name, _, marketplace = plugin_id.partition("@")
    if market.source:  # its manifest may give it another name
        marketplace = (await installer.add(market.source, market.ref, ())).marketplace_name
    await installer.install(await installer.marketplace(marketplace), name)


def _installer(services: Services, before_download: Callable[[], None] = lambda: None) -> Installer:
    async def commit(work: Callable[[], Awaitable[None]]) -> None:
        async def apply() -> None:
            await work()
            await services.reconfigurer.reload()

        if services.scheduler.is_held(_CONFIG):
            await apply()
        else:  # as a job of its own, which no disconnect cuts short
            await services.scheduler.run("change plugins", _CONFIG, apply, services.background)

    return Installer(
        home=services.home,
        environ=services.environ,
        loader=services.config,
        launcher=services.launcher,
        commit=commit,
        before_download=before_download,
    )


@family.method("marketplace/add", scope=_CONFIG)
async def add(request: Request, params: wire.MarketplaceAddParams) -> wire.MarketplaceAddResponse:
    installer = _installer(request.services, before_download=request.detach)
    return await installer.add(params.source, params.ref_name, params.sparse_paths or ())


@family.method("marketplace/remove", scope=_CONFIG)
async def remove(
    request: Request, params: wire.MarketplaceRemoveParams
) -> wire.MarketplaceRemoveResponse:
    root = await _installer(request.services).remove(params.marketplace_name)
    return wire.MarketplaceRemoveResponse(params.marketplace_name, str(root) if root else None)


@family.method("marketplace/upgrade", scope=_CONFIG)
async def upgrade(
    request: Request, params: wire.MarketplaceUpgradeParams
) -> wire.MarketplaceUpgradeResponse:
    added = origins(await request.services.config.load())
    names = [name for name in added if added[name].source_type == "git"]
    if (chosen := params.marketplace_name) is not None:
        if chosen not in names:
            raise RpcError(f"marketplace `{chosen}` was not added from git", "marketplaceNotFound")
        names = [chosen]
    installer = _installer(request.services, before_download=request.detach)
    response = wire.MarketplaceUpgradeResponse(names, [], [])
    for name in names:
        try:
            if root := await installer.upgrade(name):
                response.upgraded_roots.append(str(root))
        except RpcError as error:
            response.errors.append(wire.MarketplaceUpgradeError(name, error.message))
    return response


@family.method("plugin/install", scope=_CONFIG)
async def install(request: Request, params: wire.PluginParams) -> wire.PluginInstallResponse:
    installer = _installer(request.services, before_download=request.detach)
    offer = await installer.install(await _marketplace(params), params.plugin_name)
    return wire.PluginInstallResponse(offer.policy.authentication)


@family.method("plugin/uninstall", scope=_CONFIG)
async def uninstall(request: Request, params: wire.PluginUninstallParams) -> None:
    await _installer(request.services).uninstall(params.plugin_id)


@family.method("plugin/list", access="users")
async def list_all(request: Request, params: wire.PluginListParams) -> wire.PluginListResponse:
    if "local" not in (params.marketplace_kinds or ["local"]):
        return wire.PluginListResponse([], [])
    config = await load_config(request)
    cwds = (params.cwds or ()) if is_admin(request.user) else ()  # only an admin can install
    return await asyncio.to_thread(list_plugins, request.services.home, config, cwds)


@family.method("plugin/installed", access="users")
async def list_installed(
    request: Request, params: wire.PluginListParams
) -> wire.PluginListResponse:
    response = await list_all(request, params)
    for marketplace in response.marketplaces:
        marketplace.plugins = [plugin for plugin in marketplace.plugins if plugin.installed]
    response.marketplaces = [each for each in response.marketplaces if each.plugins]
    return response


@family.method("plugin/read", access="users")
async def read(request: Request, params: wire.PluginParams) -> wire.PluginReadResponse:
    services = request.services
    config = await load_config(request)
    if not is_admin(request.user):
        listed = await asyncio.to_thread(list_plugins, services.home, config, ())
        if params.marketplace_path not in [each.path for each in listed.marketplaces]:
            raise RpcError("give a marketplacePath from plugin/list", "marketplaceNotFound")
    market = await _marketplace(params)
    offer = market.offer(params.plugin_name)
    summary, plugin = await asyncio.to_thread(describe, services.home, config, offer)
    detail = wire.PluginDetail(
        marketplace_name=market.name,
        marketplace_path=str(market.path),
        summary=summary,
        description=summary.interface.long_description,
    )
    if plugin:
        detail.skills = (await services.skills.of_plugin(plugin, config)).skills
        detail.mcp_servers = sorted(plugin.mcp_servers)
        detail.hooks = [
            wire.PluginHookSummary(hook.key, hook.event.wire_name)
            for origin in plugin_origins(plugin)
            for hook in read_hooks(origin)
            if isinstance(hook, Hook)
        ]
    return wire.PluginReadResponse(detail)


async def _marketplace(params: wire.PluginParams) -> Marketplace:
    if params.remote_marketplace_name or not params.marketplace_path:
        message = "give a marketplacePath from plugin/list; hosted catalogs are not supported"
        raise RpcError(message, "marketplaceNotFound")
    return await asyncio.to_thread(Marketplace, Path(params.marketplace_path))
