"""Finds a provider's credential, and builds the headers that carry it."""

import asyncio
import copy
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlsplit

from msgspec.structs import replace

from turngate.auth.account import NoCredentialError, fingerprint
from turngate.auth.credentials import Credentials
from turngate.config.providers import AuthCommand, ProviderConfig
from turngate.config.vendors import ANTHROPIC_TOKEN
from turngate.exec.command import Command
from turngate.exec.outside.detach import detached
from turngate.protocol.wire import Json
from turngate.providers.facts import ModelFacts
from turngate.providers.known import BUNDLED, KnownModel
from turngate.providers.listing import Listing, server_kind
from turngate.providers.model import ProviderError
from turngate.redaction import secret_words
from turngate.version import PROTOCOL_VERSION, RELEASE

if TYPE_CHECKING:
    from turngate.auth.chatgpt import ChatgptTokens
    from turngate.exec.launcher import Launcher
    from turngate.network.rules import NetworkRules
    from turngate.principal import Principal

_MAX_TOKEN_BYTES = 64 << 10


class ProviderAuth:
    """One provider's address and credential, and what has been learned of its models.

    It cannot reach another provider's credential.
    """

    def __init__(
        self,
        provider: ProviderConfig,
        credentials: Credentials,
        launcher: "Launcher",
        environ: Mapping[str, str],
        *,
        chatgpt_url: str | None,
        vendor_id: str | None,
        user: "Principal | None" = None,
        address_rules: "NetworkRules | None" = None,
    ) -> None:
        """`chatgpt_url` is where ChatGPT tokens may go. Without it, they are never sent."""
        self.provider = provider
        self.chatgpt_url = chatgpt_url
        self.vendor_id = vendor_id
        """The vendor whose models it serves, by its host or as a built-in provider."""
        self.user = user
        self.address_rules = address_rules
        """What its address must obey, if a team's user chose it. It then gets no shared key."""
        self.listing: Listing | None = None
        self.list_again_at = 0.0
        """Until when nobody waits for its list, after a failure that is likely to last."""
        self.served: dict[str, ModelFacts] = {}
        """What a self-hosted server said of each model when it was last asked."""
        self.stated_windows: dict[str, int] = {}
        """The window of each model for which a refusal or a token count has shown one."""
        self.refused_fields: dict[tuple[str, str | None], frozenset[str]] = {}
        """The optional fields that the provider has refused, by model and effort."""
        self.refused_schemas: dict[str, Json] = {}
        """The last output schema that the provider has refused, by model."""
        self.largest_accepted: dict[str, int] = {}
        """The most input tokens that each model has taken in one request."""
        self._tokens: ChatgptTokens | None = None
        self._credentials = credentials
        self._launcher = launcher
        self._environ = environ
        self._minting = asyncio.Lock()
        self._minted: list[tuple[str, float]] = []  # one at most; copies share the list

    @property
    def bundled(self) -> tuple[KnownModel, ...]:
        """Its vendor's main models, unless a variable has moved it to a self-hosted server."""
        kind = server_kind(self.listing, None)
        return () if kind and kind.is_certain else BUNDLED.get(self.vendor_id or "", ())

    @property
    def uses_openai_key(self) -> bool:
        """Whether the provider's own settings ask for the OpenAI login, whatever its name."""
        provider = self.provider
        has_own = provider.auth or provider.experimental_bearer_token
        wanted = provider.requires_openai_auth and provider.env_key in (None, "OPENAI_API_KEY")
        return wanted and not has_own

    async def token(self) -> str | None:
        """The key to send, or None if none is needed. Only `for_request` finds a ChatGPT token."""
        provider = self.provider
        if provider.auth:
            return await self._command_token(provider.auth)
        if self.uses_openai_key:
            try:
                if self.address_rules:
                    return await self._credentials.own_key()
                return await self._credentials.openai_key()
            except NoCredentialError as error:
                raise ProviderError("unauthorized", str(error)) from None
        if provider.env_key and (key := self._environ.get(provider.env_key, "").strip()):
            return key
        if provider.experimental_bearer_token:
            return provider.experimental_bearer_token.strip()
        if provider.env_key:
            raise ProviderError("unauthorized", f"There is no key. Set {provider.env_key}.")
        return None

    def forget_token(self) -> None:
        self._minted.clear()

    async def for_request(self) -> "ProviderAuth":
        """A copy for one request, with a ChatGPT token and its address fixed in one step."""
        if not (self.chatgpt_url and self.uses_openai_key):
            return self
        try:
            found = await self._credentials.current()
        except NoCredentialError as error:
            raise ProviderError("unauthorized", str(error)) from None
        if isinstance(found, str):
            return self._with(experimental_bearer_token=found, env_key=None)
        workspace = {"chatgpt-account-id": found.account.account_id}
        for_request = self._with(
            base_url=self.chatgpt_url,
            experimental_bearer_token=found.token,
            env_key=None,
            http_headers=self.provider.http_headers | workspace,
            model_catalog_url=f"{self.chatgpt_url}/models?client_version={PROTOCOL_VERSION}",
        )
        for_request._tokens = found
        return for_request

    async def renew(self) -> bool:
        """Get a new token after a 401 on a copy from `for_request`. False if there is none."""
        if not self._tokens:
            return self.provider.auth is not None
        try:
            await self._tokens.refresh(self.provider.experimental_bearer_token or "")
        except NoCredentialError as error:
            raise ProviderError("unauthorized", str(error), 401) from None
        return True

    def for_listing(self, query: dict[str, str]) -> "ProviderAuth":
        """A copy whose `base_url` is the whole address of the list of models."""
        url = urlsplit(self.provider.base_url)
        plain = url._replace(path=url.path.rstrip("/") + "/models").geturl()
        return self.moved_to(self.provider.model_catalog_url or plain, query)

    def moved_to(self, base_url: str, query: dict[str, str]) -> "ProviderAuth":
        """A copy with another address, and more in its query."""
        return self._with(base_url=base_url, query_params=self.provider.query_params | query)

    def anonymous(self, query: dict[str, str]) -> "ProviderAuth":
        """A copy with nothing that could be a secret: no key, header, password or other query."""
        url = urlsplit(self.provider.base_url)
        place = url._replace(netloc=url.netloc.rpartition("@")[2], query="")
        changed = copy.copy(self)
        changed.provider = ProviderConfig(base_url=place.geturl(), query_params=query)
        changed._minted = []
        return changed

    async def identity(self) -> str:
        """A fingerprint of the settings and the credential, which outlasts a token's renewal."""
        for_request = await self.for_request()
        if for_request._tokens:
            who = f"{for_request._tokens.account.fingerprint} {self.chatgpt_url}"
        else:
            who = "" if self.provider.auth else await for_request.token() or ""
        return fingerprint(repr((self.provider, self._configured_headers(), who)))

    def _with(self, **settings: object) -> "ProviderAuth":
        changed = copy.copy(self)
        changed.provider = replace(self.provider, **settings)
        return changed

    def headers(self, token: str | None, own: dict[str, str]) -> dict[str, str]:
        headers = {"user-agent": f"turngate/{RELEASE}", **own}
        if self.provider.wire_api == "anthropic":
            headers["anthropic-version"] = "2023-06-01"
        is_api_key = self.provider.env_key not in (None, ANTHROPIC_TOKEN)
        if token and self.provider.wire_api == "anthropic" and is_api_key:
            headers["x-api-key"] = token
        elif token:
            headers["authorization"] = f"Bearer {token}"
        configured = self._configured_headers()
        if "anthropic-beta" in own and "anthropic-beta" in configured:
            configured["anthropic-beta"] += f",{own['anthropic-beta']}"
        return headers | configured

    def secrets(self, token: str | None) -> list[str]:
        """The texts that an error must not repeat. Any header or query value can be a key."""
        values = [*self._configured_headers().values(), *self.provider.query_params.values()]
        url = urlsplit(self.provider.base_url)
        values += [value for _, value in parse_qsl(url.query)]
        if self.user and not self.address_rules:  # the admin's address, whose path may be a key
            values += url.path.split("/")
        return [*filter(None, [token]), *secret_words(values)]

    def _configured_headers(self) -> dict[str, str]:
        headers = {name.lower(): value for name, value in self.provider.http_headers.items()}
        for name, variable in self.provider.env_http_headers.items():
            if value := self._environ.get(variable, "").strip():
                headers[name.lower()] = value
        return headers

    async def _command_token(self, auth: AuthCommand) -> str:
        lifetime = auth.refresh_interval_ms / 1000 or float("inf")
        async with self._minting:
            if not self._minted or time.monotonic() - self._minted[0][1] >= lifetime:
                self._minted[:] = [(await self._run(auth), time.monotonic())]
            return self._minted[0][0]

    async def _run(self, auth: AuthCommand) -> str:
        # Not the server's own folder, where an untrusted project could shadow a script.
        cwd = Path(self._environ.get("HOME") or "/", auth.cwd or "")
        command = Command([auth.command, *auth.args], cwd, self._environ, search="installed")
        if not auth.cwd:
            command = detached(command)
        try:
            finished = await self._launcher.run(command, auth.timeout_ms / 1000, _MAX_TOKEN_BYTES)
        except TimeoutError:
            problem = f"took over {auth.timeout_ms} ms (auth.timeout_ms)"
        except OSError as error:
            problem = f"could not start: {error}"
        else:
            words = finished.stdout.decode("utf-8-sig", "replace").split()
            if finished.exit_code:
                problem = f"exited with {finished.exit_code}"
            elif len(words) != 1 or len(finished.stdout) == _MAX_TOKEN_BYTES:
                problem = "did not print one token"
            else:
                return words[0]
        # Its output stays out of the message, since it can hold the token.
        advice = "Run it by hand to see why."
        raise ProviderError("unauthorized", f"The auth command {auth.command} {problem}. {advice}")
