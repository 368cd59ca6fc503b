"""Changes to marketplaces and plugins: the slow part first, then one short commit."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from turngate.config.home import Home
from turngate.config.keys import join_key
from turngate.config.loader import ConfigLoader
from turngate.config.plugins import inside, installed_root, plugin_folder
from turngate.exec.git import Git
from turngate.exec.launcher import Launcher
from turngate.plugins.folders import discard, make_stage, stage_plugin, swap_in
from turngate.plugins.git import download, remote_url, revision
from turngate.plugins.marketplace import (
    Marketplace,
    MarketplaceOrigin,
    Offer,
    clone_folder,
    origins,
    root_of,
)
from turngate.protocol.config import ConfigEdit
from turngate.protocol.errors import RpcError, invalid_params
from turngate.protocol.plugins import GitSource, MarketplaceAddResponse
from turngate.user_home import expand_home

Commit = Callable[[Callable[[], Awaitable[None]]], Awaitable[None]]
"""Runs the work with the `config` queue held."""


class Installer:
    """Adds, upgrades and removes marketplaces, and installs the plugins that they offer."""

    def __init__(
        self,
        home: Home,
        environ: Mapping[str, str],
        loader: ConfigLoader,
        launcher: Launcher,
        commit: Commit,
        before_download: Callable[[], None],
    ) -> None:
        self._home = home
        self._environ = environ
        self._loader = loader
        self._launcher = launcher
        self._commit = commit
        self._before_download = before_download

    async def add(
        self, source: str, ref: str | None, sparse_paths: Sequence[str]
    ) -> MarketplaceAddResponse:
        origin = await asyncio.to_thread(self._origin, source.strip(), ref, tuple(sparse_paths))
        if origin.source_type == "local":
            return await self._record(origin, Path(origin.source))
        for name, known in origins(await self._loader.load()).items():
            root = clone_folder(self._home, name)
            if known == origin and await asyncio.to_thread(root.is_dir):
                return MarketplaceAddResponse(name, str(root), True)
        async with self._stage() as stage:
            await self._download(stage, origin.source, origin.ref, origin.sparse_paths)
            return await self._record(origin, stage)

    async def remove(self, name: str) -> Path | None:
        """Forget a marketplace, and return the download that went with it. Its plugins stay."""
        origin = await self._added(name)

        async def forget() -> None:
            await self._set("marketplaces", name, None)
            if name in origins(await self._loader.load()):
                message = f"marketplace `{name}` is set outside your own config; remove it there"
                raise RpcError(message, "configLayerReadonly")
            await asyncio.to_thread(discard, clone_folder(self._home, name))

        await self._commit(forget)
        return None if origin.source_type == "local" else clone_folder(self._home, name)

    async def upgrade(self, name: str) -> Path | None:
        """Fetch a marketplace and renew its plugins. Returns its folder if it has changed."""
        origin = await self._added(name)
        root = clone_folder(self._home, name)
        async with self._stage() as stage:
            git = await self._download(stage, origin.source, origin.ref, origin.sparse_paths)
            if await revision(git, stage) == await revision(git, root):
                return None
            fetched = await asyncio.to_thread(Marketplace.at, stage)
            if fetched.name != name:
                message = f"marketplace `{name}` is now `{fetched.name}`; remove it and add it anew"
                raise RpcError(message, "invalidMarketplace")
            # The plugins go first: if one fails, the next upgrade still finds work to do.
            for offer in await asyncio.to_thread(self._installed, fetched):
                await self.install(fetched, offer.name, renewing=True)

            async def replace() -> None:
                if await self._added(name) == origin:
                    await asyncio.to_thread(swap_in, stage, root)

            await self._commit(replace)
        return root

    async def marketplace(self, name: str) -> Marketplace:
        root = root_of(self._home, name, await self._added(name))
        return await asyncio.to_thread(Marketplace.at, root)

    async def install(self, marketplace: Marketplace, name: str, renewing: bool = False) -> Offer:
        offer = marketplace.offer(name)
        if offer.policy.installation == "NOT_AVAILABLE" and not renewing:
            raise RpcError(f"its marketplace does not offer `{offer.id}`", "pluginNotAvailable")
        folder = self._folder(offer.id)
        async with self._stage() as stage, self._stage() as clone:
            if isinstance(origin := offer.source, GitSource):
                await self._download(clone, origin.url, origin.sha or origin.ref_name)
            boundary = clone if isinstance(origin, GitSource) else marketplace.root
            if not (source := await asyncio.to_thread(inside, boundary, origin.path or "")):
                raise ValueError(f"{origin.path!r} leads out of the plugin's repository")
            await asyncio.to_thread(stage_plugin, offer, source, boundary=boundary, folder=stage)

            async def put_in_place() -> None:
                if renewing and not await asyncio.to_thread(installed_root, folder):
                    return  # uninstalled meanwhile
                if not renewing:  # first, since an entry without files does nothing
                    await self._set("plugins", offer.id, {"enabled": True})
                await asyncio.to_thread(swap_in, stage, folder)

            await self._commit(put_in_place)
        return offer

    async def uninstall(self, plugin_id: str) -> None:
        folder = self._folder(plugin_id)

        async def forget() -> None:
            await self._set("plugins", plugin_id, None)
            await asyncio.to_thread(discard, folder)

        await self._commit(forget)

    def _origin(
        self, source: str, ref: str | None, sparse_paths: tuple[str, ...]
    ) -> MarketplaceOrigin:
        if "\0" in source:
            raise invalid_params("source must not contain NUL")
        if source.startswith(("/", "./", "../", "~/")) or source in (".", "..", "~"):
            if ref or sparse_paths:
                raise RpcError("only a git source has a ref or sparse paths", "invalidGitSource")
            path = expand_home(source, self._home.user)
            return MarketplaceOrigin("local", os.path.realpath(path))
        before_ref = "#" if ":" in source or "#" in source else "@"  # a URL's `@` ends its user
        source, _, written = source.partition(before_ref)
        try:
            url = source if source.startswith("file:///") else remote_url(source)
        except ValueError as error:
            raise RpcError(f"{error}; a folder starts with / or ./", "invalidGitSource") from None
        return MarketplaceOrigin(
            source_type="git", source=url, ref=ref or written or None, sparse_paths=sparse_paths
        )

    async def _record(self, origin: MarketplaceOrigin, folder: Path) -> MarketplaceAddResponse:
        name = (await asyncio.to_thread(Marketplace.at, folder)).name
        root = root_of(self._home, name, origin)
        added = MarketplaceAddResponse(name, str(root), already_added=False)

        async def record() -> None:
            known = origins(await self._loader.load()).get(name)
            if known not in (None, origin):
                message = f"marketplace `{name}` was added from another source; remove it first"
                raise RpcError(message, "marketplaceExists")
            added.already_added = known is not None
            if folder != root:
                await asyncio.to_thread(swap_in, folder, root)
            await self._set("marketplaces", name, msgspec.json.decode(msgspec.json.encode(origin)))

        await self._commit(record)
        return added

    async def _added(self, name: str) -> MarketplaceOrigin:
        if not (origin := origins(await self._loader.load()).get(name)):
            raise RpcError(f"marketplace `{name}` has not been added", "marketplaceNotFound")
        return origin

    def _folder(self, plugin_id: str) -> Path:
        if not (folder := plugin_folder(self._home, plugin_id)):
            message = f"invalid plugin id {plugin_id!r}: use name@marketplace"
            raise RpcError(message, "invalidPlugin")
        return folder

    def _installed(self, marketplace: Marketplace) -> list[Offer]:
        offers = marketplace.offers.values()
        return [offer for offer in offers if installed_root(self._folder(offer.id))]

    async def _set(self, table: str, name: str, value: Any) -> None:
        await self._loader.write([ConfigEdit(join_key(table, name), value, "upsert")])

    async def _download(
        self, folder: Path, url: str, ref: str | None, sparse_paths: Sequence[str] = ()
    ) -> Git:
        secrets = (await self._loader.load()).secret_variables
        environ = {name: value for name, value in self._environ.items() if name not in secrets}
        git = Git(self._launcher, environ, download=True)
        self._before_download()
        await download(git, folder, url, ref=ref, sparse_paths=sparse_paths)
        return git

    @contextlib.asynccontextmanager
    async def _stage(self) -> AsyncIterator[Path]:
        try:
            stage = await asyncio.to_thread(make_stage, self._home.root / "plugins" / ".staging")
            try:
                yield stage
            finally:
                await asyncio.to_thread(discard, stage)
        except (OSError, ValueError) as error:
            raise RpcError(f"could not install: {error}", "installFailed") from None
