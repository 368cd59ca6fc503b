"""What HTTP servers need on a team's server: each user's own tokens, and checked addresses."""

import contextlib
import hashlib
import ssl

import httpx2
from mcp.client.oauth import StoreKey

from turngate.config.user_values import UserValues
from turngate.network.rules import NetworkRules
from turngate.network.user_addresses import check_url, checked_addresses


class UserOAuthStore:
    """The SDK's `OAuthStore`, in one user's values."""

    def __init__(self, values: UserValues) -> None:
        self._values = values

    async def get(self, key: StoreKey, /) -> str | None:
        return await self._values.get(_name(key))

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        return await self._values.replace(_name(key), expected, value, seconds=ttl)


def _name(key: StoreKey) -> str:
    return f"MCP login/{hashlib.sha256(str(key).encode()).hexdigest()}"


class CheckedTransport(httpx2.AsyncHTTPTransport):
    """Sends each request, also of a redirect or an OAuth discovery, to an address it checked."""

    def __init__(self, rules: NetworkRules, tls: ssl.SSLContext, proxy: str | None) -> None:
        super().__init__(verify=tls, trust_env=False, proxy=proxy)
        self._rules = rules
        self._has_proxy = bool(proxy)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            destination = check_url(self._rules, str(request.url), has_proxy=self._has_proxy)
            if self._has_proxy:
                return await super().handle_async_request(request)
            *others, last = await checked_addresses(self._rules, destination)
        except OSError as error:
            message = f"cannot use {request.url.host}: {error}"
            raise httpx2.ConnectError(message, request=request) from None
        for address in others:
            with contextlib.suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                return await self._send(request, address, destination.host)
        return await self._send(request, last, destination.host)

    async def _send(self, request: httpx2.Request, address: str, host: str) -> httpx2.Response:
        pinned = httpx2.Request(
            request.method,
            request.url.copy_with(host=address),
            headers=request.headers,
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": host},
        )
        return await super().handle_async_request(pinned)
