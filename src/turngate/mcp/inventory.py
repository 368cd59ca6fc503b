"""What `mcpServerStatus/list` says of each server."""

import asyncio
import contextlib
import logging
from urllib.parse import urlsplit

from turngate.mcp.connection import McpConnection
from turngate.mcp.definition import McpDefinition, McpError
from turngate.mcp.pool import McpPool
from turngate.mcp.server_set import ServerSet
from turngate.protocol.mcp import AuthStatus, ConnectionStatus, ServerStatus

log = logging.getLogger(__name__)
_PATIENCE_SECONDS = 5
_WITHOUT_TOKENS: dict[ConnectionStatus, AuthStatus] = {
    "authenticationRequired": "notLoggedIn",
    "connected": "unsupported",
    "notStarted": "unsupported",
}


async def inventory(
    pool: McpPool, servers: ServerSet, names: list[str], *, full: bool
) -> list[ServerStatus]:
    """The status of each named server. One that is slow to start is listed as starting."""
    published = await servers.current()
    connections = {each.definition.name: each.connection for each in published.servers.values()}
    listed = [published.definitions[name] for name in names if name in published.definitions]
    with contextlib.ExitStack() as using:
        chosen = [connections[name] for name in names if name in connections]
        for connection in chosen:
            using.enter_context(connection.use(is_call=False))
        await servers.settle(chosen, _PATIENCE_SECONDS if servers.owner else None)
        looks = [
            pool.tasks.spawn(
                f"list {each.name}",
                _status(pool, definition=each, connection=connections.get(each.name), full=full),
            )
            for each in listed
        ]
        return await asyncio.gather(*looks)


async def _status(
    pool: McpPool, definition: McpDefinition, connection: McpConnection | None, full: bool
) -> ServerStatus:
    config = definition.config
    status = ServerStatus(definition.name, definition.plugin_id, _origin(config.url))
    status.runtime_status = connection.status if connection else "disabled"
    if not connection:
        status.tools_error = definition.why_off if config.enabled else None
        return status
    if config.url:
        otherwise = _WITHOUT_TOKENS.get(connection.status, "unknown")
        status.auth_status = await (await pool.connector()).auth_status(definition, otherwise)
    if not (session := connection.session):
        status.tools_error = connection.error.message if connection.error else None
        return status
    status.server_info = session.info
    status.server_capabilities = session.capabilities
    status.tools = {name: tool for name, tool in session.tools.items() if config.offers(name)}
    if full and "resources" in session.capabilities and not connection.error:
        try:
            session = await connection.connected()
            status.runtime_status = connection.status
            status.resources = await session.resources(_PATIENCE_SECONDS)
            status.resource_templates = await session.resource_templates(_PATIENCE_SECONDS)
        except McpError as error:
            log.warning("not all resources are listed: %r", error.message)
    return status


def _origin(url: str | None) -> str | None:
    try:
        parts = urlsplit(url or "")
    except ValueError:
        return None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if url else None
