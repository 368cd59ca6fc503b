"""What all transports have in common."""

import asyncio
from typing import Protocol

from turngate.principal import Principal, is_admin
from turngate.protocol.errors import RpcError
from turngate.protocol.handshake import STATUS
from turngate.rpc.connection import Connection, Role
from turngate.rpc.hub import Hub
from turngate.rpc.outbox import Sink

STDIO = "stdio://"
UNIX = "unix://"
_STATUS_ONLY = Role(lambda: RpcError(f"this connection serves only {STATUS}", "statusOnly"))


class ListenError(Exception):
    """The server cannot listen as asked. The message says what to do."""


class Listener(Protocol):
    """A transport that is open for clients, as the server sees it."""

    url: str
    """Where it listens, with the real port or path."""
    finished: asyncio.Event
    """It is set once no client can send any more."""
    reconnects: bool
    """Whether a client that has left can come back."""

    async def close(self, timeout: float) -> None:
        """Give clients this long to take what is left, then drop them."""


def connect(
    hub: Hub, sink: Sink, transport: str, *, for_status: bool, user: Principal | None
) -> Connection:
    """Open a connection. One `for_status` gets in even when the server is full or stopping."""
    if for_status and is_admin(user):
        return hub.connect_reserved(sink, transport, _STATUS_ONLY, user)
    return hub.connect(sink, transport, user)
