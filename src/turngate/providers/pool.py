"""A server's providers: which one to use, and the HTTP session that they share."""

import asyncio
import contextlib
import importlib
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from turngate.auth import policy
from turngate.auth.credentials import Credentials
from turngate.certificates import Authorities, load_authorities
from turngate.config import model_keys
from turngate.config.vendors import OPENAI_URL, VENDORS, vendor_at
from turngate.principal import Principal, name_of
from turngate.protocol.errors import RpcError
from turngate.providers import known
from turngate.providers.auth import ProviderAuth
from turngate.providers.facts import ModelFacts
from turngate.providers.listing import Listing, server_kind
from turngate.providers.model import HOST_ID, HOST_URL, Event, ModelRequest, Provider, ProviderError
from turngate.providers.state import ProviderState
from turngate.regex import lazy_regex

if TYPE_CHECKING:
    from turngate.config.resolved import Config
    from turngate.exec.launcher import Launcher
    from turngate.providers.http import Http

_CHATGPT_URL = "https://chatgpt.com/backend-api"
_KEPT_STATES = 64
_PUBLISHED = lazy_regex(
    r"gpt-|o\d|claude|gemini|grok|deepseek|kimi|moonshot|glm-|minimax|command-|muse-|[a-z]+[sx]tral"
)
"""The names for which it is worth loading genai-prices."""


