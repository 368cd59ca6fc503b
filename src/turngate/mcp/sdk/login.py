"""An OAuth login: the SDK's code flow, and a loopback listener for the browser's return."""

import asyncio
import contextlib
import hmac
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web
from mcp.client.oauth import OAuthError, RegisteredClient, UserAuth

from turngate.config.settings import ConfigSettings
from turngate.mcp.definition import McpDefinition, McpError
from turngate.mcp.sdk.http import HttpTransport
from turngate.protocol.errors import RpcError
from turngate.protocol.mcp import McpLoginParams
from turngate.protocol.wire import new_id

_DISCOVERY_SECONDS = 30
_DEFAULT_SECONDS = 300


class OAuthLogin:
    """One attempt to log in to one server, from discovery to the stored tokens."""

    def __init__(
        self,
        http: HttpTransport,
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
        self._state = ""
        self._query = ""
        self._returned = asyncio.Event()
        self._listener = web.ServerRunner(web.Server(self._callback, access_log=None))

    @contextlib.asynccontextmanager
    async def begun(self) -> AsyncIterator[None]:
        """Set `url` for the user to visit. Leaving the block waits for them and gets tokens."""
        try:
            async with asyncio.timeout(_DISCOVERY_SECONDS):
                redirect = await self._listen()
                oauth = await self._oauth(redirect)
                request = await oauth.start_authorization(session_id=self.id)
            self.url = request.url
            self._state = request.state
            yield
            await asyncio.wait_for(
                self._returned.wait(), self._params.timeout_secs or _DEFAULT_SECONDS
            )
            # Behind a proxy the browser's own address differs, so only the path and query count.
            origin = urlsplit(redirect)._replace(path="", query="").geturl()
            await oauth.finish_authorization(origin + self._query, session_id=self.id)
        except (OAuthError, OSError, ValueError) as error:
            detail = getattr(error, "description", None) or getattr(error, "error_code", None)
            problem = (str(error) or "it timed out") + (f" ({detail})" if detail else "")
            message = f"the login to MCP server `{self._params.name}` failed: {problem}"
            raise McpError(message, "mcpLoginFailed") from None
        finally:
            await self._listener.cleanup()

    async def _listen(self) -> str:
        client = self._definition.config.oauth
        given = self._settings.mcp_oauth_callback_url
        port = client.callback_port or self._settings.mcp_oauth_callback_port
        await self._listener.setup()
        await web.TCPSite(
            self._listener, "127.0.0.1", port or urlsplit(given or "").port or 0
        ).start()
        own = f"http://127.0.0.1:{self._listener.addresses[0][1]}/callback"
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

    async def _callback(self, request: web.BaseRequest) -> web.Response:
        state = request.query.get("state", "").encode(errors="replace")
        if not (self._state and hmac.compare_digest(state, self._state.encode())):
            return web.Response(status=400, text="This is not the login in progress.")
        self._query = self._query or request.raw_path
        self._returned.set()
        return web.Response(text="You can close this page. The application shows the outcome.")
