"""Opens a session with a server of either kind. Whatever goes wrong leaves as an `McpError`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping

from turngate.config.home import Home
from turngate.config.user_values import ValuesOf
from turngate.exec.launcher import Launcher
from turngate.mcp.caller import McpCaller
from turngate.mcp.definition import McpDefinition, McpError
from turngate.mcp.sdk.health import TransportHealth
from turngate.mcp.sdk.http import HttpClients
from turngate.mcp.sdk.session import McpSession
from turngate.mcp.sdk.stdio import command_of, stdio_transport
from turngate.mcp.secrets import secrets_of
from turngate.principal import Principal
from turngate.protocol.mcp import AuthStatus
from turngate.runtime import Supervisor


class Connector:
    """Connects to servers over stdio or HTTP, trying the newest protocol first."""

    def __init__(
        self,
        home: Home,
        environ: Mapping[str, str],
        launcher_of: Callable[[Principal | None], Launcher],
        values_of: ValuesOf,
    ) -> None:
        self.http = HttpClients(home, environ, values_of)
        self._home = home
        self._environ = environ
        self._launcher_of = launcher_of

    @contextlib.asynccontextmanager
    async def connect(
        self, definition: McpDefinition, owner: McpCaller | None, tasks: Supervisor
    ) -> AsyncIterator[McpSession]:
        _check_supported(definition)
        config = definition.config
        seconds = config.startup_seconds
        deadline = asyncio.get_running_loop().time() + seconds
        secrets = secrets_of(config, self._environ)
        for mode in ("auto", "legacy"):
            health = TransportHealth(definition.name, secrets)
            clock = asyncio.timeout_at(deadline)
            transport = self._transport(definition, health)
            session = McpSession(transport, mode=mode, health=health, owner=owner, tasks=tasks)
            try:
                async with clock, session.open():
                    clock.reschedule(None)
                    yield session
                return
            except Exception as error:
                late = f"it did not start in {seconds:g} s; startup_timeout_sec gives it longer"
                failure = health.failure(late if clock.expired() else error)
                # Some older servers exit when the first request is not `initialize`.
                again = mode == "auto" and health.error and not (session.greeted or clock.expired())
                health.lose(failure)
                if not again:
                    raise failure from None
            finally:
                health.lose(health.failure("it was stopped"))

    async def auth_status(self, definition: McpDefinition, otherwise: AuthStatus) -> AuthStatus:
        """How a server is authenticated. It is `otherwise` for one with no OAuth tokens yet."""
        try:
            if (oauth := self.http.oauth(definition)) is None:
                return "bearerToken"
            state = (await oauth.status()).state
        except Exception:  # the connection fails for the same cause, and reports it
            return "unknown"
        if state == "not_authorized":
            return otherwise
        return "oAuth" if state == "authorized" else "notLoggedIn"

    def _transport(self, definition: McpDefinition, health: TransportHealth) -> object:
        if definition.config.url:
            return self.http.transport(definition, health)
        launcher = self._launcher_of(definition.user)
        environ = launcher.environ if definition.user else self._environ
        home = environ["HOME"] if definition.user else str(self._home.user)
        return stdio_transport(launcher, command_of(definition, environ, home), health)


def _check_supported(definition: McpDefinition) -> None:
    for key, supported in (("auth", "oauth"), ("environment_id", "local")):
        if (value := getattr(definition.config, key)) != supported:
            problem = f'turngate does not support `{key} = "{value}"`; remove it'
            raise McpError(f"MCP server `{definition.name}`: {problem}")