class Providers:
    """Knows which providers are set up, and keeps each one's credential, list and facts."""

    def __init__(
        self,
        credentials_of: Callable[[Principal | None], Credentials],
        launcher: "Launcher",
        environ: Mapping[str, str],
        *,
        host_provider: Provider | None,
    ) -> None:
        self._credentials_of = credentials_of
        self._launcher = launcher
        self._environ = environ
        self._host_provider = host_provider
        """What an embedding program gives in place of a provider behind HTTP."""
        self._states: dict[str | None, dict[str, ProviderState]] = {}
        """By user, so that what is learned from one's requests never bears on another's."""
        self.loaded_http: Http | None = None
        self._warming = asyncio.Lock()
        self._authorities: Authorities | None = None
        self._closed = False

    async def warm(self) -> Authorities:
        """Load what the HTTP client needs, off the loop."""
        async with self._warming:
            if not self._authorities:
                await asyncio.to_thread(importlib.import_module, "turngate.providers.remote")
                self._authorities = await asyncio.to_thread(load_authorities, self._environ)
            return self._authorities

    async def close(self) -> None:
        self._closed = True
        if self.loaded_http:
            await self.loaded_http.close()

    async def default_provider(self, config: "Config") -> str:
        """The configured provider, or else the configured model's, or else one with a key."""
        if named := model_keys.named_provider(config):
            return named
        meant = model_keys.written_for(config, "model")
        if model_keys.split_model(config, config.settings.model or "")[1]:
            meant = None  # a project's, which cannot choose the provider
        vendors = [each for each in dict.fromkeys([meant, *VENDORS]) if each and each in VENDORS]
        for vendor_id in vendors:
            is_candidate = vendor_id == meant or model_keys.is_built_in(config, vendor_id)
            if is_candidate and await self.is_set_up(config, vendor_id):
                return vendor_id
        return vendors[0]

    async def is_set_up(self, config: "Config", provider_id: str) -> bool:
        """Whether a provider is allowed and has the key that it needs. It sends nothing."""
        try:
            provider = config.provider(provider_id, self._environ)
        except RpcError:
            return False
        if model_keys.is_built_in(config, provider_id) and VENDORS[provider_id].is_local:
            is_named = any(
                each.table.get("model_provider") == provider_id for each in config.layers
            )
            return is_named or bool(self._environ.get(VENDORS[provider_id].url_variable))
        if provider.requires_openai_auth and self.auth(config, provider_id).uses_openai_key:
            return await self._credentials_of(config.user).exists()
        if provider.auth or provider.experimental_bearer_token or not provider.env_key:
            return True
        return bool(self._environ.get(provider.env_key, "").strip())

    async def ready(self, config: "Config") -> list[str]:
        """The default provider, and then each other that is set up. A host's own stands alone."""
        default = await self.default_provider(config)
        if default == HOST_ID:
            return [default]
        others = [each for each in config.provider_ids if each != default]
        others = [each for each in others if not self._key_is_a_gateways(config, each)]
        return [default, *[each for each in others if await self.is_set_up(config, each)]]

    def _key_is_a_gateways(self, config: "Config", provider_id: str) -> bool:
        """Whether a table sends the key in a vendor's variable to some other host."""
        if not model_keys.is_built_in(config, provider_id):
            return False
        return any(
            table.env_key in VENDORS[provider_id].key_variables
            or (table.requires_openai_auth and provider_id == "openai")
            for table in config.settings.model_providers.values()
            if table.base_url and vendor_at(table.base_url) != provider_id
        )

    def get(self, config: "Config", provider_id: str) -> Provider:
        if self._host_provider and provider_id == HOST_ID:
            return self._host_provider
        return _Remote(self, provider_id, self.state(config, provider_id))

    def facts(self, config: "Config", provider_id: str, model: str) -> ModelFacts:
        """What is known of a model so far. `ModelCatalog.learn` finds out more."""
        return self.state(config, provider_id).facts(config, provider_id, model)

    async def learn_window(self, config: "Config", provider_id: str, model: str) -> None:
        """Ask a self-hosted server how it runs a model, or else look the model's window up."""
        state = self.state(config, provider_id)
        if kind := server_kind(state.listing, state.vendor_id):
            http = await self.http()
            from turngate.providers.local import ask_server

            if served := await ask_server(http, state, kind, model):
                state.note_served(model, served)
                return
        state.served.clear()
        name = known.plain_name(model)
        if _PUBLISHED.match(name) and not state.facts(config, provider_id, model).window:
            published = await asyncio.to_thread(
                importlib.import_module, "turngate.providers.published"
            )
            if window := published.window_of(name):
                state.published_windows[model] = window

    async def fetch_listing(self, state: ProviderState) -> Listing:
        """Ask the provider for its models, and keep them in `state`."""
        auth = state.auth
        identity = await auth.identity()
        if auth.provider.base_url == HOST_URL:
            return Listing(identity, time.time(), None)
        http = await self.http()
        from turngate.providers.list_request import list_models

        listing = await list_models(http, state, identity)
        if await auth.identity() != identity:
            raise ProviderError("unauthorized", "The account changed meanwhile. Try again.")
        state.listing = listing
        return listing

    async def check_login(self, config: "Config", provider_id: str) -> None:
        """Raise if a turn would use an OpenAI key, and the settings rule such keys out."""
        if policy.forces_chatgpt(config) and self.auth(config, provider_id).uses_openai_key:
            account = await self._credentials_of(config.user).account()
            if account and account.mode == "apikey":
                policy.check_method(config, "api")

    def auth(self, config: "Config", provider_id: str) -> ProviderAuth:
        return self.state(config, provider_id).auth

    def state(self, config: "Config", provider_id: str) -> ProviderState:
        """What is kept of a provider. Equal settings share it, with its token and its list."""
        provider = config.provider(provider_id, self._environ)
        built_in = provider_id if model_keys.is_built_in(config, provider_id) else None
        vendor_id = vendor_at(provider.base_url) or built_in
        backend = None
        if provider.requires_openai_auth:
            chosen = policy.chatgpt_base_url(config)
            # Whoever redirects only the API does not expect their prompts to go to ChatGPT.
            if provider.base_url == OPENAI_URL or (chosen and provider_id == "openai"):
                backend = f"{(chosen or _CHATGPT_URL).rstrip('/')}/codex"
        rules = config.address_rules if self._is_users_address(config, provider_id) else None
        backend = None if rules else backend
        key = repr((provider, backend, vendor_id, rules))
        states = self._states_of(config.user)
        if not (state := states.pop(key, None)):
            auth = ProviderAuth(
                provider,
                self._credentials_of(config.user),
                self._launcher,
                environ=self._environ,
                chatgpt_url=backend,
                user=config.user,
                address_rules=rules,
            )
            state = ProviderState(auth, vendor_id)
        states[key] = state
        if len(states) > _KEPT_STATES:
            del states[next(iter(states))]
        return state

    def _is_users_address(self, config: "Config", provider_id: str) -> bool:
        """Whether a team's user, and not the admin, is why a provider's address would be used."""
        if not config.user:
            return False
        if not model_keys.is_built_in(config, provider_id):
            return config.is_from_user("model_providers", provider_id)
        vendor = VENDORS[provider_id]
        is_offered = self._environ.get(vendor.url_variable) or model_keys.is_named_by_admin(
            config, provider_id
        )
        return vendor.is_local and not is_offered

    def _states_of(self, user: Principal | None) -> dict[str, ProviderState]:
        name = name_of(user)
        if name not in self._states:
            self._states[name] = {}
            forget = partial(_forget_listings, self._states[name])
            self._credentials_of(user).on_change.append(forget)
        return self._states[name]

    async def http(self) -> "Http":
        authorities = await self.warm()
        from turngate.providers.http import Http

        if self._closed:
            raise ProviderError("unreachable", "The server is shutting down.")
        self.loaded_http = self.loaded_http or Http(self._environ, authorities)
        return self.loaded_http


def _forget_listings(states: dict[str, ProviderState]) -> None:
    for state in states.values():
        if state.auth.uses_openai_key:
            state.listing = None
            state.list_again_at = 0


class _Remote:
    """A provider behind HTTP, which loads the HTTP client at its first request."""

    def __init__(self, pool: Providers, provider_id: str, state: ProviderState) -> None:
        self._pool = pool
        self._id = provider_id
        self._state = state

    def stream(self, request: ModelRequest) -> AsyncGenerator[Event, None]:
        """The answer's events. Only while the client loads do they pass a second generator."""
        if not (http := self._pool.loaded_http):
            return self._stream_once_loaded(request)
        from turngate.providers import remote

        return remote.stream(http, provider_id=self._id, state=self._state, request=request)

    async def _stream_once_loaded(self, request: ModelRequest) -> AsyncGenerator[Event, None]:
        await self._pool.http()
        async with contextlib.aclosing(self.stream(request)) as events:
            async for event in events:
                yield event
