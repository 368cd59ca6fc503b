"""From a URL to a listener. Only the transport that is asked for is imported."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from turngate.rpc.hub import Hub

if TYPE_CHECKING:
    from turngate.transports.tokens import Auth

STDIO = "stdio://"


class ListenError(Exception):
    """The server cannot listen as asked. The message says what to do."""


class Listener(Protocol):
    url: str
    """Where clients connect, with the real port or path."""
    finished: asyncio.Event
    """Set once no client can send any more."""
    reconnects: bool

    async def close(self, timeout: float) -> None:
        """Give clients this long to take what is left, then drop them."""


def socket_path(url: str, default: Path) -> Path | None:
    """The file that a `unix://` URL names."""
    if not url.startswith("unix://"):
        return None
    return Path(url.removeprefix("unix://") or default).absolute()


async def listen(url: str, hub: Hub, default_socket: Path, auth: "Auth | None" = None) -> Listener:
    if url == STDIO:
        if auth:
            raise ListenError("stdio takes no token: drop --ws-auth, or add --listen ws://IP:PORT")
        from turngate.transports.stdio import Stdio

        return Stdio(hub)
    from turngate.transports.sockets import SocketListener

    if path := socket_path(url, default_socket):
        return await SocketListener.on_unix(path, hub, auth)
    if url.startswith("ws://"):
        return await SocketListener.on_tcp(url, hub, auth)
    raise ListenError(f"cannot listen on {url}: use stdio://, ws://IP:PORT or unix://[PATH]")
