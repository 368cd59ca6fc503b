"""A server's providers: which one to use, and the HTTP session that they share."""

import asyncio
import contextlib
import importlib
from collections.abc import AsyncGenerator, Mapping
from typing import TYPE_CHECKING

from turngate.auth.credentials import Credentials, NoCredentialError
from turngate.protocol.errors import RpcError
from turngate.providers import catalog
from turngate.providers.access import Access
from turngate.providers.model import Event, ModelRequest, Provider, ProviderError

if TYPE_CHECKING:
    from turngate.config.resolved import Config
    from turngate.exec.launcher import Launcher
    from turngate.providers.http import Http


class Providers:
    def __init__(
        self, credentials: Credentials, launcher: "Launcher", environ: Mapping[str, str]
    ) -> None:
        self._credentials, self._launcher, self._environ = credentials, launcher, environ
        self._access: dict[str, Access] = {}
        self._http: Http | None = None
        self._warming = asyncio.Lock()
        self._warm = self._closed = False

    async def warm(self) -> None:
        async with self._warming:
            if not self._warm:
                await asyncio.to_thread(importlib.import_module, "turngate.providers.remote")
                self._warm = True

    async def close(self) -> None:
        self._closed = True
        if self._http:
            await self._http.close()

    async def default_provider(self, config: "Config", model: str | None = None) -> str:
        """The configured one, else the one whose key there is."""
        if config.settings.model_provider:
            return config.settings.model_provider
        if self._environ.get("ANTHROPIC_API_KEY", "").strip():
            if model := model or config.settings.model:
                return "anthropic" if model.startswith("claude") else "openai"
            try:
                await self._credentials.openai_key()
            except NoCredentialError:
                return "anthropic"
        return "openai"

    async def select(
        self, config: "Config", provider_id: str | None, model: str | None
    ) -> tuple[str, str]:
        """The provider and the model, with what is missing filled in."""
        default = await self.default_provider(config)
        provider_id = provider_id or await self.default_provider(config, model)
        config.provider(provider_id)  # refuses an unknown id
        if provider_id == default:  # the configured model means nothing to another provider
            model = model or config.settings.model
        if model:
            return provider_id, model
        if provider_id in catalog.BUNDLED:
            return provider_id, catalog.BUNDLED[provider_id][0].id
        try:
            listed, cause = await self.listed(config, provider_id), "it lists none"
        except ProviderError as error:
            listed, cause = [], str(error)
        if listed:
            return provider_id, listed[0]
        raise RpcError(
            f"No model is chosen for provider `{provider_id}` ({cause})."
            " Set `model` in config.toml, or pass -m.",
            "noModel",
        )

    async def problem(self, config: "Config") -> str | None:
        """Why no model is set up, if none is."""
        try:
            provider_id, _ = await self.select(config, None, None)
            await self.access(config, provider_id).token()
        except (RpcError, ProviderError) as error:
            return str(error)
        return None

    def get(self, config: "Config", provider_id: str) -> Provider:
        return _Remote(self, provider_id, self.access(config, provider_id))

    def context_window(self, config: "Config", provider_id: str, model: str) -> int | None:
        known = catalog.find(provider_id, model)
        return config.settings.model_context_window or (known.context_window if known else None)

    async def listed(self, config: "Config", provider_id: str) -> list[str]:
        """The models that the provider itself lists."""
        http = await self.http()
        from turngate.providers import remote

        return await remote.list_models(http, self.access(config, provider_id))

    def access(self, config: "Config", provider_id: str) -> Access:
        """The same one while the provider's settings stay, so that a command's token is kept."""
        provider, access = config.provider(provider_id), self._access.get(provider_id)
        if access is None or access.provider != provider:
            access = Access(provider, self._credentials, self._launcher, self._environ)
            self._access[provider_id] = access
        return access

    async def http(self) -> "Http":
        await self.warm()
        from turngate.providers.http import Http

        if self._closed:
            raise ProviderError("unreachable", "The server is shutting down.")
        self._http = self._http or Http(self._environ)
        return self._http


class _Remote:
    def __init__(self, pool: Providers, provider_id: str, access: Access) -> None:
        self._pool, self._id, self._access = pool, provider_id, access

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Event, None]:
        http = await self._pool.http()
        from turngate.providers import remote

        events = remote.stream(http, self._id, self._access, request)
        async with contextlib.aclosing(events):
            async for event in events:
                yield event
