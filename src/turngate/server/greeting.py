"""The reply to `initialize`, and what follows it."""

import asyncio
import os
import sys

from msgspec.structs import replace

from turngate.protocol.errors import RpcError
from turngate.protocol.handshake import Capabilities, InitializeParams, InitializeResult
from turngate.rpc.connection import Connection, Role
from turngate.server.lifecycle import Lifecycle
from turngate.version import PROTOCOL_VERSION, RELEASE


def greet(
    lifecycle: Lifecycle, connection: Connection, params: InitializeParams
) -> tuple[InitializeResult, Role]:
    services = lifecycle.services
    role = connection.role
    capabilities = params.capabilities or Capabilities()
    if node_id := capabilities.turngate_relay_to:
        from turngate.cluster.role import RELAY

        if connection.user or not (services.node and services.node.id == node_id):
            raise RpcError("this is another node", "notOwner")
        role = RELAY
        if user := capabilities.turngate_relay_for:
            known = services.team.principal(user.name)
            services.hub.assign(connection, replace(known, admin=user.admin))
    else:
        services.workers.spawn(f"welcome {connection.id}", _welcome(lifecycle, connection))
    client = params.client_info
    system = os.uname()
    terminal = services.environ.get("TERM") or "unknown"
    result = InitializeResult(
        user_agent=f"{client.name}/{PROTOCOL_VERSION} ({system.sysname} {system.release};"
        f" {system.machine}) {terminal} ({client.name}; {client.version}) turngate/{RELEASE}",
        codex_home=str(services.machine(connection.user).home.root),
        platform_family="unix",
        platform_os=sys.platform,
    )
    return result, role


async def _welcome(lifecycle: Lifecycle, connection: Connection) -> None:
    """Warm up and send the config's warnings, behind the reply to `initialize`."""
    await asyncio.sleep(0)
    await asyncio.wait([lifecycle.warm_up()])
    from turngate.protocol.config import ConfigWarning

    try:
        loader = lifecycle.services.config.of(connection.user)
        warnings = (await loader.load(None if connection.user else os.curdir)).warnings
    except RpcError as error:
        warnings = [ConfigWarning(error.message)]
    connection.warn_of_config(warnings)
