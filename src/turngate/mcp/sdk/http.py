"""A server on streamable HTTP, with a token from the environment or from an OAuth login."""

import contextlib
import importlib
import re
import ssl
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Any

import httpx2
from mcp.client.oauth import FileOAuthStore, OAuthApp, OAuthStore, ServerSettings, UserAuth
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from turngate.certificates import load_authorities
from turngate.config.home import Home
from turngate.config.user_values import ValuesOf
from turngate.http_proxy import proxy_for
from turngate.mcp.definition import McpDefinition, McpError
from turngate.mcp.sdk.health import MAX_MESSAGE_BYTES, TOO_LARGE, TransportHealth
from turngate.mcp.sdk.screening import screened_and_mended, screened_events
from turngate.principal import Principal

_CONNECT_SECONDS = 15
_GOODBYE_SECONDS = 1
_HEADER_VALUE = re.compile(r"[\t -~]*")


class HttpClients:
    """Makes the HTTP clients of all servers, each with its headers or its OAuth tokens."""

    def __init__(self, home: Home, environ: Mapping[str, str], values_of: ValuesOf) -> None:
        """Load the certificates and the HTTP library. This blocks, so call it off the loop."""
        importlib.import_module("httpcore2")  # or the first client would, on the loop
        self._environ = environ
        self._values_of = values_of
        self._tls = load_authorities(environ).context or ssl.create_default_context()
        self._tokens = FileOAuthStore(home.state, encryption_key=None)

    def oauth(self, definition: McpDefinition, **settings: Any) -> UserAuth | None:
        """A server's OAuth handler, or None if its configuration says how to authenticate."""
        config = definition.config
        if not config.url or httpx2.URL(config.url).userinfo or config.bearer_token_env_var:
            return None
        if any(name.lower() == "authorization" for name in self._given_headers(definition)):
            return None
        settings = {"scopes": config.scopes, "resource": config.oauth_resource} | settings
        app = OAuthApp(
            "turngate",
            store=self._tokens_of(definition.user),
            server_settings={config.url: ServerSettings(**settings)},
            http_client_factory=partial(self._client, definition),
        )
        return app.auth(config.url, user_id=definition.name)

    @contextlib.asynccontextmanager
    async def transport(
        self, definition: McpDefinition, health: TransportHealth
    ) -> AsyncIterator[Any]:
        url = definition.config.url or ""
        hooks = {"request": [_hurry_goodbye], "response": [partial(_inspect, health)]}
        options = {"headers": self._headers(definition), "auth": self.oauth(definition)}
        async with (
            self._client(definition, event_hooks=hooks, **options) as client,
            streamable_http_client(
                url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES
            ) as streams,
        ):
            yield streams

    def _tokens_of(self, user: Principal | None) -> OAuthStore:
        if not user:
            return self._tokens
        from turngate.mcp.sdk.users import UserOAuthStore

        return UserOAuthStore(self._values_of(user))

    def _client(self, definition: McpDefinition, **options: Any) -> httpx2.AsyncClient:
        proxy = proxy_for(definition.config.url or "", self._environ)
        if rules := definition.address_rules:
            from turngate.mcp.sdk.users import CheckedTransport

            options["transport"] = CheckedTransport(rules, self._tls, proxy)
        else:
            options["proxy"] = proxy
        return httpx2.AsyncClient(
            verify=self._tls,
            trust_env=False,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),  # each request has its own
            **options,
        )

    def _given_headers(self, definition: McpDefinition) -> dict[str, str]:
        config = definition.config
        return config.http_headers | {
            header: value
            for header, variable in config.env_http_headers.items()
            if (value := self._environ.get(variable, "").strip())
        }

    def _headers(self, definition: McpDefinition) -> dict[str, str]:
        given = {
            name.lower(): text.strip() for name, text in self._given_headers(definition).items()
        }
        if variable := definition.config.bearer_token_env_var:
            if not (token := self._environ.get(variable, "").strip()):
                raise McpError(f"MCP server `{definition.name}` needs a token: set {variable}")
            given["authorization"] = f"Bearer {token}"
        for name, value in given.items():
            if not _HEADER_VALUE.fullmatch(value):  # the library's own error would quote the value
                problem = f"the header {name} must be one line of ASCII"
                raise McpError(f"MCP server `{definition.name}`: {problem}")
        return given | {"accept-encoding": "identity"}  # so that the bound on size is a true one


async def _hurry_goodbye(request: httpx2.Request) -> None:
    if request.method == "DELETE":
        request.extensions["timeout"] = httpx2.Timeout(_GOODBYE_SECONDS).as_dict()


async def _inspect(health: TransportHealth, response: httpx2.Response) -> None:
    has_events = response.headers.get("content-type", "").lower().startswith("text/event-stream")
    response.stream = _Screened(response.stream, health, has_events=has_events)
    if response.request.method == "POST":
        status = f"HTTP {response.status_code} {response.reason_phrase}"
        health.note = status if response.is_error else ""
        # Many servers say 400 where the standard says 404, once they have forgotten a session.
        if response.status_code == 400 and MCP_SESSION_ID in response.request.headers:
            health.lose(health.failure("it refused the session"))


class _Screened(httpx2.AsyncByteStream):
    """A response's body, with each message in it held to the limits."""

    def __init__(self, stream: Any, health: TransportHealth, *, has_events: bool) -> None:
        self._stream = stream
        self._health = health
        self._has_events = has_events

    def __aiter__(self) -> AsyncIterator[bytes]:
        return screened_events(self._stream) if self._has_events else self._one_message()

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def _one_message(self) -> AsyncIterator[bytes]:
        body = bytearray()
        async for chunk in self._stream:
            body += chunk
            if len(body) > MAX_MESSAGE_BYTES:
                raise self._health.failure(TOO_LARGE)
        yield await screened_and_mended(bytes(body))
