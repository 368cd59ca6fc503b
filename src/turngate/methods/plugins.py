"""`marketplace/*` and `plugin/*`. A download leaves the `config` queue until it commits."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from turngate.hooks.discovery import plugin_origins
from turngate.hooks.hook import Hook, read_hooks
from turngate.methods.request import Request
from turngate.plugins.installer import Installer
from turngate.plugins.listing import describe, list_plugins
from turngate.plugins.marketplace import Marketplace, origins
from turngate.principal import is_admin
from turngate.protocol import plugins as wire
from turngate.protocol.errors import RpcError
from turngate.rpc.registry import Registry
from turngate.runtime import exclusive
from turngate.services import Services

family = Registry()


async def add_marketplace(
    services: Services, source: str, ref: str | None = None, *, holds_config: bool
) -> wire.MarketplaceAddResponse:
    """Add a marketplace from an absolute path, `owner/repo` or a git URL, or raise `RpcError`."""
    return await _installer(services, holds_config).add(source, ref, ())


async def install_plugin(services: Services, plugin_id: str, *, holds_config: bool) -> None:
    """Install `name@marketplace` from a marketplace that has been added, or raise `RpcError`."""
    installer = _installer(services, holds_config)
    (name, _, marketplace) = plugin_id.partition("@")
    await installer.install(await installer.marketplace(marketplace), name)


def _installer(services: Services, holds_config: bool, request: Request | None = None) -> Installer:
    def leave_queue() -> None:
        nonlocal holds_config
        if request and holds_config:
            holds_config = False
            request.detach()

    async def commit(work: Callable[[], Awaitable[None]]) -> None:
        async def apply() -> None:
            await work()
            await services.reconfigurer.reload()

        if holds_config:
            await apply()
        else:
            scope = exclusive("config")
            await services.scheduler.run("change plugins", scope, apply, owner=services.background)

    return Installer(
        home=services.home,
        environ=services.environ,
        loader=services.config,
        launcher=services.launcher,
        commit=commit,
        before_download=leave_queue,
    )


@family.method("marketplace/add", scope=exclusive("config"))
async def add(request: Request, params: wire.MarketplaceAddParams) -> wire.MarketplaceAddResponse:
    installer = _installer(request.services, holds_config=True, request=request)
    return await installer.add(params.source, params.ref_name, params.sparse_paths or ())


@family.method("marketplace/remove", scope=exclusive("config"))
async def remove(
    request: Request, params: wire.MarketplaceRemoveParams
) -> wire.MarketplaceRemoveResponse:
    root = await _installer(request.services, holds_config=True).remove(params.marketplace_name)
    return wire.MarketplaceRemoveResponse(params.marketplace_name, str(root) if root else None)


@family.method("marketplace/upgrade", scope=exclusive("config"))
async def upgrade(
    request: Request, params: wire.MarketplaceUpgradeParams
) -> wire.MarketplaceUpgradeResponse:
    added = origins(await request.services.config.load())
    names = [name for name in added if added[name].source_type == "git"]
    if (chosen := params.marketplace_name) is not None:
        if chosen not in names:
            raise RpcError(f"marketplace `{chosen}` was not added from git", "marketplaceNotFound")
        names = [chosen]
    installer = _installer(request.services, holds_config=True, request=request)
    response = wire.MarketplaceUpgradeResponse(names, [], [])
    for name in names:
        try:
            if root := await installer.upgrade(name):
                response.upgraded_roots.append(str(root))
        except RpcError as error:
            response.errors.append(wire.MarketplaceUpgradeError(name, error.message))
    return response


@family.method("plugin/install", scope=exclusive("config"))
async def install(request: Request, params: wire.PluginParams) -> wire.PluginInstallResponse:
    installer = _installer(request.services, holds_config=True, request=request)
    offer = await installer.install(await _marketplace(params), params.plugin_name)
    return wire.PluginInstallResponse(offer.policy.authentication)


@family.method("plugin/uninstall", scope=exclusive("config"))
async def uninstall(request: Request, params: wire.PluginUninstallParams) -> None:
    await _installer(request.services, holds_config=True).uninstall(params.plugin_id)


@family.method("plugin/list", access="users")
async def list_all(request: Request, params: wire.PluginListParams) -> wire.PluginListResponse:
    if "local" not in (params.marketplace_kinds or ["local"]):
        return wire.PluginListResponse([], [])
    config = await request.services.config.of(request.user).load()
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
    config = await services.config.of(request.user).load()
    if not is_admin(request.user):
        listed = await asyncio.to_thread(list_plugins, services.home, config, ())
        if params.marketplace_path not in [each.path for each in listed.marketplaces]:
            raise RpcError("give a marketplacePath from plugin/list", "marketplaceNotFound")
    market = await _marketplace(params)
    offer = market.offer(params.plugin_name)
    summary, plugin = await asyncio.to_thread(describe, services.home, config, offer)
    about = summary.interface.long_description
    detail = wire.PluginDetail(
        marketplace_name=market.name,
        marketplace_path=str(market.path),
        summary=summary,
        description=about,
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
