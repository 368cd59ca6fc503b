"""The backend that prices turns: where it is, and how to ask it."""

import asyncio
import contextlib
from decimal import Decimal, InvalidOperation
from typing import Literal
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from turngate.auth.credentials import Credentials
from turngate.auth.policy import chatgpt_base_url
from turngate.config.providers import ProviderConfig
from turngate.config.resolved import Config
from turngate.config.vendors import OPENAI_URL
from turngate.providers.model import ProviderError
from turngate.providers.pool import Providers
from turngate.regex import lazy_regex
from turngate.store.records import is_amount
from turngate.telemetry.settings import OtelSection

REQUEST_SECONDS = 15
_PATH = "/analytics/codex/turn-costs"
_MAX_REPLY_BYTES = 16 << 20
_OPENAI_HEADERS = {"openai-organization", "openai-project"}
_BEDROCK = lazy_regex(r"https://bedrock[\w.-]*\.(amazonaws\.com|api\.aws)\b")


class NoCredentialsError(Exception):
    """There is no credential for the backend, so nothing was sent."""


class TurnCost(msgspec.Struct):
    """The backend's answer about one turn."""

    turn_id: str
    status: Literal["pending", "priced"]
    total_usd: str | None = None
    event_count: int | None = None
    responses: list[msgspec.Raw] | None = None
    model: str | None = None
    speed: str | None = None
    reasoning_effort: str | None = None

    def amount(self, responses: int) -> Decimal | None:
        """What the turn cost, or None unless that is final and covers this many responses."""
        seen = self.event_count if self.responses is None else len(self.responses)
        if self.status == "priced" and seen is not None and seen >= responses:
            with contextlib.suppress(InvalidOperation):
                usd = Decimal(self.total_usd or "")
                return usd if is_amount(usd) else None
        return None


class _Reply(msgspec.Struct):
    """The backend's reply, with its entries still undecoded."""

    turns: list[msgspec.Raw]


def parse_reply(body: bytes) -> dict[str, TurnCost]:
    """The costs in a reply, by turn. An entry that makes no sense is left out."""
    try:
        entries = msgspec.json.decode(body, type=_Reply).turns
    except (ValueError, RecursionError) as error:
        raise ProviderError("serverError", f"The reply is no list of turns: {error}") from None
    costs = {}
    for entry in entries:
        with contextlib.suppress(ValueError):
            cost = msgspec.json.decode(entry, type=TurnCost)
            costs[cost.turn_id] = cost
    return costs


class PricingApi:
    """A provider's endpoint that tells what ended turns have cost."""

    def __init__(
        self,
        config: Config,
        provider_id: str,
        *,
        account: str,
        providers: Providers,
        credentials: Credentials,
    ) -> None:
        self.provider_id = provider_id
        self.provider = config.provider(provider_id)
        self.is_openai = provider_id == "openai"
        self.account = account
        """The fingerprint of OpenAI's signed-in account, or else empty."""
        self._providers = providers
        self._credentials = credentials
        self._endpoint = _endpoint(config, self.provider, self.is_openai)
        self._auth = providers.auth(config, provider_id).with_provider(self._endpoint)
        url = urlsplit(self._endpoint.base_url)
        self.name = f"{provider_id} {url.netloc.rpartition('@')[2]}"

    @property
    def identity(self) -> object:
        return self.provider_id, self.provider, self._endpoint, self.account

    async def ask(self, turn_ids: list[str]) -> dict[str, TurnCost]:
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                return parse_reply(await self._post(msgspec.json.encode({"turn_ids": turn_ids})))
        except TimeoutError:
            raise ProviderError("unreachable", f"No reply in {REQUEST_SECONDS} s.") from None
        except ProviderError as error:
            if error.kind == "unauthorized" and error.status is None:
                raise NoCredentialsError(str(error)) from None
            raise

    async def _post(self, body: bytes) -> bytes:
        http = await self._providers.http()
        from turngate.providers.http import read_up_to

        if self._auth.uses_openai_key:
            account = await self._credentials.account()
            if not account or account.mode != "apikey":
                raise NoCredentialsError("There is no sign-in with an API key.")
            if self.is_openai and account.fingerprint != self.account:
                raise NoCredentialsError("The account has changed.")
        headers = {"content-type": "application/json"}
        async with http.open(
            self._auth, _PATH, headers=headers, body=[body], patience=REQUEST_SECONDS
        ) as response:
            return await read_up_to(response, _MAX_REPLY_BYTES)


async def find_pricing_api(
    config: Config, providers: Providers, credentials: Credentials
) -> PricingApi | str:
    """The pricing API of the server's provider, or why there is none. It sends nothing."""
    # Not asked of the exporters: a turn would wait for them to be built.
    if not config.section(OtelSection).otel.exporters.keys() & {"logs", "metrics"}:
        return "no OTLP exporter for logs or metrics is configured"
    provider_id = await providers.default_provider(config)
    if provider_id == "amazon-bedrock" or _BEDROCK.match(config.provider(provider_id).base_url):
        return "Bedrock has no cost backend"
    redirected = providers.auth(config, provider_id).provider.base_url != OPENAI_URL
    if provider_id == "openai" and redirected and not chatgpt_base_url(config):
        return "openai_base_url is set, and chatgpt_base_url is not"
    account = await credentials.account() if provider_id == "openai" else None
    fingerprint = account.fingerprint if account else ""
    return PricingApi(
        config, provider_id, account=fingerprint, providers=providers, credentials=credentials
    )


def _endpoint(config: Config, provider: ProviderConfig, is_openai: bool) -> ProviderConfig:
    own_token = provider.auth or provider.env_key or provider.experimental_bearer_token
    has_token = own_token or provider.requires_openai_auth

    def sent(headers: dict[str, str]) -> dict[str, str]:
        names = {name.lower() for name in headers} - ({"authorization"} if has_token else set())
        names = names & _OPENAI_HEADERS if is_openai else names
        return {name: value for name, value in headers.items() if name.lower() in names}

    headers = sent(provider.http_headers)
    from_environ = sent(provider.env_http_headers)
    provider = replace(provider, http_headers=headers, env_http_headers=from_environ)
    if not is_openai:
        return provider
    url = urlsplit(chatgpt_base_url(config) or "https://chatgpt.com")
    host = "api.chatgpt.com" if url.hostname in ("chatgpt.com", "chat.openai.com") else url.netloc
    return replace(provider, base_url=f"{url.scheme}://{host}/v1", query_params={})
