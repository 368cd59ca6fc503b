"""Finds a provider's credential, and builds the headers that carry it."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlsplit

from msgspec.structs import replace

from turngate.auth.account import NoCredentialError, fingerprint
from turngate.auth.credentials import Credentials
from turngate.config.providers import ProviderConfig
from turngate.config.vendors import ANTHROPIC_TOKEN
from turngate.providers.model import ProviderError
from turngate.redaction import secret_words
from turngate.version import PROTOCOL_VERSION, RELEASE

if TYPE_CHECKING:
    from turngate.auth.chatgpt import ChatgptTokens
    from turngate.exec.launcher import Launcher
    from turngate.network.rules import NetworkRules
    from turngate.principal import Principal


class ProviderAuth:
    """One provider's address and credential. It cannot reach another provider's credential."""

    def __init__(
        self,
        provider: ProviderConfig,
        credentials: Credentials,
        launcher: "Launcher",
        environ: Mapping[str, str],
        *,
        chatgpt_url: str | None,
        user: "Principal | None" = None,
        address_rules: "NetworkRules | None" = None,
    ) -> None:
        """`chatgpt_url` is where ChatGPT tokens may go. Without it, they are never sent."""
        self.provider = provider
        self.chatgpt_url = chatgpt_url
        self.user = user
        self.address_rules = address_rules
        """What its address must obey, if a team's user chose it. It then gets no shared key."""
        self._tokens: ChatgptTokens | None = None
        self._credentials = credentials
        self._environ = environ
        self._command = None
        if provider.auth:
            from turngate.providers.token_command import TokenCommand

            self._command = TokenCommand(provider.auth, launcher, environ)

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
        if self._command:
            return await self._command.token()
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
        if self._command:
            self._command.forget()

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
        return self.with_provider(ProviderConfig(base_url=place.geturl(), query_params=query))

    def with_provider(self, provider: ProviderConfig) -> "ProviderAuth":
        """A copy with other settings. If they keep the auth command, it shares its token."""
        changed = copy.copy(self)
        changed.provider = provider
        changed._command = self._command if provider.auth else None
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
        return self.with_provider(replace(self.provider, **settings))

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
