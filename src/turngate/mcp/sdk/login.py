"""An OAuth login: the SDK's code flow, from discovery to the stored tokens."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlsplit

from mcp.client.oauth import OAuthError, RegisteredClient, UserAuth

from turngate.config.settings import ConfigSettings
from turngate.mcp.callbacks import BrowserReturn, Callbacks
from turngate.mcp.definition import McpDefinition, McpError
from turngate.mcp.sdk.http import HttpClients
from turngate.protocol.errors import RpcError
from turngate.protocol.mcp import McpLoginParams
from turngate.protocol.wire import new_id

_DISCOVERY_SECONDS = 30
_DEFAULT_SECONDS = 300


class OAuthLogin:
    """One attempt to log in to one server, from discovery to the stored tokens."""

    def __init__(
        self,
        http: HttpClients,
        callbacks: Callbacks,
        definition: McpDefinition,
        settings: ConfigSettings,
        params: McpLoginParams,
    ) -> None:
        self.id = new_id()
        self.url = ""
        self._http = http
        self._definition = definition
        self._settings = settings
        self._params = params
        self._callbacks = callbacks
        self._return = BrowserReturn()

    @contextlib.asynccontextmanager
    async def begun(self) -> AsyncIterator[None]:
        """Set `url` for the user to visit. Leaving the block waits for them and gets tokens."""
        try:
            async with asyncio.timeout(_DISCOVERY_SECONDS):
                redirect = await self._listen()
                oauth = await self._oauth(redirect)
                request = await oauth.start_authorization(session_id=self.id)
            self.url = request.url
            self._return.state = request.state
            yield
            await asyncio.wait_for(
                self._return.arrived.wait(), self._params.timeout_secs or _DEFAULT_SECONDS
            )
            # Behind a proxy the browser's own address differs, so only the path and query count.
            origin = urlsplit(redirect)._replace(path="", query="").geturl()
            await oauth.finish_authorization(origin + self._return.query, session_id=self.id)
        except (OAuthError, OSError, ValueError) as error:
            detail = getattr(error, "description", None) or getattr(error, "error_code", None)
            problem = (str(error) or "it timed out") + (f" ({detail})" if detail else "")
            message = f"the login to MCP server `{self._params.name}` failed: {problem}"
            raise McpError(message, "mcpLoginFailed") from None
        finally:
            await self._callbacks.forget(self._return)

    async def _listen(self) -> str:
        client = self._definition.config.oauth
        given = self._settings.mcp_oauth_callback_url
        port = client.callback_port or self._settings.mcp_oauth_callback_port
        port = await self._callbacks.expect(self._return, port or urlsplit(given or "").port or 0)
        own = f"http://127.0.0.1:{port}/callback"
        # A path for each issuer keeps one from passing off its code as another's (RFC 9700).
        return given or (own if client.client_id else own + "/{issuer_hash}")

    async def _oauth(self, redirect: str) -> UserAuth:
        chosen: dict[str, Any] = {"redirect_uri": redirect, "allow_fixed_redirect_uri": True}
        if self._params.scopes is not None:
            chosen["scopes"] = self._params.scopes
        if (oauth := self._http.oauth(self._definition, **chosen)) is None:
            problem = "has its credentials in its configuration; remove them to use OAuth"
            raise RpcError(f"MCP server `{self._params.name}` {problem}", "mcpLoginUnsupported")
        client_id = self._definition.config.oauth.client_id
        if client_id and self._params.client_registration != "dcr":
            issuer = (await oauth.discover()).authorization_server.issuer
            chosen["client"] = RegisteredClient(issuer=issuer, client_id=client_id)
        return self._http.oauth(self._definition, **chosen) or oauth
