"""The OAuth logins in progress, at most one for each user and server name."""

import asyncio
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from turngate.config.settings import ConfigSettings
from turngate.mcp.definition import McpDefinition
from turngate.mcp.pool import McpPool
from turngate.protocol.errors import RpcError
from turngate.protocol.mcp import LoginStarted, McpLoginCompleted, McpLoginParams

if TYPE_CHECKING:
    from turngate.mcp.callbacks import Callbacks
    from turngate.mcp.sdk.login import OAuthLogin

_MOST_OF_A_USER = 8


class Logins:
    """Starts OAuth logins, and follows each in the background until it has an outcome."""

    def __init__(self, pool: McpPool) -> None:
        self._pool = pool
        self._callbacks: Callbacks | None = None
        self._running: dict[tuple[str | None, str], asyncio.Task[None]] = {}

    async def start(
        self,
        definition: McpDefinition,
        settings: ConfigSettings,
        params: McpLoginParams,
        completed: Callable[[McpLoginCompleted], None],
    ) -> LoginStarted:
        """Begin a login, in place of any unfinished one. Call it while holding the name's scope."""
        if problem := _obstacle(definition, settings, params):
            message = f"cannot log in to MCP server `{params.name}`: {problem}"
            raise RpcError(message, "mcpLoginUnsupported")
        connector = await self._pool.connector()
        module = await asyncio.to_thread(importlib.import_module, "turngate.mcp.sdk.login")
        key = definition.login_key
        if earlier := self._running.pop(key, None):
            earlier.cancel()
            await asyncio.wait([earlier])
        self._running = {each: task for each, task in self._running.items() if not task.done()}
        if definition.user and sum(each[0] == key[0] for each in self._running) >= _MOST_OF_A_USER:
            message = f"{_MOST_OF_A_USER} of your MCP logins are unfinished; finish one first"
            raise RpcError(message, "mcpLoginFailed")
        self._callbacks = self._callbacks or module.Callbacks()
        login: OAuthLogin = module.OAuthLogin(
            http=connector.http,
            callbacks=self._callbacks,
            definition=definition,
            settings=settings,
            params=params,
        )
        begun: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        work = self._follow(login, params, begun, definition=definition, completed=completed)
        self._running[key] = self._pool.tasks.spawn(f"login to {params.name}", work)
        if error := await asyncio.shield(begun):
            raise error
        return LoginStarted(login.url, login.id)

    async def _follow(
        self,
        login: "OAuthLogin",
        params: McpLoginParams,
        begun: asyncio.Future[Exception | None],
        definition: McpDefinition,
        completed: Callable[[McpLoginCompleted], None],
    ) -> None:
        problem: Exception | None = RpcError("the login was cancelled", "cancelled")
        try:
            async with login.begun():
                begun.set_result(None)
            problem = None
            self._pool.logged_in(definition)
        except Exception as error:
            problem = error
        finally:
            if begun.done():
                error_text = str(problem) if problem else None
                completed(
                    McpLoginCompleted(
                        params.name,
                        params.thread_id,
                        login_id=login.id,
                        success=not problem,
                        error=error_text,
                    )
                )
            else:
                begun.set_result(problem)


def _obstacle(
    definition: McpDefinition, settings: ConfigSettings, params: McpLoginParams
) -> str | None:
    if not definition.config.url:
        return "only a streamable HTTP server has a login"
    if params.client_registration == "cimd":
        return "turngate publishes no client metadata document; use `auto` or `dcr`"
    if settings.mcp_oauth_credentials_store == "keyring":
        return 'tokens can only go in a file; set mcp_oauth_credentials_store = "file"'
    return definition.why_off
